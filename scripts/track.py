"""The same program as `jaxdet track`."""

import sys

from jaxdet.cli import main

sys.exit(main(["track", *sys.argv[1:]]))
