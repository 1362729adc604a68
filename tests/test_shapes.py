import numpy as np
import pytest
from jaxtyping import TypeCheckError

from patch3d.goals.logits import lead
from patch3d.victims.classifier import top_class


def test_the_tests_check_shapes_and_dtypes_at_run_time():
    assert top_class(np.eye(3)).shape == (3,)
    with pytest.raises(TypeCheckError, match="top_class"):
        top_class(np.eye(3, dtype=int))
    with pytest.raises(TypeCheckError, match="lead"):
        lead(np.ones((2, 2)), np.array(0))
