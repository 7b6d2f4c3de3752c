"""Principal components of curves, at one level or two."""
