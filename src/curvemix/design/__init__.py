"""From a formula and curves to design matrices."""

from curvemix.design.build import Design, Extras, build_design, group_codes
from curvemix.design.random_terms import RandomTerm

__all__ = ["Design", "Extras", "RandomTerm", "build_design", "group_codes"]
