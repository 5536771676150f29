"""The networks and cells as experiments that a sweep can run."""
