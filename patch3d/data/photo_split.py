"""Choosing disjoint training and test photos."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from patch3d.core.errors import InputError
from patch3d.data.files import file_digest

Chosen = dict[str, Path]
"""Files by the SHA-256 of their bytes, so that a copy under another name is the same photo."""


def _distinct(
    files: list[Path], seed: int, used: Collection[str], most: int
) -> Iterator[tuple[str, Path]]:
    """Up to `most` files with their digests, shuffled, without copies or those already `used`."""
    seen = set(used)
    for index in np.random.default_rng(seed).permutation(len(files)):
        if len(seen) - len(used) == most:
            return
        digest = file_digest(files[index])
        if digest not in seen:
            seen.add(digest)
            yield digest, files[index]


def split(files: list[Path], seed: int, train: int, test: int) -> tuple[Chosen, Chosen]:
    """At most `train` and `test` photos. The test set takes no more than a third of a folder."""
    chosen = list(_distinct(files, seed, (), max(train + test, 3 * test)))
    if len(chosen) < 2:
        raise InputError(
            "there is only one distinct photo; give at least two, to train and to test"
        )
    test = min(test, max(len(chosen) // 3, 1))
    return dict(chosen[test : test + train]), dict(chosen[:test])


def located(files: list[Path], seed: int, digests: Sequence[str]) -> list[Path] | None:
    """The photos with these digests, if all are there. The `seed` that chose them is fastest."""
    wanted = set(digests)
    chosen: Chosen = {}
    for digest, file in _distinct(files, seed, (), len(files)):
        if digest in wanted:
            chosen[digest] = file
        if len(chosen) == len(wanted):
            return [chosen[digest] for digest in digests]
    return None


def held_out(files: list[Path], seed: int, trained_on: Collection[str], test: int) -> Chosen:
    """At most `test` photos, none of which a patch was trained on."""
    chosen = dict(_distinct(files, seed, trained_on, test))
    if not chosen:
        raise InputError("the patch was trained on every one of these photos; give other --images")
    return chosen
