import jax
import jax.numpy as jnp
import numpy as np
import pytest

from patch3d.core.linear import linear_map

RNG = np.random.default_rng(0)
MATRICES = RNG.standard_normal((4, 2, 3), np.float32)
VECTORS = RNG.standard_normal((4, 3), np.float32)


def product(x, matrix):
    """Its transpose is doubled, which shows that reverse mode runs the one that was given."""
    return linear_map(x, matrix, apply=lambda x, m: m @ x, transposed=lambda y, m: 2 * m.T @ y)


def test_forward_mode_runs_the_map_and_reverse_mode_its_transpose():
    x, matrix = VECTORS[0], MATRICES[0]
    np.testing.assert_allclose(jax.jit(product)(x, matrix), matrix @ x, rtol=1e-5)
    np.testing.assert_allclose(jax.jacfwd(product)(x, matrix), matrix)
    np.testing.assert_allclose(jax.jacrev(product)(x, matrix), 2 * matrix)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0), (1, None)])
def test_both_rules_outlast_vmap(axes):
    x_axis, matrix_axis = axes
    x = VECTORS[0] if x_axis is None else np.moveaxis(VECTORS, 0, x_axis)
    matrix = MATRICES[0] if matrix_axis is None else MATRICES
    mapped = jax.vmap(product, axes)
    plain = jax.vmap(lambda x, matrix: jnp.dot(matrix, x), axes)
    np.testing.assert_allclose(mapped(x, matrix), plain(x, matrix), rtol=1e-5)
    np.testing.assert_allclose(jax.jacrev(mapped)(x, matrix), 2 * jax.jacrev(plain)(x, matrix))


def test_a_derivative_in_the_constants_is_refused():
    with pytest.raises(NotImplementedError, match="constants"):
        jax.jacfwd(product, 1)(VECTORS[0], MATRICES[0])
