"""The command line's headline and gate, on a linear model whose true figures are known."""

import csv
import json
import sys

import numpy as np
import pytest
from PIL import Image

import patch3d
from artifact_design.evaluation.caveats import Caveat
from artifact_design.experiments import EXPERIMENTS
from artifact_design.experiments.reports import seeds_report
from artifact_design.experiments.reports.headline import gate_failure
from artifact_design.experiments.shared.seeds import Scored
from patch3d.runner import flags
from patch3d.runner.arguments import PRESETS, read_arguments
from patch3d.runner.main import main

pytestmark = pytest.mark.usefixtures("quick_plots", "quick_compiling")

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((8 * 8 * 3, 2), np.float32)
PIXELS = RNG.integers(90, 166, (40, 8, 8, 3), np.uint8)
LOGITS = (PIXELS.reshape(40, -1) / 255 - 0.5) @ WEIGHTS
DISTANCES = np.abs(np.diff(LOGITS)[:, 0]) / np.abs(np.diff(WEIGHTS)).sum()
EPSILON = float(np.median(DISTANCES))


def build():
    return patch3d.Classifier.from_function(
        lambda images: (images.reshape(len(images), -1) - 0.5) @ WEIGHTS,
        2,
        preprocessing=patch3d.Preprocessing((8, 8), crop_fraction=1),
    )


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    """Runs eval.py, and returns its status, its results and what it printed."""
    monkeypatch.setitem(sys.modules, "linear_model", sys.modules[__name__])
    for index, label in enumerate(LOGITS.argmax(1)):
        (tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[index]).save(tmp_path / f"photos/{label}/{index}.png")

    def run(*flags):
        given = ["--model=python:linear_model:build", f"--images={tmp_path}/photos", *flags]
        status = main(EXPERIMENTS, ["eval", f"--workdir={tmp_path}/run", *given])
        return (
            status,
            json.loads((tmp_path / "run/results.json").read_text()),
            capsys.readouterr().out,
        )

    return run


@pytest.mark.slow
def test_the_gate_passes_on_the_whole_ensemble(evaluate):
    status, results, _ = evaluate(f"--epsilon={EPSILON}", "--min_robust_accuracy=0.5")
    assert (status, results["metrics"]["reliable"], results["warnings"]) == (0, True, [])
    assert results["metrics"]["robust"]["value"] == 0.5


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--attacks=square", "--square_queries=2"], "a cut budget, a search without gradients"),
        (["--attacks=pgd"], "a partial ensemble"),
        (["--epsilon=0"], "no attack budget"),
    ],
)
def test_a_weak_search_is_named_in_the_headline_and_cannot_pass(evaluate, tmp_path, flags, named):
    status, results, shown = evaluate(f"--epsilon={EPSILON}", *flags, "--min_robust_accuracy=0.4")
    assert results["metrics"]["robust"]["value"] > 0.4
    assert (status, results["metrics"]["reliable"]) == (1, False)
    assert named in results["failure"]
    (headline,) = (line for line in shown.splitlines() if "Robust accuracy" in line)
    assert headline.endswith(f"UNRELIABLE: {named}")
    assert f"UNRELIABLE: {named}</td>" in (tmp_path / "run/report.html").read_text()


def test_a_target_is_named_beside_the_figure_and_its_own_images_stay_robust(evaluate, tmp_path):
    _, results, shown = evaluate("--attacks=pgd", f"--epsilon={EPSILON}", "--target=1")
    is_target = LOGITS.argmax(1) == 1
    metrics = results["metrics"]
    assert metrics["robust"]["count"] == (is_target | (DISTANCES > EPSILON)).sum() > 20
    goal = metrics["goal"]
    assert (goal["name"], goal["target"], goal["exempt_images"]) == ("imitate", 1, is_target.sum())
    (headline,) = (line for line in shown.splitlines() if "Robust accuracy" in line)
    assert "(goal: imitate 1)" in headline
    assert goal["meaning"] in (tmp_path / "run/report.html").read_text()


@pytest.mark.slow
def test_each_threat_has_a_headline(evaluate):
    _, results, shown = evaluate("--attacks=roa,autoattack", f"--epsilon={EPSILON}", "--area=1/4")
    digital, stickers = (results["metrics"]["by_threat"][name] for name in ("digital", "stickers"))
    assert digital["robust"]["count"] == 20 > stickers["robust"]["count"]
    lines = {
        line.split(" at ")[1][:4]: line for line in shown.splitlines() if "accuracy at" in line
    }
    assert "50.0% (20 of 40" in lines["Linf"] and "UNRELIABLE" not in lines["Linf"]
    assert "UNRELIABLE: one placement" in lines["stic"]


