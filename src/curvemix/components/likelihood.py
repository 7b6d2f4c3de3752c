"""Components of sparse or irregular curves, by penalised reduced-rank likelihood."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from curvemix.components.algebra.eigen import covariance_root
from curvemix.components.model import ComponentModel, Estimated, Inputs, Mean
from curvemix.components.reduced_rank.correction import corrected
from curvemix.components.reduced_rank.level import Level
from curvemix.components.reduced_rank.modes import Modes, Spread, find_modes
from curvemix.components.reduced_rank.optimise import Solution, criterion
from curvemix.components.reduced_rank.process import LEAST_NOISE_SHARE, Process
from curvemix.components.reduced_rank.profile import Elimination, Posterior, Problem, padded
from curvemix.components.reduced_rank.ranks import (
    MOST_COMPONENTS,
    Search,
    finished,
    first_levels,
    search,
)
from curvemix.components.reduced_rank.smoothing import smooth_mean
from curvemix.components.reduced_rank.sums import CurveSums, sum_curves
from curvemix.components.reduced_rank.thinning import first_process, search_with_process
from curvemix.components.reporting import choose_rank, quadrature
from curvemix.components.scores import Components
from curvemix.errors import FitWarning, ModelError, OptionError, first_few, warn
from curvemix.linalg.bases import Basis
from curvemix.linalg.grids import evenly_chosen
from curvemix.linalg.time_sums import TimeSums, sum_by_time
from curvemix.progress import Progress
from curvemix.terms.standardise import Columns, standardise

# Splines to try in turn. Each doubling is paid for only if the last was too coarse.
_SIZES = (20, 40, 80)
# Beside a process that runs throughout, the next size would take many minutes.
_MOST_BESIDE_PROCESS = 40
# Without a penalty, a small basis is all that smooths.
_UNSMOOTHED_SIZE = 8
# Size limits, from the memory of the curves' sums and the time of a Newton step.
_MOST_CELLS = 10**8
_MOST_COEFFICIENTS = 3000
# The least noise variance, as a share of the variance about the mean and of all the variance.
_LEAST_NOISE = 1e-8, 1e-10
# An eigenvalue below this share of the noise variance is zero.
_ZERO = 1e-8
# Residuals with over this multiple of the noise variance suggest detail that the basis lacks.
_MISFIT = 2.0
# Noise below this share of the curves' variance may be declared to be zero.
_NOISELESS = 1e-4


@dataclass(frozen=True, eq=False)
class LikelihoodFit:
    """The optimum, for (response - shift) / scale and the standardised columns."""

    size: int
    columns: Columns
    shift: float
    scale: float
    roughness: np.ndarray
    mean_roughness: np.ndarray
    active: np.ndarray
    least_noise: float
    levels: tuple[Level, ...]
    """Participants, then curves. Without participants the first has no components."""
    mean_smoothing: np.ndarray
    criterion: float
    edf: tuple[float, ...]
    tried: dict[tuple[int, ...], float]
    """The information criterion of each pair of ranks that was fitted."""
    steps: int
    gap: float
    """The fall in the criterion that one more step promised."""
    covariances: tuple[np.ndarray, ...]
    """At the optimum, in the user's units, before their degrees of freedom are corrected."""
    noise_variance: float
    process: Process | None
    """The parametric part of each curve, if they thin out. The optimum is conditional on it."""
    precision: np.ndarray | None
    """Of the prior of the curves' own loadings, beside a process that runs throughout."""


