import dataclasses
import inspect
import json
import typing

import pytest

import patch3d
from patch3d.core.errors import InputError
from patch3d.models.description import Description, DescriptionKeywords
from patch3d.models.loading import locate_model


def run_with(folder, models, metrics=None, settings=None):
    """A run directory, which is finished if it has metrics."""
    (folder / "run.json").write_text(json.dumps({"settings": settings or {}}))
    if metrics is not None:
        (folder / "results.json").write_text(json.dumps({"metrics": dict.fromkeys(metrics)}))
    for name in models:
        (folder / name).mkdir(parents=True)
        (folder / name / "model.safetensors").touch()
    return folder


@pytest.mark.parametrize(
    ("models", "metrics", "last"),
    [
        (["original", "optimized"], ["classes", "original", "optimized", "gain"], "optimized"),
        (["base", "hardened"], ["base", "hardened"], "hardened"),
        (["original"], ["benign", "robust"], "original"),
    ],
)
def test_a_finished_run_stands_for_the_last_model_that_it_reports(tmp_path, models, metrics, last):
    assert locate_model(run_with(tmp_path, models, metrics)).parent == tmp_path / last


@pytest.mark.parametrize(
    ("models", "metrics", "message"),
    [
        (["original"], None, "has no model yet"),
        (["models/a", "models/b"], [], r"several models; give one under .*models$"),
        (["a", "b"], [], "several models"),
    ],
)
def test_a_run_without_one_final_model_says_what_to_give(tmp_path, models, metrics, message):
    with pytest.raises(InputError, match=message):
        locate_model(run_with(tmp_path, models, metrics))


def test_a_run_that_saved_no_model_stands_for_the_one_that_it_attacked(small_model, tmp_path):
    run = run_with(tmp_path, [], [], {"model": str(small_model)})
    assert locate_model(run).parent == small_model


def test_every_field_of_a_description_is_a_visible_keyword():
    fields = {field.name for field in dataclasses.fields(Description)}
    assert typing.get_type_hints(DescriptionKeywords).keys() == fields
    assert fields <= inspect.signature(patch3d.load_classifier).parameters.keys()


def test_keywords_override_a_config(small_model):
    config = Description(crop_fraction=0.5, interpolation="nearest")
    loaded = patch3d.load_classifier(small_model, config=config, crop_fraction=0.75)
    assert loaded.preprocessing == patch3d.Preprocessing((48, 48), 0.75, "nearest")
