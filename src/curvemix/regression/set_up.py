"""From a design to a `Problem`: one pass over the curves, a basis, and the checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from curvemix.errors import ModelError, OptionError, first_few, unknown_name
from curvemix.inference.support import Support
from curvemix.linalg.bases import Basis, Bins, CyclicBasis, FourierBasis, KnotSplines
from curvemix.linalg.basis_choices import MAX_SIZE, BasisChoice, PSpline
from curvemix.linalg.batched import summing_matrix
from curvemix.linalg.chunks import each, first_level
from curvemix.linalg.knots import UNITS_PER_SPAN, default_breaks, window_nodes
from curvemix.linalg.mode_blocks import from_blocks, leading_modes, null_projector, regroup
from curvemix.linalg.penalised_reml import NormalEquations
from curvemix.linalg.regressors import Points, Regressors, times
from curvemix.linalg.resolution import (
    SMALLEST,
    Parts,
    needed_sizes,
    size_for_any_formula,
    size_without_aliasing,
)
from curvemix.linalg.spectrum import Spectrum, diagonalise
from curvemix.linalg.time_sums import (
    TimeSums,
    missing_rows,
    normal_matrix,
    right_hand_side,
    sum_points,
)
from curvemix.regression.aliasing import follow_the_time, never_seen
from curvemix.regression.family import Family
from curvemix.regression.problem import GAUSSIAN, Problem, family_points
from curvemix.regression.separation import separation_note
from curvemix.terms import Design, Units
from curvemix.terms.standardise import (
    Columns,
    aliasing_error,
    column_root,
    intercept_columns,
    standardise,
    whitening,
)

Smoothing = str | float | Sequence[float] | Mapping[str, float] | np.ndarray

# With gaps, all columns x basis functions are solved together.
MAX_COEFFICIENTS = 6000
# Sparse curves resolve one spline for this many points of each column.
_POINTS_PER_SPLINE = 5
# Leaving out one of this many parts of the units adds little noise.
_PARTS = 8


def _read_sums(
    design: Design, family: Family, weights: np.ndarray | None
) -> tuple[Columns, float, TimeSums]:
    """Standardise the columns, and sum them with the response, less a shift, at each time."""
    points, shift = partial(family_points, design, family, weights=weights), 0.0
    if family.gaussian and intercept_columns(design):
        shift = first_level(each(lambda own: own.y, family_points(design, family, slice(1))))
    if design.channel_of().any():
        columns, sums = _read_channels(design, points, shift)
    else:
        columns = standardise(design)
        sums = sum_points(points(), columns.regressors, shift)
        if family.gaussian and (sums.counts == len(design.rows)).all():
            sums = replace(sums, balanced=True)  # whatever the curves' weights
    if len(sums.times) < 3:
        raise ModelError(
            f"{design.responses[0]!r} is observed at only {len(sums.times)} distinct times, and a "
            "curve needs at least 3. Use an ordinary regression at each time."
        )
    if sums.yy.sum() <= sums.counts.sum() * (1e-14 * shift) ** 2:
        raise ModelError(
            f"{design.responses[0]!r} is {shift:g} at every point, so there is nothing to "
            "explain. Check that the formula names the right response."
        )
    return columns, shift, sums


def _read_channels(
    design: Design, points: Callable[[], Iterator[Points]], shift: float
) -> tuple[Columns, TimeSums]:
    """One pass serves, unless a functional predictor's origin dwarfs its spread."""
    x = Regressors(design.x, design.channel_of(), np.eye(len(design.columns)))
    sums = sum_points(points(), x, shift)
    products = sums.xx.sum(axis=0) / sums.counts.sum()
    if not np.diag(products).all():
        raise aliasing_error(design, np.diag(products) == 0)
    white, fragile = whitening(products)
    if fragile:
        x = Regressors(x.scalars, x.channel, white, fragile)
        sums = sum_points(points(), x, shift)
        products = sums.xx.sum(axis=0) / sums.counts.sum()
    else:
        products = white.T @ products @ white
    columns = standardise(design, column_root(design, products, white), fragile)
    sums = sums.transformed(np.linalg.solve(x.transform, columns.transform))
    if (lost := never_seen(sums, columns.transform, ~design.constant)).any():
        raise aliasing_error(design, lost)
    return columns, sums


def _part_sums(
    design: Design,
    family: Family,
    weights: np.ndarray | None,
    columns: Columns,
    shift: float,
    units: Units,
) -> Iterator[TimeSums]:
    """The sums of a few parts of the units, dealt by mean time and so whatever their order."""
    curve, t, _ = design.observed_points(design.responses[0])
    unit = units.codes[curve]
    ranks = np.argsort(np.argsort(np.bincount(unit, t) / np.bincount(unit)))
    for part in range(min(_PARTS, units.count)):
        rows = np.flatnonzero(ranks[units.codes] % _PARTS == part)
        points = family_points(design, family, rows, weights)
        yield sum_points(points, columns.regressors.take(rows), shift)


