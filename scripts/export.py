"""The same program as `jaxdet export`."""

import sys

from jaxdet.cli import main

sys.exit(main(["export", *sys.argv[1:]]))
