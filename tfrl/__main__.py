"""`python -m tfrl`."""

from tfrl.cli import main

raise SystemExit(main())