def set_up(
    design: Design,
    choice: BasisChoice | Basis,
    smoothing: Smoothing,
    units: Units,
    family: Family = GAUSSIAN,
    rates: np.ndarray | None = None,
) -> Problem:
    """Read the curves once, settle the basis, and check that the model can be estimated.

    `rates` are weights for the curves' sampling rates, which multiply the design's own.
    """
    weights = design.weights if rates is None else times(rates, design.weights)
    fixed = _fixed_smoothing(design, smoothing)
    columns, shift, sums = _read_sums(design, family, weights)
    n_curves, discrete = len(design.rows), not family.gaussian
    parts = partial(_part_sums, design, family, weights, columns, shift, units)
    (needed, detail), basis, common = _needed_sizes(design, sums, discrete, parts), choice, None
    if isinstance(basis, BasisChoice):
        most = MAX_SIZE
        if rates is not None:
            ones = Regressors.plain(np.ones((n_curves, 1)))
            by_time = sum_points(family_points(design, GAUSSIAN, weights=rates), ones).xx[:, 0, 0]
            most = int(min(most, size_without_aliasing(sums, by_time, design.counts, rates)))
        build = partial(_default_basis, basis, design, sums, units, (fixed == 0).any(), most)
        # Likelihoods compare only in one basis: the response's own, unless a term needs more.
        shared = needed
        if len(sums.times) > SMALLEST and columns.unity.any() and not basis.k:
            shared = size_for_any_formula(sums, columns.unity, n_curves, discrete, parts)
        basis = build(max(needed, shared))
        if shared < needed and (smaller := build(shared)).size < basis.size:
            common = smaller
    spectrum = diagonalise(basis, sums.times)
    plain = not design.channels and weights is None
    equations = normal_equations(sums, spectrum, design, columns.x if plain else None)
    if design.channels and (lost := follow_the_time(equations, design.channel_of() == 0)).any():
        raise aliasing_error(design, lost)
    _check_estimable(equations, fixed, design, basis)
    affordable = max(int(sums.counts.sum()) // (_POINTS_PER_SPLINE * len(fixed)), 10)
    detail = np.minimum(np.minimum(detail, affordable), basis.size)
    support = _support(basis, sums.times, basis.size if (fixed == 0).any() else detail.max())
    separated = separation_note(design, family, columns, sums) if family.discrete else ""
    family = family.bounded(len(design.rows)) if separated else family
    return Problem(
        *(design, columns, shift, sums, spectrum, equations, fixed, detail, units, support),
        *(weights, common, family, separated),
    )


def unweighted(problem: Problem) -> Problem:
    """A Gaussian problem with the same columns and basis, in which every point counts once."""
    if problem.weights is None:
        return problem
    problem = replace(problem, weights=None)
    sums = sum_points(problem.points(), problem.columns.regressors, problem.shift)
    equations = normal_equations(sums, problem.spectrum, problem.design)
    return replace(problem, sums=sums, equations=equations)


def _needed_sizes(
    design: Design, sums: TimeSums, discrete: bool, parts: Parts
) -> tuple[int, np.ndarray]:
    """A surface's own columns are too many to judge at single times, so it follows the others."""
    plain = design.plain | ~design.plain.any()

    def own(every: TimeSums) -> TimeSums:
        return every if plain.all() else every.transformed(np.eye(len(plain))[:, plain])

    needed, found = needed_sizes(own(sums), len(design.rows), discrete, lambda: map(own, parts()))
    detail = np.full(len(plain), found.max())
    detail[plain] = found
    return needed, detail


def _default_basis(
    choice: BasisChoice,
    design: Design,
    sums: TimeSums,
    units: Units,
    unsmoothed: bool,
    most: int,
    size: int,
) -> Basis:
    """The user's basis; or, where its size is open, one that follows the times and the units."""
    n_times = len(sums.times)
    size = min(size, n_times + 2, most, max(10, sums.counts.sum() // UNITS_PER_SPAN))
    if unsmoothed:
        size = min(size, max(2 * n_times // 3, min(n_times, 6)))
    size = max(int(size), 4)
    if choice.k or not isinstance(choice, PSpline):
        return choice.on(sums.times, size)

    def presence(bins: Bins) -> np.ndarray:
        ones = Regressors.plain(np.ones((len(units.codes), 1)))
        counts = ones.moments(each(lambda pair: pair[0], design.points()), bins)[..., 0, 0]
        return (summing_matrix(units.codes, units.count, ones.scalars) @ counts.T).T > 0

    breaks = default_breaks(sums.times, sums.counts, size, np.bincount(units.codes), presence)
    return choice.on(sums.times, size) if breaks is None else KnotSplines(breaks, choice.order)


def _support(basis: Basis, times: np.ndarray, size: int) -> Support:
    """Windows about as fine as a fit with `size` functions."""
    breaks = (
        basis.breaks
        if isinstance(basis, KnotSplines)
        else np.linspace(times[0], times[-1], max(size - 2, 2))
    )
    period = basis.period if isinstance(basis, CyclicBasis | FourierBasis) else None
    return Support(times, window_nodes(times, breaks, max(size - 3, 2)), period)


def normal_equations(
    sums: TimeSums, spectrum: Spectrum, design: Design, x: np.ndarray | None = None
) -> NormalEquations:
    """The equations for the modes. Given the curves' columns `x`, a few gaps cost little."""
    p, size, gaps = len(design.columns), spectrum.modes.size, None
    if sums.balanced:
        normal = len(sums.times) * spectrum.energy[:, None, None] * sums.xx[0]
    elif p * size > MAX_COEFFICIENTS:
        raise ModelError(
            f"{p} columns x {size} basis functions make {p * size} coefficients; for this "
            f"model and these times the limit is {MAX_COEFFICIENTS}. Use fewer terms or a smaller "
            "basis."
        )
    elif (
        x is not None
        and (missing := missing_rows(sums, x, spectrum.modes, p * size // 3)) is not None
    ):
        whole = len(sums.times) * spectrum.energy[:, None, None] * (x.T @ x)
        flat, gaps = missing.reshape(len(missing), -1), (whole, missing)
        normal = regroup(whole, 1) - flat.T @ flat
    else:
        normal = normal_matrix(sums, spectrum.modes)[None]
    active = design.active(size)
    rhs, n_points = right_hand_side(sums, spectrum.modes), int(sums.counts.sum())
    total = float(sums.yy.sum())
    return NormalEquations(normal, rhs, total, n_points, spectrum.roughness, active, gaps)


def _check_estimable(
    equations: NormalEquations, fixed: np.ndarray, design: Design, basis: Basis
) -> None:
    """The data alone must settle whatever the penalty leaves alone."""
    free = equations.active & ((equations.roughness == 0) | (fixed == 0)[:, None])
    if equations.n_points <= free.sum():
        raise ModelError(
            f"{equations.n_points} observed points cannot estimate {free.sum()} unpenalised "
            "coefficients and the noise. Use fewer terms, a smaller basis, or smoothing='reml'."
        )
    free = free[:, : max(free.sum(axis=1).max(), 2)]
    normal = leading_modes(equations.normal, *free.shape)
    unseen = np.einsum("fii->fi", null_projector(normal, free))
    lost = (from_blocks(unseen, len(free)) * free).sum(axis=1) > 1e-3
    if lost.any():
        names = first_few(np.array(design.columns)[lost])
        if (fixed == 0).any():
            raise ModelError(
                f"Without smoothing, the observed times cannot determine {basis} for {names}. "
                "Use a smaller basis, or smoothing='reml'."
            )
        raise ModelError(
            f"The curves that determine {names} are observed at too few distinct times. Hold "
            "those terms constant with const(), or remove them."
        )


def _fixed_smoothing(design: Design, smoothing: Smoothing) -> np.ndarray:
    names = design.columns
    fixed = np.full(len(names), np.nan)
    if isinstance(smoothing, str):
        if smoothing != "reml":
            raise OptionError(
                f"Unknown smoothing {smoothing!r}. Choose 'reml', 0 for none, or fixed values."
            )
        return fixed
    if isinstance(smoothing, Mapping) or hasattr(smoothing, "items"):
        places = design.terms | {name: (position,) for position, name in enumerate(names)}
        assignments = []
        for name, value in smoothing.items():
            if name not in places:
                raise OptionError(unknown_name("term in smoothing", name, places))
            assignments.append((list(places[name]), value))
    else:
        assignments = [(list(range(len(names))), smoothing)]
    for positions, value in assignments:
        try:
            fixed[positions] = value
        except (TypeError, ValueError):
            fixed[positions] = np.nan
        if value is True or not ((fixed[positions] >= 0) & (fixed[positions] < np.inf)).all():
            raise OptionError(
                f"smoothing={smoothing!r} is not valid. Give 'reml', one finite number of at least "
                f"0, a dict by term, or one number for each of {first_few(names, 12)}."
            )
    return fixed
