"""Imports run one way, and algorithms neither read files nor draw."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A folder may import from those in earlier groups, and not from the others of its own group.
LAYERS = [
    ["patch3d.core"],
    ["patch3d.victims"],
    ["patch3d.goals", "patch3d.data"],
    ["patch3d.models", "patch3d.rendering"],
    ["patch3d.optimization", "patch3d.evaluation"],
    ["patch3d.reporting"],
    ["patch3d.pictures", "patch3d.runner"],
    ["patch3d.experiments"],
    ["patch3d.__init__", "patch3d.__main__"],
    ["artifact_design.threats"],
    ["artifact_design.attacks", "artifact_design.certificates"],
    ["artifact_design.defenses"],
    ["artifact_design.evaluation", "artifact_design.signs"],
    ["artifact_design.synthesis"],
    ["artifact_design.training"],
    ["artifact_design.search", "artifact_design.drive_past"],
    ["artifact_design.pictures", "artifact_design.experiments"],
    ["artifact_design.__init__", "artifact_design.__main__"],
]
RANKS = {folder: rank for rank, group in enumerate(LAYERS) for folder in group}
PACKAGES = ("patch3d", "artifact_design")

# The only parts that may draw, report or run commands.
OUTER_PARTS = {"reporting", "pictures", "runner", "experiments", "__init__", "__main__"}
OUTER_IMPORTS = ("patch3d.reporting", "patch3d.runner", "patch3d.experiments", "tqdm", "jinja2")
# Beside those, the only modules that may touch files.
LOADERS = (
    "patch3d.data",
    "patch3d.models",
    "artifact_design.certificates.vnnlib",
    "artifact_design.signs",
    "artifact_design.synthesis.gtsrb",
    "artifact_design.synthesis.scene_files",
    "artifact_design.search.pictogram_files",
)
FILE_CALLS = {"open", "read_text", "read_bytes", "write_text", "write_bytes", "mkdir", "iterdir"}
FILE_CALLS |= {"read_json", "write_json", "glob", "rglob", "replacing", "write_csv", "read_rows"}
ONLY_IMPORTED_BY = {"torch": "patch3d.models.adapters", "absl": "patch3d.runner"}


@pytest.fixture(scope="module")
def modules():
    """Each module's syntax tree, by its name."""
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    return {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): ast.parse(file.read_text("utf-8"))
        for file in files
    }


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def folder_of(module):
    return ".".join(module.split(".")[:2])


def is_outer(module):
    return module.split(".")[1] in OUTER_PARTS


def test_imports_run_one_way(modules):
    upwards = [
        (module, name)
        for module, tree in modules.items()
        for name in imports(tree)
        if name.startswith(PACKAGES) and folder_of(name) != folder_of(module)
        if RANKS[folder_of(name)] >= RANKS[folder_of(module)]
    ]
    assert not upwards


def test_optional_and_command_line_libraries_keep_to_their_folders(modules):
    strays = [
        (module, name)
        for module, tree in modules.items()
        for name in imports(tree)
        if not module.startswith(ONLY_IMPORTED_BY.get(name.partition(".")[0], ""))
    ]
    assert not strays


def test_algorithms_neither_draw_nor_report(modules):
    strays = [
        (module, name)
        for module, tree in modules.items()
        if not is_outer(module)
        for name in imports(tree)
        if name.startswith(OUTER_IMPORTS)
    ]
    assert not strays


def test_algorithms_touch_no_files(modules):
    calls = [
        (module, node.lineno)
        for module, tree in modules.items()
        if not is_outer(module) and not module.startswith(LOADERS)
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        if getattr(node.func, "attr", getattr(node.func, "id", "")) in FILE_CALLS
    ]
    assert not calls


def test_the_runner_names_no_experiment(modules):
    from artifact_design.experiments import EXPERIMENTS

    names = {kind.name for kind in EXPERIMENTS}
    mentions = [
        (module, node.value)
        for module, tree in modules.items()
        if module.startswith("patch3d.runner")
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert not mentions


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
