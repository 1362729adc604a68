"""Matching what a user types to the names that are known."""

import difflib
import unicodedata
from collections.abc import Collection, Sequence

from patch3d.core.errors import InputError


def plain_name(name: str) -> str:
    """The form in which names compare: without case, spacing or leading zeros."""
    words = " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())
    return str(int(words)) if words.isdecimal() else words


def hint(word: str, known: Collection[str]) -> str:
    """The end of an error's message: the nearest known word, or all of them."""
    return _did_you_mean(word.lower(), known, most=1) or f"choose among {', '.join(known)}"


def _did_you_mean(word: str, known: Collection[str], most: int) -> str | None:
    close = difflib.get_close_matches(word, known, n=most)
    return f"did you mean {' or '.join(map(repr, close))}?" if close else None


def listed(names: Sequence[str], known: Collection[str], what: str) -> tuple[str, ...]:
    """The distinct names in lower case. Each must be a known one of `what`, such as "study"."""
    words = tuple(dict.fromkeys(name.lower() for name in names))
    for word in words:
        if word not in known:
            raise InputError(f"there is no {what} {word!r}; {hint(word, known)}")
    return words


def find_class(class_names: Sequence[str], target: int | str) -> int:
    """Finds a class by index, by name or by one of its synonyms.

    Where classes are named by numbers, a string is a name and an integer is an index.
    """
    numbered = any(name.isdecimal() for name in class_names)
    if not isinstance(target, str) or (target.strip().lstrip("-").isdecimal() and not numbered):
        if int(target) != float(target) or not 0 <= int(target) < len(class_names):
            raise InputError(
                f"target {target} is not a class; give a name or an index from 0 to "
                f"{len(class_names) - 1}"
            )
        return int(target)
    wanted = plain_name(target)
    synonyms = [[plain_name(part) for part in name.split(",")] for name in class_names]
    matches = [i for i, name in enumerate(class_names) if wanted == plain_name(name)]
    matches = matches or [i for i, names in enumerate(synonyms) if wanted in names]
    if len(matches) == 1:
        return matches[0]
    if matches:
        options = " or ".join(f"{i} ({class_names[i]})" for i in matches)
        raise InputError(f"target {target!r} names several classes; give the index: {options}")
    known = {name for names in synonyms for name in names}
    advice = _did_you_mean(wanted, known, most=3) or f"they begin with {class_names[:3]}"
    raise InputError(f"target {target!r} is not one of the classes; {advice}")
