"""Convolution and pooling that are fast on every device."""
