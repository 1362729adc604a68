"""Every interpreter of the layer operations, against plain NumPy in any number type."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import artifact_design as ad
import patch3d
from artifact_design.certificates import intervals
from patch3d.models.description import Inputs
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.bounds import Bounds, Box, worst_logits
from patch3d.models.networks.folded import Folded
from patch3d.models.networks.network import FoldedModel, ModelSpec, Network
from patch3d.models.networks.trainable import Trainable, batch_statistics, initialize
from patch3d.models.networks.weights import save_model

pytestmark = pytest.mark.usefixtures("quick_compiling")


def exact(values):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values, float))


def single(values):
    return np.asarray(values, np.float32)


def double(values):
    return np.asarray(values, float)


class Reference:
    """The layers on one image's (h, w, c) maps, in the numbers that `convert` makes."""

    def __init__(self, weights, convert):
        self.weights, self.convert = jax.tree.map(convert, weights), convert

    def fields(self, x, size, stride, pad, fill):
        padded = np.full((len(x) + 2 * pad, x.shape[1] + 2 * pad, x.shape[2]), fill, x.dtype)
        padded[pad : pad + len(x), pad : pad + x.shape[1]] = x
        return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]

    def conv(self, x, name, norm, features, size, stride=1):
        kernel, bias = self.weights[name]
        fields = self.fields(x, size, stride, size // 2, 0)
        return np.tensordot(fields, kernel.transpose(2, 0, 1, 3), 3) + bias

    def depthwise(self, x, name, norm, features, size, stride=1):
        kernel, bias = self.weights[name]
        fields = self.fields(x, size, stride, size // 2, 0)
        return (fields * kernel[:, :, 0].transpose(2, 0, 1)).sum((3, 4)) + bias

    def relu(self, x, cap=None):
        return np.clip(x, 0, cap)

    def add(self, x, y):
        return x + y

    def max_pool(self, x, size, stride):
        return self.fields(x, size, stride, (size - 1) // 2, -np.inf).max((3, 4))

    def average(self, x):
        return x.sum((0, 1)) / (x.shape[0] * x.shape[1])

    def dense(self, x, name, features):
        kernel, bias = self.weights[name]
        return x.ravel() @ kernel + bias


def reference_logits(model, image, convert):
    mean, std = convert(model.spec.inputs.mean), convert(model.spec.inputs.std)
    return model.spec.run(Reference(model.weights, convert), (image - mean) / std)


def even_kernels(layers, x, classes):
    """Each of the CPU's ways to convolve: few channels, some, and many."""
    x = layers.relu(layers.conv(x, "a", "an", 8, 6, 2))
    branch = layers.max_pool(layers.depthwise(x, "b", "bn", 8, 4), 2, 1)
    x = layers.relu(layers.conv(layers.add(branch, x), "c", "cn", 64, 2))
    x = layers.max_pool(layers.conv(x, "d", "dn", 4, 4, 2), 4, 2)
    return layers.dense(x, "fc", classes)


def every_operation(layers, x, classes):
    x = layers.max_pool(layers.relu(layers.conv(x, "a", "an", 2, 2, 2)), 3, 1)
    x = layers.add(layers.relu(layers.depthwise(x, "b", "bn", 2, 3), 6), x)
    return layers.dense(layers.relu(layers.dense(layers.average(x), "c", 3)), "fc", classes)


@pytest.fixture(autouse=True)
def architectures(monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "even", even_kernels)
    monkeypatch.setitem(ARCHITECTURES, "every", every_operation)
    monkeypatch.setitem(ARCHITECTURES, "linear", lambda layers, x, n: layers.dense(x, "fc", n))


def network_of(architecture, weights, size, mean=(0.0,), std=(1.0,), channels=3):
    names = tuple("abc"[: len(weights["fc"][1])])
    inputs = Inputs(names, patch3d.Preprocessing(size, channels=channels), mean, std)
    model = FoldedModel(jax.tree.map(single, weights), ModelSpec(architecture, inputs))
    return Network(model, names, inputs.preprocessing)


def onnx_logits(network, images, folder):
    runtime = pytest.importorskip("onnxruntime")
    patch3d.export_onnx(folder / "a.onnx", network)
    session = runtime.InferenceSession(folder / "a.onnx", providers=["CPUExecutionProvider"])
    return session.run(None, {"images": images.transpose(0, 3, 1, 2)})[0]


@pytest.mark.slow
def test_every_interpreter_pads_even_kernels_alike(random_model, tmp_path):
    spec, variables = random_model("even", (45, 38))
    network, rng = Network.from_variables(spec, variables), np.random.default_rng(0)
    images, windows = rng.random((5, 45, 38, 3), np.float32), rng.random((5, 3, 4, 3), np.float32)
    offsets = np.array([[0, 0], [42, 34], [1, 33], [20, 17], [21, 16]], np.int32)
    edited = images.copy()
    for image, window, (row, col) in zip(edited, windows, offsets, strict=True):
        image[row : row + 3, col : col + 4] = window
    expected = np.array([reference_logits(network.model, image, double) for image in edited])

    @jax.jit
    def interpreted(network):
        return {
            "dense": network.outputs(edited),
            "windowed": network.windowed(images)(windows, offsets, np.arange(5)),
            "replayed": network.outputs_with_windows(images, windows, offsets),
            "trainable": Trainable(spec).apply(variables, edited, False),
        }

    for name, logits in interpreted(network).items():
        np.testing.assert_allclose(logits, expected, atol=2e-5, err_msg=name)
    point = Box(spec.maps(edited), 0 * spec.maps(edited))
    centre = jax.jit(lambda model: spec.run(Bounds(model.weights), point).centre)(network.model)
    # A rectifier moves the centre by up to half the allowance for rounding.
    np.testing.assert_allclose(centre, expected, atol=1e-3)
    np.testing.assert_allclose(onnx_logits(network, edited, tmp_path), expected, atol=2e-5)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_model_with_one_mean_is_exported(channels, tmp_path, key):
    preprocessing = patch3d.Preprocessing((5, 4), channels=channels)
    spec = ModelSpec("every", Inputs(("a", "b"), preprocessing, (0.5,), (0.25,)))
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: initialize(key, spec))
    variables = jax.tree.map(lambda like: rng.random(like.shape, np.float32), shapes)
    network = Network.from_variables(spec, variables)
    images = rng.random((2, 5, 4, channels), np.float32)
    expected = [reference_logits(network.model, image, double) for image in images]
    np.testing.assert_allclose(onnx_logits(network, images, tmp_path), expected, rtol=1e-5)


def test_logits_that_only_rounding_tells_apart_are_not_certified():
    rng = np.random.default_rng(0)
    first = single(rng.standard_normal(192))
    second = np.nextafter(first, single(rng.choice([-np.inf, np.inf], 192)))
    network = network_of("linear", {"fc": (np.stack([first, second], 1), np.zeros(2))}, (8, 8))
    images = rng.random((200, 8, 8, 3), np.float32)
    labels = np.asarray(network(images)).argmax(1)
    in_double = (double(images).reshape(200, -1) @ double([first, second]).T).argmax(1)
    assert (labels != in_double).sum() > 20
    assert not ad.certify(network, images, labels, 0.0).any()


@pytest.mark.parametrize(
    ("kernel", "bias"),
    [
        ([[1e-3, 0], [0, 0], [0, 0]], [1e6, 1e6]),  # The biases swallow the difference.
        ([[0, 3e38], [0, 3e38], [0, -3.4e38]], [3.3e38, 0]),  # A partial sum overflows.
        ([[0, 1e-38], [0, 1e-38], [0, 1e-38]], [2e-38, 0]),  # Weights are flushed to zero.
    ],
)
def test_nothing_is_certified_that_one_arithmetic_gets_wrong(kernel, bias):
    network = network_of("linear", {"fc": (np.array(kernel), np.array(bias))}, (1, 1))
    image = np.ones((1, 1, 3))
    with np.errstate(over="ignore"):
        in_order = np.cumsum(single(kernel), 0)[-1] + single(bias)
    both = [in_order, reference_logits(network.model, exact(image), exact)]
    assert any(logits[1] >= logits[0] for logits in both)
    assert not ad.certify(network, image[None], [0], 0.0).any()


def awkward(rng, shape, scale):
    """Values of very different sizes, or nearly equal ones, with some zeros."""
    if rng.random() < 0.5:
        values = rng.standard_normal(shape) * 10.0 ** rng.integers(-3, 4, shape)
    else:
        values = rng.standard_normal((*shape[:-1], 1)) * (1 + 1e-7 * rng.standard_normal(shape))
    return single(values * scale * (rng.random(shape) < 0.9))


SCALES = st.sampled_from([1.0, 1.0, 1e-3, 1e4, 1e-20, 1e-38])
OPERATIONS = {
    "conv": lambda layers, x, y: layers.conv(x, "conv", "", 2, 2),
    "depthwise": lambda layers, x, y: layers.depthwise(x, "depthwise", "", 2, 3),
    "dense": lambda layers, x, y: layers.dense(x, "dense", 2),
    "relu": lambda layers, x, y: layers.relu(x),
    "capped": lambda layers, x, y: layers.relu(x, 6),
    "add": lambda layers, x, y: layers.add(x, y),
    "max_pool": lambda layers, x, y: layers.max_pool(x, 2, 1),
    "average": lambda layers, x, y: layers.average(x),
}


@jax.jit
def each_operation(weights, x, y):
    return {name: apply(Bounds(weights), x, y)[:2] for name, apply in OPERATIONS.items()}


@jax.jit
def each_plain_operation(weights, x, y):
    return {name: apply(Folded(weights), x, y) for name, apply in OPERATIONS.items()}


@settings(max_examples=100)
@given(st.integers(0, 2**32), SCALES, SCALES, SCALES, st.sampled_from([0, 1e-8, 1e-3, 1e3]))
def test_each_operations_box_holds_its_exact_and_its_rounded_values(
    seed, value_scale, kernel_scale, bias_scale, width
):
    rng = np.random.default_rng(seed)
    shapes = {"conv": (2, 2, 2, 2), "depthwise": (3, 3, 1, 2), "dense": (18, 2)}
    weights = {
        name: (awkward(rng, shape, kernel_scale), awkward(rng, (2,), bias_scale))
        for name, shape in shapes.items()
    }
    centres = awkward(rng, (2, 3, 3, 1, 2), value_scale)
    radii = np.abs(awkward(rng, centres.shape, value_scale * width))
    boxes = each_operation(weights, *map(Box, centres, radii))
    signs = rng.choice([-1, 1], centres.shape) if rng.random() < 0.5 else 1
    corners = exact(centres) + signs * exact(radii)
    inside = np.where(abs(exact(single(corners)) - exact(centres)) <= radii, corners, centres)
    rounded = each_plain_operation(weights, *single(inside))
    for name, apply in OPERATIONS.items():
        centre, radius = (exact(part).ravel() for part in boxes[name])
        for values in (
            apply(Reference(weights, exact), *corners[..., 0, :]),
            exact(apply(Reference(weights, single), *single(inside)[..., 0, :])),
            exact(rounded[name]),
        ):
            assert (abs(values.ravel() - centre) <= radius).all(), name


@settings(max_examples=100)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["linear", "every"]),
    SCALES,
    st.sampled_from([Fraction(0), Fraction(1, 10**8), Fraction(1, 255), Fraction(8, 255)]),
)
def test_the_bound_on_the_margins_holds_in_exact_and_in_rounded_arithmetic(
    seed, architecture, bias_scale, epsilon
):
    rng = np.random.default_rng(seed)
    shapes = {"a": (2, 2, 3, 2), "b": (3, 3, 1, 2), "c": (2, 3), "fc": (3, 3)}
    weights = {
        name: (awkward(rng, shape, 1), awkward(rng, shape[-1:], bias_scale))
        for name, shape in shapes.items()
    }
    size = (1, 1) if architecture == "linear" else (3, 2)
    # The mean is a level of a byte, so that subtracting it cancels.
    network = network_of(architecture, weights, size, mean=(124 / 255,), std=(0.229,))
    levels = rng.choice([0, 116, 123, 124, 124, 125, 255], (*size, 3))
    bound = jax.jit(worst_logits)(
        network.model, single(levels[None] / 255), np.array([0]), float(epsilon)
    )
    gains = double(weights["fc"][0][:, 1]) - weights["fc"][0][:, 0]
    for signs in (np.where(gains > 0, 1, -1), rng.choice([-1, 1], levels.shape)):
        image = (exact(levels) / 255 + epsilon * signs).clip(0, 1)
        for logits in (
            reference_logits(network.model, image, exact),
            exact(reference_logits(network.model, single(image), single)),
            exact(network(single(image)[None])[0]),
        ):
            assert (logits - logits[0] <= exact(bound[0])).all()


