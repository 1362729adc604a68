import numpy as np
import pytest
from PIL import Image

import artifact_design as ad
from artifact_design.search.pictograms import greedy_search

STANDARD = ad.load_standard()


@pytest.fixture(scope="module")
def pool():
    return ad.load_pool(STANDARD)


def test_five_distinct_icons_lie_on_the_white_field_of_each_sign(pool):
    for label, sign in enumerate(STANDARD.signs):
        assert len({drawing.data for drawing in pool[label]}) == 5
        for drawing in pool[label]:
            inked = drawing.pixels[..., 3] > 0.1
            assert sign.blank.pixels[inked].min() > 0.85
            assert inked.sum() > 0.25 * sign.regions[0].drawing.pixels[..., 3].sum()


@pytest.mark.parametrize(("choice", "last"), [("best", None), ("replace", 4)])
def test_the_search_is_greedy_and_takes_the_weakest_class_first(key, pool, choice, last):
    worth = {
        pool[3][2]: 0.2,
        pool[3][1]: 0.1,
        **{d: -0.3 + 0.01 * i for i, d in enumerate(pool[0])},
    }

    def judge(name, standards):
        base = np.array([0.6, 0.9, 0.9, 0.4, 0.9, 0.9, 0.9])
        return np.array(
            [base + [worth.get(sign.regions[0].drawing, 0) for sign in s.signs] for s in standards]
        )

    config = ad.PictogramConfig(pictogram_choice=choice)
    standard, rounds = greedy_search(key, STANDARD, {0: pool[0], 3: pool[3]}, config, judge)
    assert [(turn.label, turn.choice) for turn in rounds] == [(3, 2), (0, last)]
    assert rounds[1].before == pytest.approx(5.7 / 7)
    assert standard.signs[3].regions[0].drawing == pool[3][2]
    assert standard.signs[3].regions[0].color == (0, 0, 0)
    np.testing.assert_array_equal(standard.artwork()[1], STANDARD.artwork()[1])


def test_a_users_folder_is_a_pool_whose_choices_can_be_saved(tmp_path):
    (tmp_path / "pool/No_Trucks").mkdir(parents=True)
    icon = Image.new("RGBA", (90, 40))
    icon.paste("navy", (5, 5, 45, 25))
    icon.save(tmp_path / "pool/No_Trucks/bar.PNG")
    (tmp_path / "pool/No_Trucks/Thumbs.db").touch()
    ((label, (drawing,)),) = ad.load_pool(STANDARD, tmp_path / "pool").items()
    rows, cols = np.nonzero(drawing.pixels[..., 3] > 0.5)
    assert (label, np.ptp(cols) / np.ptp(rows)) == (2, pytest.approx(2, 0.05))
    changed = STANDARD.with_pictogram(label, drawing)
    np.testing.assert_array_equal(
        ad.load_standard(ad.save_standard(tmp_path, changed)).artwork(), changed.artwork()
    )
    (tmp_path / "pool/No_Trucks").rename(tmp_path / "pool/no truks")
    with pytest.raises(ValueError, match="did you mean 'no trucks'"):
        ad.load_pool(STANDARD, tmp_path / "pool")
