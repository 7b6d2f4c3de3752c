"""From a formula and curves to design matrices."""

from curvemix.terms.build import build_design
from curvemix.terms.design import Design, Extras
from curvemix.terms.random_terms import RandomTerm
from curvemix.terms.sampling import sampling_weights
from curvemix.terms.units import Units, find_units, group_codes, unit_column

__all__ = [
    "Design",
    "Extras",
    "RandomTerm",
    "Units",
    "build_design",
    "find_units",
    "group_codes",
    "sampling_weights",
    "unit_column",
]
