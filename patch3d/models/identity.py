"""What a run records of its model, so that it resumes with that model and with no other."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.settings import CODE
from patch3d.data.files import file_digest
from patch3d.models.adapters.flax_models import FlaxModel
from patch3d.models.adapters.hosted import HostedModel, on_worker
from patch3d.models.description import Inputs
from patch3d.models.hub import PROCESSOR_CONFIG
from patch3d.models.loading import locate_model
from patch3d.models.networks.network import Network
from patch3d.models.networks.weights import CONFIG
from patch3d.models.tensor_files import PICKLED, weight_sets
from patch3d.victims.classifier import Classifier
from patch3d.victims.jax_function import AS_WRITTEN, JaxFunction

_RELEASED_WEIGHTS_KEYS = ("state_dict", "model_state_dict", "model")


def model_record(source: str | Path, classifier: Classifier) -> dict[str, str]:
    """Describes the classifier that `load_classifier` made of `source`.

    Returns:
        `model_sha256`, which stands for its weights and classes wherever its files lie and on
        whatever device it runs; and `preprocessing`, with every other value that it was given.
    """
    inputs = _inputs(classifier)
    parts: list[Any] = [classifier.class_names, inputs.choices if inputs else ()]
    model = _adapter(classifier)
    if isinstance(model, HostedModel):
        parts.append(model.digests)
    if not str(source).startswith(CODE):
        parts.append(_file_digests(locate_model(source)))
    elif isinstance(classifier, Network):
        parts.append(digest(classifier))
    elif not isinstance(model, HostedModel):
        parts.append(_program_digest(classifier))
    return {
        "model_sha256": hashlib.sha256(json.dumps(parts).encode()).hexdigest(),
        "preprocessing": _preprocessing_text(classifier),
    }


def _file_digests(weights: Path) -> list[str]:
    files = [weights, weights.with_name(CONFIG), weights.with_name(PROCESSOR_CONFIG)]
    return [file_digest(file) for file in files if file.is_file()]


def _unwrapped(classifier: Classifier) -> Any:
    """The classifier's function without our kernels, which only a CPU gets."""
    forward = classifier.forward
    return forward.function if isinstance(forward, JaxFunction) else forward


def _adapter(classifier: Classifier) -> HostedModel | FlaxModel | None:
    """What runs the classifier's module or ONNX file, if it has one."""
    function = getattr(_unwrapped(classifier), "func", None)
    return function if isinstance(function, HostedModel | FlaxModel) else None


def _inputs(classifier: Classifier) -> Inputs | None:
    """None for a plain function, whose normalisation is its own affair."""
    if isinstance(classifier, Network):
        return classifier.model.spec.inputs
    model = _adapter(classifier)
    return model.inputs if model else None


def _preprocessing_text(classifier: Classifier) -> str:
    preprocessing = classifier.preprocessing
    words = [
        f"input_size={preprocessing.size[0]},{preprocessing.size[1]}",
        f"channels={preprocessing.channels}",
        f"crop_fraction={preprocessing.crop_fraction:.9g}",
        f"crop_mode={preprocessing.crop_mode}",
        f"interpolation={preprocessing.interpolation}",
    ]
    if inputs := _inputs(classifier):
        for name, values in [("mean", inputs.mean), ("std", inputs.std)]:
            per_channel = np.broadcast_to(values, preprocessing.channels)
            numbers = (f"{value:.9g}" for value in per_channel)
            words.append(f"{name}={','.join(numbers)}")
        words += ["channel_order=bgr"] if inputs.bgr else []
        words += inputs.choices
    if isinstance(classifier.forward, JaxFunction) and classifier.forward.kernels == AS_WRITTEN:
        words.append(f"kernels={AS_WRITTEN}")
    return " ".join(words)


def _program_digest(classifier: Classifier) -> str:
    """The SHA-256 of a JAX function's weights, of what it closes over, and of its operations."""
    function = _unwrapped(classifier)
    keys = [jax.random.key(0)] if classifier.randomized else []
    images = jax.ShapeDtypeStruct((2, *classifier.preprocessing.shape), np.float32)
    # With one device chosen, a classifier within the function is not split among the others.
    with jax.default_device(jax.local_devices()[0]):
        program = jax.make_jaxpr(lambda *arguments: function(*arguments))(*keys, images)
    state = hashlib.sha256()
    for part in [*jax.tree.leaves(function), *_contents(program)]:
        if isinstance(part, jax.Array) and jax.dtypes.issubdtype(part.dtype, jax.dtypes.prng_key):
            part = jax.random.key_data(part)
        array = np.asarray(part)
        if not array.dtype.hasobject:  # An object's bytes are its address.
            state.update(repr(array.shape).encode() + array.tobytes())
    return state.hexdigest()


def _contents(program: Any) -> Iterator[Any]:
    """A program's constants, and each operation's name and numbers, also within its calls."""
    yield from getattr(program, "consts", ())
    for equation in program.eqns:
        yield from (value.val for value in equation.invars if isinstance(value, core.Literal))
        parameters = [equation.params[name] for name in sorted(equation.params)]
        parameters = jax.tree.leaves([p for p in parameters if not isinstance(p, Mapping)])
        inner = [parameter for parameter in parameters if hasattr(parameter, "eqns")]
        for called in inner:
            yield from _contents(called)
        if not inner:
            yield equation.primitive.name
            yield from (number for number in parameters if type(number) in (int, float))


def released_digest(classifier: Classifier) -> str:
    """The `model_sha256` that the first release recorded for this model, on this machine."""
    model = getattr(classifier.forward, "func", None)
    if not isinstance(model, HostedModel):
        return digest(classifier)
    images = np.random.default_rng(0).random((2, *classifier.preprocessing.shape), np.float32)
    ranking = on_worker(model.logits, images).argsort()[:, -10:].astype(np.int32)
    return digest((np.frombuffer(model.digests[0].encode(), np.uint8), ranking))


def released_description(settings: Mapping[str, Any]) -> dict[str, str]:
    """The `Description` values that the first release took unasked, for a run's stored settings.

    It is empty where the model says everything itself. This downloads nothing and runs no code.
    """
    source = settings.get("model")
    if not source:
        return {}
    if source.startswith(CODE):
        is_bare_module = settings.get("mean") is not None
        return {"assume": "imagenet"} | ({"logits_output": "0"} if is_bare_module else {})
    file = Path(source).expanduser()
    if not file.exists() and file.suffix.lower() not in (".safetensors", ".onnx", *PICKLED):
        return {}
    if (file / "run.json").is_file():  # It stands for a model of its own, or one that it attacked.
        return {} if any(file.glob(f"*/{CONFIG}")) else {"assume": "imagenet"}
    has_config = (file / CONFIG if file.is_dir() else file.with_name(CONFIG)).is_file()
    values = {} if has_config else {"assume": "imagenet"}
    if file.suffix.lower() == ".onnx":
        values["logits_output"] = "0"
    if file.suffix.lower() in PICKLED and (key := _released_weights_key(file)):
        values["weights_key"] = key
    return values


def _released_weights_key(file: Path) -> str | None:
    try:
        keys = list(weight_sets(file))
    except InputError:  # Loading the model will say so, if the model is needed.
        return None
    for preferred in _RELEASED_WEIGHTS_KEYS if len(keys) > 1 else ():
        for key in keys:
            path = key.split(".")
            if path[0] == preferred and set(path) <= set(_RELEASED_WEIGHTS_KEYS):
                return key
    return None
