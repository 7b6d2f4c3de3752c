"""From a design to a `Problem`: one pass over the curves, a basis, and the checks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from curvemix.errors import FormulaError, ModelError, OptionError, first_few, unknown_name
from curvemix.linalg.bases import Basis
from curvemix.linalg.basis_choices import MAX_SIZE, BasisChoice, PrincipalComponents
from curvemix.linalg.chunks import each, first_level
from curvemix.linalg.mode_blocks import from_blocks, leading_modes, null_projector, regroup
from curvemix.linalg.penalised import LeastSquares
from curvemix.linalg.regressors import Points, Regressors
from curvemix.linalg.spectrum import Spectrum, diagonalise
from curvemix.linalg.time_sums import (
    TimeSums,
    missing_rows,
    normal_matrix,
    right_hand_side,
    sum_points,
)
from curvemix.regression.coverage import blind_spots, common_values, never_seen
from curvemix.regression.family import Family
from curvemix.regression.problem import GAUSSIAN, Problem, family_points
from curvemix.regression.resolution import needed_size
from curvemix.regression.separation import separation_note
from curvemix.terms import Design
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
_DEFAULT_COEFFICIENTS = 1500


def read_sums(design: Design, family: Family) -> tuple[Columns, float, TimeSums]:
    """Standardise the columns, and sum them with the response, less a shift, at each time."""
    if len(design.responses) > 1:
        raise FormulaError(
            f"A regression has one response, not {first_few(design.responses)}. Fit each alone."
        )
    points, shift = family_points(design, family), 0.0
    if family.gaussian and intercept_columns(design):
        shift = first_level(each(lambda own: own.y, family_points(design, family, slice(1))))
    if design.channel_of().any():
        columns, sums = _read_channels(design, family, points, shift)
    else:
        columns = standardise(design)
        sums = sum_points(points, columns.regressors, shift)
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
    design: Design, family: Family, points: Iterator[Points], shift: float
) -> tuple[Columns, TimeSums]:
    """One pass serves, unless a functional predictor's origin dwarfs its spread."""
    x = Regressors(design.x, design.channel_of(), np.eye(len(design.columns)))
    sums = sum_points(points, x, shift)
    products = sums.xx.sum(axis=0) / sums.counts.sum()
    if not np.diag(products).all():
        raise aliasing_error(design, np.diag(products) == 0)
    white, fragile = whitening(products)
    if fragile:
        x = Regressors(x.scalars, x.channel, white, fragile)
        sums = sum_points(family_points(design, family), x, shift)
        products = sums.xx.sum(axis=0) / sums.counts.sum()
    else:
        products = white.T @ products @ white
    columns = standardise(design, column_root(design, products, white), fragile)
    sums = sums.transformed(np.linalg.solve(x.transform, columns.transform))
    if (lost := never_seen(sums, columns.transform, ~design.constant)).any():
        raise aliasing_error(design, lost)
    return columns, sums


def set_up(
    design: Design,
    choice: BasisChoice | Basis,
    smoothing: Smoothing,
    family: Family = GAUSSIAN,
    most: int = MAX_SIZE,
) -> Problem:
    """Read the curves once, settle the basis, and check that the model can be estimated.

    `most` caps the size of a basis that is left to the data.
    """
    fixed = _fixed_smoothing(design, smoothing)
    columns, shift, sums = read_sums(design, family)
    basis, (needed, detail) = choice, needed_size(sums, len(design.rows), not family.gaussian)
    if isinstance(basis, BasisChoice):
        basis = basis.on(
            sums.times,
            _default_size(min(needed, most), sums, design, basis, fixed, family.gaussian),
        )
    spectrum = diagonalise(basis, sums.times)
    equations = normal_equations(sums, spectrum, design, None if design.channels else columns.x)
    _check_estimable(equations, fixed, design, basis)
    common = np.full(len(sums.times), np.nan)
    if family.gaussian and columns.unity.any() and not design.constant.any():
        common = shift + common_values(sums, columns.unity, len(design.rows))
    blind = blind_spots(sums, columns.transform, ~design.constant)
    extrapolated = {
        name: (float(sums.times[lost][0]), float(sums.times[lost][-1]))
        for name, lost in zip(design.columns, blind, strict=True)
        if lost.any()
    }
    separated = "" if family.gaussian else separation_note(design, family, columns, sums)
    family = family.bounded(len(design.rows)) if separated else family
    return Problem(
        *(design, columns, shift, sums.times, spectrum, equations, fixed, detail),
        *(common, extrapolated, family, separated),
    )


def _default_size(
    needed: int,
    sums: TimeSums,
    design: Design,
    choice: BasisChoice,
    fixed: np.ndarray,
    gaussian: bool,
) -> int:
    if choice.k and not isinstance(choice, PrincipalComponents):
        return choice.k
    p, n_times = len(design.columns), len(sums.times)
    size = min(needed, max(10, design.counts.sum() // (4 * p)))
    if not (sums.balanced and gaussian):
        size = min(size, max(10, _DEFAULT_COEFFICIENTS // p))
    if (fixed == 0).any():
        size = min(size, max(2 * n_times // 3, min(n_times, 6)))
    return max(int(size), 4)


def normal_equations(
    sums: TimeSums, spectrum: Spectrum, design: Design, x: np.ndarray | None = None
) -> LeastSquares:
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
    active = ~design.constant[:, None] | (np.arange(size) == 0)
    rhs, n_points = right_hand_side(sums, spectrum.modes), int(sums.counts.sum())
    total = float(sums.yy.sum())
    return LeastSquares(normal, rhs, total, n_points, spectrum.roughness, active, gaps)


def _check_estimable(
    equations: LeastSquares, fixed: np.ndarray, design: Design, basis: Basis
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
