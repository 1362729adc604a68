"""The 15 differentiable augmentations (design paper, Section 5.2).

The paper names three of them and gives no intensities, so the set and its limits are this
project's. Each is a function of one image in `geometry`, `weather`, `light`, `blur` or `noise`.
`strengths` chooses some for an image, `parameters` turns strengths into their arguments, and
`plain` applies them in turn. `fused` computes the same faster, and is the `augment` in use.
"""

from artifact_design.synthesis.augment.fused import augment, costly_steps
from artifact_design.synthesis.augment.strengths import AUGMENTATIONS, MAX_FURTHER, sample_strengths

__all__ = ["AUGMENTATIONS", "MAX_FURTHER", "augment", "costly_steps", "sample_strengths"]
