"""What everything else builds on: pytrees, settings, batching, sharding and kernels.

Nothing here reads a file, parses a flag or draws a plot.
"""
