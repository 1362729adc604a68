"""Evaluates a finished run again: `python eval.py --workdir=...`."""

import sys

from artifact_design.experiments import EXPERIMENTS
from patch3d.runner.main import run_program

if __name__ == "__main__":
    run_program(EXPERIMENTS, ["eval", *sys.argv[1:]])
