import json

import pytest

from artifact_design.experiments import EXPERIMENTS
from patch3d.core import flags
from patch3d.experiments.patch import PatchSettings

CLEAN = "--target=mail box\n--yaw_deg=-40,40\n--learning_rate=0.125\n--steps=1000\n"


def parse(*arguments):
    return flags.apply(PatchSettings(), flags.read_arguments(arguments))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "  # a comment\n\n"),
        CLEAN.replace("=", " = "),
        CLEAN.replace("=", " "),
        CLEAN.replace("mail box", '"mail box" # quoted'),
        CLEAN.replace("-40,40", "(-40, +40)").replace("0.125", "1/8").replace("1000", "1e3"),
    ],
)
def test_a_flagfile_as_people_type_it_gives_the_clean_settings(tmp_path, text):
    (tmp_path / "a.flags").write_bytes(text.encode())
    expected = {"target": "mail box", "yaw_deg": (-40, 40), "learning_rate": 0.125, "steps": 1000}
    assert parse(f"--flagfile={tmp_path}/a.flags") == PatchSettings().updated(expected)


def test_later_flags_win_and_nested_files_are_found_beside_their_parent(tmp_path):
    (tmp_path / "inner.flags").write_text("--steps=1\n--seed=1\n--batch_size=1\n")
    (tmp_path / "outer.flags").write_text("--flagfile=inner.flags\n--seed=2\n")
    values = parse("--steps=9", f"--flagfile={tmp_path}/outer.flags", "--batch_size", "3").values()
    assert (values["steps"], values["seed"], values["batch_size"]) == (1, 2, 3)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--z=9,5", r"z range \(9, 5\) is reversed"),
        ("--z=1,2,3", "two ends"),
        ("--learning_rate=nan", "learning_rate=nan"),
        ("--learning_rate=1/0", "learning_rate=1/0"),
        ("--learning_rate=0,05", "such as 0.5"),
        ("--steps=2.5", "whole number"),
        ("--steps=0", "from 1 to"),
        ("--stesp=3", "did you mean --steps"),
        ("--epsilon=8/255", "has no flag --epsilon"),
        ("--sweep_axis=up", "one of yaw_deg"),
        ("--steps", "has no value"),
        ("steps=3", "is not a flag"),
        ("--flagfile=none.flags", "cannot read none.flags"),
        ("--preset=none", "patch_quick"),
    ],
)
def test_a_bad_flag_names_its_cause(argument, message):
    with pytest.raises(ValueError, match=message):
        parse(argument)


@pytest.mark.parametrize("preset", [file.stem for file in flags.PRESETS.glob("*.flags")])
def test_every_preset_parses_from_another_directory_and_survives_saving(
    preset, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    texts = flags.read_arguments([f"--preset={preset}"])
    name = texts.pop("experiment")
    (kind,) = (kind for kind in EXPERIMENTS if kind.name == name)
    settings = flags.apply(kind.defaults, texts)
    assert kind.defaults.updated(json.loads(json.dumps(settings.values()))) == settings
