"""From a formula and curves to design matrices."""

from curvemix.design.build import build_design, group_codes
from curvemix.design.random_terms import RandomTerm
from curvemix.design.record import Design, Extras

__all__ = ["Design", "Extras", "RandomTerm", "build_design", "group_codes"]
