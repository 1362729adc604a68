"""Programs that call the host end, however few cores there are. Each test has its own process."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np, patch3d
jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
from patch3d.core import sharding
from patch3d.core.errors import input_problem
from patch3d.models.description import Inputs
from patch3d.models.adapters.hosted import HostedModel

def logits(images):
    if images.max() > 100:
        raise KeyError("too bright")
    return images.mean((1, 2))

def linearize(images):
    return logits(images), lambda slopes: np.ones_like(images) * slopes[:, None, None] / 224**2

inputs = Inputs(tuple("rgb"), mean=(0.0,), std=(1.0,))
model = HostedModel("the model", inputs, ("",), logits, linearize).classifier()
images = np.zeros((8, 224, 224, 3), "f")

@jax.jit
def climb(images):
    '''Each step has work on every device, and then an exchange between them.'''
    gradient = jax.grad(lambda some: model.outputs(some)[:, 0].sum())
    def step(_, images):
        return images + 224**2 * sharding.replicate(sharding.map_on_devices(gradient, images))
    return jax.lax.fori_loop(0, 3, step, images)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pins a process to one core")


def run(script, devices):
    environment = {name: value for name, value in os.environ.items() if name != "PJRT_NPROC"}
    command = [sys.executable, "-c", PRELUDE + script, str(devices)]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_large_batches_end_on_one_core_and_so_does_one_devices_error(devices):
    script = """
bright = images.copy()
bright[-1] = 99.5
def fail():
    try:
        climb(bright).block_until_ready()
    except Exception as error:
        print(input_problem(error))
fail()
print(np.allclose(model(climb(images) / 4), [0.75, 0, 0], atol=1e-2))
print(np.allclose(jax.grad(lambda x: model(x)[:, 1].sum())(images)[:, 0, 0] * 224**2, [0, 1, 0]))
fail()
"""
    message = "the model failed on a batch: KeyError: 'too bright'"
    assert run(script, devices) == [message, "True", "True", message]


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_a_signal_ends_an_endless_program_unless_it_is_deferred(devices):
    script = """
import signal, time
from patch3d.runner.signals import handling, interrupt
from patch3d.core.stopping import stopping_host_calls

def signalling(images):
    if unsent:
        time.sleep(0.5)  # Until JAX has noted that the program is running.
        os.kill(os.getpid(), unsent.pop())
    return logits(images)

model = HostedModel("the model", inputs, ("",), signalling, None).classifier()

@jax.jit
def repeat(images, steps):
    def of_part(some):
        return jax.lax.fori_loop(0, steps, lambda _, x: x * model.outputs(x)[:, None, None], some)
    return sharding.map_on_devices(of_part, images)

try:
    with handling(interrupt, signal.SIGTERM), stopping_host_calls(interrupt):
        unsent = [signal.SIGTERM]
        with handling(lambda *_: None, signal.SIGTERM):
            print(np.asarray(repeat(images, 3)).max())
        unsent = [signal.SIGTERM]
        np.asarray(repeat(images, 10**9 if jax.device_count() == 1 else 1000))
except KeyboardInterrupt as stop:
    print(int(stop.args[0]))
"""
    assert run(script, devices) == ["0.0", "15"]


def test_an_interrupted_call_ends_before_its_buffers_are_freed():
    script = """
import signal, threading, time
from patch3d.models.adapters.hosted import on_worker

def interrupted_twice():
    for _ in range(2):
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.2)
    print("ended")

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    on_worker(interrupted_twice)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run(script, 1) == ["ended", "interrupted"]
