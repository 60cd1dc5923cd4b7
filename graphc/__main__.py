"""`python -m graphc` is the `graphc` command."""

import sys

from .tools.commands import main

if __name__ == "__main__":
    sys.exit(main())
