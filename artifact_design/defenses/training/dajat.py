"""DAJAT: TRADES on plain and heavily augmented views, tied together (Addepalli et al., 2022)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from artifact_design.defenses.training import schedules
from artifact_design.defenses.training.autoaugment import autoaugment
from artifact_design.defenses.training.base import Batch, passes, victim
from artifact_design.defenses.training.digital import DigitalDefense
from artifact_design.defenses.training.trades import diverge, divergence, trades_loss
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec

_AUGMENTED = "augmented:"  # Prefixes the batch norms of the augmented views.
_PERTURBED_FROM, _AVERAGED_FROM = 9 / 200, 0.75  # Shares of training.
_PAD = 4


@dataclasses.dataclass(frozen=True)
class DAJATDefense(DigitalDefense):
    peak_rate = 0.2

    attack_steps: int = setting(5, "PGD steps on each view of a training batch.", 1, 1000)
    beta: float = setting(11.0, "The weight of the robustness term.", 0, 1000)
    views: int = setting(2, "Views with AutoAugment, beside the base view; 0 gives ACAT.", 0, 8)
    weight_perturbation: float = setting(0.005, "AWP's size, relative to each kernel's.", 0, 1)
    flips: float = setting(
        0.0, "How often a view is mirrored. DAJAT has 0.5; signs must not.", 0, 1
    )

    def extended(self, variables: Variables) -> Variables:
        norms = variables["batch_stats"]
        return {
            part: {**layers, **{_AUGMENTED + name: layers[name] for name in norms}}
            for part, layers in variables.items()
        }

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Any]:
        view_key, attack_key = jax.random.split(batch.key)
        images, ball = self.draw_views(view_key, batch.images), self.ball_at(batch.progress)
        size = 2.5 * ball.epsilon / self.attack_steps

        def attack(augmented: bool, key: PRNGKeyArray, views: Array) -> Array:
            flat = views.reshape(-1, *views.shape[2:])
            together = Batch(key, flat, jnp.tile(batch.labels, len(views)), batch.progress)
            model = victim(spec, _through(variables, augmented))
            return diverge(ball, model, together, self.attack_steps, size).reshape(views.shape)

        keys = jax.random.split(attack_key)
        attacked = [*attack(False, keys[0], images[:1])]
        attacked += [*attack(True, keys[1], images[1:])] if self.views else []
        pairs = list(zip(images, attacked, strict=True))
        return self.loss_on(spec, variables, pairs, batch.labels, batch.progress)

    def draw_views(self, key: PRNGKeyArray, images: Array) -> Array:
        """The base view, then the augmented ones; each is shifted by up to four pixels."""

        def shifted(key: PRNGKeyArray, image: Array) -> Array:
            crop_key, flip_key = jax.random.split(key)
            start = jax.random.randint(crop_key, (2,), 0, 2 * _PAD + 1)
            padded = jnp.pad(image, [(_PAD, _PAD), (_PAD, _PAD), (0, 0)])
            image = jax.lax.dynamic_slice(padded, (*start, 0 * start[0]), image.shape)
            return jnp.where(jax.random.bernoulli(flip_key, self.flips), image[:, ::-1], image)

        keys = jax.random.split(key, (2, 1 + self.views, len(images)))
        augmented = jax.vmap(jax.vmap(autoaugment), (0, None))(keys[0, 1:], images)
        return jax.vmap(jax.vmap(shifted))(keys[1], jnp.concatenate([images[None], augmented]))

    def loss_on(
        self,
        spec: ModelSpec,
        variables: Variables,
        pairs: list[tuple[Array, Array]],
        labels: Array,
        progress: Array,
    ) -> tuple[Array, Any]:
        """The loss at adversarially perturbed weights, given each view and its attacked copy."""

        def base_loss(params: Any) -> Array:
            logits, _ = passes(spec, _through({**variables, "params": params}, False), *pairs[0])
            return trades_loss(logits[0], logits[1], labels, self.beta)

        def perturbed(path: tuple[Any, ...], weights: Array, slope: Array) -> Array:
            if path[-1].key != "kernel":
                return weights
            size = (
                self.weight_perturbation * (progress >= _PERTURBED_FROM) * jnp.linalg.norm(weights)
            )
            return weights + jax.lax.stop_gradient(size * slope / (jnp.linalg.norm(slope) + 1e-20))

        slopes = jax.grad(base_loss)(jax.lax.stop_gradient(variables["params"]))
        variables = {
            **variables,
            "params": jax.tree.map_with_path(perturbed, variables["params"], slopes),
        }
        logits, statistics = passes(spec, _through(variables, False), *pairs[0])
        others, second = passes(spec, _through(variables, True), *(x for p in pairs[1:] for x in p))
        clean, moved = jnp.stack([*logits, *others][::2]), jnp.stack([*logits, *others][1::2])
        mixture = jnp.log(jax.nn.softmax(clean).mean(0).clip(1e-7))
        loss = trades_loss(clean, moved, jnp.broadcast_to(labels, clean.shape[:2]), self.beta)
        statistics = {**statistics, **{_AUGMENTED + name: second[name] for name in second}}
        return loss + 2 * divergence(clean, mixture).mean(), statistics

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        return schedules.sgd(optax.cosine_decay_schedule(peak, steps), decay)

    def averaging(self, step: Array, steps: int) -> tuple[Array, Array]:
        """The source keeps 0.9996 over 19,550 steps; a shorter run keeps as much in all."""
        kept = min(0.9996, 0.9996 ** (19_550 / ((1 - _AVERAGED_FROM) * steps)))
        share = jnp.where(step < _AVERAGED_FROM * steps, 0, kept)
        return share, share


def _through(variables: Variables, augmented: bool) -> Variables:
    """The variables of an ordinary model, with one of the two sets of batch norms."""
    prefix = _AUGMENTED if augmented else ""
    return {
        part: {n: layers.get(prefix + n, layers[n]) for n in layers if not n.startswith(_AUGMENTED)}
        for part, layers in variables.items()
    }
