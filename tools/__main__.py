"""`python -m convoy.tools` is the `convoy` command."""

import sys

from convoy.tools.cli import main

sys.exit(main())
