import csv

import numpy as np
import pytest
from PIL import Image

import artifact_design as ad
from artifact_design.experiments import EXPERIMENTS
from artifact_design.search.color_vision import contrast
from patch3d.runner.main import main

pytestmark = pytest.mark.usefixtures(
    "quick_plots", "toy_architectures", "toy_augmentation", "quick_compiling"
)

TOY = ["--architecture=resnet101", "--steps=2", "--batch_size=2", "--attack_steps=1"]


@pytest.mark.slow
def test_every_design_is_built_as_its_name_says_and_scored_over_seeds(train, two_signs, tmp_path):
    search = [
        "--pictogram_steps=2",
        "--pictogram_choice=replace",
        "--color_images=1",
        "--validation_steps=1",
    ]
    arms = "--arms=original,pictograms,random_colors,edge_colors,optimized,retrained"
    attack = ["--attacks=pgd", "--iterations=1", "--test_images=8"]
    metrics = train(
        tmp_path,
        "--preset=rq_digital_quick",
        two_signs,
        *TOY,
        *search,
        *attack,
        arms,
        "--counts=1",
        "--seeds=2",
    )
    first, second = metrics["order"]

    def standard(arm):
        return ad.load_standard(tmp_path / f"models/resnet101_{arm}_1_run1")

    original = ad.load_standard(tmp_path / "original")
    cells = {c["arm"]: c for c in metrics["cells"]}
    for arm in cells.keys() - {"original"}:
        assert standard(arm).signs[second] == original.signs[second]
        assert (
            standard(arm).signs[first].regions[0].drawing
            != original.signs[first].regions[0].drawing
        )
        assert [bool(s.regions[0].color) for s in standard(arm).signs] == [first == 0, first == 1]
    assert standard("pictograms").colors[first].tolist() == [0, 0, 0]
    assert set(standard("edge_colors").colors[first].tolist()) <= {0, 1}
    np.testing.assert_array_equal(standard("retrained").colors, standard("optimized").colors)

    def robust(name):
        lines = (tmp_path / f"models/resnet101_{name}/images.csv").read_text().splitlines()
        return np.mean([int(row["robust"]) for row in csv.DictReader(lines)])

    gains = [robust(f"optimized_1_run{i}") - robust(f"original_0_run{i}") for i in (0, 1)]
    assert cells["optimized"]["gain"] == {
        "mean": np.mean(gains),
        "sd": np.std(gains, ddof=1),
        "by_seed": gains,
    }
    assert {"figure6", "figure7", "figure8", "pictograms"} <= {
        f.stem for f in (tmp_path / "figures").iterdir()
    }


@pytest.mark.slow
def test_table_2_trains_on_both_kinds_of_sign_and_tests_on_both(train, two_signs, tmp_path):
    for side, name in enumerate("abc", start=30):  # Three files that all look alike.
        Image.new("RGB", (side, side)).save(tmp_path / f"{name}.png")
    for name in ("Train.csv", "Test.csv"):
        (tmp_path / name).write_text("ClassId,Path\n10,a.png\n16,b.png\n1,c.png\n")
    metrics = train(
        tmp_path / "run",
        "--preset=table2",
        two_signs,
        f"--gtsrb={tmp_path}",
        *TOY[:-1],
        "--rows=gtsrb,plain",
    )
    for row in ("gtsrb", "plain"):
        assert (metrics[row]["gtsrb_benign"]["count"], metrics[row]["gtsrb_benign"]["total"]) == (
            1,
            2,
        )
        assert metrics[row]["benign"]["total"] == 1800
    assert (tmp_path / "run/figures/figure12.png").is_file()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--arms=retrained"], "needs the arm optimized"),
        (["--arms=orignal"], "did you mean 'original'"),
        (["--counts=8"], "up to 7"),
        (["--steps=5"], "leave out steps"),
        (["--defense=doa", "--beta=3"], "no flag --beta"),
        (["--defense=madry"], "one of plain"),
        (["--scenes=none.csv"], "paper or street"),
    ],
)
def test_contradictory_flags_are_refused(tmp_path, capsys, flags, message):
    assert main(EXPERIMENTS, ["train", f"--workdir={tmp_path}/a", "--preset=digital", *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_each_floor_holds_for_its_own_standard(train, two_signs, tmp_path):
    attack = ["--attacks=pgd", "--iterations=1", "--test_images=8", "--validation_steps=1"]
    flags = ["--preset=legibility_quick", "--floors=1,12", "--seeds=1", "--color_images=1"]
    metrics = train(tmp_path, *flags, two_signs, *TOY, *attack)
    low, high = (ad.load_standard(tmp_path / row["best_folder"]) for row in metrics["floors"])
    assert contrast(low.colors, np.ones(3)).min() < 12 <= contrast(high.colors, np.ones(3)).min()
    assert (tmp_path / "figures/contrast.png").is_file()


@pytest.mark.slow
def test_the_worst_case_counts_images_that_withstand_both_attackers(train, two_signs, tmp_path):
    attack = ["--attacks=pgd,roa_gradient", "--iterations=1", "--test_images=8"]
    search = ["--color_images=1", "--digital_steps=1", "--color_attack_steps=1"]
    metrics = train(tmp_path, "--preset=threats_quick", two_signs, *TOY, *attack, *search)
    for arm in ("digital", "physical", "joint"):
        files = (tmp_path / arm / f"{threat}_images.csv" for threat in ("digital", "physical"))
        robust = [
            [row["robust"] == "1" for row in csv.DictReader(f.read_text().splitlines())]
            for f in files
        ]
        counts = [metrics[arm][name]["count"] for name in ("digital", "physical", "robust")]
        assert counts == [*np.sum(robust, 1), np.all(robust, 0).sum()]
