"""Crossbar simulation: weight mapping, tiles, converters, drift compensation and cost."""
