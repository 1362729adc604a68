"""Attacks on any classifier. Each describes one image; `search` runs many at once."""