def fit_likelihood(inputs: Inputs) -> ComponentModel:
    """Fit the mean, the covariances and the noise together.

    A rank in `n_components` is the least that is fitted, and the number reported. Leaving out a
    component that is plainly there would count it as noise, and bend the others.
    """
    if inputs.noise_variance == 0:
        _check_noiseless(inputs)
    columns = standardise(inputs.design)
    by_time, shift, scale = _units(inputs, columns)
    times = by_time.times
    least = (None, *inputs.n_components)[-2:]
    with Progress("Maximising the likelihood", shown=inputs.progress) as step:
        sizes = _sizes(inputs, len(times))
        for size in sizes:
            set_up = partial(_set_up, inputs, columns, by_time, size, shift, scale)
            spread = partial(_with_spread, inputs, columns, shift, scale)
            frame, sums, found, process = _search(set_up, spread, least, step)
            found = finished(found, step)
            resolved = _is_resolved(found.solution, len(times))
            if resolved or _misfit(found.solution) > _MISFIT or _is_full(found.solution):
                break
            if size >= _MOST_BESIDE_PROCESS and process is not None and process.throughout:
                break
    if _misfit(found.solution) > _MISFIT and inputs.noise_variance is not None:
        warn(
            f"The curves scatter about their fits far more than noise_variance="
            f"{inputs.noise_variance:g} allows, which distorts the components. Leave it out to "
            "have it estimated, or give a larger basis.",
            FitWarning,
        )
    elif not resolved and size >= _SIZES[0] and not inputs.basis.k:
        warn(
            f"The curves have finer detail than {frame.basis} can follow, and it counts as noise. "
            "Give a larger basis.",
            FitWarning,
        )
    solution, posterior = found.solution, found.solution.posterior
    modes, problem = frame.basis, posterior.problem
    levels = solution.levels[-inputs.n_levels :]
    noise = posterior.noise * scale**2
    at_optimum = [padded(level.loadings * _is_nonzero(level), modes.size) for level in levels]
    details = LikelihoodFit(
        size,
        columns,
        shift,
        scale,
        problem.roughness,
        problem.mean_roughness,
        problem.active,
        problem.least_noise,
        solution.levels,
        posterior.smoothing,
        criterion(posterior, solution.levels),
        solution.edf,
        found.tried,
        step.done,
        solution.gap,
        tuple(noise * root @ root.T for root in at_optimum),
        noise if inputs.noise_variance is None else inputs.noise_variance,
        process,
        problem.precision,
    )
    loadings, growth = corrected(solution)
    roots = [padded(_nonzero_root(matrix), modes.size) for matrix in loadings[-inputs.n_levels :]]
    model = ComponentModel(
        inputs,
        "likelihood",
        times,
        _mean(columns, shift, scale, frame, posterior),
        modes,
        tuple(noise * root @ root.T for root in roots),
        tuple(_reported(inputs, index, root, modes, times) for index, root in enumerate(roots)),
        growth * details.noise_variance,
        _facts(inputs, solution, step.done),
        details,
    )
    if process is None or frame.reach is None:
        return model
    return _with_process(model, process, frame.reach, sums, posterior, noise)


def _search(
    set_up: Callable[[Spread | None], tuple[Modes, Problem, Posterior]],
    with_spread: Callable[[Modes, Process, Posterior, np.ndarray], Process],
    least: Sequence[int | None],
    step: Callable[[], None],
) -> tuple[Modes, CurveSums, Search, Process | None]:
    """The modes, the curves' sums in them, the best components and any process."""
    modes, problem, pooled = set_up(None)
    if modes.reach is None:
        start = first_levels(problem, pooled, least)
        return modes, problem.sums, search(problem, start, least, step), None
    process = first_process(
        problem, pooled, Process.beside(modes), least[0], partial(with_spread, modes)
    )
    if process.has_spread:
        modes, problem, pooled = set_up(process.spread_at)
        process = replace(process, projector=Process.beside(modes).projector)
    return modes, problem.sums, *search_with_process(problem, pooled, process, least, step)


def _mean(columns: Columns, shift: float, scale: float, modes: Modes, fit: Posterior) -> Mean:
    coefficients = scale * fit.coefficients + np.outer(shift * columns.unity, modes.constant)
    return Mean(modes.basis, columns.transform @ coefficients)


def _with_spread(
    inputs: Inputs,
    columns: Columns,
    shift: float,
    scale: float,
    modes: Modes,
    process: Process,
    fit: Posterior,
    shared: np.ndarray,
) -> Process:
    """About the mean of `fit`, and beside the participants' `shared` loadings."""
    residuals = _mean(columns, shift, scale, modes, fit).residuals(inputs.blocks(), inputs.design.x)
    between = ((modes.basis.evaluate(process.middles) @ shared) ** 2).sum(axis=1)
    return process.with_spread(residuals, inputs.units, fit.noise * scale**2 * (1 + between))


def _with_process(
    model: ComponentModel,
    process: Process,
    reach: tuple[float, float],
    sums: CurveSums,
    posterior: Posterior,
    noise: float,
) -> ComponentModel:
    """Add the process to the curves' own covariance. It is relative to `noise`."""
    inputs, (n, p), size = model.inputs, sums.x.shape, model.basis.size
    root = covariance_root(model.covariances[-1] + noise * process.covariance)
    # What varies only in a thin end would fill the eigenfunctions, and no score could measure it.
    times = model.times[(model.times >= reach[0]) & (model.times <= reach[1])]
    seen = model.basis.evaluate(evenly_chosen(times, 50 * size)) @ root
    values, turn = np.linalg.eigh(seen.T @ seen / len(seen))
    unseen = values * sums.n_points < noise
    root, beyond = root @ turn[:, ~unseen], root @ turn[:, unseen]
    # The process has every rank, so count the directions in which a curve exceeds its noise.
    clear = np.count_nonzero(np.linalg.eigvalsh(root.T @ sums.pooled @ root) > n * noise)
    values = _eigenvalues(inputs, root, model.basis, model.times)
    rank = choose_rank(inputs, inputs.n_levels - 1, values, max(int(clear), model.ranks[-1]))
    blocks = posterior.covariance.reshape(p, size, p, size)
    error = covariance_root(noise * np.einsum("ab,akbl->kl", sums.x.T @ sums.x / n, blocks))
    facts = {
        "Fitted rank": f"{model.facts['Fitted rank']}, besides the process",
        "Basis": f"{model.basis}; free components use {len(posterior.problem.roughness)} functions",
        "Process": process.describe(noise, np.ptp(model.times)),
    }
    return replace(
        model,
        covariances=(*model.covariances[:-1], root @ root.T),
        ranks=(*model.ranks[:-1], rank),
        facts=model.facts | facts,
        estimated=Estimated(model, error, beyond, process.has_spread),
    )


