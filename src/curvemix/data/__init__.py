"""The curve container, its readers, and simulators with known truth."""

from curvemix.data.curves import Curves
from curvemix.data.files import read_curves

__all__ = ["Curves", "read_curves"]
