"""What the source says about itself. Nothing here imports or runs the code that it reads."""
