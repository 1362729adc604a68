"""What a certifier is: a way to prove that a model stays correct throughout a threat."""

from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool


class Certifier(Protocol):
    """An attack gives an upper bound on robust accuracy, and a certifier gives a lower bound."""

    @property
    def requirement(self) -> str:
        """What it covers, as the end of "certifying needs ..."."""

    @property
    def remark(self) -> str:
        """Whole sentences for a report, on how it proves and what to expect of it."""

    def covers(self, victim: Any, threat: Any) -> bool:
        """Whether its proofs hold for this classifier or defence, and for the whole threat."""

    def certify(
        self, victim: Any, images: Any, labels: np.ndarray, threat: Any
    ) -> Bool[np.ndarray, " n"]:
        """For each checked image, whether every point of the threat provably gets its label."""
