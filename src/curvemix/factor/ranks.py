"""Choose the number of factors by the predictive density of held-out units."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from curvemix.errors import FitWarning, warn
from curvemix.factor.gibbs.sampler import Sampler
from curvemix.factor.gibbs.scores import Conditional
from curvemix.factor.problem import MOST_CHOSEN, Problem
from curvemix.progress import Progress

FOLDS = 5
_WARMUP, _DRAWS = 60, 90

Ranks = tuple[int, ...]


def choose_ranks(
    problem: Problem,
    wanted: tuple[int | None, ...],
    limits: Ranks,
    rng: np.random.Generator,
    check_size: Callable[[Ranks], None],
) -> tuple[Ranks, pd.DataFrame]:
    """Add factors while they gain, then take the fewest within a standard error of the best.

    A few odd curves can make any one step's gain uncertain, so that does not end the search.
    """
    n_units = len(problem.sums.first)
    folds = rng.permutation(n_units) % min(FOLDS, n_units)
    ranks, rows = tuple(rank or 1 for rank in wanted), []
    free = [level for level, rank in enumerate(wanted) if rank is None]
    # Densities are reported for the data in their own units.
    jacobian = problem.sums.counts[0].sum(axis=1) @ np.log(problem.scale)
    with Progress("Choosing the number of components") as step:
        best = _held_out(problem, ranks, folds, rng, step)
        rows.append((ranks, best.sum() - jacobian, np.nan, np.nan))
        growing, path = True, {ranks: best}
        while growing:
            growing = False
            for level in free[::-1]:
                if ranks[level] >= min(limits[level], MOST_CHOSEN):
                    continue
                larger = tuple(rank + (k == level) for k, rank in enumerate(ranks))
                check_size(larger)
                density = _held_out(problem, larger, folds, rng, step)
                gain, se = _total(density - best)
                rows.append((larger, density.sum() - jacobian, gain, se))
                if gain > 0:
                    ranks, best, growing = larger, density, True
                    path[ranks] = best
    losses = {tried: _total(best - density) for tried, density in path.items()}
    ranks = next(tried for tried, (loss, se) in losses.items() if loss <= se)
    if any(ranks[level] == MOST_CHOSEN for level in free):
        warn(
            f"Held-out prediction was still improving at {MOST_CHOSEN} components, where the "
            "search stops. Give n_components= to fit more.",
            FitWarning,
        )
    table = pd.DataFrame(rows, columns=["n_components", "log_density", "gain", "gain_se"])
    if len(ranks) == 1:
        table["n_components"] = [tried[0] for tried in table["n_components"]]
    return ranks, table


def _total(gains: np.ndarray) -> tuple[float, float]:
    """The sum over units, and its standard error."""
    return float(gains.sum()), float(gains.std(ddof=1) * len(gains) ** 0.5)


def _held_out(
    problem: Problem, ranks: Ranks, folds: np.ndarray, rng: np.random.Generator, step: Progress
) -> np.ndarray:
    """Each unit's log posterior predictive density, from a chain that did not see its fold."""
    sums = problem.sums
    training = folds[sums.units] != np.arange(folds.max() + 1)[:, None]
    sampler = Sampler(sums.only(training), problem.prior, ranks, len(training), rng)
    sampler.run(_WARMUP, 0, step=step)
    state, densities = sampler.state, []
    for _ in range(_DRAWS):
        sampler.sweep()
        density = Conditional(sums, state.coefficients, state.variance, ranks).log_density()
        densities.append(density[folds, np.arange(len(folds))])
        step()
    return logsumexp(densities, axis=0) - np.log(_DRAWS)
