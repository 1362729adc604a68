"""Every shipped flagfile runs to its report at toy size, with its own defence and attacks."""

import csv
import json

import pytest
from PIL import Image

from artifact_design.experiments import EXPERIMENTS
from patch3d.models.networks.weights import save_model
from patch3d.runner import catalogue, checkpoints, flags
from patch3d.runner.arguments import parse_command, preset_files

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures(
        "quick_plots", "toy_architectures", "toy_augmentation", "quick_compiling"
    ),
]

# Each is given wherever it has an effect. All presets share these shapes, and so their programs.
SIZES = {
    **{"steps": 2, "batch_size": 2, "seeds": 1, "test_images": 4, "architecture": "resnet101"},
    **{"attack_steps": 1, "digital_steps": 1, "validation_steps": 1, "dajat_steps": 2},
    **{"color_images": 1, "color_attack_steps": 1, "pictogram_steps": 2, "pictogram_seeds": 1},
    **{"iterations": 1, "square_queries": 2, "resolution": 4, "sweep_points": 2, "test_poses": 1},
    **{"targets": "0,1,2", "tier_size": 1, "screening_images": 2, "ranges": "widest"},
    **{"training_candidates": 1, "dpi": 1, "optimized_classes": "0"},
}
# These replace only what a preset itself sets.
SMALLER = {
    **{"counts": "1", "other_architectures": "resnet152", "validations": 1, "budgets": "0.05"},
    **{"color_iterations": 2, "color_epochs": 0.0003, "floors": "3", "worst_case_rounds": 1},
    **{"top": "0", "middle": "1", "bottom": "2"},
}


@pytest.fixture(scope="module")
def inputs(toy_architectures, random_model, two_signs, tmp_path_factory):
    model = tmp_path_factory.mktemp("model")
    save_model(model, *random_model("resnet101"))
    gtsrb = tmp_path_factory.mktemp("gtsrb")
    for side, name in enumerate("ab", start=30):
        Image.new("RGB", (side, side), (side, 0, 0)).save(gtsrb / f"{name}.png")
    for name in ("Train.csv", "Test.csv"):
        (gtsrb / name).write_text("ClassId,Path\n10,a.png\n16,b.png\n")
    pictograms = tmp_path_factory.mktemp("pictograms")
    (pictograms / "0").mkdir()
    square = Image.new("RGBA", (32, 32))
    square.paste("black", (8, 8, 24, 24))
    square.save(pictograms / "0/square.png")
    return {
        "pictograms": pictograms,
        "model": model,
        "standard": two_signs.partition("=")[2],
        "gtsrb": gtsrb,
    }


def toy_flags(preset, inputs):
    command = parse_command(["train", f"--preset={preset}"])
    kind = catalogue.named(EXPERIMENTS, command.options.experiment)
    settings = flags.apply(kind.defaults, command.texts)
    values = SIZES | inputs | {name: SMALLER[name] for name in SMALLER.keys() & command.texts}
    if "pictograms" not in command.texts or preset == "digital":  # That one keeps the icons.
        del values["pictograms"]
    if kind.name == "patch":
        values["target"] = 2
    if kind.name != "realism":
        del values["gtsrb"]
    if "color_epochs" in command.texts:  # It then sets the length of training.
        del values["steps"]
    usable = settings.accepted().keys() - settings.ignored().keys()
    return [f"--{name}={value}" for name, value in values.items() if name in usable]


def rates(metrics):
    """Every rate that is nested in the metrics."""
    if isinstance(metrics, dict) and "total" in metrics:
        yield metrics
    elif isinstance(metrics, dict | list):
        for part in metrics.values() if isinstance(metrics, dict) else metrics:
            yield from rates(part)


@pytest.mark.parametrize("preset", preset_files())
def test_a_flagfile_runs_at_toy_size(preset, inputs, train, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_log_losses", lambda *_: None)  # Its writer sleeps.
    shrinking = toy_flags(preset, inputs)
    metrics = train(tmp_path, f"--preset={preset}", *shrinking)
    assert list(rates(metrics))
    for rate in rates(metrics):
        assert rate["low"] <= rate["value"] == rate["count"] / rate["total"] <= rate["high"]
    recorded = json.loads((tmp_path / "results.json").read_text())["settings"]
    own = parse_command(["train", f"--preset={preset}"]).texts
    assert all(recorded[name] == own[name] for name in own.keys() & {"defense", "attacks", "arms"})
    assert list((tmp_path / "figures").glob("*.png"))
    for record in tmp_path.rglob("*.csv"):
        assert len(list(csv.reader(record.read_text().splitlines()))) > 1
