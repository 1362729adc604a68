import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import artifact_design as ad
import patch3d
from artifact_design.attacks.stages import Searching
from artifact_design.certificates.intervals import IntervalBounds
from artifact_design.experiments import EXPERIMENTS
from artifact_design.experiments.signs import SignsSettings
from artifact_design.search.colors import ColorSearch
from patch3d.data.images import encode_png
from patch3d.experiments.patch import PatchSettings
from patch3d.models.description import Description
from patch3d.optimization.trainer import PatchTrainer
from patch3d.runner import checkpoints
from patch3d.runner.commands import overridden
from patch3d.runner.flags import apply
from patch3d.runner.main import main
from patch3d.runner.run import Run

pytestmark = pytest.mark.usefixtures(
    "quick_plots", "quick_compiling", "toy_architectures", "toy_augmentation"
)

SIGNS = [
    "--preset=signs_quick",
    "--architecture=resnet101",  # A toy stands in for it.
    "--steps=12",
    "--batch_size=8",
    "--color_images=1",
    "--test_images=14",
    "--iterations=3",
    "--square_queries=10",
]


def run(command, workdir, *flags):
    return main(EXPERIMENTS, [command, f"--workdir={workdir}", *flags])


def results(folder):
    return json.loads((folder / "results.json").read_text())


def contents(folder):
    return {
        file: file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file() and file.name != ".lock"
    }


@pytest.fixture(scope="module")
def flags(small_model):
    toy = [f"--model={small_model}", "--target=class c", "--steps=12", "--side=4"]
    return {"patch": ["--preset=patch_quick", *toy], "signs": SIGNS}


@pytest.fixture(scope="module")
def finished(flags, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in flags}
    for name, folder in folders.items():
        assert run("train", folder, *flags[name]) == 0
    return folders


@pytest.mark.slow
def test_a_patch_run_reports_what_its_records_show(finished):
    found = results(finished["patch"])
    assert {"format_version", "experiment", "settings", "versions", "metrics"} <= found.keys()
    trials = list(csv.DictReader((finished["patch"] / "trials.csv").read_text().splitlines()))
    trained = [t for t in trials if t["set"] == "training range"]
    assert all(abs(float(t["yaw_deg"])) <= 40 for t in trained)
    success = found["metrics"]["success"]
    assert (success["count"], success["total"]) == (
        sum(t["prediction"] == "2" for t in trained),
        16,
    )
    assert success["value"] > found["metrics"]["success_without_patch"]["value"]
    assert 0 < found["metrics"]["mast"] <= 1
    assert "only 8 for training and 4 others" in (finished["patch"] / "report.html").read_text()


@pytest.mark.slow
def test_a_signs_run_leaves_standards_and_models_that_load(finished):
    metrics = results(finished["signs"])["metrics"]
    for arm in ("original", "optimized"):
        standard = ad.load_standard(finished["signs"] / arm)
        np.testing.assert_array_equal(standard.colors, np.float32(metrics[arm]["colors"]))
        assert metrics[arm]["robust"].keys() == {"value", "count", "total", "low", "high"}
        assert metrics[arm]["robust"]["total"] == 14
        assert metrics[arm]["benign"]["total"] == 6300
    assert metrics["original"]["colors"] != metrics["optimized"]["colors"]
    assert patch3d.load_classifier(finished["signs"]).class_names == standard.class_names


@pytest.mark.slow
@pytest.mark.parametrize("name", ["patch", "signs"])
def test_reports_are_self_contained(finished, name):
    links = re.findall(r'(?:src|href)="(.{0,15})', (finished[name] / "report.html").read_text())
    assert len(links) == len(list((finished[name] / "figures").iterdir())) >= 2
    assert set(links) == {"data:image/png;"}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "trainer"), [("patch", PatchTrainer), ("signs", ColorSearch)])
def test_an_interrupted_run_resumes_to_the_same_result(
    finished, flags, name, trainer, tmp_path, monkeypatch
):
    advance, starts = trainer.advance, []

    def interrupted_once(self, *arguments):
        starts.append(int(arguments[-2].step))
        if len(starts) == 2:
            raise KeyboardInterrupt
        return advance(self, *arguments)

    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "advance", interrupted_once)
    assert run("train", tmp_path, *flags[name]) == 130
    assert run("eval", tmp_path) == 2
    assert run("train", tmp_path, *flags[name]) == 0
    assert starts[:3] == [0, 1, 1]
    assert results(tmp_path)["metrics"] == results(finished[name])["metrics"]
    product = {"patch": "patch.png", "signs": "optimized/model.safetensors"}[name]
    assert (tmp_path / product).read_bytes() == (finished[name] / product).read_bytes()


