"""`python main.py ...` is `pedjax ...`, without installing the package."""

import sys

from pedjax.cli import main

if __name__ == "__main__":
    sys.exit(main())
