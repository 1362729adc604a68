"""`python -m patch3d train|eval`."""

import sys

from patch3d.core.main import main
from patch3d.experiments import EXPERIMENTS

if __name__ == "__main__":
    sys.exit(main(EXPERIMENTS, sys.argv[1:]))
