import json

import pytest

from artifact_design.experiments import EXPERIMENTS
from patch3d.core.errors import InputError
from patch3d.experiments.patch import PatchSettings
from patch3d.runner import flags
from patch3d.runner.arguments import preset_files, read_arguments

CLEAN = "--target=mail box\n--yaw_deg=-40,40\n--learning_rate=0.125\n--steps=1000\n"


def parse(*arguments):
    return flags.apply(PatchSettings(), read_arguments(arguments))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "  # a comment\n\n"),
        CLEAN.replace("=", " = "),
        CLEAN.replace("=", " "),
        CLEAN.replace("mail box", '"mail box" # quoted'),
        CLEAN.replace("\n", ' # the "good" one, isn\'t it --steps=3\n'),
        CLEAN.replace("\n", " "),
        CLEAN.replace("\n", " \\\n  "),
        CLEAN.replace("\n", "\\\r\n"),
        CLEAN.replace("\n", " `\n"),
        CLEAN.replace("\n", "\N{NO-BREAK SPACE}\t// a comment\r"),
        CLEAN.replace("--", "\N{EM DASH}").replace("-40", "\N{EN DASH}40").replace("\n", " "),
        CLEAN.replace("mail box", "\u201cmail box\u201d"),
        CLEAN.replace("mail box", "\u2018mail box\u2019 --seed=0"),
        CLEAN.replace("-40,40", "(-40, +40)").replace("0.125", "1/8").replace("1000", "1e3"),
    ],
)
def test_a_flagfile_as_people_type_it_gives_the_clean_settings(tmp_path, text):
    (tmp_path / "a.flags").write_bytes(text.encode())
    expected = {"target": "mail box", "yaw_deg": (-40, 40), "learning_rate": 0.125, "steps": 1000}
    assert parse(f"--flagfile={tmp_path}/a.flags") == PatchSettings().updated(expected)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("'signs #2'", "signs #2"),
        ('"a --steps=2" # "b"', "a --steps=2"),
        ("yellow lady's slipper # it's rare", "yellow lady's slipper"),
        ("'yellow lady's slipper'", "yellow lady's slipper"),
        (r"C:\new\table 1.csv", r"C:\new\table 1.csv"),
        (r'"C:\my photos\"', "C:\\my photos\\"),
        ("#ff0000,#00ff00 # two inks", "#ff0000,#00ff00"),
        ("https://host/a--b - copy", "https://host/a--b - copy"),
        ('24" signs', '24" signs'),
        (" # left empty", ""),
    ],
)
def test_a_flagfiles_value_is_as_typed(tmp_path, typed, value):
    (tmp_path / "a.flags").write_text(f"--images={typed}\n--dry_run\n")
    texts = read_arguments([f"--flagfile={tmp_path}/a.flags"])
    assert texts == {"images": value, "dry_run": "true"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('--target="my signs', "the quote in .* does not close"),
        ('--target="my" signs', "the quote in .* does not close"),
        ("--target='a', 'b'", "the quote in .* does not close"),
        ("--target=#fff, #000", "'#000' could be a comment"),
        ("--target = #fff", "'#fff' could be a comment"),
        ("python train.py \\", "'python train.py .* is not a flag"),
        ("steps=3", "'steps=3' is not a flag"),
        ("--steps", "--steps has no value"),
        ("--steps=many", "flag --steps=many: give a whole number"),
        ("--steps=0", "steps is 0"),
        ("--z=9,5", "z range"),
        ("--stesp=3", "this experiment has no flag --stesp"),
        ("--flagfile=none.flags", "cannot read"),
        ("--flagfile=a.flags", "flagfile .* includes itself"),
        ("--preset=none", "there is no preset"),
    ],
)
def test_a_faulty_flagfile_names_its_line(tmp_path, line, message):
    (tmp_path / "a.flags").write_text(f"# A title\n\n{line}\n--seed=1\n")
    with pytest.raises(InputError, match=rf"a\.flags, line 3: {message}"):
        parse(f"--flagfile={tmp_path}/a.flags")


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


@pytest.mark.parametrize("preset", preset_files())
def test_every_preset_parses_from_another_directory_and_survives_saving(
    preset, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    texts = read_arguments([f"--preset={preset}"])
    name = texts.pop("experiment")
    (kind,) = (kind for kind in EXPERIMENTS if kind.name == name)
    settings = flags.apply(kind.defaults, texts)
    assert kind.defaults.updated(json.loads(json.dumps(settings.values()))) == settings
