"""Convolution and pooling that are fast on every device.

`plain` defines them with XLA's own operations, which is what accelerators run. `conv` and `pool`
choose by device, and are what networks call. `cpu_conv` and `winograd` are the CPU's faster
methods, and `rewrite` puts all of these into a user's JAX function.
"""
