"""`python -m blockrl`."""

from blockrl.platform.cli import main

main()
