"""Start the search, and choose each level's rank by adding and dropping components."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from curvemix.numerics.reduced_rank.level import Level
from curvemix.numerics.reduced_rank.optimise import Solution, evaluate, minimise
from curvemix.numerics.reduced_rank.posterior import Elimination, Posterior, Problem
from curvemix.numerics.reduced_rank.smoothing import smooth_mean

MOST_COMPONENTS = 12
_START_MODES = 8
_START_STEPS = 3
_ROUGH, _FINE = 0.02, 1e-9
# Smaller shares of a level's variance, and of all the variance, are not worth a component.
_OF_LEVEL, _OF_TOTAL = 1e-4, 1e-6


@dataclass(frozen=True, eq=False)
class Search:
    """The chosen fit, and how it was reached."""

    solution: Solution
    tried: dict[tuple[int, ...], float]
    """The BIC of each pair of ranks that was fitted."""


def search(
    problem: Problem, pooled: Posterior, least: Sequence[int | None], count_step: Callable[[], None]
) -> Search:
    """The fit with the lowest BIC among those with at least the ranks `least`.

    `pooled` is the fit without components.
    """
    best = minimise(*_start(problem, pooled, least), _ROUGH, count_step)
    tried = {best.ranks: _bic(best)}
    improved = True
    while improved:
        improved = False
        for levels in _neighbours(best, least):
            ranks = tuple(level.rank for level in levels)
            if ranks in tried:
                continue
            start = evaluate(problem, levels, best.posterior.smoothing)
            rival = minimise(levels, start, _ROUGH, count_step)
            tried[ranks] = _bic(rival)
            if tried[ranks] < tried[best.ranks]:
                best, improved = rival, True
                break
    return Search(minimise(best.levels, best.posterior, _FINE, count_step, adapt=False), tried)


def _prices(problem: Problem) -> np.ndarray:
    """What a parameter costs at each level: the log of its sample size, and no less than AIC."""
    return np.maximum(np.log(problem.sums.n_units), 2)


def _bic(solution: Solution) -> float:
    posterior = solution.posterior
    prices = _prices(posterior.problem)
    return float(posterior.deviance + prices @ solution.edf + prices[0] * posterior.mean_edf)


def _level(problem: Problem, span: np.ndarray, sds: np.ndarray, most: float = np.inf) -> Level:
    """A level to start from, smoothed lightly enough to keep its shapes."""
    level = Level.of(span, np.diag(sds), 0.0)
    if problem.smoothing is not None:
        return Level(level.functions, level.sds, problem.smoothing)
    excess = max(level.excess_roughness(problem.roughness), 1e-6 * problem.roughness[-1], 1e-12)
    return Level(level.functions, level.sds, min(most, 4 * max(level.rank, 1) / excess))


def _start(
    problem: Problem, pooled: Posterior, least: Sequence[int | None]
) -> tuple[list[Level], Posterior]:
    """The clear components after a few EM steps on full covariances.

    With every shape open to both levels, neither has to stand in for the other.
    """
    sums, size = problem.sums, len(problem.roughness)
    count = min(size, max(_START_MODES, *(rank or 0 for rank in least)))
    shares = 1 / (1 + (np.arange(count) / 3) ** 3)
    ratio = max(pooled.noise / problem.least_noise, 0.1) if problem.noise_known else 20.0
    full = np.eye(size, count) * np.sqrt(ratio * shares / shares.sum() / len(problem.levels))
    loadings = [full[:, : count * (index in problem.levels)] for index in range(2)]
    smoothing = pooled.smoothing
    for _ in range(_START_STEPS):
        posterior = smooth_mean(Posterior(problem, Elimination(sums, *loadings), smoothing))
        smoothing, scores, explained = posterior.smoothing, posterior.scores, {}
        for index in problem.levels:
            own = slice(-count, None) if index else slice(count)
            units = slice(None) if index else sums.starts
            means = scores.means[units, own]
            moments = means.T @ means / len(means)
            explained[index] = loadings[index] @ moments @ loadings[index].T
            moments += scores.covariances[units, own, own].mean(axis=0)
            loadings[index] = loadings[index] @ np.linalg.cholesky(moments)
    levels = [_level(problem, np.zeros((size, 0)), np.zeros(0))] * 2
    for index, covariance in explained.items():
        values, vectors = (part[..., ::-1] for part in np.linalg.eigh(covariance))
        variances = ((vectors.T @ loadings[index]) ** 2).sum(axis=1)
        clear = (values > 0.5 * variances) & (values > 0.05 * values[0])
        rank = least[index] or min(max(int(np.cumprod(clear).sum()), 1), _most(problem, index))
        levels[index] = _level(problem, vectors[:, :rank], np.sqrt(variances[:rank]))
    return levels, evaluate(problem, levels, smoothing)


def _most(problem: Problem, index: int) -> int:
    """With as many components as modes, a curve's own could not be told from noise."""
    return min(MOST_COMPONENTS, len(problem.roughness) - index, problem.sums.n_units[index] - 1)


