"""`python -m reach_cli`."""

from reach_cli.main import main

main()
