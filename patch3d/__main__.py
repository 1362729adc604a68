"""`python -m patch3d train|eval`."""

import sys

from patch3d.experiments import EXPERIMENTS
from patch3d.runner.main import main

if __name__ == "__main__":
    sys.exit(main(EXPERIMENTS, sys.argv[1:]))
