"""From a formula and curves to design matrices."""

from curvemix.terms.build import build_design, group_codes
from curvemix.terms.random_terms import RandomTerm
from curvemix.terms.record import Design, Extras

__all__ = ["Design", "Extras", "RandomTerm", "build_design", "group_codes"]
