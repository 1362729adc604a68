"""DAJAT: TRADES on plain and heavily augmented views, tied together (Addepalli et al., 2022)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import dm_pix
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from artifact_design.defenses.training import schedules
from artifact_design.defenses.training.autoaugment import autoaugment
from artifact_design.defenses.training.digital import PGD_REACH, DigitalRecipe
from artifact_design.defenses.training.passes import frozen_classifier, training_logits
from artifact_design.defenses.training.recipe import Batch, Images, Retention, Statistics
from artifact_design.defenses.training.trades import divergence, most_divergent_images, trades_loss
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec

_AUGMENTED = "augmented:"  # Prefixes the names of the batch norms of the augmented views.
_PERTURBED_FROM = 9 / 200  # The share of training after which the weights are perturbed.
_AVERAGED_FROM = 0.75  # The share of training after which the weights are averaged.
_PUBLISHED_RETENTION = 0.9996
_PUBLISHED_AVERAGED_STEPS = 19_550
_AGREEMENT_WEIGHT = 2  # Of the Jensen-Shannon divergence among the views' predictions.
_MAX_SHIFT = 4  # In pixels.


class View(NamedTuple):
    """One augmentation of a batch's images, before and after the attack."""

    clean: Any
    attacked: Any


@dataclasses.dataclass(frozen=True)
class DAJATDefense(DigitalRecipe):
    """Diverse augmentation-based joint adversarial training.

    The loss is TRADES' on several views of each image, plus a term for the views' disagreement.
    The base view is only shifted. The others also get AutoAugment, and have batch norms of their
    own. The budget grows throughout training, and the loss is taken at perturbed weights.
    """

    peak_rate = 0.2

    attack_steps: int = setting(5, "Steps of the attack on each view of a training batch.", 1, 1000)
    beta: float = setting(11.0, "The weight of the robustness term in the loss.", 0, 1000)
    views: int = setting(2, "Views with AutoAugment, beside the base view; 0 gives ACAT.", 0, 8)
    weight_perturbation: float = setting(
        0.005, "The adversarial change to each kernel in training, relative to its norm.", 0, 1
    )
    flips: float = setting(
        0.0, "The chance that a view is mirrored. DAJAT has 0.5; signs must not be mirrored.", 0, 1
    )

    def with_training_layers(self, variables: Variables) -> Variables:
        """Adds a second copy of each batch norm, for the augmented views."""
        batch_norms = variables["batch_stats"]
        return {
            collection: {**layers, **{_AUGMENTED + name: layers[name] for name in batch_norms}}
            for collection, layers in variables.items()
        }

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        view_key, attack_key = jax.random.split(batch.key)
        clean = self.draw_views(view_key, batch.images)
        ball = self.ball_at(batch.progress)
        step_size = PGD_REACH * ball.epsilon / self.attack_steps

        def attack(key: PRNGKeyArray, views: Array, augmented: bool) -> list[Array]:
            """Attacks, as one batch, views that share their batch norms."""
            as_one = batch._replace(
                key=key,
                images=views.reshape(-1, *views.shape[2:]),
                labels=jnp.tile(batch.labels, len(views)),
            )
            classifier = frozen_classifier(spec, _single_model(variables, augmented))
            images = most_divergent_images(
                ball, classifier, as_one, steps=self.attack_steps, step_size=step_size
            )
            return list(images.reshape(views.shape))

        base_key, augmented_key = jax.random.split(attack_key)
        attacked = attack(base_key, clean[:1], augmented=False)
        if self.views:
            attacked += attack(augmented_key, clean[1:], augmented=True)
        views = list(map(View, clean, attacked))
        return self.loss_on(spec, variables, views, batch.labels, batch.progress)

    def draw_views(self, key: PRNGKeyArray, images: Images) -> Float[Array, "views n h w c"]:
        """The base view, then the augmented ones. Each is shifted by up to four pixels."""
        augment_keys, shift_keys = jax.random.split(key, (2, 1 + self.views, len(images)))
        augment_batch = jax.vmap(autoaugment)
        augmented = jax.vmap(augment_batch, in_axes=(0, None))(augment_keys[1:], images)
        views = jnp.concatenate([images[None], augmented])
        return jax.vmap(jax.vmap(self._shifted_and_flipped))(shift_keys, views)

    def _shifted_and_flipped(self, key: PRNGKeyArray, image: Array) -> Any:
        crop_key, flip_key = jax.random.split(key)
        top, left = jax.random.randint(crop_key, (2,), 0, 2 * _MAX_SHIFT + 1)
        margin = (_MAX_SHIFT, _MAX_SHIFT)
        padded = jnp.pad(image, [margin, margin, (0, 0)])
        shifted = jax.lax.dynamic_slice(padded, (top, left, jnp.zeros_like(top)), image.shape)
        return dm_pix.random_flip_left_right(flip_key, shifted, probability=self.flips)

    def loss_on(
        self,
        spec: ModelSpec,
        variables: Variables,
        views: Sequence[View],
        labels: Any,
        progress: Any,
    ) -> tuple[Array, Statistics]:
        """The loss at adversarially perturbed weights. The base view comes first in `views`."""
        base, *augmented = views
        variables = self._with_perturbed_weights(spec, variables, base, labels, progress)
        base_logits, base_statistics = training_logits(
            spec, _single_model(variables, augmented=False), base.clean, base.attacked
        )
        augmented_logits, augmented_statistics = training_logits(
            spec,
            _single_model(variables, augmented=True),
            *(images for view in augmented for images in (view.clean, view.attacked)),
        )
        alternating = base_logits + augmented_logits
        clean = jnp.stack(alternating[0::2])
        attacked = jnp.stack(alternating[1::2])
        mixture = jnp.log(jax.nn.softmax(clean).mean(0).clip(1e-7))
        loss = trades_loss(clean, attacked, jnp.broadcast_to(labels, clean.shape[:2]), self.beta)
        disagreement = divergence(clean, mixture).mean()
        renamed = {_AUGMENTED + name: layer for name, layer in augmented_statistics.items()}
        return loss + _AGREEMENT_WEIGHT * disagreement, {**base_statistics, **renamed}

    def _with_perturbed_weights(
        self, spec: ModelSpec, variables: Variables, base: View, labels: Any, progress: Any
    ) -> Variables:
        """Adversarial weight perturbation: each kernel takes a step up the base view's loss."""

        def base_loss(params: Any) -> Array:
            model = _single_model({**variables, "params": params}, augmented=False)
            (clean, attacked), _ = training_logits(spec, model, base.clean, base.attacked)
            return trades_loss(clean, attacked, labels, self.beta)

        def perturbed(path: tuple[Any, ...], weights: Array, gradient: Array) -> Array:
            if path[-1].key != "kernel":
                return weights
            has_begun = progress >= _PERTURBED_FROM
            size = self.weight_perturbation * has_begun * jnp.linalg.norm(weights)
            step = size * gradient / (jnp.linalg.norm(gradient) + 1e-20)
            return weights + jax.lax.stop_gradient(step)

        params = variables["params"]
        gradients = jax.grad(base_loss)(jax.lax.stop_gradient(params))
        return {**variables, "params": jax.tree.map_with_path(perturbed, params, gradients)}

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        return schedules.sgd(optax.cosine_decay_schedule(peak, steps), decay)

    def retention(self, step: Array, steps: int) -> Retention:
        """A run shorter than the published one forgets faster, and so forgets as much in all."""
        averaged_steps = (1 - _AVERAGED_FROM) * steps
        scaled = _PUBLISHED_RETENTION ** (_PUBLISHED_AVERAGED_STEPS / averaged_steps)
        kept = jnp.where(step < _AVERAGED_FROM * steps, 0, min(_PUBLISHED_RETENTION, scaled))
        return Retention(params=kept, batch_stats=kept)


def _single_model(variables: Variables, augmented: bool) -> Variables:
    """The variables of an ordinary model, with one of the two sets of batch norms."""
    prefix = _AUGMENTED if augmented else ""
    return {
        collection: {
            name: layers.get(prefix + name, layer)
            for name, layer in layers.items()
            if not name.startswith(_AUGMENTED)
        }
        for collection, layers in variables.items()
    }