def _check_noiseless(inputs: Inputs) -> None:
    """Without a noise term, the components would bend to pass through noisy points."""
    free = fit_likelihood(replace(inputs, noise_variance=None))
    variance = Components(free).variance
    if free.noise_variance > _NOISELESS * variance:
        raise OptionError(
            f"noise_variance=0 says that {inputs.design.responses[0]!r} has no noise, but its "
            f"curves scatter about their best fits with variance {free.noise_variance:.3g}. Leave "
            "noise_variance out to have it estimated."
        )


def _units(inputs: Inputs, columns: Columns) -> tuple[TimeSums, float, float]:
    """The sums at each time, and the centre and spread of the response."""
    design, name = inputs.design, inputs.design.responses[0]
    near = inputs.level() if columns.unity.any() else 0.0
    sums = sum_by_time(inputs.blocks(), np.ones((len(design.rows), 1)), near)
    n = sums.counts.sum()
    offset = sums.xy.sum() / n if columns.unity.any() else 0.0
    scale = float(np.sqrt(max(sums.yy.sum() / n - offset**2, 0)))
    if len(sums.times) < 3:
        raise ModelError(
            f"{name!r} is observed at only {len(sums.times)} distinct times, and a curve needs at "
            "least 3."
        )
    if scale <= 1e-14 * abs(near):
        raise ModelError(f"{name!r} is {near:g} at every point, so it has no components.")
    return sums, near + float(offset), scale


