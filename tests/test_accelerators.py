"""What accelerators are given, by mock cards and by lowering: none of this ran on one."""

import math
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import artifact_design as ad
import patch3d
from artifact_design.search import pictogram_judge
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training import batched
from artifact_design.training.trainer import Trainer
from patch3d.core import warp
from patch3d.core.batching import default_batch_size
from patch3d.core.pytree import pytree
from patch3d.experiments.shared.patch_bank import PatchBank
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.optimization.config import PatchConfig
from patch3d.runner.run import Run

pytestmark = pytest.mark.usefixtures("quick_compiling")

TOY = ad.TrainConfig().updated(
    {"architecture": "small_cnn", "defense": "plain", "steps": 2, "batch_size": 32}
)


@pytree
class Noise:
    image_size = (6, 6)
    epoch_size = 100

    def batch(self, key, size):
        return jax.random.uniform(key, (size, 6, 6, 3)), np.arange(size) % 7

    def validation(self, key):
        return self.batch(key, 70)


@pytest.fixture(autouse=True, scope="module")
def tiny_network():
    def tiny(layers, x, classes):
        return layers.dense(layers.relu(layers.conv(x, "conv", "bn", 8, 1)), "fc", classes)

    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ARCHITECTURES, "small_cnn", tiny)
        yield
    jax.clear_caches()


@pytest.fixture
def card(monkeypatch):
    """Makes the sizing of work see an accelerator with so many bytes."""

    def insert(limit):
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": limit})
        monkeypatch.setattr(jax, "local_devices", lambda: [device])

    return insert


def test_a_group_fits_the_card_and_reuses_its_states_memory(key, card):
    trainer = Trainer.create(key, Noise(), "abcdefg", TOY)
    assert batched.group_size(trainer) == 1
    memory, plans = 6 * batched.training_bytes(trainer), []
    sizes = []
    for limit in (1000, 2**40, memory):
        card(limit)
        sizes.append(batched.group_size(trainer))
    assert sizes == [1, 25, 3]

    def fit(name, state, advance, steps):
        plans.append(advance.func.lower(*advance.args, state, steps).compile().memory_analysis())
        final = advance(state, steps)
        assert state.live["params"]["fc"]["kernel"].is_deleted()
        return final

    batched.train_together("", [trainer] * 3, fit)
    (plan,) = plans
    assert plan.alias_size_in_bytes > 0.9 * plan.output_size_in_bytes
    assert memory / 4 < plan.argument_size_in_bytes + plan.temp_size_in_bytes < memory


@pytest.mark.slow
def test_a_search_resumes_on_a_card_of_another_size(key, tmp_path, monkeypatch):
    monkeypatch.setattr(Synthesizer, "create", lambda standard, scenes: Noise())
    run, standard, begun = Run(tmp_path), ad.load_standard(), []

    def fit(name, *job):
        begun.append(name.removeprefix("pictograms_a_"))
        state = run.checkpoints.train(name, *job)
        if len(begun) == 2:
            raise KeyboardInterrupt
        return state

    def judged(size, *keeping):
        monkeypatch.setattr(pictogram_judge, "group_size", lambda trainer: size)
        config = ad.PictogramConfig(pictogram_seeds=6)
        return pictogram_judge.judge_by_training(key, None, config, TOY, *keeping)("a", [standard])

    with pytest.raises(KeyboardInterrupt):
        judged(2, fit, run.cache.memo("search"))
    resumed = judged(3, fit, run.cache.memo("search"))
    assert begun == ["0_to_1", "2_to_3", "2", "3_to_5"]
    np.testing.assert_allclose(resumed, judged(1))
    assert np.ptp(resumed) > 0


@pytest.mark.parametrize(("gibibytes", "images"), [(1, 8), (11, 32), (17, 64), (60, 128)])
def test_a_batch_suits_the_cards_memory(card, gibibytes, images):
    card(gibibytes * 2**30)
    assert default_batch_size((224, 224)) == images


def test_groups_of_patches_suit_the_card_and_never_share_a_name(card):
    jobs = {}

    def record(shared):
        for name, job in shared.items():
            assert jobs.setdefault(name, job.args) == job.args
        sizes.append(max(len(job.args[1]) * len(job.args[2]) for job in shared.values()))

    run, sizes = SimpleNamespace(jobs=SimpleNamespace(share=record)), []
    ranges = dict.fromkeys("abcdefghij", patch3d.PoseRange())
    config = PatchConfig(resolution=1024)  # 84 MiB of state for each patch.
    for gibibytes in (0.5, 1.5, 2, 3, 6, 11, 17, 30, 1000):
        card(gibibytes * 2**30)
        PatchBank(run, None, patch3d.Camera(), config).train("a", ranges, list(range(30)), None)
    assert sizes == [1, 2, 3, 4, 8, 16, 24, 40, 60]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(7, 5, 3), (70, 33, 1)])
def test_an_accelerators_warp_equals_the_cpus(shape, monkeypatch):
    rng = np.random.default_rng(0)
    texture, slopes = rng.random(shape, np.float32), rng.random((12, 14, shape[2]), np.float32)
    scales = np.array([0.3, 1, 3, 20])[:, None, None] * [[shape[1] / 9], [shape[0] / 9], [0]]
    slant = np.array([[1, 0.3, -2], [-0.2, 1, -1], [0, 0, 0]])
    matrices = np.float32(scales * slant + [[0, 0, 0], [0, 0, 0], [0.03, -0.1, 1]])

    def drawn():
        def of_one(matrix):
            color, pullback = jax.vjp(lambda *x: warp.project(*x, (12, 14))[0], texture, matrix)
            return color, *pullback(slopes)

        return jax.jit(jax.vmap(of_one))(matrices)

    on_cpu = drawn()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    for got, expected in zip(drawn(), on_cpu, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("texels", "row", "gathers"), [(64, 27, 1), (512, 3, 9)])
def test_a_tpu_gathers_rows_of_texels_and_no_single_ones(texels, row, gathers):
    draw = jax.vmap(lambda texture, matrix: warp.project(texture, matrix, (60, 60)), (None, 0))
    traced = jax.jit(draw).trace(np.zeros((texels, texels, 3)), np.zeros((32, 3, 3)))
    program = traced.lower(lowering_platforms=("tpu",)).as_text()
    results = re.findall(r'"stablehlo.gather".*-> tensor<(32x[0-9x]+)xf32>', program)
    sizes = [math.prod(map(int, result.split("x"))) for result in results]
    assert sizes == [32 * 4 * 60 * 60 * row] * gathers
