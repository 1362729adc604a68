"""Any PyTorch module as a classifier. PyTorch itself computes its logits and gradients."""

import copy
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from patch3d.core.classifier import Classifier, digest
from patch3d.core.errors import InputError
from patch3d.core.extras import optional
from patch3d.models.description import (
    Description,
    Inputs,
    from_timm,
    require_normalization,
)
from patch3d.models.hosted import hosted_classifier
from patch3d.models.weights import Tensors

_TOLERANCE = 1e-3  # On the relative L2 error.


def from_torch(module: Any, **description: Any) -> Classifier:
    """Wraps a copy, in inference mode, of a module from normalised NCHW images to logits.

    `description` is as for `load_classifier`. A timm model brings its own; any other
    needs `mean` and `std`. Logits and input gradients are checked against PyTorch's.
    """
    given, names = Description.from_keywords(description)
    if not isinstance(module, optional("torch", "torch", "a PyTorch model").nn.Module):
        raise InputError(f"got a {type(module).__name__}; give a torch.nn.Module")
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
        raise InputError(f"{file} is for {purpose}, which is neither built in nor one of timm's")
    arguments = {**config.get("model_args", {}), "num_classes": len(inputs.class_names)}
    if "global_pool" in config:
        arguments["global_pool"] = config["global_pool"]
    try:
        module = timm.models.model_entrypoint(name)(pretrained=False, **arguments)
        module.load_state_dict({n: torch.tensor(t.astype(np.float32)) for n, t in tensors.items()})
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{file} does not fit {name}: {' '.join(str(error).split())[:300]}"
        ) from None
    return _bridged(module, inputs)


def _bridged(module: Any, inputs: Inputs) -> Classifier:
    torch = optional("torch", "torch", "a PyTorch model")
    device = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
    weights = digest(
        [value.detach().cpu().float().numpy() for value in module.state_dict().values()]
    )
    module = module.to(device).float().eval().requires_grad_(False)

    def run(images: Any) -> Any:
        """Hugging Face's models return a mapping, and some others a tuple."""
        output = module(images.permute(0, 3, 1, 2).contiguous())
        output = output["logits"] if isinstance(output, dict) else output
        return output[0] if isinstance(output, tuple | list) else output

    def logits(images: np.ndarray) -> np.ndarray:
        return run(torch.tensor(images, device=device)).detach().cpu().numpy()

    @torch.enable_grad()
    def pullback(images: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        x = torch.tensor(images, device=device, requires_grad=True)
        return torch.autograd.grad(run(x), x, torch.tensor(slopes, device=device))[0].cpu().numpy()

    classifier = hosted_classifier("the module", inputs, weights, logits, pullback)
    images = np.random.default_rng(0).random((2, *inputs.preprocessing.size, 3), np.float32)
    slopes = np.random.default_rng(1).standard_normal((2, classifier.num_classes), np.float32)
    normalized = np.asarray(inputs.normalize(jnp.asarray(images)))
    try:
        expected = logits(normalized), pullback(normalized, slopes) / np.array(inputs.std)
    except RuntimeError as error:
        raise InputError(f"the module has no input gradient ({error}); export it to ONNX") from None
    found, backward = jax.vjp(classifier.logits, images)
    for name, ours, theirs in zip(
        ("logits", "gradients"), (found, backward(slopes)[0]), expected, strict=True
    ):
        if not np.linalg.norm(ours - theirs) <= _TOLERANCE * np.linalg.norm(theirs):
            raise InputError(
                f"called from JAX, the module's {name} differ from PyTorch's own; "
                "make it deterministic in eval mode"
            )
    return classifier
