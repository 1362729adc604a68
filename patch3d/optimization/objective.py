"""What patches minimise: a loss in expectation over images, poses and conditions.

A trial is one patch on one image at one pose. With the goal's score s, which is the log-odds that
the goal is met, its loss is temperature * softplus(-s / temperature).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from patch3d.core.batching import default_batch_size, map_batches, sum_over_batches
from patch3d.core.color import parse_palette
from patch3d.core.pytree import pytree, static
from patch3d.goals.aim import Aim
from patch3d.goals.goal import scores
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.head_start import has_head_start, steering_logits
from patch3d.optimization.penalties import non_printability, total_variation
from patch3d.rendering.geometry import Pose
from patch3d.rendering.poses import PoseRange
from patch3d.rendering.rig import Backdrops, Rig, WindowShape
from patch3d.victims.victim import Victim, WindowedOutputs

_SHARED_FROM = 3  # With so many trials on an image, a clean pass and windowed ones beat dense ones.
_LEAST_NORM = 1e-20  # Keeps a zero gradient finite when it is scaled to one size.


class _Trials(NamedTuple):
    """For each trial, the index of its patch, of its image, and of its pose among that image's."""

    patch: Any
    image: Any
    pose: Any


class _Judge(NamedTuple):
    """One victim, prepared to run on a batch of images.

    Attributes:
        outputs_at: Gives its outputs with a window drawn into one of the images.
        aim: What the patches are to achieve on these images.
        clean_outputs: Its outputs without a patch, or None if the goal has no use for them.
    """

    outputs_at: WindowedOutputs
    aim: Aim
    clean_outputs: Any


class _Scene(NamedTuple):
    """A batch of images, a judge for each victim, and the share of training that is done."""

    backdrops: Backdrops
    judges: list[_Judge]
    progress: Any


_Scorer = Callable[[Array, _Trials], tuple[Array, Array]]
"""Maps each trial's colours to the scores to climb and the goal's own, each (victims, trials).

They differ only during a head start: see `head_start.py`.
"""


