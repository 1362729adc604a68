"""Deciding whether a command continues the run that its folder holds."""

from patch3d.core.errors import InputError
from patch3d.core.settings import Settings
from patch3d.runner.experiment import Experiment
from patch3d.runner.run import Run

_UNRECORDED_IN_FORMAT_1 = ("class_names", "mask", "shape")  # It kept no digest of these files.


def stored_settings(run: Run, kind: type[Experiment]) -> tuple[Settings, Settings]:
    """The defaults that held when the run began, and its settings."""
    record = run.directory.record()
    try:
        is_format_1 = record["format_version"] == 1
        implied = kind.defaults.implied_by_format_1(record["settings"]) if is_format_1 else {}
        return kind.defaults.updated(implied), kind.defaults.updated(record["settings"] | implied)
    except (InputError, TypeError) as error:
        raise InputError(
            f"{run.folder / 'run.json'} holds settings that cannot be used ({error}); "
            "restore it from a copy, or begin again in a new --workdir"
        ) from None


def check_settings(run: Run, kind: type[Experiment], settings: Settings) -> dict[str, str]:
    """Refuses settings other than the run's. Returns the paths that differ, by setting.

    An unfinished run's files may have moved, as `resume` then compares their contents.
    """
    saved = stored_settings(run, kind)[1].values()
    unrecorded = _UNRECORDED_IN_FORMAT_1 if run.directory.record()["format_version"] == 1 else ()
    moved = {
        name: declared.value
        for name, declared in settings.declared().items()
        if declared.rule.path
        and declared.value
        and saved.get(name) not in (None, declared.value)
        and name not in unrecorded
    }
    run.directory.check_unchanged(
        "settings", saved if run.directory.finished else saved | moved, settings.values()
    )
    return moved


def resume(run: Run, experiment: Experiment, settings: Settings) -> None:
    """Refuses to go on with other settings, or with other contents of the input files."""
    moved = check_settings(run, type(experiment), settings)
    record = run.directory.record()
    inputs = experiment.inputs
    if record["format_version"] == 1:
        inputs = experiment.inputs_in_format_1()
        inputs = {name: value for name, value in inputs.items() if name in record["inputs"]}
    run.directory.resume(inputs, moved)
