"""Reproductions of the two papers' tables and figures."""
