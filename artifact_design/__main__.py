"""`python -m artifact_design train|eval`."""

import sys

from artifact_design.experiments import EXPERIMENTS
from patch3d.runner.main import run_program

if __name__ == "__main__":
    run_program(EXPERIMENTS, sys.argv[1:])
