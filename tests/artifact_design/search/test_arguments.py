"""The arguments of the public functions that train."""

import inspect

import pytest

import artifact_design as ad
from artifact_design.search.colors import ColorSearch
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.trainer import Trainer

BUILT_IN = ["plain", "pgd", "trades", "score", "doa", "dajat", "joint", "ibp"]
TRAINING = {
    name
    for defense in BUILT_IN
    for name in ad.TrainConfig().updated({"defense": defense}).accepted()
}


@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (ad.train_classifier, ad.TrainConfig()),
        (ad.optimize_colors, ad.ColorConfig()),
        (ad.optimize_pictograms, ad.PictogramConfig()),
    ],
)
def test_the_signature_and_the_docstring_show_exactly_the_settings(function, settings):
    others = {"key", "standard", "scenes", "pool", "restarts", "config", "training"}
    shown = inspect.signature(function).parameters.keys() - others
    assert shown == TRAINING | settings.accepted().keys()
    assert all(f"    {name}: " in function.__doc__ for name in shown)


class Stopped(Exception):
    """Ends a call before it trains, with the config that it would have trained by."""


@pytest.fixture
def config_used(monkeypatch, key):
    def stop(*arguments):
        raise Stopped(*(a for a in arguments if isinstance(a, ad.TrainConfig | ad.ColorConfig)))

    monkeypatch.setattr(Synthesizer, "create", lambda *arguments: None)
    monkeypatch.setattr(Trainer, "create", stop)
    monkeypatch.setattr(ColorSearch, "create", stop)

    def call(function, **keywords):
        with pytest.raises(Stopped) as stopped:
            function(key, ad.load_standard(), **keywords)
        return stopped.value.args[0]

    return call


def test_keywords_change_a_config_and_leave_the_rest_of_it(config_used):
    training = ad.TrainConfig(steps=7, defense=ad.DOADefense(area=0.1))
    expected = ad.TrainConfig(steps=7, batch_size=4, defense=ad.DOADefense(area=0.1, reach=1))
    changes = {"batch_size": 4, "reach": 1}
    assert config_used(ad.train_classifier, config=training, **changes) == expected
    assert config_used(ad.optimize_pictograms, pool={}, training=training, **changes) == expected
    search = ad.ColorConfig(color_step=0.5, training=training)
    used = config_used(ad.optimize_colors, config=search, **changes)
    assert used == ad.ColorConfig(color_step=0.5, training=expected)


def test_a_defence_may_be_a_name_or_a_recipe_and_a_whole_config_may_be_keywords(config_used):
    expected = ad.TrainConfig(defense=ad.TRADESDefense(epsilon=0.1))
    assert config_used(ad.train_classifier, defense="trades", epsilon=0.1) == expected
    assert config_used(ad.train_classifier, defense=expected.defense) == expected
