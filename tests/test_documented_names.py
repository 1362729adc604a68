"""The names, flags and commands in the user docs exist: today's, and those of release 0.1.0."""

import re
import shlex
from pathlib import Path

import pytest
from absl import flags as absl_flags

import artifact_design
import patch3d
from artifact_design.defenses.training import DEFENSES
from artifact_design.experiments import EXPERIMENTS
from patch3d.runner import catalogue, flags
from patch3d.runner.arguments import command_flags, parse_command

ROOT = Path(__file__).parents[1]
# Of Slurm, gcloud, TensorBoard, JAX and the benchmarks, and one placeholder.
OTHER_PROGRAMS_FLAGS = {
    *("command", "gpus", "nodes", "ntasks", "worker", "wrap", "logdir", "jax_debug_nans"),
    *("gtsrb_arrays", "robust_model", "rounds", "scale", "no_compile", "name"),
}


@pytest.fixture(scope="module", params=["today", "released"])
def root(request):
    return ROOT if request.param == "today" else request.getfixturevalue("released_code")


@pytest.fixture(scope="module")
def manual(root):
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    return "\n".join(page.read_text("utf-8") for page in pages if page.stem != "development")


def test_every_name_in_the_api_page_is_exported(root):
    _, *sections = re.split(r"^## `", (root / "docs/api.md").read_text("utf-8"), flags=re.MULTILINE)
    for package, section in zip((patch3d, artifact_design), sections, strict=True):
        first_cells = "".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE))
        names = set(re.findall(r"`(\w+)`", first_cells))
        assert len(names) > 25
        assert names <= set(package.__all__)
        assert all(hasattr(package, name) for name in names)


def test_every_flag_belongs_to_some_command(manual):
    known = {*command_flags(), *absl_flags.FLAGS, *OTHER_PROGRAMS_FLAGS}
    for kind in EXPERIMENTS:
        known |= kind.defaults.accepted().keys()
    for defense in DEFENSES.values():
        known |= defense().accepted().keys()
    mentioned = set(re.findall(r"[ `(]--(\w+)", manual))
    assert len(mentioned) > 100
    assert not mentioned - known - {f"no{name}" for name in known}


def test_every_training_command_gives_valid_settings(manual, monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = re.findall(r"^python train\.py (.*)$", manual, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        command = parse_command(["train", *shlex.split(line, comments=True)])
        kind = catalogue.named(EXPERIMENTS, command.options.experiment)
        flags.refuse_unused(flags.apply(kind.defaults, command.texts), command.texts)
