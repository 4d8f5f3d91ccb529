"""`python -m clearway`."""

from clearway.cli import main

main()
