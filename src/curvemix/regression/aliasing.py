"""Terms that follow from the others, at all times or at some."""

from __future__ import annotations

import numpy as np

from curvemix.errors import FitWarning, first_few, warn
from curvemix.inference.jackknife import ridge_inverse
from curvemix.linalg.batched import add_diagonal
from curvemix.linalg.penalised_reml import NormalEquations
from curvemix.linalg.time_sums import TimeSums
from curvemix.regression.kernels import seen_inverse
from curvemix.regression.problem import Problem

# Splines leave less than this share of the variance of a smooth function of time.
_BASIS_ERROR = 1e-6


def never_seen(sums: TimeSums, contrasts: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Mask of the contrasts involved, if there is one that no time's own curves can estimate.

    Only columns in the mask `free` vary over time. Scattered times cannot be judged.
    """
    full = sums.counts > len(free)
    if not free.any() or sums.counts[full].sum() < 0.95 * sums.counts.sum():
        return np.zeros(len(contrasts), dtype=bool)
    xx = sums.xx[full]
    floor = 1e-10 * np.einsum("jaa->", xx) / len(xx)
    if np.linalg.eigvalsh(xx[len(xx) // 3])[0] > floor:
        return np.zeros(len(contrasts), dtype=bool)
    contrasts = contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True)
    inverse, unseen = seen_inverse(xx[:, free][:, :, free], floor)
    lost = ((contrasts[:, free] @ unseen) ** 2).sum(axis=-1) > 1e-8
    involved = (lost.mean(axis=0) > 0.5) & lost.all(axis=0).any()
    if not free.all():
        # A constant coefficient needs variation that the curves beside it cannot absorb.
        cross = xx[:, free][:, :, ~free]
        left = (xx[:, ~free][:, :, ~free] - cross.mT @ inverse @ cross).mean(axis=0)
        null = seen_inverse(left, floor)[1]
        moved = contrasts[:, ~free] @ null - contrasts[:, free] @ inverse @ cross @ null
        involved |= (moved**2).sum(axis=-1).mean(axis=0) > 1e-8
    return involved


def follow_the_time(equations: NormalEquations, scalar: np.ndarray) -> np.ndarray:
    """Mask of the columns that the curves of the `scalar` columns can stand in for.

    On scattered times, this is how a predictor that is the same in every curve shows.
    """
    (normal,), size = equations.normal, equations.active.shape[1]
    curves = np.flatnonzero(equations.active & scalar[:, None])
    levels = np.flatnonzero(~scalar) * size
    gram, cross = normal[np.ix_(curves, curves)], normal[np.ix_(curves, levels)]
    ridge = 1e-12 * np.diag(gram).max(initial=0)
    explained = np.vecdot(cross.T, np.linalg.solve(add_diagonal(gram, ridge), cross).T)
    lost = np.zeros(len(scalar), bool)
    lost[~scalar] = explained > (1 - _BASIS_ERROR) * normal[levels, levels]
    return lost


def warn_of_blind_spots(problem: Problem) -> None:
    """Name the coefficients that over a tenth of the windows hold no information about."""
    sums, nodes, transform = problem.sums, problem.support.nodes, problem.columns.transform
    if sums.balanced:
        return
    starts = np.unique(problem.support.nearest(sums.times), return_index=True)[1]
    total, points = (np.add.reduceat(a, starts) for a in (sums.xx, sums.counts))
    variances = np.einsum("wap,ap->wa", transform @ ridge_inverse(total), transform)
    blind = variances * np.einsum("wii->w", total)[:, None] > 1e8 * (transform**2).sum(axis=1)
    # A window with hardly any points says nothing, and no coefficient is to blame.
    blind &= (points > 2 * len(transform))[:, None] & ~problem.design.constant
    blind &= problem.design.plain
    places = [
        f"{name} ({_stretches(nodes, lost)})"
        for name, lost in zip(problem.design.columns, blind.T, strict=True)
        if lost.mean() > 0.1
    ]
    if places:
        warn(
            f"The curves observed at some times cannot estimate {first_few(places)}. There the "
            "estimate is only continued from other times; subset(time=...) leaves those times out.",
            FitWarning,
        )


def _stretches(nodes: np.ndarray, chosen: np.ndarray) -> str:
    """Each run of chosen nodes. Shifted curves thin out at both ends, and not between."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    return first_few((f"{nodes[a]:.4g} to {nodes[b - 1]:.4g}" for a, b in edges), 3)
