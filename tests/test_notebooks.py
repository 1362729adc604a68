from pathlib import Path

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

pytestmark = pytest.mark.usefixtures("quick_compiling")

TOY = {
    "patch_under_pose": {"TARGET": 2, "STEPS": 2, "POINTS": 3},
    "designing_a_standard": {"STEPS": 2, "BATCH": 2, "IMAGES": 7, "ATTACK": "pgd"},
    "your_own_model": {"STEPS": 2, "ATTACK": "pgd"},
}


@pytest.mark.parametrize("name", TOY)
def test_a_notebook_runs_at_toy_size_and_shows_pictures(name, small_model, tmp_path, monkeypatch):
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", 4)
    nbformat.validate(notebook)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell, pictures = InteractiveShell(), 0
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        with capture_output():
            result = shell.run_cell(cell.source)
        result.raise_error()
        pictures += "image/png" in shell.display_formatter.format(result.result)[0]
        if "parameters" in cell.metadata.get("tags", ()):
            assert TOY[name].keys() <= shell.user_ns.keys()
            shell.user_ns |= TOY[name] | {"MODEL": small_model}
    assert pictures >= 2
