"""Python numbers that are made from sizes."""
