"""Running any experiment: the command line, run directories and checkpoints."""
