"""Any PyTorch module as a classifier. PyTorch itself computes its logits and gradients."""

import dataclasses
import hashlib
import logging
import math
from typing import Any, Unpack

import jax
import numpy as np

from patch3d.core.errors import InputError, one_line
from patch3d.core.extras import optional
from patch3d.core.keywords import lists_settings
from patch3d.models.adapters import timm_models, transformers_models
from patch3d.models.adapters.hosted import HostedModel, agree, on_worker, trial_images
from patch3d.models.adapters.outputs import choose_output
from patch3d.models.description import Description, Inputs, TorchKeywords
from patch3d.models.partial_descriptions import SelfDescription, UserDescription
from patch3d.victims.classifier import Classifier

_TRIAL_BATCH_SIZES = (2, 1, 4, 8, 10, 16, 32, 50, 64, 100, 128, 256)
_MAX_TRIAL_PIXELS = 2**21  # Keeps the search for a module's one batch size short.


@lists_settings(Description())
def from_torch(
    module: Any, *, config: Description | None = None, **description: Unpack[TorchKeywords]
) -> Classifier:
    """Wraps a PyTorch module, which PyTorch goes on running when JAX calls it.

    A timm or transformers model brings its own description. Any other needs `mean`, `std` and
    `input_size`. In Python, `class_names` may also be a list.

    Args:
        module: Maps normalised images of shape (n, channels, height, width) to logits. A copy of
            it runs in eval mode and float32, on the device that the module is on.
        config: The settings below as one object. Keywords override it.

    Returns:
        A classifier of channels-last images in [0, 1], with first derivatives in both modes.
    """
    return wrap_module(module, UserDescription.from_keywords(description, config))


def wrap_module(module: Any, given: UserDescription) -> Classifier:
    """`from_torch`, for a description that has been read already."""
    given.refuse("weights_key", "a module is not a checkpoint")
    given.refuse("kernels", "a PyTorch module always runs as it is written")
    if not isinstance(module, optional("torch", "torch", "a PyTorch model").nn.Module):
        raise InputError(f"got a {type(module).__name__}; give a torch.nn.Module")
    from patch3d.models.adapters.torch_runner import copied

    is_described = given.description.assume is not None and given.description.mean is not None
    if hasattr(module, "pretrained_cfg"):
        stated = timm_models.stated_by_module(module)
    elif hasattr(getattr(module, "config", None), "id2label") and not is_described:
        stated = transformers_models.stated_by_module(module, given)
    else:
        stated = SelfDescription()
    try:
        module = copied(module)
    except Exception as error:  # The user's module may hold anything.
        raise InputError(
            f"the module cannot be copied ({one_line(error)}); remove what copy.deepcopy refuses"
        ) from error
    return hosted_module(module, "the module", given, stated).classifier()


def hosted_module(
    module: Any, name: str, given: UserDescription, stated: SelfDescription
) -> HostedModel:
    """Takes the module over, and tries it first: an error in a compiled program says less."""
    return on_worker(_hosted_module, module, name, given, stated)


def _hosted_module(
    module: Any, name: str, given: UserDescription, stated: SelfDescription
) -> HostedModel:
    from patch3d.models.adapters import torch_runner

    inputs = given.inputs(name, dataclasses.replace(stated, class_names=()))
    digests = _digests(module)
    module = module.float().eval().requires_grad_(False)
    channels = [given.description.channels] if given.description.channels else [3, 1]
    trial = _first_accepted(module, name, inputs, channels)
    shapes = trial.output_shapes
    classes = len(given.class_names or stated.class_names)
    output = choose_output(name, shapes, given.description.logits_output, classes)
    if len(shapes) > 1:
        inputs = inputs.with_choice("logits_output", output)
    if not given.class_names and classes == math.prod(shapes[output]):
        # Otherwise the head has been replaced, and these are the old head's names.
        inputs = dataclasses.replace(inputs, class_names=stated.class_names)
    inputs = inputs.with_channels(trial.channels).with_classes(math.prod(shapes[output]))

    def forward(images: Any) -> Any:
        return torch_runner.named_outputs(module(torch_runner.channels_first(images)))[output]

    runner = torch_runner.TorchRunner(forward, torch_runner.device_of(module), trial.batch_size)
    model = HostedModel(name, inputs, digests, runner.logits, runner.linearize, runner.pushforward)
    images = trial_images(inputs)
    logits = model.try_logits(images)
    if not agree(model.try_logits(images), logits):
        raise InputError(
            f"{name} gives other logits each time that it sees an image; "
            "make it deterministic in eval mode"
        )
    try:
        _, pullback = runner.linearize(images)
        pullback(np.ones_like(logits))
    except Exception as error:  # The user's module may raise anything.
        logging.getLogger(__name__).warning(
            f"{name} has no gradients ({one_line(error)}); attack it with --attacks=square"
        )
        model.linearize = None
    return model


@dataclasses.dataclass(frozen=True)
class _Trial:
    """A batch that a module has taken, and the shape of each of its outputs for one image."""

    batch_size: int
    channels: int
    output_shapes: dict[str, tuple[int, ...]]


def _first_accepted(module: Any, name: str, inputs: Inputs, channels: list[int]) -> _Trial:
    """Tries batch sizes and numbers of channels until the module takes one."""
    import torch

    from patch3d.models.adapters.torch_runner import device_of, named_outputs

    size = inputs.preprocessing.size
    most = max(2, _MAX_TRIAL_PIXELS // math.prod(size))
    problems = []
    for count in (count for count in _TRIAL_BATCH_SIZES if count <= most):
        for depth in channels:
            try:
                with torch.no_grad():
                    images = torch.full((count, depth, *size), 0.5, device=device_of(module))
                    outputs = named_outputs(module(images))
            except Exception as error:  # The user's module may raise anything.
                problems.append(one_line(error))
                continue
            shapes = {key: tuple(value.shape) for key, value in outputs.items()}
            batched = {key: shape[1:] for key, shape in shapes.items() if shape[:1] == (count,)}
            if batched:
                return _Trial(count, depth, batched)
            problems.append(f"for {count} images it returns tensors of shapes {[*shapes.values()]}")
    raise InputError(
        f"{name} fails on images of {size} with {' or '.join(map(str, channels))} channels "
        f"({problems[0]}); check input_size, and that it returns a row of logits for each image"
    )


def _digests(module: Any) -> tuple[str, str]:
    """The SHA-256 of the module's weights, and that of the names and kinds of its layers."""
    import torch

    weights = hashlib.sha256()
    for value in jax.tree.leaves(list(module.state_dict().values())):
        if torch.is_tensor(value):
            plain = value.dequantize() if value.is_quantized else value
            weights.update(np.ascontiguousarray(plain.detach().cpu().float().numpy()).data)
    layers = [(name, type(layer).__name__) for name, layer in module.named_modules()]
    return weights.hexdigest(), hashlib.sha256(repr(layers).encode()).hexdigest()


def on_jax_device(module: Any) -> Any:
    """Puts a module that was built from a file on JAX's kind of device, if PyTorch has one."""
    torch = optional("torch", "torch", "a PyTorch model")
    device = jax.config.values["jax_default_device"] or jax.local_devices()[0]
    if getattr(device, "platform", device) == "gpu" and torch.cuda.is_available():
        return module.to(torch.device("cuda", getattr(device, "local_hardware_id", 0)))
    return module
