"""Architectures, the ways to evaluate them, and their weights."""
