"""Fitting a device card to measurements: table parsing, then levels, retention and pulses."""
