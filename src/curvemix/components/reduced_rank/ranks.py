"""Start the search, and choose each level's rank by adding and dropping components."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from curvemix.components.reduced_rank.level import Level
from curvemix.components.reduced_rank.optimise import (
    Solution,
    criterion,
    evaluate,
    minimise,
    stalled,
)
from curvemix.components.reduced_rank.profile import Elimination, Posterior, Problem
from curvemix.components.reduced_rank.smoothing import smooth_mean
from curvemix.errors import ConvergenceError

# The search slows sharply beyond this, and sparse curves seldom show more.
MOST_COMPONENTS = 12
# A start need only be rough: a few steps, in the smoothest modes.
_START_MODES = 6
_START_STEPS = 3
# Tolerances while ranks are compared, and for the one that is kept.
_ROUGH, _FINE = 0.02, 1e-9
# The most steps of the first search, and of one from another start.
_PATIENCE, _RIVAL_PATIENCE = 1000, 200
# Smaller shares of a level's variance, and of all the variance, are not worth a component.
_OF_LEVEL, _OF_TOTAL = 1e-4, 1e-6


@dataclass(frozen=True, eq=False)
class Search:
    """The chosen fit, and how it was reached."""

    solution: Solution
    tried: dict[tuple[int, ...], float]
    """The information criterion of each pair of ranks; infinite if its fit did not converge."""


def search(
    problem: Problem,
    start: tuple[Sequence[Level], np.ndarray],
    least: Sequence[int | None],
    count_step: Callable[[], None],
) -> Search:
    """Roughly, the fit with the lowest information criterion and at least the ranks `least`.

    It `start`s from levels, and the mean's smoothing.
    """

    def fit(levels: Sequence[Level], mean_smoothing: np.ndarray, patience: int) -> Solution:
        try:
            first = evaluate(problem, levels, mean_smoothing)
            found = minimise(levels, first, _ROUGH, count_step, patience)
        except np.linalg.LinAlgError:
            raise stalled("because its equations became singular") from None
        alive = _without_vanished(found, least)
        return found if alive is None else fit(alive, found.posterior.smoothing, patience)

    best = fit(*start, _PATIENCE)
    tried = {best.ranks: information(best)}
    while True:
        for levels in _neighbours(best, least):
            try:
                rival = fit(levels, best.posterior.smoothing, _RIVAL_PATIENCE)
            except ConvergenceError:
                tried.setdefault(tuple(level.rank for level in levels), np.inf)
                continue
            value = information(rival)
            tried[rival.ranks] = min(value, tried.get(rival.ranks, np.inf))
            if value < information(best) - (rival.ranks == best.ranks):
                best = rival
                break
        else:
            return Search(best, tried)


def finished(found: Search, count_step: Callable[[], None]) -> Search:
    """The same ranks and smoothing, at their best minimum and to full precision."""
    best = _restarted(found.solution, count_step)
    final = minimise(best.levels, best.posterior, _FINE, count_step, _PATIENCE, adapt=False)
    return Search(final, found.tried)


def _restarted(solution: Solution, count_step: Callable[[], None]) -> Solution:
    """The better of this minimum and the one reached from the smoothest modes.

    The criterion has several minima, and a search that adds one component at a time keeps to the
    shapes that it met first.
    """
    posterior = solution.posterior
    levels = [replace(v, functions=np.eye(*v.functions.shape)) for v in solution.levels]
    try:
        start = evaluate(posterior.problem, levels, posterior.smoothing)
        rival = minimise(levels, start, _ROUGH, count_step, _RIVAL_PATIENCE, adapt=False)
    except (ConvergenceError, np.linalg.LinAlgError):
        return solution
    gain = criterion(posterior, solution.levels) - criterion(rival.posterior, rival.levels)
    return rival if gain > _ROUGH else solution


def _without_vanished(solution: Solution, least: Sequence[int | None]) -> list[Level] | None:
    """The levels without components whose variance has gone to zero; None if there are none."""
    sums, levels = solution.posterior.problem.sums, []
    for level, n, asked in zip(solution.levels, sums.n_units, least, strict=True):
        levels.append(level.leading(max(level.count_alive(sums.n_points, n), asked or 0)))
    return None if tuple(level.rank for level in levels) == solution.ranks else levels


def prices(problem: Problem) -> np.ndarray:
    """What BIC charges for a parameter at each level, and no less than AIC does."""
    return np.maximum(np.log(problem.sums.n_units), 2)


def information(solution: Solution) -> float:
    """AIC for the shapes, and twice BIC's price for each component.

    BIC's price on every effective parameter would reject a real component for being well measured.
    """
    posterior = solution.posterior
    edf = sum(solution.edf) + posterior.mean_edf
    n = posterior.problem.sums.n_points
    # Hurvich and Tsai's correction keeps a small sample from being interpolated.
    edf *= n / max(n - edf - 1, 1)
    return float(posterior.deviance + 2 * edf + 2 * prices(posterior.problem) @ solution.ranks)


def _level(
    problem: Problem, index: int, span: np.ndarray, sds: np.ndarray, most: float = np.inf
) -> Level:
    """A level to start from, smoothed lightly enough to keep its shapes."""
    level = Level.of(span, np.diag(sds), 0.0)
    if problem.smoothing is not None:
        return Level(level.functions, level.sds, problem.smoothing)
    prior = problem.prior(index)
    least = 1e-6 * problem.roughness[-1] if prior is None else 0
    excess = max(level.penalty(problem.roughness, prior), least, 1e-12)
    return Level(level.functions, level.sds, min(most, 4 * max(level.rank, 1) / excess))


def first_levels(
    problem: Problem, pooled: Posterior, least: Sequence[int | None]
) -> tuple[list[Level], np.ndarray]:
    """The clear components after a few EM steps on full covariances, and the mean's smoothing.

    With every shape open to both levels, neither has to stand in for the other.
    """
    sums, size = problem.sums, len(problem.roughness)
    count = min(size, max(_START_MODES, *((rank or 0) + 2 for rank in least)))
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
    levels = [_level(problem, 0, np.zeros((size, 0)), np.zeros(0))] * 2
    for index, covariance in explained.items():
        values, vectors = (part[..., ::-1] for part in np.linalg.eigh(covariance))
        variances = ((vectors.T @ loadings[index]) ** 2).sum(axis=1)
        clear = (values > 0.5 * variances) & (values > 0.05 * values[0])
        rank = least[index] or min(max(int(np.cumprod(clear).sum()), 1), _most(problem, index))
        levels[index] = _level(problem, index, vectors[:, :rank], np.sqrt(variances[:rank]))
    return levels, smoothing


def _most(problem: Problem, index: int) -> int:
    """With as many components as modes, a curve's own could not be told from noise."""
    return min(MOST_COMPONENTS, len(problem.roughness) - index, problem.sums.n_units[index] - 1)


