import numpy as np
import pytest

import artifact_design as ad
import patch3d

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnx2pytorch")
pytestmark = pytest.mark.usefixtures("quick_compiling")


def write(file, batch, shape, axes):
    """A model whose logits are the means of the three channels."""
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        means (float[{batch}, {shape}] x) => (float[{batch}, 3] y) {{
            y = ReduceMean <axes = {axes}, keepdims = 0> (x)
        }}"""
    onnx.save(onnx.parser.parse_model(text), file)
    return file


@pytest.mark.parametrize(
    "layout", [("N", "3, 6, 8", [2, 3]), (1, "3, 6, 8", [2, 3]), (5, "6, 8, 3", [1, 2])]
)
def test_any_layout_and_batch_gives_the_logits(tmp_path, photos, layout):
    model = patch3d.load_classifier(write(tmp_path / "a.onnx", *layout), mean=0.5, std=(1, 2, 4))
    assert (model.preprocessing.size, model.num_classes) == ((6, 8), 3)
    np.testing.assert_allclose(
        model(photos(6, 8)), (photos(6, 8).mean((1, 2)) - 0.5) / [1, 2, 4], atol=1e-6
    )


def test_without_a_conversion_square_works_and_the_others_say_why_not(
    key, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("onnx2pytorch.ConvertModel.forward", lambda _, x: 2 * x.mean((2, 3)))
    file = write(tmp_path / "a.onnx", "N", "3, 16, 16", [2, 3])
    model = patch3d.load_classifier(file, mean=0, std=1)
    assert "logits differ from onnxruntime's); attack it with --attacks=square" in caplog.text
    images = np.float32([[0.51, 0.5, 0.5], [0.9, 0.5, 0.5]])[:, None, None] * np.ones(
        (16, 16, 1), "f"
    )
    found = patch3d.sweep_poses(
        key, model, np.float32([[[0, 1, 0]]]), images, 1, patch3d.PoseGrid(z=[1, 7, 99])
    )
    assert found.success.tolist() == [1, 0.5, 0]
    assert ad.evaluate(key, model, images, [0, 0], "square", square_queries=60).robust.tolist() == [
        False,
        True,
    ]
    with pytest.raises(ValueError, match=r"apgd_ce needs gradients.*square"):
        ad.autoattack(key, model, images, [0, 0])
    with pytest.raises(ValueError, match="training a patch needs gradients"):
        patch3d.optimize_patch(key, model, images, 1)
    with pytest.raises(ValueError, match="give mean and std"):
        patch3d.load_classifier(file)
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(ValueError, match=r"a\.onnx is not a readable ONNX model"):
        patch3d.load_classifier(file, mean=0, std=1)
