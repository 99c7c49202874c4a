"""`python -m traceready`."""

from traceready.cli import console

if __name__ == "__main__":
    console()
