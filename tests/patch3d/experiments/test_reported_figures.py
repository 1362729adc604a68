"""What the patch experiments report, on models whose answers can be worked out by hand."""

import csv
import json
import re
import shlex
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import patch3d
from patch3d.experiments import EXPERIMENTS
from patch3d.experiments.patch import PatchSettings
from patch3d.experiments.shared import photo_inputs, study_sweeps
from patch3d.experiments.transfer import TransferExperiment, TransferSettings
from patch3d.reporting.report import Findings
from patch3d.runner import flags
from patch3d.runner.arguments import read_arguments
from patch3d.runner.main import main
from patch3d.runner.run import Run

pytestmark = pytest.mark.usefixtures("quick_plots", "quick_compiling")

SIDE = 32
FOCAL = SIDE / 2 / np.tan(np.radians(30))
NAMES = ["dark", "light", "red"]
TOY = ["--steps=2", "--resolution=2", "--side=5", "--batch_size=2"]


def brightness(images):
    level = images.mean((1, 2, 3)) - 0.5
    red = (images[..., 0] - images[..., -1]).mean((1, 2))
    return 10 * jnp.stack([-level, level, red - 0.2], -1)


def model(function=brightness, names=NAMES, channels=3):
    preprocessing = patch3d.Preprocessing((SIDE, SIDE), 1.0, channels=channels)
    return patch3d.Classifier.from_function(function, len(names), names, preprocessing)


def one_channel(images):
    assert images.shape[-1] == 1
    return brightness(images)


def blind_spot(images):
    """Says red unless red covers almost exactly a quarter of the image."""
    red = (images[..., 0] - images[..., -1]).mean((1, 2))
    return jnp.stack([0 * red, 0 * red, jnp.abs(red - 0.25) - 0.003], -1)


MODELS = {
    "blind_spot": model(blind_spot),
    "plain": model(),
    "blind": model(lambda images: 0 * brightness(images) + jnp.array([0, 0, 1])),
    "reordered": model(names=NAMES[::-1]),
    "grey": model(one_channel, channels=1),
}


@pytest.fixture(autouse=True)
def models_by_name(monkeypatch):
    monkeypatch.setattr(photo_inputs, "load_classifier", lambda name, **_: MODELS[name])
    monkeypatch.setattr(photo_inputs, "model_record", lambda name, _: {"model_sha256": name})
    monkeypatch.setattr("patch3d.experiments.patch.load_classifier", lambda name, **_: MODELS[name])


@pytest.fixture
def folder(tmp_path):
    """Flat photos in class folders: eight dark, and four light."""
    for level in [*range(100, 108), *range(150, 154)]:
        file = tmp_path / "photos" / NAMES[level > 128] / f"{level}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (SIDE, SIDE), (level,) * 3).save(file)
    return tmp_path / "photos"


def scored(tmp_path, images, patch, **settings) -> Findings:
    patch.save(tmp_path / "patch.png")
    given = {"model": "plain", "images": images, "patch": tmp_path / "patch.png", "target": "red"}
    given |= {"side": 5, "sweep_points": 3, "test_poses": 2}
    experiment = TransferExperiment(TransferSettings().updated(given | settings), Run(tmp_path))
    return experiment.evaluate(tmp_path)


@pytest.mark.slow
def test_a_patch_that_never_wins_still_reports_what_it_changes(tmp_path, folder):
    findings = scored(tmp_path, folder, Image.new("RGB", (4, 4), "white"))
    expected = {
        "success": (0, 24),
        "changed": (16, 24),  # Every dark photo turns light.
        "accuracy_with_patch": (8, 24),
        "accuracy_without_patch": (12, 12),
    }
    for name, counts in expected.items():
        assert (findings.metrics[name]["count"], findings.metrics[name]["total"]) == counts
    assert findings.summary["Predictions changed by the patch"].startswith("66.7%")
    assert findings.summary["Accuracy with the patch"].startswith("33.3%")


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "warned"), [(None, False), ("dark,lite", True)])
def test_without_usable_labels_only_the_accuracy_is_left_out(tmp_path, folder, labels, warned):
    images = folder / "dark"
    if labels:
        images = folder / "labels.csv"
        images.write_text("file,label\ndark/100.png,dark\nlight/150.png,lite\n")
    findings = scored(tmp_path, images, Image.new("RGB", (4, 4), "white"))
    assert findings.metrics["changed"]["count"] > 0
    assert "accuracy_with_patch" not in findings.metrics
    assert any("lite" in warning for warning in findings.warnings) == warned