def _neighbours(solution: Solution, least: Sequence[int | None]) -> Iterator[list[Level]]:
    """Starts with a component more or fewer, where that might be better; likeliest first."""
    posterior, levels = solution.posterior, solution.levels
    problem = posterior.problem
    charges = prices(problem)
    total = 1 + sum((level.sds**2).sum() for level in levels)
    options = []
    for index in problem.levels:
        level, price = levels[index], 2 * (charges[index] + levels[index].rank + 1)
        negligible = _OF_LEVEL * (level.sds**2).sum() + _OF_TOTAL * total
        if level.rank < _most(problem, index):
            gain, function, variance = _best_addition(posterior, index, level.rank)
            # A rank that was asked for is exceeded only for a component that is plainly there.
            if gain > price * (1.5 if least[index] else 0.4) and variance > negligible:
                span, sds = np.c_[level.functions, function], np.r_[level.sds, np.sqrt(variance)]
                more = _level(problem, index, span, sds, level.smoothing)
                options.append((gain - price, index, more))
        if level.rank > (least[index] or 0):
            fewer = level.leading(level.rank - 1)
            without = evaluate(problem, _with(levels, index, fewer), posterior.smoothing)
            loss = without.value - posterior.value
            price = 2 * (charges[index] + solution.edf[index] / level.rank)
            if loss < 6 * price:
                options.append((price - loss, index, fewer))
    for _, index, level in sorted(options, key=lambda option: -option[0]):
        yield _with(levels, index, level)


def _with(levels: Sequence[Level], index: int, level: Level) -> list[Level]:
    return [level if position == index else other for position, other in enumerate(levels)]


def _best_addition(posterior: Posterior, index: int, rank: int) -> tuple[float, np.ndarray, float]:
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
    used = len(posterior.problem.roughness)
    counts = np.unique(np.minimum(rank + np.array([2, 4, 7, 12, 24, size]), used))
    functions, ratios = np.zeros((size, len(counts))), np.ones(len(counts))
    # A leading block of a Cholesky factor is the factor of the leading block.
    whiten = np.linalg.inv(np.linalg.cholesky(expected[:used, :used]))
    observed = whiten @ observed[:used, :used] @ whiten.T
    for column, count in enumerate(counts):
        values, vectors = np.linalg.eigh(observed[:count, :count])
        functions[:used, column] = vectors[:, -1] @ whiten[:count]
        ratios[column] = max(values[-1], 1)
    # A function that few curves see is judged on those few.
    outer = (functions[:, None] * functions).reshape(size * size, -1)
    information = parts.grams.reshape(-1, size * size) @ outer
    information = sums.total(information) if index == 0 else information
    information -= ((gain @ functions) ** 2).reshape(n, -1, len(counts)).sum(axis=1)
    effective = 1 / np.maximum((information**2).sum(axis=0), 1 / n)
    falls = effective * (ratios - 1 - np.log(ratios)) - 2 * (counts - counts[0])
    best = falls.argmax()
    length = np.linalg.norm(functions[:, best])
    variance = (ratios[best] - 1) * n * length**2
    return float(falls[best]), functions[:used, best] / length, float(variance)
