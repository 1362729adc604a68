"""Attacks on any victim. Each describes one image, and `loop` runs many at once."""
