"""Trains an experiment and evaluates it: `python train.py --flagfile=... --workdir=...`."""

import sys

from artifact_design.experiments import EXPERIMENTS
from patch3d.runner.main import main

if __name__ == "__main__":
    sys.exit(main(EXPERIMENTS, ["train", *sys.argv[1:]]))
