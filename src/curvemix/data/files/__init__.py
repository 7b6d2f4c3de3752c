"""Read curves from files."""

from curvemix.data.files.reading import read_curves

__all__ = ["read_curves"]
