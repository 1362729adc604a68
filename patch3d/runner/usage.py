"""What `--help` and its variants print."""

import io
import textwrap

from absl import flags as absl_flags

from patch3d.runner import catalogue, flags
from patch3d.runner.arguments import Command, command_flags, preset_files
from patch3d.runner.directory import RunDirectory

_COMMANDS = """\
train: Trains an experiment, evaluates it and writes a report. The same command resumes a run.
eval:  Evaluates a finished run again. Flags override its saved settings."""


def usage(experiments: catalogue.Experiments, command: Command) -> str:
    """Describes the commands, and the flags of the experiment that the command or its run names."""
    shown = command_flags()
    name = command.options.experiment
    directory = RunDirectory(command.options.workdir or ".")
    if not name and directory.started:
        name = directory.record()["experiment"]
    groups = [shown]
    if name:
        settings = catalogue.named(experiments, name).defaults.chosen(command.texts)
        groups.append(flags.define(settings))
    if command.options.helpxml:
        return _as_xml(groups)
    if command.options.helpfull:
        groups.append(absl_flags.FLAGS)
    lines = [_COMMANDS]
    for kind in experiments:
        if kind.implied_by:
            cues = " or ".join(f"--{flag}" for flag in kind.implied_by)
            lines.append(f"       With a new --workdir and {cues}, it starts {kind.name}.")
    lines += ["", textwrap.fill(f"Experiments: {', '.join(kind.name for kind in experiments)}.")]
    lines += ["", textwrap.fill(f"Presets: {', '.join(preset_files())}.")]
    lines += [group.get_help(include_special_flags=False) for group in groups]
    return "\n".join(lines)


def _as_xml(groups: list[absl_flags.FlagValues]) -> str:
    merged = absl_flags.FlagValues()
    for group in groups:
        for module, module_flags in group.flags_by_module_dict().items():
            for flag in module_flags:
                absl_flags.DEFINE_flag(flag, merged, module)
    text = io.StringIO()
    merged.write_help_in_xml_format(text)
    return text.getvalue()
