"""The rectangular occlusion attack, ROA: one placed square, then PGD on it (Wu et al., 2020)."""

from functools import partial

from artifact_design.attacks.digital.pgd import PGD
from artifact_design.attacks.physical.placement import PLACEMENT_COST, Placement
from artifact_design.attacks.spec import AttackSpec, Request
from artifact_design.attacks.stages import Stage
from artifact_design.threats.kinds import STICKERS

_STEPS = 30
_STEP_SIZE = 0.01
_GUIDED_CANDIDATES = 5


def _build(request: Request, candidates: int | None = None) -> list[Stage]:
    placement = Placement.for_images(request.threat, request.image_size, candidates)
    ascent = PGD(request.threat, request.steps, _STEP_SIZE)
    return [request.sticker_stage(ascent, placement, PLACEMENT_COST)]


EXHAUSTIVE = AttackSpec(STICKERS, _build, published_steps=_STEPS)
GRADIENT_GUIDED = AttackSpec(
    STICKERS, partial(_build, candidates=_GUIDED_CANDIDATES), published_steps=_STEPS
)
