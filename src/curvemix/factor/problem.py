"""From a design to the sampler's sums and prior, free of the data's units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curvemix.components.choose_method import check_repeats
from curvemix.components.reach import Reach, unit_ends
from curvemix.data import Curves
from curvemix.errors import DataError, FormulaError, ModelError, OptionError
from curvemix.factor.basis import choose_basis, sums_bytes
from curvemix.factor.gibbs.prior import Prior
from curvemix.factor.gibbs.start import pooled_mean
from curvemix.factor.gibbs.sums import Sums, read_sums
from curvemix.factor.options import MOST_BYTES, GaussianPrior, PerChannel, per_channel
from curvemix.linalg.bases import Basis, CyclicBasis, FourierBasis, KnotSplines
from curvemix.linalg.basis_choices import PrincipalComponents, as_choice
from curvemix.linalg.regressors import Regressors
from curvemix.linalg.spectrum import diagonalise
from curvemix.terms import Design, Units, find_units
from curvemix.terms.standardise import Columns, standardise


@dataclass(frozen=True, eq=False)
class Problem:
    """The sampler sees (y - shift) / scale in each channel, and standardised columns."""

    design: Design
    units: Units
    basis: Basis
    periodic: bool
    thins_out: bool
    """Whether an end of the time is seen in far fewer units than the rest."""
    span: tuple[float, float]
    """The first and last time with an observed value."""
    columns: Columns
    shift: np.ndarray
    scale: np.ndarray
    sums: Sums
    prior: Prior

    @property
    def has_participants(self) -> bool:
        """Whether some independent unit has several curves."""
        return self.units.count < len(self.design.rows)

    @cached_property
    def ends(self) -> tuple[np.ndarray, ...]:
        design, found = self.design, []
        for name in design.responses:
            times = np.unique(design.observed_points(name)[1])
            blocks = design.data.blocks(name, design.rows)
            found.append(unit_ends(blocks, self.units.codes, times, design.data.domain))
        return tuple(found)

    def reach(self, channels: Sequence[str]) -> Reach:
        named = zip(self.design.responses, self.ends, strict=False)
        return Reach(tuple(own for name, own in named if name in channels), self.design.data.domain)

    def sums_of(self, new: Curves, x: np.ndarray, groups: np.ndarray | None) -> Sums:
        """The sums of other curves, whose design is `x`. They may lack whole channels."""
        rows, x = np.arange(len(new)), x @ self.columns.transform
        sums = read_sums(new, rows, self.design.responses, self.basis, self.shift, x, groups)
        return _rescaled(sums, self.scale)


def find_participants(design: Design, group: str | Sequence[str] | bool | None) -> Units:
    """The independent units, by the regression models' rule, which sees one channel at a time."""
    _check_design(design)
    for name in design.responses:
        units = find_units(replace(design, responses=(name,)), group, "group")
    if group is not None and not isinstance(group, bool | np.bool_):
        check_repeats(units.codes)
    return units


def _groups(units: Units) -> np.ndarray | None:
    """The participants, if enough of them have several curves to get factors of their own."""
    try:
        check_repeats(units.codes)
    except ModelError:
        return None
    return units.codes


