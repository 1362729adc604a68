import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    "patch3d.core",
    "patch3d.models",
    "patch3d",
    "patch3d.experiments",
    "patch3d.__main__",
    "artifact_design.attacks",
    "artifact_design",
    "artifact_design.experiments",
    "artifact_design.__main__",
]
TORCH_ADAPTERS = {f"patch3d.models.{n}" for n in ("torch_models", "torch_runner", "onnx_models")}


def layer(module):
    return LAYERS.index(
        max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), key=len)
    )


@pytest.mark.parametrize("package", ["patch3d", "artifact_design"])
def test_imports_run_one_way(package):
    for file in (ROOT / package).rglob("*.py"):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(file.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                top = name.partition(".")[0]
                assert top != "torch" or module in TORCH_ADAPTERS, module
                assert top != "absl" or module == "patch3d.runner.flags", module
                assert top not in LAYERS or layer(name) <= layer(module), (module, name)


def test_importing_changes_no_setting_and_starts_no_backend():
    program = """
import os, sys, jax
before = dict(os.environ), dict(jax.config.values)
import patch3d, artifact_design
assert before[0] == dict(os.environ)
assert all(jax.config.values[name] == value for name, value in before[1].items())
jax.config.update("jax_num_cpu_devices", 3)  # Refused once a backend has started.
assert not {"matplotlib", "orbax.checkpoint", "torch", "onnxruntime"} & sys.modules.keys()
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
