"""The same as `grasping evaluate`."""

import sys

from grasping.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
