"""Attacks that may change every pixel a little."""
