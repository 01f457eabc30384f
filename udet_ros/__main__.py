"""`python -m udet_ros` is the `udet` command."""

from udet_ros.cli.main import main

main()
