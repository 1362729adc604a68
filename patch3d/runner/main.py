"""The command line: `train` and `eval`, for any set of experiments."""

import shutil
import signal
import sys
import traceback
import uuid
from collections.abc import Sequence
from pathlib import Path

import jax

from patch3d.core.errors import InputError, input_problem
from patch3d.core.settings import CODE, Settings
from patch3d.core.stopping import stopping_host_calls
from patch3d.data.files import copy_file
from patch3d.reporting.report import Findings
from patch3d.runner import flags, resuming
from patch3d.runner.directory import write_results
from patch3d.runner.dry_run import Work, estimate
from patch3d.runner.experiment import Experiment
from patch3d.runner.jobs import FinishedElsewhere
from patch3d.runner.launch import Launch, cache_compilations, opened
from patch3d.runner.run import Run
from patch3d.runner.signals import handling, interrupt

Experiments = Sequence[type[Experiment]]

_GATE_NOT_MET, _BAD_INPUT, _INTERNAL_ERROR = 1, 2, 3  # Exit statuses.

_USAGE = """\
train: train an experiment, evaluate it and write a report. The same command resumes a run.
eval:  evaluate a finished run again; flags override its saved settings.
       With a new --workdir, test a --patch image, or else a --model's robustness.

  --workdir: The run directory.
  --dry_run: Check the settings and inputs, and estimate time and memory. Writes nothing.
  --array: Share the run with every other process that has the same command.
  --hosts: To span hosts: auto, or address:port with --host_count and --host_index.
  --flagfile: A file of flags, one on each line. Later flags override earlier ones.
  --preset: A shipped flagfile: {presets}.
  --experiment: One of {experiments}. Add --help for its flags."""


def main(experiments: Experiments, arguments: Sequence[str]) -> int:
    """Runs `train` or `eval`, as the first argument says, and returns the exit status."""
    try:
        command, *rest = arguments or [""]
        texts = flags.read_arguments(rest if command in _COMMANDS else [])
        if "help" in texts or command in ("--help", "-h"):
            print(_help(experiments, texts))
            return 0
        if command not in _COMMANDS:
            raise InputError(f"got the command {command!r}; give train or eval, or --help")
        dry = texts.pop("dry_run", None) is not None
        if dry:
            texts.setdefault("workdir", f"dry-run-{uuid.uuid4()}")
        if not texts.get("workdir"):
            raise InputError("--workdir is missing; give the run's folder, as in --workdir=runs/a")
        array = texts.pop("array", None) is not None
        if array and command != "train":
            raise InputError("--array is for train.py, whose tasks also share the evaluation")
        launch = flags.apply(Launch(), {n: texts.pop(n) for n in Launch().declared() if n in texts})
        cache_compilations()
        with (
            opened(texts.pop("workdir"), launch, array) as run,
            handling(interrupt, signal.SIGTERM),
            stopping_host_calls(interrupt),
        ):
            return _COMMANDS[command](experiments, run, texts, dry)
    except FinishedElsewhere:
        print("Another task has finished this run.")
        return 0
    except SystemExit as stop:  # The status of a user's sys.exit(1) would read as the gate's.
        print(
            f"error: the model's code called sys.exit({stop.code!r}); remove that", file=sys.stderr
        )
        return _BAD_INPUT
    except Exception as error:
        if problem := _memory_problem(error) or input_problem(error):
            print(f"error: {problem}", file=sys.stderr)
            return _BAD_INPUT
        traceback.print_exc()
        print("internal error: this is a fault in the package, not in the input", file=sys.stderr)
        return _INTERNAL_ERROR
    except KeyboardInterrupt as stop:
        print("interrupted; the same command resumes from the last checkpoint", file=sys.stderr)
        return 128 + (stop.args or [signal.SIGINT])[0]