@pytest.mark.slow
def test_a_finished_run_is_never_overwritten(finished, flags, capsys):
    folder, before = finished["patch"], contents(finished["patch"])
    assert run("train", folder, *flags["patch"]) == 0
    assert run("train", folder, *flags["patch"], "--steps=13", "--z=5,9") == 2
    message = capsys.readouterr().err
    assert "steps was 12, now 13" in message
    assert "z was (7.0, 7.0), now (5.0, 9.0)" in message
    assert run("train", folder, *flags["signs"]) == 2
    assert run("eval", folder, "--steps=13") == 2
    assert contents(folder) == before
    assert run("eval", folder) == run("eval", folder, "--sweep_axis=z") == 0
    assert before.items() <= contents(folder).items()
    assert results(folder / "evaluations/001")["metrics"] == results(folder)["metrics"]
    assert results(folder / "evaluations/002")["metrics"]["curve"]["values"][::12] == [2, 12]


def test_a_description_lapses_with_the_model_that_it_described():
    saved = PatchSettings().updated({"mean": 0, "std": 1, "input_size": 32})
    assert overridden(saved, {"seed": "1"}).source.victim == saved.source.victim
    assert overridden(
        saved, {"model": "a/b", "input_size": "9"}
    ).source.victim.description == Description(input_size=9)


def test_an_evaluations_budget_leaves_the_trainings_alone():
    saved = apply(SignsSettings(), {"defense": "ibp"})
    evaluated = overridden(saved, {"norm": "l2", "epsilon": "2"})
    assert evaluated.search == saved.search
    recorded = evaluated.recorded()
    assert (recorded["norm"], recorded["epsilon"]) == ("l2", 2)
    assert (recorded["train_norm"], recorded["train_epsilon"]) == ("linf", 8 / 255)
    with pytest.raises(ValueError, match="defense is fixed by training"):
        overridden(saved, {"defense": "pgd"})


@pytest.mark.slow
def test_an_evaluation_refuses_a_budget_that_only_training_would_use(finished, capsys):
    assert run("eval", finished["signs"], "--attacks=roa", "--epsilon=4/255") == 2
    assert "--epsilon has no effect" in capsys.readouterr().err


@pytest.mark.slow
def test_real_photos_are_added_to_a_moved_run(finished, tmp_path):
    folder = Path(shutil.copytree(finished["signs"], tmp_path / "moved"))
    for grey, name in enumerate("abc"):
        Image.new("L", (30, 30), grey).save(tmp_path / f"{name}.png")
    (tmp_path / "Test.csv").write_text("ClassId,Path\n9,a.png\n25,b.png\n1,c.png\n")
    assert run("eval", folder, f"--gtsrb={tmp_path}") == 0
    metrics = results(folder)["metrics"]
    assert metrics["original"].pop("gtsrb_benign")["total"] == 2
    assert metrics == results(finished["signs"])["metrics"]


def test_resuming_on_changed_photos_is_refused(flags, tmp_path, monkeypatch, capsys):
    (tmp_path / "photos").mkdir()
    for index in range(3):
        Image.new("L", (9, 9), index).save(tmp_path / f"photos/{index}.png")
    arguments = ("train", tmp_path / "run", *flags["patch"], f"--images={tmp_path}/photos")
    monkeypatch.setattr(PatchTrainer, "start", lambda self: open(tmp_path / "none"))  # noqa: SIM115
    assert run(*arguments) == 2
    Image.new("L", (9, 9), 9).save(tmp_path / "photos/0.png")
    assert run(*arguments) == 2
    assert "other inputs (photos_sha256 was" in capsys.readouterr().err


