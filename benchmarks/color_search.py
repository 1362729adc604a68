"""The time that Algorithm 1 needs to reach the default colour search's robust accuracy."""

import time
from typing import Any

import jax

import artifact_design as ad
from artifact_design.colors import ColorSearch
from artifact_design.synthesis import Synthesizer, render_split
from patch3d.core.devices import whole

_OURS = {"steps": 600, "batch_size": 64, "attack_steps": 2, "min_contrast": 1}
_PATIENCE = 10  # Algorithm 1 gets this many times our time.


def row() -> list[str]:
    """Both train the small network, without limits on colour. Scoring is not timed."""
    standard, key = ad.load_standard(), jax.random.key(0)

    def begun(settings: dict[str, Any]) -> tuple[ColorSearch, Any, float]:
        config = ad.ColorConfig().updated({"architecture": "small_cnn", **settings})
        search, began = (
            ColorSearch.create(key, standard, None, config, range(7)),
            time.perf_counter(),
        )
        return (
            search,
            jax.block_until_ready(search.advance(whole(search.start()), 0)),
            time.perf_counter() - began,
        )

    def advanced(search: ColorSearch, state: Any, steps: int) -> tuple[Any, float, float]:
        began = time.perf_counter()
        state = jax.block_until_ready(search.advance(state, steps))
        seconds = time.perf_counter() - began
        test = render_split(
            key, Synthesizer.create(standard.with_colors(state.colors)), "test", 420
        )
        attacked = ad.evaluate(key, state.model.classifier, *test[:2], "apgd_ce", iterations=20)
        return state, seconds, attacked.robust.mean()

    search, state, compiling = begun(_OURS)
    _, ours, goal = advanced(search, state, search.steps)
    search, state, _ = begun(ad.ALGORITHM_1["digital"])
    theirs = best = 0.0
    while best < goal and theirs < _PATIENCE * ours:
        state, seconds, accuracy = advanced(search, state, search.steps // search.config.iterations)
        theirs, best = theirs + seconds, max(best, accuracy)
    over = "over " * bool(best < goal)
    return [
        *("Colour search to equal robust accuracy, small_cnn", f"{ours:.1f}"),
        *(f"Algorithm 1 {over}{theirs:.0f}", f"{over}{theirs / ours:.1f}×", ""),
        *(f"{goal:.0%} / {best:.0%}", f"{compiling:.0f}"),
    ]
