"""`python -m opdock` is the `opdock` command."""

from opdock._command import main

main()
