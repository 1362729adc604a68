"""What `train` and `eval` do with a run.

Each returns why a threshold that the user set was not met, or None.
"""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from patch3d.core.errors import InputError
from patch3d.core.settings import CODE, Settings
from patch3d.data.files import copy_file
from patch3d.reporting.report import Findings
from patch3d.runner import catalogue, flags, resuming
from patch3d.runner.arguments import Command, FlagTexts
from patch3d.runner.catalogue import Experiments
from patch3d.runner.directory import write_results
from patch3d.runner.dry_run import Work, estimate
from patch3d.runner.experiment import Experiment
from patch3d.runner.run import Run


def train(experiments: Experiments, run: Run, command: Command) -> str | None:
    """Starts or resumes a run, evaluates it, and writes its results."""
    return _train(_experiment_of(experiments, run, command), run, command)


def evaluate(experiments: Experiments, run: Run, command: Command) -> str | None:
    """Evaluates a finished run again, or carries out an experiment that trains nothing."""
    if run.directory.started or command.options.experiment:
        kind = _experiment_of(experiments, run, command)
    else:
        kind = _implied_experiment(experiments, run, command.texts)
    if not kind.trains and not run.directory.finished:
        return _train(kind, run, command)
    run.directory.record()  # If there is no run, this says so.
    if not run.directory.finished:
        raise InputError(f"the run in {run.folder} is unfinished; resume it with train.py")
    return _evaluate_again(kind, run, command)


def _experiment_of(experiments: Experiments, run: Run, command: Command) -> type[Experiment]:
    """The run's own experiment, or for a new run the command's."""
    name = command.options.experiment
    if not run.directory.started:
        return catalogue.named(experiments, name)
    record = run.directory.record()
    if name:
        run.directory.check_unchanged("settings", record, {"experiment": name})
    return catalogue.named(experiments, record["experiment"])


def _implied_experiment(experiments: Experiments, run: Run, texts: FlagTexts) -> type[Experiment]:
    if kind := catalogue.implied(experiments, texts):
        return kind
    cues = sorted({f"--{flag}" for kind in experiments for flag in kind.implied_by})
    raise InputError(
        f"{run.folder} holds no run; give the --workdir of train.py, "
        f"or start an evaluation with {' or '.join(cues)}"
    )


def _train(kind: type[Experiment], run: Run, command: Command) -> str | None:
    if run.directory.started:
        defaults, saved = resuming.stored_settings(run, kind)
        texts = _defined_texts(command, saved)
        is_described = command.options.experiment or texts
        settings = flags.apply(defaults, texts) if is_described else saved
        resuming.check_settings(run, kind, settings)
        if run.directory.finished:
            failure = run.directory.results()["failure"]
            print(f"This run is finished, and stays as it is: {run.folder / 'report.html'}")
            return failure
    else:
        run.directory.check_free()
        texts = _defined_texts(command, kind.defaults)
        settings = flags.apply(kind.defaults, texts)
        flags.refuse_unused(settings, texts)
    _check_code(settings, texts)
    if command.options.only_check_args:
        return None
    experiment = kind.for_training(settings, run)
    if command.options.dry_run:
        _print_estimate([*experiment.training_work(), *experiment.evaluation_work()])
        return None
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
    return findings.failure


def _evaluate_again(kind: type[Experiment], run: Run, command: Command) -> str | None:
    run.directory.results()  # If they are damaged, this says so before the work.
    _, saved = resuming.stored_settings(run, kind)
    texts = _defined_texts(command, saved)
    settings = overridden(saved, texts)
    changed = _changed_names(saved, settings)
    changing_texts = {name: text for name, text in texts.items() if name in changed}
    flags.refuse_unused(settings, changing_texts, training=False)
    _check_code(settings, texts)
    if command.options.only_check_args:
        return None
    experiment = kind.for_evaluation(settings, run)
    if command.options.dry_run:
        _print_estimate(experiment.evaluation_work())
        return None
    with run.jobs.locked():
        folder = run.directory.new_evaluation()
        findings = experiment.evaluate(folder)
        _publish(folder, experiment, settings, findings)
        run.cache.clear()
        were_unset = {name for name, value in saved.values().items() if value is None}
        only_adds = changed <= were_unset and run.directory.is_extended_by(findings.metrics)
        if only_adds and not findings.failure:
            shutil.copytree(folder, run.folder, copy_function=copy_file, dirs_exist_ok=True)
            print(f"The new figures were also added to {run.folder / 'results.json'}")
    return findings.failure


def _defined_texts(command: Command, settings: Settings) -> FlagTexts:
    """The flags for the settings, less any that they lack and that `--undefok` excuses."""
    excused = set(command.options.undefok)
    if excused:
        excused -= settings.chosen(command.texts).accepted().keys()
    return {name: text for name, text in command.texts.items() if name not in excused}


def _changed_names(old: Settings, new: Settings) -> set[str]:
    return {name for name, _ in new.values().items() - old.values().items()}


def overridden(saved: Settings, texts: FlagTexts) -> Settings:
    """A finished run's settings, with an evaluation's flags applied.

    A saved value lapses when what it describes changes, as `--mean` does with a new `--model`.
    """
    declared = saved.declared()
    fixed = {name for name in declared if not declared[name].rule.evaluation}
    # A name that the saved settings lack may belong to another defence, which is fixed too.
    training_texts = {
        name: text for name, text in texts.items() if name in fixed or name not in declared
    }
    if retrained := _changed_names(saved, flags.apply(saved, training_texts)) & fixed:
        raise InputError(
            f"--{min(retrained)} is fixed by training; to change it, use a new --workdir"
        )
    changed = _changed_names(saved, flags.apply(saved, texts, training=False))
    lapsed = [name for name in declared.keys() - fixed if declared[name].rule.describes in changed]
    cleared = saved.updated(dict.fromkeys(lapsed), training=False)
    return flags.apply(cleared, texts, training=False)


def _check_code(settings: Settings, texts: FlagTexts) -> None:
    """A run directory may come from anyone, so what it records never chooses code to run."""
    for name, value in settings.recorded().items():
        words = value.split(",") if isinstance(value, str) else []
        if name not in texts and any(word.strip().startswith(CODE) for word in words):
            raise InputError(f"this run calls code; to allow that, give --{name}={value} again")


def _print_estimate(works: Sequence[Work]) -> None:
    print("The settings and inputs are in order, and nothing was written. Estimates:")
    for name, value in estimate(works).items():
        print(f"  {name}: {value}")


def _publish(folder: Path, experiment: Experiment, settings: Settings, findings: Findings) -> None:
    write_results(folder, experiment.name, settings.recorded(), experiment.inputs, findings)
    print(findings.title)
    for name, value in findings.summary.items():
        print(f"  {name}: {value}")
    for warning in findings.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"Report: {folder / 'report.html'}")
