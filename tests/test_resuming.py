"""A run survives other hardware, moved inputs and damaged files, or names the remedy."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import patch3d
from artifact_design.attacks.stages import Searching
from artifact_design.evaluation import worst_case
from artifact_design.experiments import EXPERIMENTS
from patch3d.data.images import encode_png
from patch3d.optimization.trainer import PatchTrainer
from patch3d.runner import checkpoints
from patch3d.runner.main import main

pytestmark = pytest.mark.usefixtures("quick_plots", "quick_compiling")

WEIGHTS = np.random.default_rng(0).standard_normal((8 * 8 * 3, 3), np.float32)


def build():
    weights = WEIGHTS.copy()
    return patch3d.Classifier.from_function(
        lambda images: (images.reshape(len(images), -1) - 0.5) @ weights,
        3,
        preprocessing=patch3d.Preprocessing((8, 8), crop_fraction=1),
    )


def run(workdir, *flags, command="train"):
    return main(EXPERIMENTS, [command, f"--workdir={workdir}", *flags])


def metrics(folder):
    return json.loads((folder / "results.json").read_text())["metrics"]


def cut_in_half(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.fixture
def flags(photos, tmp_path, monkeypatch):
    """For a patch and for an evaluation, against a JAX function that closes over its weights."""
    monkeypatch.setitem(sys.modules, "my_model", sys.modules[__name__])
    images = photos(8, 8)
    for index, label in enumerate(build()(images).argmax(1).tolist()):
        (tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"photos/{label}/{index}.png").write_bytes(encode_png(images[index]))
    inputs = ["--model=python:my_model:build", f"--images={tmp_path}/photos"]
    return {
        "patch": ["--preset=patch_quick", *inputs, "--target=1", "--steps=4", "--resolution=4"],
        "robustness": [
            "--experiment=robustness",
            *inputs,
            "--attacks=pgd,apgd_ce,apgd_dlr",
            "--epsilon=0.002",
        ],
    }


@pytest.fixture
def attempts(monkeypatch):
    """The names of the attacks that have begun. The third is interrupted."""
    search, begun = Searching.run, []

    def interrupted_once(self, *arguments, **keywords):
        begun.append(self.name)
        if len(begun) == 3:
            raise KeyboardInterrupt
        return search(self, *arguments, **keywords)

    monkeypatch.setattr(Searching, "run", interrupted_once)
    return begun


@pytest.mark.slow
def test_an_evaluation_resumes_with_moved_photos_and_fewer_devices(
    flags, attempts, tmp_path, monkeypatch
):
    assert run(tmp_path / "run", *flags["robustness"]) == 130
    (tmp_path / "photos").rename(tmp_path / "moved")
    monkeypatch.setattr(worst_case, "_BLOCK", 1 / 16)  # As on a smaller device: 4 images at a time.
    assert run(tmp_path / "run", *flags["robustness"], f"--images={tmp_path}/moved") == 0
    assert attempts == ["pgd", "apgd_ce", "apgd_dlr", "apgd_dlr"]
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "my_model", sys.modules[__name__])
    assert run(tmp_path / "run", flags["robustness"][1], command="eval") == 0
    assert metrics(tmp_path / "run") == metrics(tmp_path / "run/evaluations/001")


def test_changed_weights_that_a_function_closes_over_are_refused(
    flags, attempts, tmp_path, monkeypatch, capsys
):
    assert run(tmp_path / "run", *flags["robustness"]) == 130
    monkeypatch.setitem(globals(), "WEIGHTS", WEIGHTS + 1e-3)
    assert run(tmp_path / "run", *flags["robustness"]) == 2
    assert "other inputs (model_sha256 was" in capsys.readouterr().err


@pytest.mark.parametrize("damage", [cut_in_half, lambda file: file.write_bytes(b"")])
def test_a_damaged_step_of_an_evaluation_is_computed_again(flags, attempts, tmp_path, damage):
    assert run(tmp_path / "run", *flags["robustness"]) == 130
    for file in (tmp_path / "run/unfinished_evaluation").glob("*.npz"):
        damage(file)
    assert run(tmp_path / "run", *flags["robustness"]) == 0
    assert attempts.count("pgd") == 2
    assert run(tmp_path / "whole", *flags["robustness"]) == 0
    assert metrics(tmp_path / "run") == metrics(tmp_path / "whole")


@pytest.mark.slow
def test_every_damaged_file_of_a_run_gets_one_message_whose_remedy_works(
    flags, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    whole, folder = tmp_path / "whole", tmp_path / "run"
    assert run(whole, *flags["patch"]) == 0

    def message(command):
        capsys.readouterr()
        assert run(folder, *flags["patch"], command=command) == 2
        errors = capsys.readouterr().err
        assert "Traceback" not in errors
        return errors.splitlines()[-1]

    for name in ("run.json", "results.json", "training.json"):
        for text in ("{}", "[]", '{"format_version": 2, "metr'):
            shutil.copytree(whole, folder, dirs_exist_ok=True)
            (folder / name).write_text(text)
            assert f"{folder / name} is " in message("eval")
    (folder / "training.json").unlink()
    (folder / "results.json").unlink()
    last = folder / "checkpoints/patch/4"
    for file in filter(Path.is_file, last.rglob("*")):
        cut_in_half(file)
    assert f"the checkpoint {last} cannot be read" in message("train")
    shutil.rmtree(last)
    assert run(folder, *flags["patch"]) == 0
    assert metrics(folder) == metrics(whole)


@pytest.mark.parametrize(
    ("error", "status", "shown"),
    [
        (ValueError("cannot reshape"), 3, "Traceback"),
        (KeyError("a"), 3, "Traceback"),
        (SystemExit(1), 2, "called sys.exit(1)"),
        (MemoryError(), 2, "smaller --batch_size"),
    ],
)
def test_no_error_exits_as_the_gate_does(
    flags, tmp_path, monkeypatch, capsys, error, status, shown
):
    def fail(self):
        raise error

    monkeypatch.setattr(PatchTrainer, "start", fail)
    assert run(tmp_path / "run", *flags["patch"]) == status
    assert shown in capsys.readouterr().err


def test_a_device_without_room_gives_the_remedy(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(PatchTrainer, "start", lambda self: jax.numpy.ones(2**48).sum().item())
    assert run(tmp_path / "run", *flags["patch"]) == 2
    assert "does not fit in memory" in capsys.readouterr().err


STOPPED = """
import sys
from artifact_design.experiments import EXPERIMENTS
from patch3d.runner import checkpoints, main

def stop(*arguments):
    raise KeyboardInterrupt

checkpoints.CHECKPOINT_SECONDS, checkpoints._log_losses = 0, stop
sys.exit(main.main(EXPERIMENTS, sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["patch", "signs"])
def test_a_run_resumes_on_another_processor_with_fewer_devices(
    small_model, two_signs, tmp_path, name
):
    toy = {
        "patch": ["--preset=patch_quick", f"--model={small_model}", "--target=2"],
        "signs": [
            *("--experiment=stickers", "--architecture=small_cnn", "--defense=plain", two_signs),
            *("--batch_size=4", "--attacks=pgd", "--iterations=1", "--test_images=7"),
        ],
    }[name]
    toy.append("--steps=2")
    older = {"XLA_FLAGS": "--xla_cpu_max_isa=AVX", "JAX_NUM_CPU_DEVICES": "2"}
    older["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    stopped = subprocess.run(
        [sys.executable, "-c", STOPPED, "train", f"--workdir={tmp_path}/run", *toy],
        cwd=Path(__file__).parents[1],
        env=os.environ | older | {"XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert stopped.returncode == 130, stopped.stderr
    assert any((tmp_path / "run/checkpoints").glob("*/1"))
    assert run(tmp_path / "run", *toy) == 0
