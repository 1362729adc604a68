"""Several devices, hosts and tasks give one device's results. Every socket is on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from artifact_design.experiments import EXPERIMENTS
from patch3d.core.devices import core_count
from patch3d.core.sharding import round_robin_order
from patch3d.runner.main import main
from patch3d.runner.run import Run

ROOT = Path(__file__).parents[1]

# Seven images, five poses and three photos: none divides among four devices.
ALGORITHMS = """
import sys, jax, numpy as np, patch3d, artifact_design as ad
from artifact_design.synthesis import synthesizer
from patch3d.core.sharding import map_on_devices

# The real augmentations are slow to compile. This one also depends on each image's own draws.
synthesizer.augment = lambda key, image, strengths, needed: (image - strengths.mean()).clip(0, 1)
key, folder, rng = jax.random.key(0), sys.argv[1], np.random.default_rng(0)
model, images = patch3d.load_classifier(sys.argv[2]), rng.random((7, 48, 48, 3), np.float32)
labels, grid = np.asarray(model(images)).argmax(1), patch3d.PoseGrid(yaw_deg=np.linspace(0, 90, 5))
attacked = ad.evaluate(key, model, images, labels, "pgd,roa", iterations=2, order="independent")
patch = patch3d.optimize_patch(key, model, images, 1, steps=2, batch_size=7, resolution=4, side=4)
sweep = patch3d.sweep_poses(key, model, patch.patch, images[:3], 1, grid, side=4)
toy = dict(architecture="small_cnn", steps=2, batch_size=7, attack_steps=1, learning_rate=1e-3)
found = ad.optimize_colors(key, ad.load_standard(), color_images=1, color_attack_steps=1, **toy)
used = jax.jit(lambda x: map_on_devices(lambda part: 0 * part + len(part), x))(np.zeros(7))
np.savez(
    folder, used=used, robust=attacked.robust, adversarial=attacked.adversarial, patch=patch.patch,
    losses=patch.losses, sweep=sweep.predictions, colors=found.history,
    logits=found.classifier(images),
)
"""

# The CPU's collectives would listen on the host's own address.
ON_LOOPBACK = """
import functools, sys
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
from artifact_design.experiments import EXPERIMENTS
from patch3d.runner.main import main
sys.exit(main(EXPERIMENTS, sys.argv[1:]))
"""


def start(program, *arguments, devices=1):
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | settings | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def outputs(*processes):
    try:
        texts = [process.communicate(timeout=500)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), "".join(texts)
    return texts


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.slow
def test_four_devices_train_attack_and_sweep_as_one_does(small_model, tmp_path):
    outputs(*(start(ALGORITHMS, tmp_path / f"{n}.npz", small_model, devices=n) for n in (1, 4)))
    one, four = (dict(np.load(tmp_path / f"{n}.npz")) for n in (1, 4))
    assert (one.pop("used")[0], four.pop("used")[0]) == (7, 2)
    # A gradient's sign may flip where it is zero up to rounding.
    assert np.isclose(one.pop("adversarial"), four["adversarial"], atol=1e-6).mean() > 0.999
    for name, expected in one.items():
        np.testing.assert_allclose(four[name], expected, atol=1e-3, err_msg=name)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the process's cores")
@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("pass", min(core_count(), 4)),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 1),
        ("jax.devices()", 1),
        ("jax.config.update('jax_num_cpu_devices', 3)", 3),
        ("os.environ['XLA_FLAGS'] = '--xla_force_host_platform_device_count=3'", 3),
    ],
)
def test_each_usable_core_is_a_device_unless_the_user_has_chosen(before, expected):
    program = (
        f"import os, jax, patch3d; {before}; patch3d.use_all_cores(); print(jax.device_count())"
    )
    assert outputs(start(program, devices=-1))[0].split()[-1] == str(expected)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_pending_images_are_dealt_evenly_and_come_first_on_each_device(monkeypatch, count):
    monkeypatch.setattr("patch3d.core.sharding.device_count", lambda: count)
    wanted = np.isin(range(10), [5, 6, 7, 8, 9])
    rows = round_robin_order(wanted)
    assert sorted(rows[rows >= 0]) == list(range(10))
    parts = (wanted[rows] & (rows >= 0)).reshape(count, -1)
    assert np.ptp(parts.sum(1)) <= 1
    assert (parts[:, :-1] >= parts[:, 1:]).all()


@pytest.mark.slow
def test_two_hosts_give_one_hosts_figures_and_only_the_first_writes(small_model, tmp_path, train):
    flags = ["--experiment=patch", f"--model={small_model}", "--target=class c", "--side=4"]
    flags += [
        "--steps=3",
        "--batch_size=3",
        "--resolution=4",
        "--sweep_points=3",
        "--test_images=3",
    ]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        hosts = [f"--hosts=127.0.0.1:{probe.getsockname()[1]}", "--host_count=2"]
    processes = [
        start(
            ON_LOOPBACK, "train", *flags, *hosts, f"--host_index={i}", f"--workdir={tmp_path}/{i}"
        )
        for i in (0, 1)
    ]
    alone = train(tmp_path / "alone", *flags)
    first, second = outputs(*processes)
    results = json.loads((tmp_path / "0/results.json").read_text())
    assert (results["metrics"], results["versions"]["devices"]) == (alone, "2")
    losses = (
        json.loads((tmp_path / n / "training.json").read_text())["losses"] for n in ("0", "alone")
    )
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert "Report:" in first
    assert "Report:" not in second
    assert not (tmp_path / "1").exists()


def test_tasks_of_an_array_do_each_job_once_and_take_over_from_one_that_dies(tmp_path):
    done, both = [], threading.Barrier(2, timeout=20)

    def task():
        def job(name):
            if name in "ab" and not any(name == tried for tried, _ in done):
                done.append((name, "began"))
                both.wait()  # Passes only if the two tasks work at the same time.
                if name == "a":
                    raise KeyboardInterrupt
            done.append((name, "ended"))

        run = Run(tmp_path, array=True)
        try:
            with run.jobs.locked():
                run.jobs.share({name: lambda name=name: job(name) for name in "abcd"})
        except KeyboardInterrupt:
            pass

    threads = [threading.Thread(target=task) for _ in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted(name for name, event in done if event == "ended") == list("abcd")


@pytest.mark.slow
def test_an_array_merges_into_the_report_of_a_single_run(small_model, tmp_path, train, monkeypatch):
    monkeypatch.setattr("patch3d.experiments.shared.patch_bank._TARGETS", 1)
    flags = ["--experiment=tables", f"--model={small_model}", "--top=0,1", "--studies=roll"]
    flags += ["--ranges=widest", "--steps=2", "--resolution=4", "--sweep_points=3", "--side=4"]
    alone, statuses = train(tmp_path / "alone", *flags), []
    command = ["train", "--array", f"--workdir={tmp_path}/array", *flags]
    threads = [
        threading.Thread(target=lambda: statuses.append(main(EXPERIMENTS, command)))
        for _ in range(2)
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert statuses == [0, 0]
    assert json.loads((tmp_path / "array/results.json").read_text())["metrics"] == alone


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hosts=node0"], "such as node0:8476"),
        (["--host_index=0"], "go together"),
        (["--hosts=127.0.0.1:1", "--host_count=2"], "go together"),
        (["--hosts=127.0.0.1:1", "--host_count=2", "--host_index=0", "--array"], "one host"),
    ],
)
def test_a_faulty_launch_is_refused_before_any_connection(tmp_path, capsys, flags, message):
    assert (
        main(EXPERIMENTS, ["train", "--preset=signs_quick", f"--workdir={tmp_path}", *flags]) == 2
    )
    assert message in capsys.readouterr().err