def _neighbours(solution: Solution, least: Sequence[int | None]) -> Iterator[list[Level]]:
    """Starts with a component more or fewer, where that might lower the BIC; likeliest first."""
    posterior, levels = solution.posterior, solution.levels
    problem = posterior.problem
    prices = _prices(problem)
    total = 1 + sum((level.sds**2).sum() for level in levels)
    options = []
    for index in problem.levels:
        level, price = levels[index], prices[index] * (levels[index].rank + 1)
        negligible = _OF_LEVEL * (level.sds**2).sum() + _OF_TOTAL * total
        if level.rank < _most(problem, index):
            gain, function, variance = _best_addition(posterior, index, level.rank, prices[index])
            # A rank that was asked for is exceeded only for a component that is plainly there.
            if gain > price * (2 if least[index] else 0.5) and variance > negligible:
                span, sds = np.c_[level.functions, function], np.r_[level.sds, np.sqrt(variance)]
                options.append((gain - price, index, _level(problem, span, sds, level.smoothing)))
        if level.rank > (least[index] or 0):
            fewer = Level(level.functions[:, :-1], level.sds[:-1], level.smoothing)
            without = evaluate(problem, _with(levels, index, fewer), posterior.smoothing)
            loss = without.value - posterior.value
            price = prices[index] * solution.edf[index] / level.rank
            if loss < 4 * price:
                options.append((price - loss, index, fewer))
    for _, index, level in sorted(options, key=lambda option: -option[0]):
        yield _with(levels, index, level)


def _with(levels: Sequence[Level], index: int, level: Level) -> list[Level]:
    return [level if position == index else other for position, other in enumerate(levels)]


def _best_addition(
    posterior: Posterior, index: int, rank: int, price: float
) -> tuple[float, np.ndarray, float]:
    """A score test: the function along which the residuals most exceed their expected variance.

    Returns the fall in deviance that it suggests, less a charge for wiggles; it; and its variance.
    """
    parts, sums = posterior.parts, posterior.problem.sums
    residuals, gain, size = posterior.scores.residuals, parts.shared_gain, len(sums.pooled)
    if index == 0:
        residuals, gain = sums.total(residuals), sums.total(gain)
    n, gain = len(residuals), gain.reshape(-1, size)
    observed = residuals.T @ residuals
    expected = parts.grams.sum(axis=0) - gain.T @ gain + 1e-11 * sums.pooled
    best = (-np.inf, np.zeros(size), 0.0)
    for count in sorted({min(rank + more, size) for more in (2, 5, 10, size)}):
        ratios, vectors = linalg.eigh(
            observed[:count, :count], expected[:count, :count], check_finite=False
        )
        ratio, length = max(ratios[-1], 1.0), np.linalg.norm(vectors[:, -1])
        fall = n * (ratio - 1 - np.log(ratio)) - price / 2 * max(count - rank - 2, 0)
        if fall > best[0]:
            function = np.r_[vectors[:, -1] / length, np.zeros(size - count)]
            best = (float(fall), function, float((ratio - 1) * n * length**2))
    return best
