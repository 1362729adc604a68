import json

import numpy as np
import pytest
from PIL import Image

import patch3d
from patch3d.core.errors import InputError
from patch3d.data.images import encode_png, read_photos
from patch3d.models.adapters.image_processors import stated_by_processor
from patch3d.models.adapters.transformers_models import stated_by_config
from patch3d.models.description import default_names
from patch3d.models.partial_descriptions import UserDescription

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("quick_compiling")

LABELS = {"id2label": {0: "cat", 1: "dog", 2: "bird"}}
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


@pytest.fixture
def photo(photos, tmp_path):
    (tmp_path / "a.png").write_bytes(encode_png(photos(300, 400)[0]))
    return tmp_path / "a.png"


def saved_vit(folder, kind="ViTForImageClassification"):
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=32, initializer_range=0.3, **SMALL, **LABELS)
    getattr(transformers, kind)(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size=32).save_pretrained(folder)
    return folder


def assert_as_transformers(classifier, source, photo):
    module = transformers.AutoModelForImageClassification.from_pretrained(source)
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    with torch.no_grad():
        expected = module(**processor(Image.open(photo), return_tensors="pt")).logits.numpy()
    logits = classifier(read_photos([photo], classifier.preprocessing))
    assert np.abs(logits - expected).max() < 0.02 * np.ptp(expected)
    assert classifier.num_classes == len(module.config.id2label)
    assert all(map(str.startswith, classifier.class_names, module.config.id2label.values()))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {}),
        ("ViT", {"size": {"height": 32, "width": 48}, "do_normalize": False, "do_rescale": False}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.965}),
        ("ConvNext", {}),
        ("DeiT", {}),
        ("Bit", {}),
        ("CLIP", {}),
        ("Levit", {}),
        ("PoolFormer", {}),
        ("MobileNetV2", {}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("EfficientNet", {"resample": 3}),
    ],
)
def test_photos_are_prepared_as_the_image_processor_does(tmp_path, photo, family, settings):
    processor = getattr(transformers, f"{family}ImageProcessor")(**settings)
    processor.save_pretrained(tmp_path)
    given = UserDescription.from_keywords({})
    inputs = given.inputs("it", stated_by_processor(tmp_path, family, 3, given))
    ours = inputs.normalize(read_photos([photo], inputs.preprocessing) / 255)
    theirs = np.asarray(processor(Image.open(photo), return_tensors="np")["pixel_values"])
    assert np.abs(ours - theirs.transpose(0, 2, 3, 1)).mean() < 0.3 / 255 / max(inputs.std)


def test_imagenets_labels_gain_their_wordnet_ids_only_in_its_order(tmp_path):
    def names(labels):
        config = {"model_type": "vit", "id2label": dict(enumerate(labels))}
        given = UserDescription.from_keywords({})
        return stated_by_config(config, tmp_path / "config.json", given).class_names

    labels = [name.split(",")[0] for name in default_names(1000)]
    assert names(labels)[:2] == ("tench, n01440764", "goldfish, n01443537")
    assert names(sorted(labels)) == tuple(sorted(labels))


def test_a_processor_that_pads_is_refused(tmp_path):
    transformers.DonutImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="cannot be followed"):
        stated_by_processor(tmp_path, "donut", 3, UserDescription.from_keywords({}))


def test_a_folder_and_a_module_bring_their_preprocessing_and_labels(tmp_path, photo):
    folder = saved_vit(tmp_path / "vit")
    module = transformers.AutoModelForImageClassification.from_pretrained(folder)
    for classifier in (patch3d.load_classifier(folder), patch3d.from_torch(module)):
        assert_as_transformers(classifier, folder, photo)
    with pytest.raises(InputError, match="give mean and std"):
        patch3d.from_torch(type(module)(transformers.ViTConfig(**SMALL)))


@pytest.mark.parametrize("activation", [pytest.param("relu", marks=pytest.mark.slow), "gelu"])
def test_only_a_plain_resnet_takes_the_fast_path(tmp_path, photo, activation):
    torch.manual_seed(0)
    layout = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    config = transformers.ResNetConfig(hidden_act=activation, **layout, **LABELS)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 64}).save_pretrained(tmp_path)
    classifier = patch3d.load_classifier(tmp_path)
    assert classifier.deterministic == (activation == "relu")
    assert_as_transformers(classifier, tmp_path, photo)


def test_a_model_without_a_trained_head_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no classifier\.bias"):
        patch3d.load_classifier(saved_vit(tmp_path, "ViTModel"))


def test_a_repositorys_own_code_never_runs(tmp_path):
    saved_vit(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    kinds = ["AutoConfig", "AutoModelForImageClassification", "AutoImageProcessor"]

    def change(name, **values):
        (tmp_path / name).write_text(json.dumps(json.loads((tmp_path / name).read_text()) | values))

    for name in ("config.json", "preprocessor_config.json"):
        change(name, auto_map=dict.fromkeys(kinds, "own.Model"))
    assert patch3d.load_classifier(tmp_path).num_classes == 3
    change("config.json", model_type="own")
    with pytest.raises(InputError, match="its own code is never run"):
        patch3d.load_classifier(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_published_models_load_by_name(data, photo, name):
    classifier = patch3d.load_classifier(name)
    assert classifier.deterministic == ("resnet" in name)
    assert classifier.class_index("n01443537") == 1
    assert_as_transformers(classifier, name, photo)
