"""Files on disk: finding them, reading them as Python, and writing them back."""
