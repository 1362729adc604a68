import shlex
import sys
import types
from importlib import metadata
from pathlib import Path

import nbformat
import numpy as np
import PIL
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

pytestmark = pytest.mark.usefixtures("quick_plots", "quick_compiling", "toy_augmentation")

TOY = {
    "patch_under_pose": {"TARGET": 2, "STEPS": 2, "POINTS": 3},
    "designing_a_standard": {"STEPS": 2, "BATCH": 2, "IMAGES": 7, "ATTACK": "pgd"},
    "your_own_model": {"STEPS": 2, "ATTACK": "pgd"},
}


def code_cells(name):
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", 4)
    nbformat.validate(notebook)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """An IPython shell whose `%pip` only records its arguments, in `pip_calls`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    shell = InteractiveShell()
    shell.pip_calls = []
    shell.register_magic_function(
        lambda line: shell.pip_calls.append(shlex.split(line)), "line", "pip"
    )
    return shell


@pytest.mark.slow
@pytest.mark.parametrize("name", TOY)
def test_a_notebook_runs_at_toy_size_and_shows_pictures(name, small_model, shell):
    pictures = 0
    for cell in code_cells(name):
        with capture_output():
            result = shell.run_cell(cell.source)
        result.raise_error()
        pictures += "image/png" in shell.display_formatter.format(result.result)[0]
        if "parameters" in cell.metadata.get("tags", ()):
            assert TOY[name].keys() <= shell.user_ns.keys()
            shell.user_ns |= TOY[name] | {"MODEL": small_model}
    assert pictures >= 2
    assert not shell.pip_calls  # The project is installed already.


@pytest.mark.parametrize(("in_colab", "source"), [(True, "patch3d (1).zip"), (False, "..")])
def test_the_install_cell_holds_what_the_kernel_has_loaded(in_colab, source, shell, monkeypatch):
    (install_cell,) = {code_cells(name)[0].source for name in TOY}
    installed = metadata.distributions
    monkeypatch.setattr(metadata, "distributions", lambda name=None: [] if name else installed())
    if in_colab:
        upload_dialog = types.SimpleNamespace(upload=lambda: {source: b""})
        monkeypatch.setitem(sys.modules, "google.colab", types.SimpleNamespace(files=upload_dialog))
    shell.run_cell(install_cell).raise_error()
    (arguments,) = shell.pip_calls
    assert (arguments[0], arguments[-1]) == ("install", source)
    pins = Path(arguments[arguments.index("--constraint") + 1]).read_text().lower().split()
    assert {f"numpy=={np.__version__}", f"pillow=={PIL.__version__}"} <= set(pins)