def test_an_overflow_does_not_vanish_in_a_capped_rectifier():
    lost = Box(*jax.numpy.array([[np.inf, np.nan], [np.inf, 1]]))
    assert np.isnan(Bounds({}).relu(lost, 6).radius).all()


def test_a_gpu_proves_with_float32_products_and_trains_with_its_own_convolution(random_model):
    model = Network.from_variables(*random_model("every", (5, 4))).model
    arguments = (model, np.zeros((2, 5, 4, 3), np.float32), np.array([0, 1]), 0.1)

    def program(function):
        return function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()

    proof = program(intervals._proven)
    assert "stablehlo.convolution" not in proof
    assert proof.count("stablehlo.dot_general") == proof.count("[HIGHEST, HIGHEST]") > 0
    assert "stablehlo.convolution" in program(jax.jit(worst_logits))


def test_a_tpu_leaves_the_proof_to_its_host(monkeypatch):
    network = network_of("linear", {"fc": (np.eye(3), np.zeros(3))}, (1, 1))
    proven, pinned = intervals._proven, []

    def watched(model, images, *rest):
        kernel = model.weights["fc"][0]
        pinned.append((kernel.committed, kernel.device.platform, type(images)))
        return proven(model, images, *rest)

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(intervals, "_proven", watched)
    images = jax.numpy.array([[0.9, 0.1, 0.1], [0.5, 0.4, 0.1]]).reshape(2, 1, 1, 3)
    assert ad.certify(network, images, [0, 0], 0.1).tolist() == [True, False]
    assert pinned == [(True, "cpu", np.ndarray)]


