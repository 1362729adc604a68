"""Kills a run at random moments, and compares its end with an undisturbed run's.

python -m benchmarks.kills --preset=signs_quick [more of train.py's flags]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

KILLS = 10
# Frequent checkpoints put some kills in the middle of one.
_PROGRAM = """
import runpy, patch3d.runner.checkpoints as checkpoints
checkpoints.CHECKPOINT_SECONDS, checkpoints._CHUNK_SECONDS = 0, 0.3
runpy.run_module("artifact_design", run_name="__main__")
"""


def _start(folder: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", _PROGRAM, "train", f"--workdir={folder}", *sys.argv[1:]]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _metrics(folder: Path) -> Any:
    if status := _start(folder).wait():
        sys.exit(f"the run ended with status {status}")
    return json.loads((folder / "results.json").read_text())["metrics"]


def _progress(folder: Path) -> set[Path]:
    try:
        return {*folder.glob("checkpoints/*/*"), *folder.glob("*/*.np*"), *folder.glob("figures/*")}
    except FileNotFoundError:  # The run has just deleted an old checkpoint.
        return set()


def main() -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as temporary:
        expected, folder = _metrics(Path(temporary, "undisturbed")), Path(temporary, "killed")
        for kill in range(1, KILLS + 1):
            # Timed from the first new file, so that the kills do not all fall in the start-up.
            before, process = _progress(folder), _start(folder)
            while process.poll() is None and _progress(folder) <= before:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 1.5))
            if process.poll() is not None:
                sys.exit(f"the run ended (status {process.returncode}) before kill {kill}")
            process.kill()
            process.wait()
            new = sorted(str(file.relative_to(folder)) for file in _progress(folder) - before)
            print(f"kill {kill}, after {', '.join(new[-2:])}", flush=True)
        same = _metrics(folder) == expected
    print("The metrics are the undisturbed run's." if same else "The metrics differ.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