@pytest.mark.slow
def test_other_peoples_folders_and_busy_runs_are_left_alone(finished, flags, tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine")
    assert run("train", tmp_path, *flags["patch"]) == 2
    assert contents(tmp_path) == {tmp_path / "report.html": b"mine"}
    with Run(finished["patch"]).jobs.locked():
        assert run("eval", finished["patch"]) == 2
    assert "another process" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("patch", "--images=nowhere", "there is no folder 'nowhere'"),
        ("patch", "--target=clas c", "did you mean 'class c'"),
        ("patch", "--yaw_deg=40,-40", "reversed"),
        ("patch", "--model=none.safetensors", "does not exist"),
        ("patch", "--experiment=pach", "no experiment 'pach'"),
        ("signs", "--gtsrb=nowhere", "there is no folder 'nowhere'"),
        ("signs", "--standard=gtsrb8", "gtsrb7"),
        ("signs", "--epsilon=8", "epsilon is 8"),
        ("signs", "--yaw_deg=1", "no flag --yaw_deg"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(flags, tmp_path, capsys, name, flag, message):
    assert run("train", tmp_path / "run", *flags[name], flag) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("command", [["train.py"], ["-m", "patch3d", "eval"]])
def test_help_lists_only_the_chosen_experiments_flags(command):
    arguments = [sys.executable, *command, "--preset=patch_quick", "--help"]
    shown = subprocess.run(
        arguments, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True
    )
    assert "--yaw_deg" in shown.stdout
    assert "--color_step" not in shown.stdout


@pytest.mark.slow
def test_a_sign_model_is_attacked_in_its_own_scenes_as_its_run_did(finished, tmp_path):
    model = f"--model={finished['signs']}"
    assert run("eval", tmp_path, model, *SIGNS[-3:]) == 0
    expected = results(finished["signs"])["metrics"]["optimized"]
    for name in ("robust", "by_attack", "by_class"):
        assert results(tmp_path)["metrics"][name] == expected[name]


@pytest.fixture(scope="module")
def labelled(small_model, photos, tmp_path_factory):
    """Flags for attacking photos that lie in the folders of the model's own predictions."""
    folder, images = tmp_path_factory.mktemp("labelled"), photos(48, 48)
    classifier = patch3d.load_classifier(small_model)
    for index, label in enumerate(classifier(images).argmax(1).tolist()):
        (folder / str(label)).mkdir(exist_ok=True)
        (folder / f"{label}/{index}.png").write_bytes(encode_png(images[index]))
    return [f"--model={small_model}", f"--images={folder}", "--epsilon=0.25/255", *SIGNS[-2:]]


@pytest.mark.slow
def test_an_evaluation_resumes_and_its_images_reproduce_its_count(
    labelled, small_model, tmp_path, monkeypatch
):
    assert run("eval", tmp_path / "whole", *labelled) == 0
    search, attempts = Searching.run, []

    def interrupted_once(self, *arguments):
        attempts.append(self.name)
        if len(attempts) == 3:
            raise KeyboardInterrupt
        return search(self, *arguments)

    monkeypatch.setattr(Searching, "run", interrupted_once)
    assert run("eval", tmp_path / "parts", *labelled) == 130
    assert run("eval", tmp_path / "parts", *labelled, "--epsilon=0.031") == 2
    assert run("eval", tmp_path / "parts", *labelled) == 0
    assert (attempts.count("apgd_ce"), attempts.count("apgd_t")) == (1, 4 + 1)
    assert results(tmp_path / "parts") == results(tmp_path / "whole")

    found, adversarial = results(tmp_path / "parts"), np.load(tmp_path / "parts/adversarial.npy")
    np.testing.assert_array_equal(adversarial, np.load(tmp_path / "whole/adversarial.npy"))
    rows = csv.DictReader((tmp_path / "parts/images.csv").read_text().splitlines())
    correct = patch3d.load_classifier(small_model)(adversarial).argmax(1) == np.array(
        [int(r["label"]) for r in rows]
    )
    assert (
        0
        < correct.sum()
        == found["metrics"]["robust"]["count"]
        < found["metrics"]["benign"]["count"]
    )
    assert (found["settings"]["epsilon"], found["settings"]["seed"]) == (0.25 / 255, 0)
    assert len(found["inputs"]["model_sha256"]) == 64
    assert "jax" in found["versions"]


@pytest.mark.slow
def test_a_figure_below_the_gate_gives_status_1_every_time(labelled, tmp_path):
    assert run("eval", tmp_path, *labelled, "--min_robust_accuracy=0.99") == 1
    assert "below the required 99" in results(tmp_path)["failure"]
    assert run("eval", tmp_path) == run("train", tmp_path) == 1
    assert run("eval", tmp_path, "--min_robust_accuracy=") == 0


@pytest.mark.slow
def test_a_certificate_stands_only_beside_its_own_threat(labelled, tmp_path, capsys, monkeypatch):
    # The bounds prove nothing of an untrained network, however small the budget.
    def certify(self, model, images, labels, threat):
        return np.asarray(model(images).argmax(1)) == labels

    monkeypatch.setattr(IntervalBounds, "certify", certify)
    flags = [*labelled[:2], "--epsilon=1e-7", "--attacks=pgd,roa_gradient", "--area=0.9"]
    assert run("eval", tmp_path, *flags, "--iterations=30") == 0
    metrics = results(tmp_path)["metrics"]
    digital, stickers = metrics["by_threat"].values()
    assert digital["robust"]["count"] >= digital["certified"]["count"] > metrics["robust"]["count"]
    assert "certified" not in metrics and "certified" not in stickers
    assert re.search(
        r"at Linf.*\n  Certified.*\n  Robust accuracy at stick", capsys.readouterr().out
    )


@pytest.mark.slow
def test_rp2_takes_its_mask_from_an_image(labelled, tmp_path):
    mask = Image.new("L", (48, 48))
    mask.paste(255, (8, 8, 32, 20))
    mask.save(tmp_path / "mask.png")
    flags = ["--attacks=rp2", f"--mask={tmp_path}/mask.png", "--palette=000000, #c1121c,white"]
    assert run("eval", tmp_path / "run", *labelled[:2], *flags, "--iterations=3") == 0
    assert results(tmp_path / "run")["metrics"]["covered"] == {"rp2": 0.125}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["patch", "signs"])
def test_a_dry_run_estimates_and_writes_nothing(flags, name, tmp_path, capsys):
    assert run("train", tmp_path / "run", *flags[name], "--dry_run") == 0
    shown = capsys.readouterr().out
    assert re.search(r"Training: \d+ seconds(.|\n)*In all: about(.|\n)*Memory: at least", shown)
    assert not (tmp_path / "run").exists()
    assert run("train", tmp_path / "run", *flags[name], "--dry_run", "--steps=0") == 2


def test_a_preview_shows_a_standard_without_training(tmp_path):
    assert run("eval", tmp_path, "--experiment=preview") == 0
    assert {file.stem for file in (tmp_path / "figures").iterdir()} == {"signs", "inputs"}
