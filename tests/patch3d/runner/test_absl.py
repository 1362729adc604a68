"""The command line behaves as absl's users expect, whichever experiments it is given."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from absl import flags as absl_flags

from artifact_design.experiments import EXPERIMENTS
from patch3d.core.settings import Settings, setting
from patch3d.reporting.report import Findings
from patch3d.runner.arguments import command_flags, parse_command
from patch3d.runner.experiment import Experiment
from patch3d.runner.main import main


@dataclasses.dataclass(frozen=True)
class ModelOnly(Settings):
    model: str = setting("none", "A model.")


@dataclasses.dataclass(frozen=True)
class ModelAndBoxes(Settings):
    model: str = setting("none", "A model.")
    boxes: int = setting(1, "A count.")


class Audit(Experiment):
    name, defaults, trains, implied_by = "audit", ModelOnly(), False, ("model",)

    def __init__(self, settings, run):
        self.inputs = {}

    def evaluate(self, folder):
        return Findings(self.name, {}, {}, {}, {})


class Detect(Audit):
    name, defaults, implied_by = "detect", ModelAndBoxes(), ("boxes",)


class Unimplied(Audit):
    name, implied_by = "unimplied", ()


@pytest.mark.parametrize("order", [(Audit, Detect, Unimplied), (Unimplied, Detect, Audit)])
@pytest.mark.parametrize(
    ("given", "expected"), [(["--model=m"], "audit"), (["--model=m", "--boxes=2"], "detect")]
)
def test_eval_finds_its_experiment_by_flags_and_not_by_position(order, given, expected, tmp_path):
    assert main(order, ["eval", f"--workdir={tmp_path}", *given]) == 0
    assert json.loads((tmp_path / "results.json").read_text())["experiment"] == expected


def test_flags_that_imply_two_experiments_alike_are_refused(tmp_path, capsys):
    twin = type("Twin", (Audit,), {"name": "twin"})
    assert main([Audit, twin], ["eval", f"--workdir={tmp_path}", "--model=m"]) == 2
    assert "audit or twin" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "value"),
    [
        (["--dry_run"], True),
        (["-dry_run=True"], True),
        (["--dry_run", "--nodry_run"], False),
        (["--dry_run", "--dry_run=false", "--"], False),
    ],
)
def test_a_boolean_flag_has_absls_forms(words, value):
    assert parse_command(["train", *words]).options.dry_run is value


def test_undefok_excuses_only_the_flags_that_the_experiment_lacks(tmp_path):
    command = ["train", "--experiment=audit", f"--workdir={tmp_path}", "--job=7", "--model=m"]
    assert main([Audit], command) == 2
    assert main([Audit], [*command, "--undefok=job,model"]) == 0
    assert json.loads((tmp_path / "run.json").read_text())["settings"] == {"model": "m"}


def test_only_check_args_checks_the_experiments_flags_and_writes_nothing(tmp_path):
    command = ["train", "--experiment=detect", f"--workdir={tmp_path}/run", "--only_check_args"]
    assert main([Detect], [*command, "--boxes=2"]) == 0
    assert main([Detect], [*command, "--boxes=many"]) == 2
    assert not (tmp_path / "run").exists()


def test_the_variants_of_help(capsys):
    def shown(flag):
        assert main([Detect], ["train", "--experiment=detect", flag]) == 0
        return capsys.readouterr().out

    short = shown("--helpshort")
    assert short == shown("--help") == shown("-?")
    assert "--boxes" in short and "--verbosity" not in short
    assert "--verbosity" in shown("--helpfull")
    names = {name.text for name in ElementTree.fromstring(shown("--helpxml")).iter("name")}
    assert {"boxes", "workdir"} <= names


@pytest.mark.parametrize("kind", EXPERIMENTS, ids=lambda kind: kind.name)
def test_no_setting_is_hidden_by_a_flag_of_the_command_or_of_absl(kind):
    assert not kind.defaults.accepted().keys() & {*command_flags(), *absl_flags.FLAGS}


PROGRAM = """
import sys, jax
from absl import logging
from patch3d.runner.main import run_program
from tests.patch3d.runner.test_absl import Audit

class Probe(Audit):
    def train(self):
        logging.info("logged")
        print("checks NaNs:", jax.config.jax_debug_nans)

run_program([Probe], sys.argv[1:])
"""


@pytest.mark.slow
def test_the_program_takes_absls_and_jaxs_flags_and_is_quiet_without_them(tmp_path):
    def run(name, *flags):
        command = [sys.executable, "-c", PROGRAM, "eval", f"--workdir={tmp_path}/{name}", *flags]
        root = Path(__file__).parents[3]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)

    plain = run("a", "--model=m")
    assert "checks NaNs: False" in plain.stdout and not plain.stderr
    (tmp_path / "a.flags").write_text("--jax_debug_nans\n--verbosity=0\n")
    flagged = run(
        "b", "--model=m", f"--flagfile={tmp_path}/a.flags", f"--profile_file={tmp_path}/p"
    )
    assert "checks NaNs: True" in flagged.stdout and "logged" in flagged.stderr
    assert (tmp_path / "p").stat().st_size
