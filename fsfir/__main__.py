"""``python -m fsfir``."""

import sys

from fsfir.cli import main

if __name__ == "__main__":
    sys.exit(main())
