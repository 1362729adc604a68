"""`python -m artifact_design train|eval`."""

import sys

from artifact_design.experiments import EXPERIMENTS
from patch3d.runner.main import main

if __name__ == "__main__":
    sys.exit(main(EXPERIMENTS, sys.argv[1:]))
