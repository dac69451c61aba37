"""Lets `python -m tidegate` stand for the command."""

from tidegate.cli.main import main

main()