def _sizes(inputs: Inputs, n_times: int) -> list[int]:
    """The sizes of basis to try in turn."""
    n, p = inputs.design.x.shape
    asked = max(rank or 0 for rank in inputs.n_components)
    # With more functions than this, a few components could pass through every point.
    most = min(n_times + 2, max(int(inputs.design.counts.sum()) // 15, 5))
    if fixed := inputs.basis.k or inputs.size:
        sizes = [fixed]
    elif inputs.smoothing == 0:
        sizes = [max(min(_UNSMOOTHED_SIZE, most), asked + 2)]
    else:
        sizes = sorted({max(min(size, most), asked + 2) for size in _SIZES})
    fitting = [
        k for k in sizes if n * k * k <= _MOST_CELLS and (p + asked) * k <= _MOST_COEFFICIENTS
    ]
    if not fitting:
        raise ModelError(
            f"{n:,} curves, {p + asked} columns and components and {sizes[0]} basis functions are "
            f"too many for the likelihood. The limits are {_MOST_CELLS:,} for curves x functions "
            f"squared, and {_MOST_COEFFICIENTS:,} for columns x functions. Give a smaller basis."
        )
    return fitting


def _set_up(
    inputs: Inputs,
    columns: Columns,
    by_time: TimeSums,
    size: int,
    shift: float,
    scale: float,
    spread: Spread | None,
) -> tuple[Modes, Problem, Posterior]:
    """The modes, the problem in them, and its fit without components."""
    design = inputs.design
    modes, roughness, n_leading, reach = frame = find_modes(inputs, by_time, size, spread)
    if (asked := max(rank or 0 for rank in inputs.n_components)) > modes.size:
        raise OptionError(
            f"n_components asks for {asked}, but {modes} at these times hold only {modes.size} "
            "independent functions. Ask for fewer, or give a larger basis."
        )
    sums = sum_curves(inputs.blocks(), modes, columns.x, inputs.units, shift, scale)
    active = ~design.constant[:, None] | (frame.constant != 0)
    levels = (0, 1)[-inputs.n_levels :]
    leading = roughness[:n_leading]
    problem = Problem(
        sums, leading, roughness, active, _LEAST_NOISE[1], False, inputs.smoothing, levels
    )
    none = np.zeros((modes.size, 0))
    parts = Elimination(sums, none, none)
    _check_mean(inputs, sums, parts.normal, active & (roughness == 0))
    light = np.full(len(active), sums.n_points / max(leading[-1], 1e-9))
    pooled = smooth_mean(Posterior(problem, parts, light))
    share = LEAST_NOISE_SHARE if reach else _LEAST_NOISE[0]
    least = max(share * pooled.noise, _LEAST_NOISE[1])
    known = inputs.noise_variance is not None
    noise = max(least, (inputs.noise_variance or 0) / scale**2)
    return frame, replace(problem, least_noise=noise, noise_known=known), pooled


def _check_mean(inputs: Inputs, sums: CurveSums, normal: np.ndarray, free: np.ndarray) -> None:
    """The data alone must settle what the penalty leaves alone."""
    if sums.n_points <= free.sum() + 2:
        raise ModelError(
            f"{sums.n_points} observed points cannot estimate {free.sum()} unpenalised "
            "coefficients of the mean and a covariance. Use fewer terms, or more curves."
        )
    values, vectors = np.linalg.eigh(normal[np.ix_(free.ravel(), free.ravel())])
    lost = (vectors[:, values < 1e-10 * values[-1]] ** 2).sum(axis=1) > 1e-3
    if lost.any():
        names = np.array(inputs.design.columns)[np.unique(np.nonzero(free)[0][lost])]
        raise ModelError(
            f"The curves that determine {first_few(names)} are observed at too few distinct "
            "times. Hold those terms constant with const(), or remove them."
        )


def _is_resolved(solution: Solution, n_times: int) -> bool:
    """Whether the roughest modes hold so little that finer ones would not matter."""
    posterior = solution.posterior
    size = len(posterior.problem.roughness)
    power = (posterior.coefficients[:, :size] ** 2).sum(axis=0) / posterior.noise
    power += sum((level.loadings**2).sum(axis=1) for level in solution.levels)
    return posterior.coefficients.shape[1] >= n_times or power[-size // 4 :].sum() < max(
        0.02, 1e-4 * power.sum()
    )


def _misfit(solution: Solution) -> float:
    """The noise variance that the residuals suggest, over the one in use."""
    posterior = solution.posterior
    return posterior.squares / (posterior.problem.sums.n_points * posterior.noise)


def _is_full(solution: Solution) -> bool:
    return max(solution.ranks) >= MOST_COMPONENTS


def _is_nonzero(level: Level) -> np.ndarray:
    return level.sds**2 > _ZERO


def _nonzero_root(loadings: np.ndarray) -> np.ndarray:
    vectors, sds, _ = np.linalg.svd(loadings, full_matrices=False)
    return np.asarray((vectors * sds)[:, sds**2 > _ZERO])


def _reported(inputs: Inputs, index: int, root: np.ndarray, modes: Basis, times: np.ndarray) -> int:
    """Every fitted component has earned its place, so all are reported unless fewer were asked."""
    fitted = root.shape[1]
    if inputs.pve is None or not fitted:
        return min(fitted, inputs.n_components[index] or fitted)
    return choose_rank(inputs, index, _eigenvalues(inputs, root, modes, times))


def _eigenvalues(inputs: Inputs, root: np.ndarray, basis: Basis, times: np.ndarray) -> np.ndarray:
    grid, weights = quadrature(inputs.design.data, times)
    functions = basis.evaluate(grid) @ root
    return np.linalg.eigvalsh(functions.T * weights @ functions)[::-1]


def _facts(inputs: Inputs, solution: Solution, steps: int) -> dict[str, str]:
    levels = solution.levels[-inputs.n_levels :]
    names = (" between", " within") if inputs.n_levels == 2 else ("",)
    named = list(zip(levels, names, strict=True))
    ranks = ", ".join(f"{_is_nonzero(level).sum()}{name}" for level, name in named)
    rule = "by an information criterion" + (
        ", from n_components up" if any(inputs.n_components) else ""
    )
    if _is_full(solution):
        rule += f", which stops at {MOST_COMPONENTS}; n_components can ask for more"
    smoothing = ", ".join(f"{level.smoothing:.3g}{name}" for level, name in named if level.rank)
    source = "by marginal likelihood" if inputs.smoothing is None else "as given"
    facts = {
        "Fitted rank": f"{ranks}, {rule}",
        "Smoothing": f"{smoothing}, {source}" if smoothing else "none needed",
        "Optimiser": f"converged in {steps} Newton steps",
    }
    posterior = solution.posterior
    if not posterior.profiled and not inputs.noise_variance:
        facts["Boundary"] = "the noise variance is at its lower limit: the curves have next to none"
    return facts
