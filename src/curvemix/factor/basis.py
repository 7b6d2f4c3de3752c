"""The splines: knots that follow the units, and enough of them for the mean's detail."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import null_space

from curvemix.factor.gibbs.sums import Sums, read_sums
from curvemix.factor.options import MOST_BYTES, MOST_CHOSEN, MOST_COEFFICIENTS
from curvemix.linalg.bases import Basis, Bins, KnotSplines
from curvemix.linalg.basis_choices import PSpline, as_choice
from curvemix.linalg.knots import THIN_SPANS, default_breaks, subdivided
from curvemix.terms import Design, Units
from curvemix.terms.standardise import standardise

# What a basis misses must be this many times its sampling variance, and this share of the rest.
_CLEAR, _MATERIAL = 4, 1e-3


def sums_bytes(design: Design, size: int) -> int:
    return 12 * len(design.rows) * len(design.responses) * size**2


def choose_basis(
    design: Design,
    units: Units,
    choice: object,
    times: np.ndarray,
    centres: np.ndarray,
    n_levels: int,
) -> tuple[Basis, bool]:
    """The basis, and whether units thin out at an end of it.

    Unless its size was given, the knots' spacing is halved while the mean has finer detail.
    """
    on = _knots(design, units, choice, times)
    size = np.clip(8 + 1.2 * np.sqrt(design.counts.mean() / len(centres)), 10, 30)
    size = max(4, min(round(size), len(times)))
    basis, thin = on(size)
    # Room is left for as many factors as the search might try.
    room = MOST_COEFFICIENTS // (design.x.shape[1] + n_levels * MOST_CHOSEN)
    some, columns = times[:: -(-len(times) // 2000)], standardise(design)
    while True:
        size = max(4, min(2 * size - 3, len(times), room))
        finer, still_thin = on(size)
        if not basis.size < finer.size <= room or sums_bytes(design, finer.size) > MOST_BYTES:
            return basis, thin
        shift = centres * columns.unity.any()
        sums = read_sums(design.data, design.rows, design.responses, finer, shift, columns.x, None)
        coarse = np.linalg.lstsq(finer.evaluate(some), basis.evaluate(some), rcond=1e-9)[0]
        if not _misses_detail(sums, coarse):
            return basis, thin
        basis, thin = finer, still_thin


def _knots(
    design: Design, units: Units, basis: object, times: np.ndarray
) -> Callable[[int], tuple[Basis, bool]]:
    """From a size to the user's basis. Knots follow the units if it is open or they thin out."""
    choice = as_choice(basis)
    if not isinstance(choice, PSpline):
        return lambda size: (choice.on(times, size), False)
    # Where units thin out, first differences let loadings level off, and not run on in a line.
    order = choice.order if isinstance(basis, PSpline) else 1
    points = [design.observed_points(name)[:2] for name in design.responses]
    curve, t = map(np.concatenate, zip(*points, strict=True))
    # A curve counts once at a time, however many channels it has there.
    curve, place = np.divmod(np.unique(curve * len(times) + np.searchsorted(times, t)), len(times))
    counts, sizes = np.bincount(place), np.bincount(units.codes)

    def presence(bins: Bins) -> np.ndarray:
        seen = np.zeros((bins.size, units.count), bool)
        seen[bins.index(times)[place], units.codes[curve]] = True
        return seen

    def on(size: int) -> tuple[Basis, bool]:
        size = choice.k or size
        breaks = default_breaks(times, counts, size, sizes, presence)
        if breaks is None:
            return choice.on(times, size), False
        # The hair keeps rounding from cutting a span of exactly that length.
        finer = subdivided(breaks, (1 + 1e-9) * np.ptp(breaks) / min(size, THIN_SPANS))
        seen = presence(Bins(finer[:-1])).sum(axis=1)
        thin = bool(seen[[0, -1]].min() < seen.max() / 2)
        if choice.k and not thin:
            return choice.on(times, size), False
        return KnotSplines(finer if thin else breaks, order), thin

    return on


def _misses_detail(sums: Sums, coarse: np.ndarray) -> bool:
    """`sums` are on the finer basis, and `coarse` holds the other's functions in it, as columns.

    The mean is fitted on the coarse basis. Curves' residuals are then added up in the directions
    that it lacks, where they would cancel if they were only noise and the curves' own variation.
    """
    x, size = np.linalg.qr(sums.x.T)[0], coarse.shape[1]
    for grams, products, squares in zip(
        sums.grams[0], sums.products[0], sums.squares[0], strict=True
    ):
        values, vectors = np.linalg.eigh(grams.sum(axis=-1))
        seen = values > 1e-9 * values[-1]
        roots, vectors = np.sqrt(values[seen]), vectors[:, seen]
        lacking = vectors / roots @ null_space(coarse.T @ vectors * roots, 1e-9)
        crossed = grams.T @ coarse
        normal = np.einsum("na,nb,nmk->ambk", x, x, coarse.T @ crossed, optimize=True)
        linear = (x.T @ products.T @ coarse).ravel()
        normal = normal.reshape(len(linear), -1)
        mean = np.linalg.solve(normal + 1e-10 * normal.max() * np.eye(len(linear)), linear)
        residuals = products.T - (crossed @ (x @ mean.reshape(-1, size))[..., None])[..., 0]
        missed = residuals @ lacking
        total, chance = ((x.T @ missed) ** 2).sum(axis=1), x.T**2 @ (missed**2).sum(axis=1)
        left = max(squares.sum() - mean @ linear, 1e-6 * squares.sum())
        if ((total > _CLEAR * chance) & (len(x) * total > _MATERIAL * left)).any():
            return True
    return False
