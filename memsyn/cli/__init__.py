"""Argument parsing for the `memsyn` command."""
