"""Users' own modules, with the habits that such modules have."""

import gc
import signal
import subprocess
import sys
import time
import weakref

import jax
import numpy as np
import pytest

import patch3d
from artifact_design.experiments import EXPERIMENTS
from patch3d.core.errors import InputError, input_problem
from patch3d.data.images import encode_png
from patch3d.runner.main import main

torch = pytest.importorskip("torch")
from patch3d.models.adapters.torch_runner import TorchRunner  # noqa: E402

pytestmark = pytest.mark.usefixtures("quick_compiling")

IMAGES = np.random.default_rng(0).random((7, 4, 4, 3), "f")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def wrapped(module, **description):
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    return patch3d.from_torch(module, mean=0, std=1, input_size=4, **description)


def squares(x):
    return (x**2).sum((2, 3))


def gradient(classifier, images):
    return jax.grad(lambda x: classifier.outputs(x).sum())(images)


def assert_squares(classifier, images=IMAGES, tolerance=1e-5):
    np.testing.assert_allclose(classifier(images), (images**2).sum((1, 2)), rtol=tolerance)
    np.testing.assert_allclose(gradient(classifier, images), 2 * images, atol=tolerance)


def test_a_module_sees_photos_whole_and_its_size_is_not_guessed():
    assert wrapped(squares).preprocessing == patch3d.Preprocessing((4, 4), crop_fraction=1.0)
    with pytest.raises(InputError, match="give input_size"):
        patch3d.from_torch(Function(squares), mean=0, std=1)


def test_a_gradient_costs_one_forward_pass_also_in_loops_and_under_vmap():
    batches = []
    classifier = wrapped(lambda x: batches.append(len(x)) or squares(x))
    batches.clear()
    tripled = jax.lax.fori_loop(0, 2, lambda _, x: x + gradient(classifier, x), IMAGES)
    np.testing.assert_allclose(tripled, 9 * IMAGES, rtol=1e-5)
    each = jax.vmap(lambda image: gradient(classifier, image[None])[0])(IMAGES)
    np.testing.assert_allclose(each, 2 * IMAGES)
    assert batches == [7, 7, 7]


class ReverseOnlySquare(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**2

    @staticmethod
    def backward(context, slopes):
        (x,) = context.saved_tensors
        return 2 * x * slopes


@pytest.mark.parametrize(
    "function",
    [
        squares,
        lambda x: (x**2).view(4, 3, 16).sum(2),  # It takes one batch size.
        lambda x: ReverseOnlySquare.apply(x).sum((2, 3)),
        lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x).sum((2, 3)),
        lambda x: torch.nn.functional.hardsigmoid(x).sum((2, 3)),  # It has no second derivative.
    ],
)
def test_forward_mode_matches_finite_differences(function):
    classifier = wrapped(function)
    direction = np.random.default_rng(1).standard_normal(IMAGES.shape, np.float32)
    _, tangent = jax.jit(lambda x: jax.jvp(classifier, (x,), (direction,)))(IMAGES)
    outputs = jax.jit(classifier.outputs)
    rise = outputs(IMAGES + 0.01 * direction) - outputs(IMAGES - 0.01 * direction)
    np.testing.assert_allclose(tangent, rise / 0.02, atol=5e-3)


def test_jacfwd_works_and_a_second_derivative_is_refused():
    classifier = wrapped(squares)
    jacobian = jax.jacfwd(lambda x: classifier.outputs(x).sum(0))(IMAGES)
    np.testing.assert_allclose(jacobian, 2 * IMAGES * np.eye(3)[:, None, None, None])
    with pytest.raises(InputError, match="first derivatives only"):
        jax.jvp(lambda x: gradient(classifier, x), (IMAGES,), (IMAGES,))


def test_graphs_do_not_pile_up_and_late_or_repeated_backward_passes_are_right():
    seen = []
    classifier = wrapped(lambda x: seen.append(weakref.ref(x)) or squares(x))
    pullbacks = [
        jax.block_until_ready(jax.vjp(classifier.outputs, IMAGES * k))[1] for k in range(5)
    ]
    gc.collect()
    assert sum(reference() is not None for reference in seen) == 1
    for k in (1, 4, 4):
        np.testing.assert_allclose(pullbacks[k](np.ones((7, 3), "f"))[0], 2 * k * IMAGES)
    gc.collect()
    assert all(reference() is None for reference in seen)
    jacobian = jax.jacrev(lambda x: classifier.outputs(x).sum(0))(IMAGES)
    np.testing.assert_allclose(jacobian, 2 * IMAGES * np.eye(3)[:, None, None, None])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: squares(x).squeeze(),
        lambda x: (x**2).view(1, 3, 16).sum(2),
        lambda x: (x**2).view(4, 3, 16).sum(2),
        lambda x: squares(x.mul_(1))[..., None, None],
        lambda x: (x.relu(), squares(x)),
        lambda x: {"features": x.flatten(1), "logits": squares(x), "loss": None},
    ],
)
def test_fussy_modules_work_on_any_batch(function):
    classifier = wrapped(function)
    for count in (7, 1):
        assert_squares(classifier, IMAGES[:count])


