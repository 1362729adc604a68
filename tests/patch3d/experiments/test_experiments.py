import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import patch3d
from artifact_design.experiments import EXPERIMENTS
from patch3d.data.images import read_photos
from patch3d.experiments.shared import patch_bank
from patch3d.experiments.shared.ranking import tiers
from patch3d.optimization.trainer import PatchTrainer
from patch3d.runner.main import main

pytestmark = pytest.mark.usefixtures("quick_plots", "quick_compiling")


def rows(file):
    return list(csv.DictReader(file.read_text().splitlines()))


@pytest.fixture(scope="module")
def drive(train, small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    toy = [
        "--target=class c",
        "--steps=12",
        "--resolution=8",
        "--side_mm=2500",
        "--dpi=1",
        "--sweep_points=4",
    ]
    return folder, train(folder, "--preset=drive_past", f"--model={small_model}", *toy)


@pytest.mark.slow
def test_a_drive_past_is_animated_exported_and_searched_for_its_worst_pose(drive):
    folder, metrics = drive
    trials = rows(folder / "trials.csv")
    assert {(t["x"], 2.5 <= float(t["z"]) <= 5) for t in trials} == {("2.0", True)}
    worst = [t["success"] == "1" for t in trials if t["set"] == "worst case"]
    assert (metrics["worst_case_success"]["count"], len(worst)) == (sum(worst), 4)
    with Image.open(folder / "figures/animation.png") as animation:
        assert animation.n_frames == 4
    with Image.open(folder / "patch_print.png") as printed:
        assert (printed.size, printed.getpixel((0, 0))[3]) == ((98, 98), 0)
    assert (folder / "patch_print.pdf").is_file()


@pytest.mark.slow
def test_a_transferred_file_scores_what_its_eight_bits_give_on_other_photos(
    drive, train, small_model, tmp_path
):
    file, classifier = drive[0] / "patch_print.png", patch3d.load_classifier(small_model)
    grid = ["--sweep_axis=pitch_deg", "--second_axis=x", "--sweep_points=3", "--side=5"]
    metrics = train(
        tmp_path, f"--patch={file}", f"--model={small_model}", "--target=2", *grid, command="eval"
    )
    trials = rows(tmp_path / "trials.csv")
    assert {t["file"] for t in trials} == {t["file"] for t in rows(drive[0] / "trials.csv")}
    assert np.shape(metrics["heatmap"]["success"]) == (3, 3)
    patch = np.asarray(Image.open(file))
    for trial in trials[:19:3]:
        photo = read_photos([Path(trial["file"])], classifier.preprocessing)[0]
        pose = patch3d.Pose(
            *(float(trial[a]) for a in ("yaw_deg", "pitch_deg", "roll_deg", *"xyz"))
        )
        image = patch3d.render_patch(patch, photo, pose, side=5.0)
        assert classifier(image[None]).argmax() == int(trial["prediction"])

    # Rates are targeted: the patch changes predictions, but not to this class.
    drawn = [t for t in trials if t["set"] == "training range"]
    assert metrics["success"]["count"] == sum(t["prediction"] == "2" for t in drawn)
    assert metrics["success"]["total"] == len(drawn) == 40
    assert metrics["success_without_patch"]["total"] == 4
    page = (tmp_path / "report.html").read_text()
    for words in (
        "predicts the target, and fails otherwise",
        "whatever the model makes of it without a patch",
        "of 40; 95% interval",
    ):
        assert words in page


def test_tiers_are_the_best_those_near_the_mean_and_the_worst():
    shares = [1, 1, 0.9, 0.9, 0.9, 0.7, 0.5, 0.1, 0]
    ranking = [{"index": i, "success": {"value": share}} for i, share in enumerate(shares)]
    assert tiers(ranking, 2) == {"top": [0, 1], "middle": [5, 6], "bottom": [7, 8]}


@pytest.mark.slow
def test_the_tables_screen_resume_and_stand_beside_the_papers(small_model, tmp_path, monkeypatch):
    toy = ["--tier_size=1", "--steps=2", "--batch_size=2", "--resolution=4", "--sweep_points=3"]
    flags = ["train", f"--workdir={tmp_path}", "--preset=tables", f"--model={small_model}", *toy]
    flags += ["--studies=yaw,yaw_roll", "--ranges=widest"]
    start, started = PatchTrainer.start, []

    def interrupted_once(self):
        started.append(self.objective.ranges)
        if len(started) == 3:
            raise KeyboardInterrupt
        return start(self)

    monkeypatch.setattr(patch_bank, "_RANGES", 1)
    monkeypatch.setattr(PatchTrainer, "start", interrupted_once)
    assert main(EXPERIMENTS, flags) == 130
    assert len(list((tmp_path / "patches").rglob("*.png"))) == 5 + 3
    assert main(EXPERIMENTS, flags) == 0
    assert len(started) == 4

    metrics = json.loads((tmp_path / "results.json").read_text())["metrics"]
    cells = metrics["studies"]["yaw"]["cells"]
    assert [cell["paper"] for cell in cells] == [0.52, 0.47, 0.07]
    for cell in cells:
        (target,) = metrics["tiers"][cell["tier"]]
        hits = sum(
            int(r["successes"]) for r in rows(tmp_path / "yaw.csv") if r["target"] == str(target)
        )
        assert hits == round(4 * sum(cell["success"]))
        assert cell["mast"] == pytest.approx(np.dot(cell["success"], [0.25, 0.5, 0.25]))
    drawn = {file.stem for file in (tmp_path / "figures").iterdir()}
    assert {"yaw", "yaw_roll_top", "yaw_roll_bottom", "patches_middle"} <= drawn


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--preset=screening"], "do not fill three tiers"),
        (["--preset=tables", "--top=1", "--bottom=1"], "each class once"),
        (["--preset=tables", "--top=1", "--tier_size=1"], "is for screening"),
        (["--preset=tables", "--studies=yaw,rol"], "did you mean 'roll'"),
        (["--preset=drive_past", "--side=3"], "give one"),
        (["--preset=patch_quick", "--drive_end=3"], "drive_start is missing"),
        (["--preset=patch_quick", "--second_axis=yaw_deg"], "yaw_deg twice"),
        (["--preset=patch_quick", "--target=1", "--shape=oval"], "square, round or an image"),
        (["--preset=patch_quick", "--printability=10"], "there is no palette"),
        (["--preset=patch_quick", "--palette=red", "--printability=0"], "printability is 0"),
        (["--preset=patch_quick", "--dpi=150"], "side_mm is missing"),
        (["--preset=patch_quick", "--second_range=1,2"], "second_axis is missing"),
        (["--preset=drive_past", "--side=2"], "side_mm gives it"),
        (["--preset=drive_past", "--z=7"], "the drive-past sets it"),
        (["--preset=drive_past", "--fill=0.5", "--fov_deg=60"], "fill sets the zoom"),
        (["--experiment=screening", "--steps=3", "--screening_steps=2"], "replaces it"),
        (["--experiment=transfer", "--patch=a.png"], "--target"),
    ],
)
def test_contradictory_flags_are_refused(small_model, tmp_path, capsys, flags, message):
    assert (
        main(EXPERIMENTS, ["train", f"--workdir={tmp_path}/a", *flags, f"--model={small_model}"])
        == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "a").exists()
