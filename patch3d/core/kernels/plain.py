"""The definitions of convolution and pooling. The CPU's kernels are tested against them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from patch3d.core.kernels.maps import Kernel, Maps


def plain_conv(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """Cross-correlates maps with a kernel, after adding `padding` zeros on every side.

    Under JAX's matmul precision `bfloat16` the operands are cast to that type, because the
    setting alone would mean TF32 on a GPU.
    """
    in_bfloat16 = jax.config.values["jax_default_matmul_precision"] == "bfloat16"
    y = lax.conv_general_dilated(
        x.astype(jnp.bfloat16) if in_bfloat16 else x,
        kernel.astype(jnp.bfloat16) if in_bfloat16 else kernel,
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("HWNC", "HWIO", "HWNC"),
    )
    return y.astype(x.dtype)


def plain_max_pool(x: Maps, size: int, stride: int, padding: int) -> Maps:
    """The greatest value in each square of `size` positions. The padding never wins."""
    return lax.reduce_window(
        x,
        -np.inf,
        lax.max,
        window_dimensions=(size, size, 1, 1),
        window_strides=(stride, stride, 1, 1),
        padding=[(padding, padding), (padding, padding), (0, 0), (0, 0)],
    )
