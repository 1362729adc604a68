"""The command line's words: expanding flagfiles, and parsing the flags that every command has.

absl defines and parses the flags. It is not given the raw words, as it could not yet know the
experiment's flags: `--experiment` chooses them, and may stand anywhere in any flagfile.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from patch3d.core.errors import InputError
from patch3d.runner.flagfiles import Located, locating, read_flagfile
from patch3d.runner.launch import Launch

FlagTexts = dict[str, str]
"""The text of each flag that was given, by the flag's name."""

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the flagfiles inside the package; a checkout holds them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_VERBS = ("train", "eval")
_HELP_FLAGS = ("help", "helpshort", "helpfull", "helpxml")
_SPELLINGS = {
    "h": "help",
    "?": "help",
    "dry-run": "dry_run",
    "only_check_flags": "only_check_args",
}


def command_flags() -> flags.FlagValues:
    """New definitions of the flags that say what to run and how. No run records them."""
    defined = flags.FlagValues()
    texts = {
        "workdir": "The run directory.",
        "experiment": "The experiment to run. Add --help for its flags.",
        "flagfile": "A file of flags, one on each line. Later flags override earlier ones.",
        "preset": "The name of a flagfile that comes with the package.",
        "hosts": "To span hosts: auto on Slurm or TPU VMs, or the first host's address:port.",
    }
    numbers = {
        "host_count": "With an address in --hosts: the number of processes.",
        "host_index": "With an address in --hosts: this process's index, from 0.",
    }
    switches = {
        "dry_run": "Check the settings and inputs, and estimate time and memory. Writes nothing.",
        "only_check_args": "Check the flags and exit, without reading the inputs.",
        "array": "Share the run with every other process that has the same command.",
        "help": "Show these flags, and those of the experiment if one is chosen.",
        "helpshort": "The same as --help.",
        "helpfull": "As --help, with the flags of absl and JAX too.",
        "helpxml": "As --help, in absl's XML format.",
    }
    where = {"flag_values": defined, "module_name": "The flags of every command"}
    for name, meaning in texts.items():
        flags.DEFINE_string(name, None, meaning, **where)  # type: ignore[call-overload]
    for name, meaning in numbers.items():
        flags.DEFINE_integer(name, None, meaning, lower_bound=0, **where)  # type: ignore[call-overload]
    for name, meaning in switches.items():
        flags.DEFINE_bool(name, False, meaning, **where)  # type: ignore[call-overload]
    meaning = "Flags to pass over if the experiment does not have them, separated by commas."
    flags.DEFINE_list("undefok", [], meaning, **where)  # type: ignore[call-overload]
    return defined


@dataclasses.dataclass(frozen=True)
class Command:
    """A command line, parsed as far as it can be without knowing the experiment.

    Attributes:
        verb: `train` or `eval`. It may be empty if help is wanted.
        options: The `command_flags`, with their values.
        texts: Every other flag, for the experiment's settings.
    """

    verb: str
    options: flags.FlagValues
    texts: FlagTexts

    @property
    def wants_help(self) -> bool:
        return any(self.options[name].value for name in _HELP_FLAGS)

    @property
    def launch(self) -> Launch:
        options = self.options
        return Launch(options.hosts or None, options.host_count, options.host_index, options.array)


def parse_command(arguments: Sequence[str]) -> Command:
    """Parses a verb and its flags. Flags of absl and JAX are set in absl's global `FLAGS`."""
    has_verb = bool(arguments) and not arguments[0].startswith("-")
    verb = arguments[0] if has_verb else ""
    options = command_flags()
    texts = {}
    for name, text in read_arguments(arguments[1:] if has_verb else arguments).items():
        if name in options:
            _set_flag(options, name, text)
        elif name in flags.FLAGS:
            _set_flag(flags.FLAGS, name, text)
        else:
            texts[name] = text
    options.mark_as_parsed()
    flags.FLAGS.mark_as_parsed()
    command = Command(verb, options, texts)
    if verb not in _VERBS and not command.wants_help:
        raise InputError(f"got the command {verb!r}; give train or eval, or --help")
    return command


def _set_flag(defined: flags.FlagValues, name: str, text: str) -> None:
    with locating(text):
        try:
            if text or defined[name].default is not None:
                defined[name].parse(str(text))
        except flags.Error as error:
            raise InputError(str(error)) from None


def read_arguments(arguments: Sequence[str], within: tuple[Path, ...] = ()) -> FlagTexts:
    """Each flag's text, with flagfiles and presets expanded in place. The last value wins.

    Args:
        arguments: Words such as `--name=value`, or `--name` and then `value`. As in absl, a
            boolean flag is `--name`, `--noname` or `--name=false`.
        within: The flagfiles being read, outermost first.
    """
    booleans = {
        name
        for defined in (command_flags(), flags.FLAGS)
        for name in defined
        if defined[name].boolean
    }
    texts: FlagTexts = {}
    words = iter(arguments)
    for word in words:
        if word == "--":  # It ends the flags, and these commands take nothing else.
            if (extra := next(words, None)) is not None:
                raise InputError(f"{extra!r} follows --, which ends the flags; remove the --")
            break
        with locating(word):
            name, text = _name_and_text(word, words, booleans)
            if name == "preset":
                texts |= _expand(_preset(text), within)
            elif name == "flagfile":
                folder = within[-1].parent if within else Path()
                texts |= _expand(folder / os.path.expanduser(text), within)
            else:
                texts[name] = Located(text, word.where) if isinstance(word, Located) else text
    return texts


def _name_and_text(word: str, later_words: Iterator[str], booleans: set[str]) -> tuple[str, str]:
    name, equals, text = word.lstrip("-").partition("=")
    if not word.startswith("-") or not name:
        raise InputError(f"{word!r} is not a flag; write --name=value")
    name = _SPELLINGS.get(name, name)
    if equals:
        return name, text
    if name in booleans:
        return name, "true"
    if name.removeprefix("no") in booleans:
        return name.removeprefix("no"), "false"
    text = next(later_words, "--")
    if text.startswith("--"):
        raise InputError(f"--{name} has no value; write --{name}=value")
    return name, text


def preset_files() -> dict[str, Path]:
    """The shipped flagfiles by their names in `--preset`."""
    return {file.stem: file for file in sorted(PRESETS.glob("*.flags"))}


def _preset(name: str) -> Path:
    presets = preset_files()
    if name not in presets:
        raise InputError(f"there is no preset {name!r}; choose one of {', '.join(presets)}")
    return presets[name]


def _expand(file: Path, within: tuple[Path, ...]) -> FlagTexts:
    words = read_flagfile(file)
    if file.resolve() in within:
        raise InputError(f"flagfile {file} includes itself")
    texts = read_arguments(words, (*within, file.resolve()))
    for text in texts.values():
        if isinstance(text, Located) and text.siblings is None:
            text.siblings = dict(texts)
    return texts
