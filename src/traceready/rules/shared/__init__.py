"""What several rules need. No rule imports another, and no module here is a rule."""
