"""Evaluates a finished run again: `python eval.py --workdir=...`."""

import sys

from artifact_design.experiments import EXPERIMENTS
from patch3d.runner.main import main

if __name__ == "__main__":
    sys.exit(main(EXPERIMENTS, ["eval", *sys.argv[1:]]))