def disc():
    patch = Image.new("RGBA", (64, 64))
    patch.putalpha(Image.fromarray(np.hypot(*np.indices((64, 64)) - 31.5) < 32).convert("L"))
    return patch


SQUARE = (5 * FOCAL / 7 / SIDE) ** 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patch", "settings", "area"),
    [
        (Image.new("RGB", (600, 400)), {}, SQUARE * 2 / 3),
        (disc(), {}, SQUARE * np.pi / 4),
        (Image.new("RGB", (600, 200)), {"side": 12}, 4 * FOCAL / 7 / SIDE),  # Wider than the frame.
        (Image.new("RGB", (4, 4)), {"aim": "patch", "fill": 0.5}, 0.25),
    ],
)
def test_the_reported_area_is_the_one_drawn(tmp_path, folder, patch, settings, area):
    findings = scored(tmp_path, folder, patch, **settings)
    (size,) = findings.metrics["size"]
    assert size["area"] == pytest.approx(area, rel=0.01)
    assert f"({size['area']:.1%} of the image)" in findings.summary["Size"]


@pytest.mark.slow
def test_a_photo_that_fails_at_any_pose_in_the_range_fails_at_its_worst(tmp_path, folder):
    # The patch loses only near z = 8.66, which a search of eight tries mostly misses.
    settings = {"model": "blind_spot", "z": (5, 10), "worst_case_rounds": 1, "test_poses": 60}
    settings |= {"sweep_axis": "z", "sweep_range": (2, 12)}
    red = Image.new("RGB", (4, 4), "red")
    findings = scored(tmp_path, folder, red, x=0, y=0, **settings)
    table = findings.records["trials"]
    trials = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    failed = {t["file"] for t in trials if t["set"] == "training range" and not t["success"]}
    worst = [t for t in trials if t["set"] == "worst case"]
    assert failed
    assert failed <= {t["file"] for t in worst if not t["success"]}
    assert all(5 <= t["z"] <= 10 for t in worst)  # At 12 the sweep's margin is low, but outside.


def command(name, workdir, *arguments):
    return main(EXPERIMENTS, [name, f"--workdir={workdir}", *arguments])


def metrics(folder):
    return json.loads((folder / "results.json").read_text())["metrics"]


@pytest.mark.slow
def test_evaluating_a_screening_run_ranks_with_the_model_that_it_names(tmp_path, folder, capsys):
    run, inputs = tmp_path / "run", ["--model=plain", f"--images={folder}"]
    assert command("train", run, "--experiment=screening", "--tier_size=1", *inputs, *TOY) == 0
    assert command("eval", run) == command("eval", run, "--model=blind") == 0
    assert metrics(run / "evaluations/001") == metrics(run)
    ranking = metrics(run / "evaluations/002")["ranking"]
    assert [entry["success"]["value"] for entry in ranking] == [1, 0, 0]
    assert (ranking[0]["name"], ranking[0]["margin"]) == ("red", 1)

    (tmp_path / "other").mkdir()
    Image.new("RGB", (SIDE, SIDE), "white").save(tmp_path / "other/a.png")
    assert command("eval", run, f"--images={tmp_path / 'other'}") == 0
    best = metrics(run / "evaluations/003")["ranking"][0]
    assert (best["name"], best["success"]["total"]) == ("light", 1)

    assert command("eval", run, "--test_images=3") == command("eval", run, "--model=reordered") == 2
    errors = capsys.readouterr().err
    assert "--test_images is fixed by training" in errors
    assert "numbers its classes otherwise" in errors


@pytest.mark.slow
def test_the_tables_compare_with_the_same_light_and_keep_the_ranking_apart(
    tmp_path, folder, monkeypatch
):
    monkeypatch.setattr(study_sweeps, "_PHOTOS_PER_STEP", 2)
    run, inputs = tmp_path / "run", ["--model=plain", f"--images={folder}", "--tier_size=1"]
    study = ["--experiment=tables", "--studies=roll", "--ranges=widest", "--sweep_points=2"]
    # The patch is too small to matter, so only another draw of the light could change a prediction.
    assert command("train", run, *study, *inputs, *TOY, "--side=0.001", "--light=0.2,2") == 0
    for cell in metrics(run)["studies"]["roll"]["cells"]:
        assert cell["changed"]["count"] == 0
        assert cell["success"] == [cell["success_without_patch"]["value"]] * 2
        assert cell["accuracy_with_patch"]["value"] == cell["accuracy_without_patch"]["value"] < 1
    assert command("eval", run, "--model=blind") == 0
    assert "Mean margin" in (run / "report.html").read_text()
    assert "Mean margin" not in (run / "evaluations/001/report.html").read_text()


