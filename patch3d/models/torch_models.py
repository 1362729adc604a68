"""Any PyTorch module as a classifier, gradients included, through torchax."""

import copy
import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from patch3d.core.classifier import Classifier
from patch3d.core.extras import optional
from patch3d.models.description import (
    Description,
    Inputs,
    default_names,
    from_timm,
    require_normalization,
)
from patch3d.models.weights import Tensors

# Relative L2 errors. Rounding flips a few rectifiers, which moves a gradient far more than logits.
_LOGIT_TOLERANCE, _GRADIENT_TOLERANCE = 1e-3, 0.05


def from_torch(module: Any, **description: Any) -> Classifier:
    """Wraps a copy, in inference mode, of a module from normalised NCHW images to logits.

    `description` is as for `load_classifier`. A timm model brings its own; any other
    needs `mean` and `std`. Logits and input gradients are checked against PyTorch's.
    """
    given, names = Description.from_keywords(description)
    if not isinstance(module, optional("torch", "torch", "a PyTorch model").nn.Module):
        raise ValueError(f"got a {type(module).__name__}; give a torch.nn.Module")
    if hasattr(module, "pretrained_cfg"):
        inputs = from_timm(module.pretrained_cfg, module.num_classes)
    else:
        require_normalization(given, "a PyTorch module")
        inputs = Inputs(())
    return _bridged(copy.deepcopy(module), inputs.described(given, names))


def load_timm(config: dict[str, Any], tensors: Tensors, inputs: Inputs, file: Path) -> Classifier:
    """Builds an architecture of timm's own list, so that the config can name no other code."""
    name, purpose = config["architecture"], f"the architecture {config['architecture']}"
    timm, torch = (optional(module, "torch", purpose) for module in ("timm", "torch"))
    if name not in timm.list_models():
        raise ValueError(f"{file} is for {purpose}, which is neither built in nor one of timm's")
    arguments = {**config.get("model_args", {}), "num_classes": len(inputs.class_names)}
    if "global_pool" in config:
        arguments["global_pool"] = config["global_pool"]
    try:
        module = timm.models.model_entrypoint(name)(pretrained=False, **arguments)
        module.load_state_dict({n: torch.tensor(t.astype(np.float32)) for n, t in tensors.items()})
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"{file} does not fit {name}: {' '.join(str(error).split())[:300]}"
        ) from None
    return _bridged(module, inputs)


def _logits(output: Any) -> Any:
    """Hugging Face's models return a mapping, and some others a tuple."""
    output = output["logits"] if isinstance(output, dict) else output
    return output[0] if isinstance(output, tuple | list) else output


def _bridged(module: Any, inputs: Inputs) -> Classifier:
    torch, torchax = (optional(name, "torch", "a PyTorch model") for name in ("torch", "torchax"))
    module, rng = module.cpu().float().eval().requires_grad_(False), np.random.default_rng(0)
    images = rng.random((2, *inputs.preprocessing.size, 3), np.float32)
    probe = torch.tensor(images, requires_grad=True)
    try:
        normalized = (probe - torch.tensor(inputs.mean)) / torch.tensor(inputs.std)
        expected = _logits(module(normalized.permute(0, 3, 1, 2).contiguous()))
        weights = rng.standard_normal(expected.shape, np.float32)
        expected.backward(torch.tensor(weights))
    except (AssertionError, RuntimeError) as error:
        raise ValueError(
            f"the module fails on images of {images.shape[1:3]} ({error}); check input_size"
        ) from None
    inputs = dataclasses.replace(
        inputs, class_names=inputs.class_names or default_names(expected.shape[-1])
    )
    states, function = torchax.extract_jax(module)

    def forward(states: Any, images: Array) -> Array:
        return _logits(function(states, (inputs.normalize(images).transpose(0, 3, 1, 2),)))

    classifier = Classifier(Partial(forward, states), inputs.class_names, inputs.preprocessing)

    @jax.jit
    def ours(classifier: Classifier, images: Array) -> tuple[Array, Array]:
        logits, pullback = jax.vjp(classifier.logits, images)
        return logits, pullback(weights)[0]

    try:
        with jax.default_matmul_precision("float32"):
            found = ours(classifier, images)
    except Exception as error:  # An operation that the bridge lacks may raise anything.
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"torchax cannot run this module ({cause}); export it to ONNX") from error
    wanted = {
        "logits": (expected.detach(), _LOGIT_TOLERANCE),
        "gradients": (probe.grad, _GRADIENT_TOLERANCE),
    }
    for got, (name, (theirs, tolerance)) in zip(found, wanted.items(), strict=True):
        gap, length = np.linalg.norm(got - theirs.numpy()), np.linalg.norm(theirs.numpy())
        if not gap <= tolerance * length:
            raise ValueError(
                f"under torchax, the module's {name} differ from PyTorch's by {gap / length:.1%}; "
                "make it deterministic in eval mode, or export it to ONNX"
            )
    return classifier
