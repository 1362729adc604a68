import gc
import json
import os
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import artifact_design as ad
import patch3d
from artifact_design.experiments import EXPERIMENTS
from patch3d.data.images import read_photos
from patch3d.data.listing import list_images
from patch3d.models.description import Inputs
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.network import ModelSpec
from patch3d.models.networks.trainable import Trainable
from patch3d.models.networks.weights import save_model
from patch3d.runner.main import main

# Most of the tests' time is compiling. These shorten it, and cost little at the tests' sizes.
QUICK_XLA = "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", QUICK_XLA)
# Else the command line would choose, if it ran first. test_devices.py sets its own.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
jax.config.update("jax_num_cpu_devices", int(os.environ["JAX_NUM_CPU_DEVICES"]))

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Keeps the command line's cache out of the user's home, and shares it between tests.

    To keep it from one test run to the next, name a folder in `JAX_COMPILATION_CACHE_DIR`.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared / "jax"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="module", autouse=True)
def few_programs():
    """Each compiled kernel is a memory map, and XLA crashes at Linux's limit of 65,530 of them."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 15_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="module")
def quick_compiling():
    """For modules whose toy sizes take far longer to compile than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="module")
def toy_architectures():
    """Puts networks that compile far sooner in the place of two built-in architectures."""

    def toy(layers, x, num_classes):
        x = layers.relu(layers.conv(x, "conv", "norm", features=4, size=7, stride=4))
        return layers.dense(x, "fc", num_classes)

    def linear(layers, x, num_classes):
        return layers.dense(layers.conv(x, "conv", "norm", 2, size=1, stride=4), "fc", num_classes)

    with pytest.MonkeyPatch.context() as patcher:
        patcher.setitem(ARCHITECTURES, "resnet101", toy)
        patcher.setitem(ARCHITECTURES, "resnet152", linear)
        yield


@pytest.fixture(scope="module")
def toy_augmentation():
    """For tests of what happens around synthesis. The real augmentations are slow to compile."""

    def darken(key, image, strengths, needed=None):
        return (image * (1 - 0.3 * strengths.max())).clip(0, 1)

    jax.clear_caches()  # Traced programs hold the function that they were traced with.
    with pytest.MonkeyPatch.context() as patcher:
        patcher.setattr("artifact_design.synthesis.synthesizer.augment", darken)
        yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def quick_plots():
    """For modules that make many reports. Arranging a figure's panels takes most of its time."""
    with pytest.MonkeyPatch.context() as patcher:
        patcher.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)
        yield


@pytest.fixture(scope="session")
def two_signs(tmp_path_factory):
    """The flag for a standard of two of gtsrb7's signs."""
    standard = ad.Standard("two", ad.load_standard().signs[1:3])
    return f"--standard={ad.save_standard(tmp_path_factory.mktemp('two'), standard)}"


@pytest.fixture(scope="session")
def train():
    """Runs a command, and returns its metrics."""

    def run(workdir, *flags, command="train"):
        assert main(EXPERIMENTS, [command, f"--workdir={workdir}", *flags]) == 0
        return json.loads((workdir / "results.json").read_text())["metrics"]

    return run


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets; see docs/development.md."""
    if not os.environ.get("PATCH3D_TEST_DATA"):
        pytest.skip("PATCH3D_TEST_DATA is not set")
    return Path(os.environ["PATCH3D_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    """A folder with the files of release 0.1.0."""
    archive = subprocess.run(
        ["git", "archive", "94f3f7c"], cwd=Path(__file__).parents[1], capture_output=True
    )
    if archive.returncode:
        pytest.skip("the release is not in this copy's history")
    folder = tmp_path_factory.mktemp("release")
    (folder / "code.tar").write_bytes(archive.stdout)
    shutil.unpack_archive(folder / "code.tar", folder / "code", filter="data")
    return folder / "code"


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(scope="session")
def photos():
    """Real photographs as floats, at a size of the caller's choice."""

    def load(height, width):
        how = patch3d.Preprocessing((height, width))
        return read_photos(list_images(None), how) / np.float32(255)

    return load


@pytest.fixture(scope="session")
def random_model():
    """A description and variables, with batch norms that are far from the identity."""

    def make(architecture, size=(48, 48), classes=5):
        names = tuple(f"class {letter}" for letter in "abcdefghijkl"[:classes])
        spec = ModelSpec(architecture, Inputs(names, patch3d.Preprocessing(size)))
        rng = np.random.default_rng(0)

        def draw(path, like):
            if path[-1].key in ("var", "scale"):
                return rng.uniform(0.5, 1.2, like.shape).astype(np.float32)
            scale = np.prod(like.shape[:-1]) ** -0.5 if path[-1].key == "kernel" else 0.1
            return rng.standard_normal(like.shape, np.float32) * np.float32(scale)

        init = lambda: Trainable(spec).init(jax.random.key(0), jnp.zeros((1, *size, 3)), False)  # noqa: E731
        return spec, jax.tree.map_with_path(draw, jax.eval_shape(init))

    return make


@pytest.fixture(scope="session")
def small_model(random_model, tmp_path_factory):
    """The folder of a small saved model with five classes."""
    folder = tmp_path_factory.mktemp("model")
    save_model(folder, *random_model("small_cnn"))
    return folder


@pytest.fixture(scope="session")
def redness():
    """Predicts class 1 when over 2% of the image is pure red, and class 0 on grey."""

    def logits(images):
        red = (images[..., 0] - images[..., 1:].mean(-1)).mean((1, 2))
        return jnp.stack([jnp.zeros_like(red), 100 * (red - 0.02)], -1)

    return patch3d.Classifier.from_function(logits, 2, ["other", "red"])
