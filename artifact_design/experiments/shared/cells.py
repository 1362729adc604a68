"""What the design experiment compares: ways to design a standard, and the cells of its table."""

import dataclasses

ARMS = {
    "original": "the original standard",
    "pictograms": "pictograms alone",
    "random_colors": "random colours",
    "edge_colors": "edge colours",
    "optimized": "optimised",
    "static": "optimised from grey",
    "retrained": "retrained from scratch",
    "dajat_original": "DAJAT, original",
    "dajat_optimized": "DAJAT, optimised",
}
"""Each arm, which is one way to get a standard and its model, with its name in reports."""

UNCHANGED_ARMS = frozenset({"original", "dajat_original"})
SEARCHING_ARMS = frozenset({"optimized", "static"})
DRAWN_COLOR_ARMS = frozenset({"random_colors", "edge_colors"})
DAJAT_ARMS = frozenset({"dajat_original", "dajat_optimized"})
ARMS_AFTER_SEARCH = frozenset({"retrained", "dajat_optimized"})  # They learn what optimized found.


@dataclasses.dataclass(frozen=True)
class Cell:
    """One row of the comparison, which is trained once for each seed.

    Attributes:
        architecture: The network.
        arm: One of `ARMS`.
        count: How many classes the design changes.
    """

    architecture: str
    arm: str
    count: int

    @property
    def name(self) -> str:
        """Its name in reports."""
        return f"{self.architecture}, {ARMS[self.arm]}"

    @property
    def baseline(self) -> "Cell":
        """The cell that trains the original standard in the same way."""
        arm = "dajat_original" if self.arm in DAJAT_ARMS else "original"
        return Cell(self.architecture, arm, count=0)

    def folder(self, index: int) -> str:
        """Returns the folder of one of its models, which are numbered from 0."""
        return f"models/{self.architecture}_{self.arm}_{self.count}_run{index}"
