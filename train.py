"""Trains an experiment and evaluates it: `python train.py --flagfile=... --workdir=...`."""

import sys

from artifact_design.experiments import EXPERIMENTS
from patch3d.runner.main import run_program

if __name__ == "__main__":
    run_program(EXPERIMENTS, ["train", *sys.argv[1:]])
