"""The curve container, its readers, and simulators with known truth."""

from curvemix.data.curves import Curves

__all__ = ["Curves"]