def test_a_proof_is_about_the_models_own_channels():
    network = network_of("linear", {"fc": (np.array([[1, -1]]), np.zeros(2))}, (1, 1), channels=1)
    assert ad.certify(network, np.full((1, 1, 1, 1), 0.5), [0], 0.1).all()
    with pytest.raises(ValueError, match="give images of 1"):
        ad.certify(network, np.full((1, 1, 1, 3), 0.5), [0], 0.1)


def test_a_new_architecture_is_trained_saved_windowed_certified_and_exported(tmp_path, key):
    """`every_operation` is one function, and the fixture's one line registers it."""
    inputs = Inputs(("dark", "bright"), patch3d.Preprocessing((6, 6)), (0.5,), (0.25,))
    spec = ModelSpec("every", inputs)
    labels = np.arange(8) % 2
    noise = np.random.default_rng(0).random((8, 6, 6, 3))
    images = single(0.1 + 0.1 * noise + 0.7 * labels[:, None, None, None])

    def loss(params, variables):
        logits, _, running = batch_statistics(spec, {**variables, "params": params}, images)
        return -jax.nn.log_softmax(logits)[np.arange(8), labels].mean(), running

    @jax.jit
    def step(variables):
        gradient, running = jax.grad(loss, has_aux=True)(variables["params"], variables)
        params = jax.tree.map(lambda old, slope: old - 0.2 * slope, variables["params"], gradient)
        return {"params": params, "batch_stats": running}

    variables = initialize(key, spec)
    for _ in range(100):
        variables = step(variables)
    save_model(tmp_path, spec, variables)
    network = patch3d.load_classifier(tmp_path)
    logits = np.asarray(network(images))
    assert logits.argmax(1).tolist() == labels.tolist()

    blanked = images.copy()
    blanked[:, :2, :2] = 0
    restore = jax.jit(Network.outputs_with_windows)
    restored = restore(network, blanked, images[:, :2, :2], np.zeros((8, 2), np.int32))
    np.testing.assert_allclose(restored, logits, atol=1e-5)
    assert ad.certify(network, images, labels, 0.001).all()
    assert not ad.certify(network, images, labels, 0.9).any()
    np.testing.assert_allclose(onnx_logits(network, images, tmp_path), logits, atol=1e-5)
