"""`python -m jird` is the `jird` command."""

import sys

from jird.cli import main

sys.exit(main())
