"""Robust accuracy: running several attacks, and keeping each image's worst case."""
