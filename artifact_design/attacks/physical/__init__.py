"""Attacks that may change a few pixels without limit, as a sticker does."""
