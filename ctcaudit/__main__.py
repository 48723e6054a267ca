"""`python -m ctcaudit`."""

import sys

from ctcaudit.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