@pytest.mark.parametrize("order", ["cumulative", "independent"])
def test_the_table_the_curve_and_the_images_give_one_figure(evaluate, tmp_path, order):
    # One proposal of Square succeeds by luck, so two runs at one budget break different images.
    flags = ["--attacks=square", "--square_queries=1", f"--order={order}"]
    metrics = evaluate(*flags, "--epsilon=0.1", "--budgets=0.05,0.1,0.2")[1]["metrics"]
    below, at, above = (point["count"] for point in metrics["curves"]["square"]["robust"])
    assert (
        below > at == metrics["robust"]["count"] == metrics["by_attack"]["square"]["count"] > above
    )
    rows = list(csv.DictReader((tmp_path / "run/images.csv").read_text().splitlines()))
    assert {"square", "square at 0.05", "square at 0.1"} <= {row["broken_by"] for row in rows}
    assert max(float(row["linf"]) for row in rows) <= 0.1 + 1e-6
    predictions = build()(np.load(tmp_path / "run/adversarial.npy")).argmax(1)
    assert (predictions == np.array([int(row["label"]) for row in rows])).sum() == at


def scored(digital, stickers):
    by_threat = {"digital": np.arange(10) < digital, "stickers": np.arange(10) < stickers}
    robust = by_threat["digital"] & by_threat["stickers"]
    return [Scored("", robust, robust, by_threat, None, (), "", np.arange(10), 0, 0)]


def test_a_design_that_is_worse_under_any_threat_is_named_and_cannot_pass():
    threats = {"digital": "Linf 8/255", "stickers": "stickers"}
    runs = scored(digital=6, stickers=7)
    figures = seeds_report.scores(runs, baseline=scored(digital=4, stickers=9))
    digital, stickers = seeds_report.headline("new", runs, figures, threats).values()
    assert digital.endswith("robust 60.0%, gain +20.0 points")
    assert stickers.endswith("gain -20.0 points; UNRELIABLE: worse than the original")
    setbacks = seeds_report.design_setbacks("new", figures, threats)
    assert "worse than the original" in gate_failure(0.5, 0.6, setbacks)
    assert gate_failure(0.5, 0.6, []) is gate_failure(None, 0, [Caveat("a", "A.")]) is None


@pytest.mark.parametrize(
    "given",
    [
        "--experiment=robustness --attacks=roa --sticker_colors=black_and_white",
        "--experiment=robustness --attacks=pgd --area=0.3",
        "--experiment=robustness --attacks=pgd --square_queries=7",
        "--experiment=robustness --attacks=pgd --universal_target=nonsense",
        "--experiment=robustness --attacks=rp2_4 --epsilon=8/255",
        "--experiment=robustness --attacks=rp2_4 --printability=2",
        "--experiment=robustness --attacks=pgd,roa --order=independent --budgets=0.1,0.2",
        "--preset=certified_quick --weight_decay=0.5",
        "--preset=signs_quick --validation_steps=3",
        "--preset=physical_quick --epsilon=4/255",
        "--preset=digital_quick --arms=original --color_step=0.1",
        "--preset=digital_quick --budgets=0.01,0.02",
        "--preset=digital_quick --dajat_steps=5",
        "--preset=table2_quick --rows=plain --attack_steps=2",
    ],
)
def test_a_flag_without_effect_is_refused(tmp_path, capsys, given):
    given = given.split()
    assert main(EXPERIMENTS, ["train", f"--workdir={tmp_path}/run", *given]) == 2
    assert f"{given[-1].partition('=')[0]} has no effect" in capsys.readouterr().err


def accept(*arguments):
    texts = read_arguments(arguments)
    name = texts.pop("experiment")
    (kind,) = (kind for kind in EXPERIMENTS if kind.name == name)
    flags.refuse_unused(flags.apply(kind.defaults, texts), texts)


def test_a_flag_is_accepted_if_anything_uses_it_or_used_it_in_its_own_file(tmp_path):
    for preset in PRESETS.glob("*.flags"):
        accept(f"--flagfile={preset}")
    accept("--preset=signs_quick", "--attacks=roa", "--epsilon=4/255")  # Training uses it.
    accept("--preset=physical_quick", "--arms=dajat_original", "--epsilon=4/255")
    accept("--experiment=robustness", "--attacks=roa", "--properties=2", "--epsilon=4/255")
    (tmp_path / "a.flags").write_text("--experiment=robustness\n--attacks=roa\n--area=0.1\n")
    accept(f"--flagfile={tmp_path}/a.flags", "--attacks=pgd")
    (tmp_path / "a.flags").write_text("--experiment=robustness\n--attacks=pgd\n--area=0.1\n")
    with pytest.raises(ValueError, match="line 3: --area has no effect"):
        accept(f"--flagfile={tmp_path}/a.flags")
