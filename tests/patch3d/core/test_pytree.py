import jax

from artifact_design.threats.norms import L2, Linf


def test_classes_of_one_shape_are_different_structures_so_jit_cannot_confuse_them():
    assert jax.tree.structure(Linf(1.0)) != jax.tree.structure(L2(1.0))
    assert jax.tree.structure(L2(1.0)) == jax.tree.structure(L2(2.0))
    assert jax.tree.map(lambda epsilon: 2 * epsilon, L2(1.0)) == L2(2.0)
