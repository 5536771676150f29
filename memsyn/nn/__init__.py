"""Conversion of torch models to models whose layers read crossbars."""
