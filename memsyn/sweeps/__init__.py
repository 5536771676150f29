"""Grids, executors, checkpoints and results, independent of any network or figure."""
