"""`python -m spid`."""

from spid.cli import main

main()
