"""The parts from which the sign experiments are put together."""
