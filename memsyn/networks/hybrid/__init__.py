"""Filters, equalizer and winner-take-all STDP layer (Muñoz-Martín et al. 2019)."""
