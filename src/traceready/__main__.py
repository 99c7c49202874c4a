"""`python -m traceready`."""

import sys

from traceready.cli import main

if __name__ == "__main__":
    sys.exit(main())
