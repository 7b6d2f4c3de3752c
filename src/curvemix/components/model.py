"""What every method of finding components takes, and what it returns.

The model is y_ij(t) = x_ij' beta(t) + b_i(t) + c_ij(t) + noise. Its *levels* are, in order, the
participants' curves b (absent in one-level FPCA) and the curves' own c.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from curvemix.components.reach import Reach, unit_ends
from curvemix.linalg.bases import Basis
from curvemix.linalg.basis_choices import BasisChoice, PSpline
from curvemix.linalg.blocks import Block
from curvemix.linalg.chunks import each, first_level
from curvemix.linalg.residuals import Projections, residual_blocks
from curvemix.linalg.time_sums import sum_by_time
from curvemix.terms import Design


@dataclass(frozen=True, eq=False)
class Inputs:
    """A design and checked options."""

    design: Design
    participants: np.ndarray | None = None
    """(curve used,) codes from 0, each in use, in any order; None for one level."""
    n_components: tuple[int | None, ...] = (None,)
    """One per level; None where the data decide."""
    pve: float | None = None
    """The share of each level's variance to keep; None leaves the rule to the method."""
    noise_variance: float | None = None
    smoothing: float | None = None
    """A fixed multiplier of the covariances' penalty, 0 for none; None where the data decide."""
    basis: BasisChoice = field(default_factory=PSpline)
    weights: str = "observation"
    """Or "participant", to give each the same say; only the moment estimator takes that."""
    size: int | None = None
    """For a refit by likelihood, the size of basis at which the first fit stopped."""
    progress: bool = True
    """False for a refit, whose caller has its own bar."""
    group: tuple[str, ...] = ()
    """The columns that name the `participants`."""

    @property
    def n_levels(self) -> int:
        return 1 if self.participants is None else 2

    @property
    def units(self) -> np.ndarray:
        """Each curve's independent unit: its participant, or itself."""
        return np.arange(len(self.design.rows)) if self.participants is None else self.participants

    def blocks(self) -> Iterator[Block]:
        """The response of the curves used."""
        return self.design.data.blocks(self.design.responses, self.design.rows)

    @cached_property
    def time_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct times at which something was observed, and how often."""
        sums = sum_by_time(self.blocks(), np.ones((len(self.design.rows), 1)), 0.0)
        return sums.times, sums.counts

    @cached_property
    def ends(self) -> tuple[np.ndarray, ...]:
        return (unit_ends(self.blocks(), self.units, self.time_counts[0], self.design.data.domain),)

    @property
    def reach(self) -> Reach:
        return Reach(self.ends, self.design.data.domain)

    def level(self) -> float:
        """A value near the response, which keeps a large offset out of sums of squares."""
        first = self.design.data.blocks(self.design.responses, self.design.rows[:1])
        return first_level(each(lambda block: block.values[0], first))


@dataclass(frozen=True, eq=False)
class Mean:
    """The mean of a curve whose row of `Design.x` is x: ``x @ coefficients`` in `basis`."""

    basis: Basis
    coefficients: np.ndarray
    """(design column, K), for the user's own columns and units."""

    def residuals(self, blocks: Iterator[Block], x: np.ndarray) -> Iterator[Block]:
        """Curves minus their means."""
        return residual_blocks(blocks, x, self.basis, self.coefficients)


@dataclass(frozen=True, eq=False)
class Estimated:
    """The shapes that were fitted freely beside a parametric process, and so carry error."""

    components: ComponentModel
    """The model without the process."""
    mean_error: np.ndarray
    """(K, m) a root of the covariance of a curve's fitted mean, averaged over the curves."""
    beyond: np.ndarray
    """(K, m) a root of the curves' covariance that the well-observed times do not show."""
    has_spread: bool = False
    """Whether the process has one. If not, its variance in a thin end rests on all the units."""


@dataclass(frozen=True, eq=False)
class ComponentModel:
    """A fitted mean and covariances, in the user's units. Eigenpairs and scores follow from it."""

    inputs: Inputs
    method: str
    times: np.ndarray
    """The sorted distinct times at which something was observed."""
    mean: Mean
    basis: Basis
    covariances: tuple[np.ndarray, ...]
    """Per level, the full positive semidefinite (K, K) matrix C in K(s, t) = B(s)' C B(t)."""
    ranks: tuple[int, ...]
    """Per level, how many leading components to report; at most the rank of its matrix."""
    noise_variance: float
    facts: dict[str, str] = field(default_factory=dict)
    """Lines for the summary, such as ``{"Smoothing": "0.31, by GCV"}``."""
    details: object = None
    """The method's own record: its optimiser's story, or what a comparison with R needs."""
    projections: Projections | None = None
    """The residual curves times `basis`, if the method has them: scores then need no new pass."""
    estimated: Estimated | None = None
    """Set if the last covariance includes a parametric process."""
