"""``python -m curvemix``."""

from curvemix.cli import main

raise SystemExit(main())
