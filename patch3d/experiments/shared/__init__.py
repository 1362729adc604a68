"""The parts from which the patch experiments are put together."""