def test_outputs_that_cannot_be_told_apart_are_chosen_by_the_user():
    def both(x):
        return x.flatten(1), squares(x)

    with pytest.raises(InputError, match=r"0 of shape \(48,\), 1 of.*--logits_output=1"):
        wrapped(both)
    assert_squares(wrapped(both, logits_output=1))
    assert_squares(wrapped(both, class_names=list("rgb")))
    with pytest.raises(InputError, match="logits_output is '2'"):
        wrapped(both, logits_output=2)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "normed", [torch.nn.utils.weight_norm, torch.nn.utils.parametrizations.weight_norm]
)
def test_weight_norm_loads_and_the_users_module_stays_as_it_was(normed, dtype):
    module = torch.nn.Sequential(torch.nn.Flatten(), normed(torch.nn.Linear(48, 3))).to(dtype)
    logits = wrapped(module)(IMAGES)
    assert (module.training, module[1].bias.requires_grad, module[1].bias.dtype) == (
        True,
        True,
        dtype,
    )
    expected = module.float()(torch.tensor(IMAGES).permute(0, 3, 1, 2)).detach()
    np.testing.assert_allclose(logits, expected, atol=1e-5)


def test_half_precision_logits_are_read_and_nan_is_no_class():
    assert_squares(wrapped(lambda x: squares(x).bfloat16()), tolerance=1e-2)
    with pytest.raises(InputError, match="returns NaN for every image"):
        wrapped(lambda x: squares(x) * np.nan)
    assert np.isnan(wrapped(lambda x: squares(x) / squares(x))(0 * IMAGES)).all()


def test_a_module_without_gradients_is_left_to_square(caplog):
    classifier = wrapped(lambda x: squares(x.detach()))
    assert not classifier.differentiable
    with pytest.raises(InputError, match="has no gradients"):
        jax.jvp(classifier, (IMAGES,), (IMAGES,))
    assert "--attacks=square" in caplog.text


@pytest.mark.parametrize("backward", [False, True])
def test_chunks_shrink_until_they_fit_and_stay_so(backward):
    failures = []

    def overflow(tensor):
        if len(tensor) > 3:
            failures.append(len(tensor))
            raise torch.OutOfMemoryError("CUDA out of memory")

    def forward(x):
        if not backward:
            overflow(x)
        elif x.requires_grad:
            x.register_hook(overflow)
        return squares(x)

    classifier = wrapped(forward)
    assert_squares(classifier)
    assert failures
    failures.clear()
    assert_squares(classifier)
    assert not failures


def test_images_go_to_the_modules_device():
    class Elsewhere(torch.nn.Linear):
        def forward(self, x):
            raise RuntimeError(f"weights on {self.weight.device}, images on {x.device}")

    module = Elsewhere(1, 1, device="meta")
    module.state_dict = dict  # The meta device, which stands in for a GPU, has no values to hash.
    with pytest.raises(InputError, match="weights on meta, images on meta"):
        wrapped(module)


def test_tf32_is_off_in_both_passes_and_then_as_it_was():
    precisions = []

    def note(*_):
        precisions.append(torch.backends.cudnn.conv.fp32_precision)

    def forward(x):
        note()
        x.register_hook(note)
        return squares(x)

    TorchRunner(forward, torch.device("cpu"), 2).linearize(IMAGES)[1](np.ones((7, 4), "f"))
    note()
    assert precisions == ["ieee", "ieee", "tf32"]


def test_the_path_for_accelerators_gives_the_same_and_logs_no_traceback(monkeypatch, caplog):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    classifier = wrapped(lambda x: squares(x) if x.max() > 0 else 1 / 0)
    assert_squares(classifier)
    with pytest.raises(Exception, match="ZeroDivisionError") as raised:
        classifier(0 * IMAGES).block_until_ready()
    assert input_problem(raised.value).startswith("the module failed on a batch: ZeroDivisionError")
    assert not caplog.records


def command(folder, name, forward):
    """Writes a module and two photos, and returns the arguments that attack it."""
    (folder / f"{name}.py").write_text(
        "import pathlib, time, torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n"
        f"        {forward}\n        return x.mean((2, 3))\n"
    )
    (folder / "photos/0").mkdir(parents=True)
    for red in (1, 0.9):
        (folder / f"photos/0/{red}.png").write_bytes(encode_png(np.tile([red, 0, 0], (4, 4, 1))))
    flags = ["--mean=0", "--std=1", "--input_size=4", "--images=photos", "--attacks=pgd"]
    return ["eval", "--workdir=run", f"--model=python:{name}:Net", *flags]


def test_an_error_on_a_later_batch_is_one_message(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = command(tmp_path, "dark_net", "assert x.min() > 0, 'too\\ndark'")
    assert main(EXPERIMENTS, arguments) == 2
    assert capsys.readouterr().err.endswith(
        "error: the module failed on a batch: AssertionError: too dark\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "side"), [("1", 4), ("1", 64), ("2", 4)])
def test_sigterm_stops_a_long_attack(tmp_path, monkeypatch, request, devices, side):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", devices)
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    slow = "if x.requires_grad and x[:, 0].min() > 0.8: time.sleep(1); open('began', 'w').close()"
    arguments = [*command(tmp_path, "slow_net", slow), "--iterations=1000", f"--input_size={side}"]
    with subprocess.Popen(
        [sys.executable, "-m", "artifact_design", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            deadline = time.monotonic() + 200
            while not (tmp_path / "began").exists():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            process.terminate()
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 128 + signal.SIGTERM
    assert "Traceback" not in errors
