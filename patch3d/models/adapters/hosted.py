"""A model that another runtime computes, called from JAX's compiled programs."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from patch3d.core.errors import InputError, one_line
from patch3d.core.host_calls import call_host, expect_host_calls
from patch3d.core.linear import linear_map
from patch3d.core.stopping import raise_if_stopped
from patch3d.models.description import Inputs
from patch3d.victims.classifier import Classifier

Logits = Callable[[np.ndarray], np.ndarray]
"""Maps normalised channels-last images to their logits."""

Pullback = Callable[[np.ndarray], np.ndarray]
"""Maps a gradient at the logits to the gradient at the images. It can be called once."""

Linearize = Callable[[np.ndarray], tuple[np.ndarray, Pullback]]
"""`Logits` that also keeps what the backward pass needs."""

Pushforward = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps images, and a direction in which each changes, to the derivative of their logits."""

# All devices' calls take turns on one thread. The other runtime uses every core for each call,
# and users' modules need not be thread-safe.
_WORKER = ThreadPoolExecutor(1, "hosted-model")


def on_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` on the thread that runs every hosted model.

    Ctrl-C takes effect only once the call has ended. The arguments may be XLA's own buffers,
    which are freed when this returns, so the worker must not go on reading them.
    """
    call = _WORKER.submit(function, *arguments)
    try:
        return call.result()
    finally:
        while not call.done():
            with contextlib.suppress(KeyboardInterrupt):
                wait([call])


@dataclasses.dataclass(eq=False)
class HostedModel:
    """A JAX function from images in [0, 1] to logits, which the host computes.

    Attributes:
        name: What errors call the model.
        inputs: Its classes and preprocessing.
        digests: They stand for the model. The first is that of its weights.
        logits: Computes the logits alone.
        linearize: Computes them for a gradient, or is None if the model has none.
        pushforward: Computes their derivative for `jax.jvp`, or is None likewise.
    """

    name: str
    inputs: Inputs
    digests: tuple[str, ...]
    logits: Logits
    linearize: Linearize | None
    pushforward: Pushforward | None = None

    def __post_init__(self) -> None:
        expect_host_calls()
        self._tickets = itertools.count(1)
        self._pullbacks: dict[int, tuple[int, Pullback]] = {}
        self._most_pullbacks = jax.local_device_count()

    def classifier(self) -> Classifier:
        forward = Partial(self, np.frombuffer("".join(self.digests).encode(), np.uint8))
        return Classifier(
            forward,
            self.inputs.class_names,
            self.inputs.preprocessing,
            differentiable=self.linearize is not None,
        )

    def __call__(self, digest: Array, images: Array) -> Array:
        """The digest takes the weights' place, in the classifier and in traced programs."""
        return _apply(self, digest, self.inputs.normalize(images).astype(np.float32))

    def try_logits(self, images: np.ndarray) -> np.ndarray:
        """The logits of `trial_images`. A model that has none for them is refused."""
        try:
            logits = self.logits(images)
        except Exception as error:  # Other runtimes, and users' modules, may raise anything.
            raise InputError(f"{self.name} failed on a batch: {one_line(error)}") from error
        if np.isnan(logits).any(-1).all():
            raise InputError(
                f"{self.name} returns NaN for every image that was tried; "
                "check its weights, mean and std"
            )
        return logits

    def forward(self, images: np.ndarray) -> list[np.ndarray]:
        return [self.logits(_as_batch(images)).reshape(*images.shape[:-3], -1)]

    def forward_for_gradient(self, images: np.ndarray) -> list[np.ndarray]:
        """The logits, and for each image the ticket under which the backward pass is kept."""
        assert self.linearize is not None
        # A backward pass may never come, so only the newest are kept: one for each device.
        while len(self._pullbacks) >= self._most_pullbacks:
            del self._pullbacks[next(iter(self._pullbacks))]
        batch = _as_batch(images)
        logits, pullback = self.linearize(batch)
        ticket = next(self._tickets) % 2**31
        self._pullbacks[ticket] = (len(batch), pullback)
        leading = images.shape[:-3]
        return [logits.reshape(*leading, -1), np.full(leading, ticket, np.int32)]

    def backward(
        self, images: np.ndarray, tickets: np.ndarray, slopes: np.ndarray
    ) -> list[np.ndarray]:
        """Repeats the forward pass only if its ticket was used already, or has been dropped."""
        assert self.linearize is not None
        count, pullback = self._pullbacks.pop(int(tickets.flat[0]), (0, None))
        if pullback is None or count != tickets.size or np.ptp(tickets):
            _, pullback = self.linearize(_as_batch(images))
        return [pullback(slopes.reshape(tickets.size, -1)).reshape(images.shape)]

    def tangent(self, images: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
        """The derivative of the logits as the images move in these directions."""
        if self.pushforward is None:
            raise InputError(f"{self.name} has no forward-mode derivative; use jax.vjp or jax.grad")
        derivatives = self.pushforward(_as_batch(images), _as_batch(directions))
        return [derivatives.reshape(*images.shape[:-3], -1)]

    def run(self, method: Callable[..., list[np.ndarray]], *arrays: np.ndarray) -> list[np.ndarray]:
        """Calls one of the passes above, and words its error for the user."""
        raise_if_stopped()
        try:
            return on_worker(method, *arrays)
        except InputError:
            raise
        except (Exception, SystemExit) as error:  # Users' modules may raise anything.
            raise InputError(f"{self.name} failed on a batch: {one_line(error)}") from None


def trial_images(inputs: Inputs) -> np.ndarray:
    """A few normalised images of noise, each with its own brightness."""
    noise = np.random.default_rng(0).random((2, *inputs.preprocessing.shape), np.float32)
    noise[1] /= 2
    return np.ascontiguousarray(inputs.normalize(noise))


def agree(logits: np.ndarray, expected: np.ndarray, tolerance: float = 1e-3) -> bool:
    """Whether logits differ by at most this share of the range of the expected ones."""
    finite = expected[np.isfinite(expected)]
    limit = tolerance * np.ptp(finite) if finite.size else 0
    if logits.shape != expected.shape:
        return False
    return np.allclose(logits, expected, rtol=1e-5, atol=limit, equal_nan=True)


def _as_batch(images: np.ndarray) -> np.ndarray:
    """Merges the axes that `vmap` added into the batch."""
    return images.reshape(-1, *images.shape[-3:])


def _logits_like(model: HostedModel, images: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((len(images), len(model.inputs.class_names)), np.float32)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _apply(model: HostedModel, digest: Array, images: Array) -> Array:
    (logits,) = call_host(partial(model.run, model.forward), [_logits_like(model, images)], images)
    return logits


@_apply.defjvp
def _apply_jvp(
    model: HostedModel, primals: tuple[Array, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    """Serves both modes: `jax.jvp` calls `forward_mode`, and a gradient only `reverse_mode`."""
    if model.linearize is None:
        raise InputError(f"{model.name} has no gradients; attack it with Square")
    _, images = primals
    _, directions = tangents

    def forward_mode(directions: Array, images: Array, tickets: Array) -> Array:
        results = [_logits_like(model, images)]
        (derivatives,) = call_host(partial(model.run, model.tangent), results, images, directions)
        return derivatives

    def reverse_mode(slopes: Array, images: Array, tickets: Array) -> Array:
        results = [jax.ShapeDtypeStruct(images.shape, np.float32)]
        backward = partial(model.run, model.backward)
        (gradient,) = call_host(backward, results, images, tickets, slopes)
        return gradient

    logits, tickets = _logits_and_tickets(model, images)
    derivatives = linear_map(
        directions, images, tickets, apply=forward_mode, transposed=reverse_mode
    )
    return logits, derivatives


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _logits_and_tickets(model: HostedModel, images: Array) -> tuple[Array, Array]:
    results = [_logits_like(model, images), jax.ShapeDtypeStruct((len(images),), np.int32)]
    logits, tickets = call_host(partial(model.run, model.forward_for_gradient), results, images)
    return logits, tickets


@_logits_and_tickets.defjvp
def _refuse_second_derivatives(model: HostedModel, primals: Any, tangents: Any) -> Any:
    raise InputError(
        f"{model.name} runs outside JAX, and has first derivatives only; "
        "for higher ones, give a JAX function or a built-in architecture"
    )
