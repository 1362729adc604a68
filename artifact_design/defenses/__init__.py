"""Defences: each is a training loss, for the one loop in `artifact_design.training`."""
