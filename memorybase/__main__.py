"""Lets `python -m memorybase` run the commands."""

from memorybase.site.cli import main

main()
