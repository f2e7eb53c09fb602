"""`python -m opwright`."""

from opwright.cli import main

raise SystemExit(main())
