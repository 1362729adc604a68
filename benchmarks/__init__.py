"""Comparisons with PyTorch: `benchmarks.speed` and `benchmarks.strength`."""
