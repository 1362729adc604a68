"""Testing patches over poses: trials, sweeps, mAST and worst cases."""