@pytree
class Objective:
    """The loss of a patch for every range of poses and every target, on the same images.

    Attributes:
        victims: The models that every patch must fool.
        aims: One for each victim, as each may number its classes in its own way.
        opacity: Each target's outline, or None for squares.
    """

    victims: tuple[Victim, ...]
    aims: tuple[Aim, ...]
    opacity: Float[Array, "targets r r"] | None
    ranges: tuple[PoseRange, ...] = static()
    rig: Rig = static()
    config: PatchConfig = static()

    @property
    def shape(self) -> tuple[int, int]:
        """The number of ranges, and the number of patches for each."""
        return len(self.ranges), self.aims[0].patch_count

    def masked(self, colors: Array, patch_indices: Any = slice(None)) -> Array:
        """The colours, with those patches' outlines as a fourth channel if there are any."""
        if self.opacity is None:
            return colors
        alpha = jnp.broadcast_to(self.opacity[patch_indices], colors.shape[:-1])
        return jnp.concatenate([colors, alpha[..., None]], -1)

    def value_and_grad(
        self,
        pose_key: PRNGKeyArray,
        shot_key: PRNGKeyArray,
        colors: Float[Array, "ranges targets r r 3"],
        images: Array,
        rows: Int[Array, " batch"],
        progress: Any,
    ) -> tuple[Float[Array, "ranges targets"], Float[Array, "ranges targets r r 3"]]:
        """The mean of -log p(goal met) on `images[rows]`, and the direction to step against.

        `progress` is the share of the training's steps that are done.
        """
        count = len(rows)
        image_shape = images.shape[1:3]
        draws = (count, self.config.hardest_of)
        poses = [span.sample(pose_key, draws, self.rig, image_shape) for span in self.ranges]

        def of_part(part: Any, is_real: Array) -> tuple[Array, Array]:
            rows, numbers, poses = part
            backdrops = self.rig.backdrops(shot_key, images[rows], numbers)
            judges = list(map(partial(self._judge, backdrops.seen), self.victims, self.aims))
            scene = _Scene(backdrops, judges, progress)
            sums = []
            for index, span in enumerate(self.ranges):
                window = span.window(self.rig, image_shape)
                scorer = partial(self._scores, scene, poses[index], window)
                sums.append(self._sums(scorer, colors[index], is_real / count, image_shape))
            return jax.tree.map(lambda *of_ranges: jnp.stack(of_ranges), *sums)

        # Large batches go through in parts, so that memory does not grow with them.
        losses, gradient = sum_over_batches(
            of_part, (rows, jnp.arange(count), poses), default_batch_size(image_shape)
        )
        return losses, gradient + jax.grad(self._penalty)(colors)

    def _judge(self, images: Array, victim: Victim, aim: Aim) -> _Judge:
        def dense_outputs(pixels: Array, offsets: Array, sources: Array) -> Any:
            return victim.outputs_with_windows(images[sources], pixels, offsets)

        shares_clean_pass = np.prod(self.shape) * self.config.hardest_of >= _SHARED_FROM
        outputs_at = victim.windowed(images) if shares_clean_pass else dense_outputs
        if not aim.goal.uses_truth:
            return _Judge(outputs_at, aim, None)
        clean_outputs = victim.outputs(images)
        return _Judge(outputs_at, aim.with_truths(victim.decide(clean_outputs)), clean_outputs)

    def _scores(
        self, scene: _Scene, poses: Pose, window: WindowShape, colors: Array, trials: _Trials
    ) -> tuple[Float[Array, "victims trials"], Float[Array, "victims trials"]]:
        """Draws each trial's `colors` at its pose among `poses` (images, hardest_of)."""
        patches = self.masked(colors, trials.patch)
        drawn_poses = poses[trials.image, trials.pose]
        pixels, offsets = self.rig.draw(patches, scene.backdrops, trials.image, drawn_poses, window)
        steering_scores = []
        goal_scores = []
        for judge in scene.judges:
            outputs = judge.outputs_at(pixels, offsets, trials.image)
            goals = judge.aim.goals(trials.patch, trials.image)
            score = scores(goals, outputs)
            goal_scores.append(score)
            if has_head_start(judge.aim.goal):
                clean_outputs = judge.clean_outputs[trials.image]
                score = scores(goals, steering_logits(outputs, clean_outputs, scene.progress))
            steering_scores.append(score)
        return jnp.stack(steering_scores), jnp.stack(goal_scores)

    def _sums(
        self,
        scorer: _Scorer,
        colors: Float[Array, "targets r r 3"],
        image_weights: Float[Array, " n"],
        image_shape: tuple[int, ...],
    ) -> tuple[Float[Array, " targets"], Float[Array, "targets r r 3"]]:
        """For one range, each patch's weighted sums of the loss and its gradient over images."""
        batch_size = default_batch_size(image_shape)

        def of_trials(trials: _Trials, is_real: Array) -> tuple[Array, Array]:
            losses, slopes, directions = self._descent(scorer, colors[trials.patch], trials)
            belongs = jnp.arange(len(colors))[:, None] == trials.patch
            weights = belongs * image_weights[trials.image] * is_real
            return weights @ losses, jnp.tensordot(weights * slopes, directions, 1)

        trials = self._hardest_trials(scorer, colors, len(image_weights), batch_size)
        return sum_over_batches(of_trials, trials, batch_size)

    def _hardest_trials(
        self, scorer: _Scorer, colors: Array, image_count: int, batch_size: int
    ) -> _Trials:
        """One trial for each patch and image, at the pose where the weakest score is lowest."""
        hardest_of = self.config.hardest_of
        indices = np.indices((len(colors), image_count, hardest_of))
        first_poses = _Trials(*indices[..., 0].reshape(3, -1))
        if hardest_of == 1:
            return first_poses

        def weakest_score(trials: _Trials) -> Array:
            _, goal_scores = scorer(colors[trials.patch], trials)
            return goal_scores.min(0)

        all_poses = _Trials(*jnp.asarray(indices.reshape(3, -1)))
        weakest = map_batches(weakest_score, all_poses, batch_size)
        return first_poses._replace(pose=weakest.reshape(-1, hardest_of).argmin(1))

    def _descent(
        self, scorer: _Scorer, colors: Array, trials: _Trials
    ) -> tuple[Array, Array, Array]:
        """Each trial's -log p(goal met), and its loss's gradient as a size and a direction."""
        _, pullback, trial_scores = jax.vjp(
            lambda colors: scorer(colors, trials), colors, has_aux=True
        )
        # The loss's slopes enter the victims as shares of their sum, so that none underflows.
        # They get their size back after any equalising.
        log_slopes = jax.nn.log_sigmoid(-trial_scores / self.config.temperature)
        (directions,) = pullback(-jax.nn.softmax(log_slopes, 0))
        if self.config.gradients == "equal":
            directions /= jnp.sqrt((directions**2).sum((1, 2, 3), keepdims=True)) + _LEAST_NORM
        slopes = jnp.exp(log_slopes).mean(0)
        losses = jax.nn.softplus(-trial_scores).mean(0)
        return losses, slopes, directions

    def _penalty(self, colors: Array) -> Array:
        config = self.config
        cost = jnp.zeros(colors.shape[:-1])
        if config.smoothness:
            cost += config.smoothness * total_variation(colors)
        if config.palette:
            palette = jnp.asarray(parse_palette(config.palette))
            cost += config.printability * non_printability(colors, palette)
        return cost.mean((-2, -1)).sum()
