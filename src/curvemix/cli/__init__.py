"""The command line, a thin layer on the library."""

from curvemix.cli.running import main

__all__ = ["main"]
