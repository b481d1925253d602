"""`python -m eltwise` is the `eltwise` command."""

import sys

from eltwise.cli import main

if __name__ == "__main__":
    sys.exit(main())
