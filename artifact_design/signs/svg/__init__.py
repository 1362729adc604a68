"""Rendering SVG files as browsers show them, or refusing them.

The renderer, resvg, skips what it does not understand and overflows its stack on deep files.
`cleaning` guards against the first, and `limits` and `rendering` against the second.
"""
