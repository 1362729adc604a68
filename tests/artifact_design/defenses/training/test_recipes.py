"""The recipes' threats and settings, and adding a recipe."""

import dataclasses

import pytest

import artifact_design as ad
from artifact_design.defenses.training import DEFENSES
from artifact_design.threats.norms import L2, Linf
from artifact_design.threats.stickers import Stickers
from artifact_design.training.trainer import Trainer
from patch3d.core.settings import Settings
from patch3d.runner.flags import apply


@dataclasses.dataclass(frozen=True)
class TrainAndAttack(Settings):
    training: ad.TrainConfig = ad.TrainConfig()
    attack: ad.AttackConfig = ad.AttackConfig()


def test_each_recipe_names_the_threats_that_it_trains_against():
    shape = (40, 40)
    assert ad.PlainTraining().threats(shape) == ()
    assert ad.TRADESDefense(norm="l2").threats(shape) == (L2(0.5),)
    assert ad.DOADefense(area=0.04, training_stickers=4).threats(shape) == (Stickers(4, 4),)
    assert ad.JointDefense(epsilon=0.1, area=0.04).threats(shape) == (Linf(0.1), Stickers(1, 8))


def test_the_joint_defence_hands_every_setting_to_one_of_its_parts():
    stickers = {
        "area": 0.1,
        "clean_share": 0.1,
        "attack_steps": 3,
        "reach": 0.5,
        "training_stickers": 2,
        "training_stride": 3,
        "training_candidates": 4,
        "attacked_share": 0.25,
    }
    assert stickers.keys() == vars(ad.DOADefense()).keys()
    joint = ad.JointDefense(norm="l2", epsilon=0.3, digital_steps=7, **stickers)
    assert joint.physical == ad.DOADefense(**stickers)
    assert joint.digital == ad.PGDDefense(norm="l2", epsilon=0.3, attack_steps=7)


@pytest.mark.parametrize(
    ("flags", "trained", "tested"),
    [
        ({}, Linf(8 / 255), Linf(8 / 255)),
        ({"epsilon": "4/255"}, Linf(4 / 255), Linf(4 / 255)),
        ({"epsilon": "4/255", "train_epsilon": "8/255"}, Linf(8 / 255), Linf(4 / 255)),
        ({"train_epsilon": "2/255"}, Linf(2 / 255), Linf(8 / 255)),
        ({"norm": "l2"}, L2(0.5), L2(0.5)),
        # A budget that was meant for one norm is not used with another.
        ({"train_norm": "l2", "epsilon": "4/255"}, L2(0.5), Linf(4 / 255)),
        ({"train_norm": "linf", "norm": "l2", "epsilon": "0.25"}, Linf(8 / 255), L2(0.25)),
    ],
)
@pytest.mark.parametrize("defense", ["pgd", "joint"])
def test_the_training_budget_follows_the_evaluations_unless_given(defense, flags, trained, tested):
    settings = apply(TrainAndAttack(), {"defense": defense, **flags})
    assert settings.training.defense.threats((48, 48))[0] == trained
    assert settings.attack.ball == tested


def test_the_training_area_follows_the_evaluations_unless_given():
    followed = apply(TrainAndAttack(), {"defense": "doa", "area": "0.1"})
    apart = apply(TrainAndAttack(), {"defense": "doa", "area": "0.1", "train_area": "0.2"})
    assert (followed.training.defense.area, followed.attack.area) == (0.1, 0.1)
    assert (apart.training.defense.area, apart.attack.area) == (0.2, 0.1)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiling", "toy_architectures", "toy_augmentation")
def test_one_command_trains_at_one_budget_and_tests_at_another(
    train, two_signs, tmp_path, monkeypatch
):
    trained_against = set()
    start = Trainer.start

    def watched_start(trainer):
        trained_against.update(trainer.config.defense.threats(trainer.source.image_size))
        return start(trainer)

    monkeypatch.setattr(Trainer, "start", watched_start)
    train(
        tmp_path,
        *["--experiment=stickers", "--architecture=resnet101", "--steps=2", "--batch_size=2"],
        two_signs,
        *["--defense=pgd", "--attack_steps=1", "--train_epsilon=8/255"],
        *["--attacks=pgd", "--iterations=1", "--test_images=4", "--epsilon=4/255"],
    )
    assert trained_against == {Linf(8 / 255)}
    report = (tmp_path / "report.html").read_text()
    assert "Linf 4/255" in report
    assert "Linf 8/255" not in report


def declared_names(settings):
    """Each setting's name, once for each group of the tree that declares it."""
    names = []
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if "rule" in field.metadata:
            names.append(field.metadata["rule"].own_name or field.name)
        elif isinstance(value, Settings):
            names += declared_names(value)
    return names


@pytest.mark.parametrize("defense", DEFENSES)
def test_no_name_is_declared_twice(defense):
    groups = [
        ad.ColorConfig().updated({"defense": defense}),
        ad.PictogramConfig(),
        ad.AttackConfig(),
    ]
    names = [name for group in groups for name in declared_names(group)]
    assert sorted(names) == sorted(set(names))


def test_a_setting_of_another_defence_is_refused():
    with pytest.raises(ValueError, match="unknown setting 'beta'"):
        ad.TrainConfig().updated({"defense": "pgd", "beta": 3})
