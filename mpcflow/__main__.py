"""`python -m mpcflow` is the `mpcflow` command."""

import sys

from mpcflow.cli import main

if __name__ == "__main__":
    sys.exit(main())
