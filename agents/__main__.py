"""`python -m agents` runs the `swim` command."""

import sys

from agents.cli import main

if __name__ == "__main__":
    sys.exit(main())