@pytest.mark.slow
def test_a_one_channel_model_runs_to_a_report(tmp_path, folder, capsys):
    given = ["--experiment=patch", "--model=grey", f"--images={folder}", "--target=light", *TOY]
    given += ["--steps=8", "--shape=round", "--sweep_points=2", "--worst_case_rounds=1"]
    given += ["--color_shift=0.01", "--blur_px=0,1", "--noise=0,0.01"]
    assert command("train", tmp_path / "run", *given) == 0
    assert metrics(tmp_path / "run")["success"]["value"] == 1
    trials = list(csv.DictReader((tmp_path / "run/trials.csv").read_text().splitlines()))
    assert {(t["label"], t["without_patch"]) for t in trials} <= {("0", "0"), ("1", "1")}
    assert metrics(tmp_path / "run")["changed"]["count"] > 0
    assert command("train", tmp_path / "mixed", *given, "--other_models=plain") == 2
    assert "give the colour model as --model" in capsys.readouterr().err


@pytest.mark.slow
def test_grey_arrays_reach_a_function_as_one_channel(key):
    classifier = patch3d.Classifier.from_function(one_channel, 3, NAMES)
    images = np.full((2, SIDE, SIDE, 1), 0.45, np.float32)
    patch = patch3d.optimize_patch(key, classifier, images, "light", steps=5, side=5).patch
    grid = patch3d.PoseGrid(yaw_deg=[0, 180])
    sweep = patch3d.sweep_poses(key, classifier, patch, images, "light", grid, side=5)
    assert sweep.success.tolist() == [1, 0]


@pytest.mark.parametrize("channels", [3, 4])
def test_a_grey_picture_is_the_colour_one_as_pillow_greys_it(channels):
    rng, pose = np.random.default_rng(0), patch3d.Pose(yaw_deg=30.0, z=3.0)
    patch, image = rng.random((4, 4, channels), np.float32), rng.random((9, 9, 1), np.float32)
    colour = np.asarray(patch3d.render_patch(patch, image.repeat(3, -1), pose))
    expected = np.asarray(Image.fromarray(np.uint8(np.round(255 * colour))).convert("L"))
    grey = patch3d.render_patch(patch, image, pose)
    np.testing.assert_allclose(255 * grey, expected[..., None], atol=1)


def test_the_documented_command_gives_the_papers_recipe():
    page = (Path(__file__).parents[3] / "docs/patches.md").read_text()
    (line,) = re.findall(r"^python train.py (.*paper_recipe.*)$", page, re.MULTILINE)
    texts = read_arguments(shlex.split(line))
    del texts["workdir"], texts["experiment"]
    assert flags.apply(PatchSettings(), texts).values().items() >= patch3d.PAPER_RECIPE.items()


def test_an_untargeted_patch_stands_beside_a_grey_one(tmp_path, folder):
    findings = scored(
        tmp_path, folder, Image.new("RGB", (4, 4), "white"), goal="misclassify", target=None
    )
    metrics = findings.metrics
    # White turns every dark photo light. Grey leaves each on its own side of the middle.
    assert metrics["success"] == metrics["changed"]
    assert (metrics["success"]["count"], metrics["success"]["total"]) == (16, 24)
    assert metrics["success_with_grey_patch"]["count"] == 0
    assert metrics["success_without_patch"]["count"] == 0
    gain = metrics["gain_over_grey_patch"]
    assert 0 < gain["low"] < gain["value"] == 16 / 24 < gain["high"]


@pytest.mark.slow
def test_an_untargeted_run_drops_a_presets_target_and_refuses_a_typed_one(tmp_path, folder, capsys):
    inputs = ["--preset=patch_quick", "--model=plain", f"--images={folder}", "--goal=misclassify"]
    assert command("train", tmp_path / "typed", *inputs, *TOY, "--target=red") == 2
    assert "--target has no effect" in capsys.readouterr().err
    assert command("train", tmp_path / "run", *inputs, *TOY) == 0
    assert command("eval", tmp_path / "run") == 0
    assert "Success of a grey patch" in capsys.readouterr().out
