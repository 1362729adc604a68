"""Progress bars."""

import jax
from tqdm.auto import tqdm


def progress_bar(name: str, total: int, unit: str = "", done: int = 0) -> tqdm:
    """A bar on standard error, with the time left. Without a unit, it shows no counts."""
    layout = None if unit else "{l_bar}{bar}| [{elapsed}<{remaining}]"
    shown = {"bar_format": layout, "mininterval": 1, "disable": jax.process_index() > 0}
    return tqdm(desc=name, total=total, initial=done, unit=unit, **shown)  # type: ignore[call-overload]