def build_problem(
    design: Design,
    units: Units,
    basis: object,
    prior: GaussianPrior | None,
    noise_sd: PerChannel | None,
) -> Problem:
    """Check the model, choose its basis, and pass over the curves."""
    channels = design.responses
    if isinstance(as_choice(basis), PrincipalComponents):
        raise OptionError("The components are what is being estimated. Give another basis.")
    if not isinstance(prior, GaussianPrior | None):
        raise OptionError(f"prior is cm.GaussianPrior(mean_sd, loading_sd) or None, not {prior!r}.")
    groups = _groups(units)
    distinct, centres = zip(*(_survey(design, name, noise_sd) for name in channels), strict=True)
    times, (n, p) = np.unique(np.concatenate(distinct)), design.x.shape
    n_levels = 1 + (groups is not None)
    functions, thin = choose_basis(design, units, basis, times, np.array(centres), n_levels)
    if (needed := sums_bytes(design, functions.size)) > MOST_BYTES:
        raise ModelError(
            f"{n:,} curves on {functions} need {needed / 1e9:.1f} GB; the limit is "
            f"{MOST_BYTES / 1e9:g}. Use a smaller basis= or fewer curves.",
            code="too_large",
        )
    periodic = isinstance(functions, CyclicBasis | FourierBasis)
    if prior is None:
        # Roughness is measured on the knots' own scale, on which a thin stretch is short.
        ends = functions.breaks if isinstance(functions, KnotSplines) else times[[0, -1]]
        even = np.linspace(0, len(ends) - 1, 10 * functions.size)
        spectrum = diagonalise(functions, np.interp(even, np.arange(len(ends)), ends))
        functions, columns = spectrum.modes, standardise(design)
        scaled_prior = Prior.smoothing(spectrum.roughness, p)
    else:
        columns = Columns(Regressors.plain(design.x), np.eye(p), np.zeros(p))
    shift = np.array(centres) * columns.unity.any()
    sums = read_sums(design.data, design.rows, channels, functions, shift, columns.x, groups)
    scale = _spread(sums)
    if prior is not None:
        mean, loading = (per_channel(name, sd, channels) for name, sd in vars(prior).items())
        strengths = (scale / np.array([mean] * p + [loading] * n_levels)).T[:, None] ** 2
        scaled_prior = Prior(np.ones((1, functions.size)), strengths=strengths)
    if noise_sd is not None:
        known = (per_channel("noise_sd", noise_sd, channels) / scale) ** 2
        scaled_prior = replace(scaled_prior, noise_variance=known)
    span, sums = (float(times[0]), float(times[-1])), _rescaled(sums, scale)
    return Problem(
        design, units, functions, periodic, thin, span, columns, shift, scale, sums, scaled_prior
    )


def _check_design(design: Design) -> None:
    if design.random:
        raise FormulaError(
            "The formula gives only the mean, and takes no random terms. For participants, use "
            f"group={design.random[0].factor!r}."
        )
    if design.constant.any() or design.extras:
        raise FormulaError(
            "factor_model takes neither const() nor offset(). Write the covariate as a plain "
            "term, or subtract the offset from the curves."
        )
    n, p = design.x.shape
    if n < p + 2:
        raise ModelError(
            f"{n} curves are too few to estimate a covariance beside a mean of {p} columns: it "
            f"takes at least {p + 2}. Add curves, or use fewer terms."
        )


def _survey(design: Design, name: str, noise_sd: object) -> tuple[np.ndarray, float]:
    """A channel's distinct times and mean value, unless it cannot be fitted."""
    curve, t, y = design.observed_points(name)
    times = np.unique(t)
    if len(times) < 2 or not np.ptp(y):
        cause = "never varies" if len(times) > 1 else "is observed at fewer than two times"
        raise DataError(f"The channel {name!r} {cause}. Remove it from the formula.")
    if noise_sd is None and np.bincount(curve).max() < 2:
        raise ModelError(
            f"No curve has two observed values of {name!r}, so its variation cannot be told from "
            "noise. Check that curve= names no column that varies along a curve, or give noise_sd=."
        )
    return times, float(y.mean())


def _spread(sums: Sums) -> np.ndarray:
    """Each channel's SD about one curve through all its points."""
    size, counts, squares = sums.grams.shape[2], sums.counts[0].sum(1), sums.squares[0].sum(1)
    explained = np.vecdot(pooled_mean(sums, np.full(size, 1e-9)), sums.products.sum(axis=-1))[0]
    left = np.maximum(squares - explained, 1e-10 * squares)
    return np.sqrt(
        np.where(counts > 2 * size, left / np.maximum(counts - size, 1), squares / counts)
    )


def _rescaled(sums: Sums, scale: np.ndarray) -> Sums:
    products, squares = sums.products / scale[:, None, None], sums.squares / scale[:, None] ** 2
    return replace(sums, products=products, squares=squares)
