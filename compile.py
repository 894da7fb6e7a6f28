"""`python compile.py ARGS` is `carp compile ARGS`."""

import sys

from carp.cli import main

if __name__ == "__main__":
    main(["compile", *sys.argv[1:]])
