"""Card validation, seeds, atomic file I/O and the cache."""