def _memory_problem(error: Exception) -> str | None:
    exhausted = isinstance(error, jax.errors.JaxRuntimeError) and (
        "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    )
    if not exhausted and not isinstance(error, MemoryError):
        return None
    cause = " ".join(str(error).split())[:120]
    return (
        f"the work does not fit in memory ({cause}); free some and repeat the command, or give "
        "a smaller --batch_size or fewer images in a new --workdir"
    )


def _train(experiments: Experiments, run: Run, texts: dict[str, str], dry: bool) -> int:
    name = texts.pop("experiment", None)
    if run.directory.started:
        record = run.directory.record()
        run.directory.check_unchanged(
            "settings", record, {"experiment": name or record["experiment"]}
        )
        kind = _find(experiments, record["experiment"])
        defaults, saved = resuming.stored_settings(run, kind)
        settings = flags.apply(defaults, texts) if name or texts else saved
        resuming.check_settings(run, kind, settings)
        if run.directory.finished:
            failure = run.directory.results()["failure"]
            print(f"This run is finished, and stays as it is: {run.folder / 'report.html'}")
            return _status(failure)
    else:
        run.directory.check_free()
        kind = _find(experiments, name)
        settings = flags.apply(kind.defaults, texts)
        flags.refuse_unused(settings, texts)
    _check_code(settings, texts)
    experiment = kind.for_training(settings, run)
    if dry:
        return _estimate([*experiment.training_work(), *experiment.evaluation_work()])
    with run.jobs.locked():
        if run.directory.finished:
            raise InputError(f"another process has just finished the run in {run.folder}")
        if run.directory.started:  # Perhaps by another process, since the checks above.
            resuming.resume(run, experiment, settings)
        else:
            run.directory.begin(kind.name, settings.recorded(), experiment.inputs)
        experiment.train()
        findings = experiment.evaluate(run.folder)
        _publish(run.folder, experiment, settings, findings)
        run.cache.clear()
    return _status(findings.failure)


def _evaluate(experiments: Experiments, run: Run, texts: dict[str, str], dry: bool) -> int:
    untrained = [kind.name for kind in experiments if not kind.trains]
    if not run.directory.started and texts.keys() & {"model", "images", "patch", "experiment"}:
        texts = {"experiment": "transfer" if "patch" in texts else untrained[-1]} | texts
    name = texts.get("experiment") or run.directory.record()["experiment"]
    if name in untrained and not run.directory.finished:
        return _train(experiments, run, texts, dry)
    record = run.directory.record()
    run.directory.check_unchanged("settings", record, {"experiment": texts.pop("experiment", name)})
    if not run.directory.finished:
        raise InputError(f"the run in {run.folder} is unfinished; resume it with train.py")
    kind = _find(experiments, name)
    run.directory.results()  # If they are damaged, this says so before the work.
    _, saved = resuming.stored_settings(run, kind)
    settings = _overridden(saved, texts)
    changed = _changes(saved, settings)
    flags.refuse_unused(settings, {n: texts[n] for n in texts if n in changed}, training=False)
    _check_code(settings, texts)
    experiment = kind.for_evaluation(settings, run)
    if dry:
        return _estimate(experiment.evaluation_work())
    with run.jobs.locked():
        folder = run.directory.new_evaluation()
        findings = experiment.evaluate(folder)
        _publish(folder, experiment, settings, findings)
        run.cache.clear()
        added = {name for name, value in saved.values().items() if value is None}
        if (
            changed <= added
            and not findings.failure
            and run.directory.is_extended_by(findings.metrics)
        ):
            shutil.copytree(folder, run.folder, copy_function=copy_file, dirs_exist_ok=True)
            print(f"The new figures were also added to {run.folder / 'results.json'}")
    return _status(findings.failure)


_COMMANDS = {"train": _train, "eval": _evaluate}


def _changes(old: Settings, new: Settings) -> set[str]:
    return {name for name, _ in new.values().items() - old.values().items()}


def _overridden(saved: Settings, texts: dict[str, str]) -> Settings:
    """With an evaluation's flags applied. What described the old model lapses with a new one."""
    fixed = {name for name, declared in saved.declared().items() if not declared.rule.evaluation}
    # A name that the saved settings lack may belong to another defence, which is fixed too.
    for_training = {n: text for n, text in texts.items() if n in fixed or n not in saved.declared()}
    if retrained := _changes(saved, flags.apply(saved, for_training)) & fixed:
        raise InputError(
            f"--{min(retrained)} is fixed by training; to change it, use a new --workdir"
        )
    changed = _changes(saved, flags.apply(saved, texts, training=False))
    lapsed = [name for name, own in saved.declared().items() if own.rule.describes in changed]
    return flags.apply(saved.updated(dict.fromkeys(lapsed), False), texts, training=False)


def _check_code(settings: Settings, texts: dict[str, str]) -> None:
    """A run directory may come from anyone, so what it records never chooses code to run."""
    for name, value in settings.recorded().items():
        if (
            isinstance(value, str)
            and name not in texts
            and any(w.strip().startswith(CODE) for w in value.split(","))
        ):
            raise InputError(f"this run calls code; to allow that, give --{name}={value} again")


def _estimate(works: Sequence[Work]) -> int:
    print("The settings and inputs are in order, and nothing was written. Estimates:")
    for name, value in estimate(works).items():
        print(f"  {name}: {value}")
    return 0


def _status(failure: str | None) -> int:
    if failure:
        print(f"failed: {failure}", file=sys.stderr)
    return _GATE_NOT_MET if failure else 0


def _publish(folder: Path, experiment: Experiment, settings: Settings, findings: Findings) -> None:
    write_results(folder, experiment.name, settings.recorded(), experiment.inputs, findings)
    print(findings.title)
    for name, value in findings.summary.items():
        print(f"  {name}: {value}")
    for warning in findings.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"Report: {folder / 'report.html'}")


def _find(experiments: Experiments, name: str | None) -> type[Experiment]:
    by_name = {kind.name: kind for kind in experiments}
    if name is None:
        raise InputError(f"give --flagfile, --preset or --experiment ({', '.join(by_name)})")
    if name not in by_name:
        raise InputError(
            f"this command has no experiment {name!r}, only {', '.join(by_name)}; "
            "train.py and `python -m artifact_design` have them all"
        )
    return by_name[name]


def _help(experiments: Experiments, texts: dict[str, str]) -> str:
    presets = ", ".join(sorted(file.stem for file in flags.PRESETS.glob("*.flags")))
    text = _USAGE.format(presets=presets, experiments=", ".join(e.name for e in experiments))
    name, run = texts.get("experiment"), Run(texts.get("workdir", "."))
    name = name or (run.directory.record()["experiment"] if run.directory.started else None)
    return (
        f"{text}\n{flags.describe(_find(experiments, name).defaults.chosen(texts))}"
        if name
        else text
    )
