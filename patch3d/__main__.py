"""`python -m patch3d train|eval`."""

import sys

from patch3d.experiments import EXPERIMENTS
from patch3d.runner.main import run_program

if __name__ == "__main__":
    run_program(EXPERIMENTS, sys.argv[1:])
