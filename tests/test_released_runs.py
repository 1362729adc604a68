"""What release 0.1.0 stored, made by that release's own code, opens, resumes and evaluates."""

import json
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import artifact_design as ad
import patch3d
from artifact_design.experiments import EXPERIMENTS
from patch3d.data.images import encode_png
from patch3d.models.networks.weights import CONFIG, WEIGHTS, save_model
from patch3d.runner.main import main

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling", "quick_plots")]

# Stops each command after its first saved step, keeps a copy, and then finishes it.
PROGRAM = """
import json, shutil, sys, pi_heif
sys.modules["pillow_heif"] = pi_heif
import artifact_design as ad
import patch3d
from artifact_design.experiments import EXPERIMENTS
from patch3d.core import checkpoints, main

def stop(*arguments):
    raise KeyboardInterrupt

checkpoints.CHECKPOINT_SECONDS = 0
log, publish = checkpoints._log_losses, main._publish
for name, flags in json.loads(sys.argv[1]).items():
    command = ["train", f"--workdir=../{name}/finished", *flags]
    checkpoints._log_losses = main._publish = stop
    assert main.main(EXPERIMENTS, command) == 130
    shutil.copytree(f"../{name}/finished", f"../{name}/unfinished")
    checkpoints._log_losses, main._publish = log, publish
    assert main.main(EXPERIMENTS, command) == 0

# Standards of each origin, with what that release read back from them.
import artifact_design as ad, numpy as np
for name, source in json.loads(sys.argv[2]).items():
    standard = ad.load_standard(source)
    colors = np.random.default_rng(0).integers(256, size=(len(standard.free), 3)) / 255
    ad.save_standard(f"../standards/{name}", standard.with_colors(colors))
    saved = ad.load_standard(f"../standards/{name}")
    parts = dict(artwork=saved.artwork(), colors=saved.colors, names=saved.class_names)
    np.savez(f"../standards/{name}.npz", **parts)
"""
WHOLE_SIGN = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100">
<circle cx="50" cy="50" r="48" fill="#c1121c"/><circle cx="50" cy="50" r="38" fill="white"/>
<rect x="30" y="40" width="40" height="{height}"/></svg>"""


@pytest.fixture(scope="module")
def stored(released_code, two_signs, small_model, random_model, photos, tmp_path_factory):
    """The folder of the stored runs, and each one's flags."""
    folder = tmp_path_factory.mktemp("released")
    shutil.copytree(released_code, folder / "code")
    for index, image in enumerate(photos(48, 48)):
        (folder / f"photos/{index % 5}").mkdir(parents=True, exist_ok=True)
        (folder / f"photos/{index % 5}/{index}.png").write_bytes(encode_png(image))
    # That release guessed the preprocessing of bare weights.
    save_model(folder / "bare", *random_model("resnet18"))
    (folder / "bare" / CONFIG).unlink()
    attack = ["--attacks=pgd", "--iterations=2", "--area=0.3"]
    flags = {
        "patch": ["--preset=patch_quick", f"--model={small_model}", "--target=2", "--steps=3"],
        "signs": [
            *("--preset=signs_quick", "--steps=3", "--batch_size=4", "--color_images=1"),
            *("--test_images=14", two_signs, *attack),
        ],
        "robustness": [
            *("--experiment=robustness", f"--model={folder}/bare", "--input_size=32"),
            *(f"--images={folder}/photos", "--epsilon=0.1/255", *attack),
        ],
    }
    (folder / "svgs").mkdir()
    for height in (8, 20):
        (folder / f"svgs/bar {height}.svg").write_text(WHOLE_SIGN.format(height=height))
    standards = {"drawn": "gtsrb7", "lettered": "plates", "traced": f"{folder}/svgs"}
    program = [sys.executable, "-c", PROGRAM, json.dumps(flags), json.dumps(standards)]
    as_here = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    made = subprocess.run(program, cwd=folder / "code", env=as_here, capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    return folder, flags


def assert_same_figures(new, old):
    """Every figure of the old results stands in the new ones, which may hold more."""
    if isinstance(old, dict):
        # That release missed some caveats, and took the contrast of a mean colour.
        for key in old.keys() - {"reliable", "least_contrast"}:
            assert_same_figures(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_same_figures(*pair)
    else:
        assert new == (pytest.approx(old, abs=1e-5) if isinstance(old, float) else old)


def metrics(folder):
    return json.loads((folder / "results.json").read_text())["metrics"]


def test_a_stored_run_takes_a_copy_of_its_model_and_no_other(
    stored, random_model, tmp_path, capsys
):
    folder, flags = stored
    run = shutil.copytree(folder / "robustness/unfinished", tmp_path / "run")
    model = shutil.copytree(folder / "bare", tmp_path / "model")
    command = ["train", f"--workdir={run}", *flags["robustness"], f"--model={model}"]
    spec, variables = random_model("resnet18")
    save_model(model, spec, jax.tree.map(lambda leaf: 1.01 * leaf, variables))
    (model / CONFIG).unlink()
    jax.clear_caches()  # Other tests compile with options that change the weights' last bits.
    assert main(EXPERIMENTS, command) == 2
    assert "model_sha256 was" in capsys.readouterr().err
    shutil.copy(folder / "bare" / WEIGHTS, model)
    assert main(EXPERIMENTS, command) == 0


@pytest.mark.parametrize("name", ["patch", "signs", "robustness"])
def test_the_same_command_resumes_a_stored_run_to_that_releases_result(stored, name):
    folder, flags = stored
    assert main(EXPERIMENTS, ["train", f"--workdir={folder / name}/unfinished", *flags[name]]) == 0
    assert_same_figures(metrics(folder / name / "unfinished"), metrics(folder / name / "finished"))


@pytest.mark.parametrize("name", ["patch", "signs", "robustness"])
def test_a_stored_run_evaluates_to_its_own_figures(stored, name):
    run = stored[0] / name / "finished"
    before = metrics(run)
    assert main(EXPERIMENTS, ["eval", f"--workdir={run}"]) == 0
    assert_same_figures(metrics(run / "evaluations/001"), before)


@pytest.mark.parametrize("name", ["drawn", "lettered", "traced"])
def test_a_stored_standard_opens_as_that_release_read_it(stored, name):
    expected = np.load(stored[0] / f"standards/{name}.npz")
    standard = ad.load_standard(stored[0] / "standards" / name)
    assert list(standard.class_names) == list(expected["names"])
    np.testing.assert_array_equal(standard.colors, expected["colors"])
    np.testing.assert_allclose(standard.artwork(), expected["artwork"], atol=1e-6)


def test_a_stored_runs_products_open_and_start_new_runs(stored, tmp_path):
    folder, flags = stored
    signs = folder / "signs/finished"
    standard = ad.load_standard(signs / "optimized")
    np.testing.assert_allclose(standard.colors, metrics(signs)["optimized"]["colors"], atol=1e-6)
    assert patch3d.load_classifier(signs).class_names == standard.class_names
    toy = [flag for flag in flags["signs"] if flag != "--area=0.3"]  # A new run refuses that one.
    command = ["train", f"--workdir={tmp_path}", *toy, f"--standard={signs}/optimized"]
    assert main(EXPERIMENTS, command) == 0
    assert metrics(tmp_path)["original"]["colors"] == metrics(signs)["optimized"]["colors"]
