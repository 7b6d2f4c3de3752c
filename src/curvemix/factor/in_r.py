"""Set a factor model beside r_reference/factor.R, and each channel beside fpca.sc."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from curvemix.bridge.call import call_r
from curvemix.bridge.comparison import Comparison, Row
from curvemix.bridge.diagnosis import NO_REFUND, has_refund, r_versions
from curvemix.bridge.distances import absolute_distance
from curvemix.bridge.pairs import Answer, Pair
from curvemix.bridge.patience import check_wait
from curvemix.components.in_r.quantities import columns_like, slack_of_ties
from curvemix.errors import RError
from curvemix.factor.gibbs.prior import owners
from curvemix.factor.gibbs.sampler import State
from curvemix.factor.gibbs.sums import level_slices
from curvemix.factor.posterior import FactorModel
from curvemix.linalg.grids import evenly_chosen
from curvemix.plotting.comparison import Panel
from curvemix.regression.in_r import design as design_in_r

if TYPE_CHECKING:
    from curvemix.factor.results.tables import FactorTables

# Times and draws at which R judges the posterior, and times that fpca.sc manages in seconds.
_N_TIMES = 15
_N_DRAWS = 100
_ROUNDED_TIMES = 40
# fpca.sc takes a few seconds a channel for so many curves.
_MOST_CURVES = 500
_MEAN, _NOISE = "estimate, posterior mean", "variance, noise SD"
_STEPPED = 1.0, "R averages a step from few draws, so it errs by a fraction of a posterior SD."
SOLVED = 1e-5, "both sides solve the same equations, given the posterior's variances."
_SCORES = 5 / _N_DRAWS**0.5, f"five standard errors of R's {_N_DRAWS} draws, in posterior SDs."
_NOTES = (
    f"For the rows from solve, R starts from {_N_DRAWS} of Python's draws, each with its prior's "
    "variances, and takes a step of Newton's method on the log posterior. On average that leaves a "
    "true posterior where it is, and moves a wrong one. Distances are in posterior SDs, and "
    "covariances are the factors'. Scores are predicted at the same draws.",
    "For the other rows, R is given the posterior means of the covariances, the noise and the "
    "prior's variances.",
)
_UNJUDGED = (
    "the choice of the basis and of the number of factors",
    "the prior's variances",
    "credible limits",
    "the coefficients' limits and bands",
    "R-hat and ESS",
)


def compare_factors(result: FactorTables, seconds: float) -> Comparison:
    """Have R fit the same model, and judge the posterior against it."""
    model, answer = result.model, ask_r(result)
    rows = [pair.row(design_in_r.R_FUNCTION) for pair in _design_pairs(model, answer)]
    if "fit" not in answer:
        return design_in_r.differing(rows)
    fit, design = answer["fit"], model.problem.design
    first, *others = _posterior_pairs(model, fit)
    rows += [first.row("solve", seconds, fit["fit_seconds"]), *(p.row("solve") for p in others)]
    rows += [pair.row("chol") for pair in _jackknife_pairs(result, fit)]
    rows += [pair.row("eigen") for pair in _component_pairs(result, fit)]
    notes = [*_NOTES, *(f"R warned: {warning}" for warning in fit["warnings"])]
    packages = []
    if len(design.rows) * len(design.responses) > _MOST_CURVES:
        notes.append(f"fpca.sc is left out, being slow beyond {_MOST_CURVES} curves x channels.")
    elif not has_refund():
        notes.append(NO_REFUND)
    else:
        packages = ["refund"]
        for d, name in enumerate(design.responses):
            try:
                rows += _usual_call(model, d)
            except RError as error:
                notes.append(f"fpca.sc could not fit {name!r}. {error}")
    unjudged = [*_UNJUDGED, *design_in_r.unjudged(answer["design"])]
    unjudged += ["the remainder's covariance"] * bool(model.remainders)
    return Comparison(rows, _panels(model, fit), r_versions(packages), notes, unjudged=unjudged)


def ask_r(result: FactorTables) -> Answer:
    """R's design, and if that is ours too, its estimates in the data's units."""
    model, problem = result.model, result.model.problem
    _check_size(model)
    table = design_in_r.table_for_r(problem.design, problem.units)
    answer = {"design": design_in_r.ask_r(table)}
    if all(pair.agrees for pair in _design_pairs(model, answer)):
        found = call_r("factor", "factor_model", **_arguments(model, table, result.grid))
        more = {"fit_seconds": found.seconds, "warnings": list(found.warnings)}
        answer["fit"] = found.value | more
    return answer


def pairs(result: FactorTables, answer: Answer) -> list[Pair]:
    """Every judged quantity."""
    model, fit = result.model, answer["fit"]
    given = _jackknife_pairs(result, fit) + _component_pairs(result, fit)
    return _design_pairs(model, answer) + _posterior_pairs(model, fit) + given


def _design_pairs(model: FactorModel, answer: Answer) -> list[Pair]:
    return design_in_r.pairs(model.problem.design, model.problem.units, answer["design"])


def _posterior_pairs(model: FactorModel, answer: Answer) -> list[Pair]:
    """Posterior means beside R's, in units of the posterior SD."""
    theirs = _stepped(model, answer)
    return [
        Pair(name, own.mean(axis=(0, 1)), theirs[name], own.std(axis=(0, 1)), *_STEPPED)
        for name, own in _own(model).items()
    ]


def _jackknife_pairs(result: FactorTables, answer: Answer) -> list[Pair]:
    table, se = result.coef(_times(result.model)), answer["se"].ravel()
    # No error is given where too few units reach.
    known = np.isfinite(table["se"].to_numpy())
    return [
        Pair("estimate", table["estimate"], answer["estimate"].ravel(), se, *SOLVED),
        Pair("se", table["se"][known], se[known], se[known], *SOLVED),
    ]


def _component_pairs(result: FactorTables, answer: Answer) -> list[Pair]:
    count, theirs = len(result.eigenvalues), answer["functions"]
    functions = columns_like(result.eigenfunctions.reshape(count, -1), theirs)
    signs = np.where(np.vecdot(functions, theirs) < 0, -1, 1)[:, None]
    values, slack = answer["values"][:count], slack_of_ties(answer["values"], count)
    sizes = slack * np.abs(theirs).max(axis=1, keepdims=True)
    by_channel = np.diag(result.covariance).reshape(len(result.channels), -1).mean(axis=1)
    variances = np.append(by_channel, result._eigen[2])
    scores = result.scores.to_numpy()[result.model.problem.design.rows].T
    scores = columns_like(scores, answer["scores"])
    return [
        Pair("variance by channel", variances, answer["variances"], answer["variances"], *SOLVED),
        Pair("eigenvalues", result.eigenvalues, values, values, *SOLVED),
        Pair("eigenfunctions", functions, signs * theirs, sizes, *SOLVED),
        Pair("scores", scores, signs * answer["scores"], answer["score_sd"], *_SCORES),
    ]


def _times(model: FactorModel) -> np.ndarray:
    return np.linspace(*model.problem.span, _N_TIMES)


def _covariances(model: FactorModel) -> dict[str, str]:
    if len(model.ranks) == 1:
        return {"variance, covariance": "total"}
    return {f"variance, {level} covariance": level for level in ("between", "within")}


def _own(model: FactorModel) -> dict[str, np.ndarray]:
    t, rows = _times(model), np.eye(len(model.problem.design.columns))
    own = {_MEAN: np.stack([model.combination(row, t) for row in rows], axis=2)}
    own |= {
        name: model.factor_covariance_draws(t, level) for name, level in _covariances(model).items()
    }
    return own | ({_NOISE: model.noise_sd} if model.problem.prior.noise_variance is None else {})


def _stepped(model: FactorModel, answer: Answer) -> dict[str, np.ndarray]:
    mean = answer["mean"].reshape(-1, len(model.problem.scale), _N_TIMES)
    covariances = dict(zip(_covariances(model), answer["covariances"], strict=True))
    return {_MEAN: mean, _NOISE: answer["noise_sd"], **covariances}


def _arguments(model: FactorModel, table: dict[str, object], grid: np.ndarray) -> dict[str, object]:
    problem, design = model.problem, model.problem.design
    p, size = len(design.columns), problem.basis.size
    times = np.unique(np.concatenate([design.observed_points(v)[1] for v in design.responses]))
    scales = np.repeat(problem.scale, size)
    chosen = evenly_chosen(np.array([*np.ndindex(model.draws.variance.shape[:2])]), _N_DRAWS)
    remainders = np.zeros((len(problem.scale), size, size))
    for d, own in model.remainders.items():
        remainders[d] = own.covariance / own.noise_variance
    return {
        "curves": {
            "table": table,
            "margins": np.array([np.isin(range(p), own) for own in design.margins]),
            "times": times,
            "basis": problem.basis.evaluate(times),
            "grid": grid,
            "on_grid": problem.basis.evaluate(grid),
            "levels": len(model.ranks),
            "shift": problem.shift,
            "scale": problem.scale,
            "plain": problem.prior.rates is None,
        },
        "remainders": list(remainders),
        "draws": [_draw(model, *place) for place in chosen],
        "posterior": {
            "covariances": [
                model.posterior_covariance(level) / np.outer(scales, scales)
                for level in _covariances(model).values()
            ],
            "reported": model.coefficient_covariance() / np.outer(scales, scales),
            "noise": model.draws.variance.mean(axis=(0, 1)),
        },
        "penalties": [own.penalty for own in model.jackknives],
        "noise_known": problem.prior.noise_variance is not None,
        "at": problem.basis.evaluate(_times(model)),
    }


def _draw(model: FactorModel, chain: int, draw: int) -> dict[str, object]:
    """One draw, and the prior of its coefficients. Rows are channel x function."""
    state = State(*(own[chain, draw] for own in model.draws))
    p, q = len(state.leans), len(state.shapes)
    levels, centring = level_slices(p, model.ranks), np.eye(q)
    centring[:p, p:] = -state.leans
    centring[p : levels[-1].start, levels[-1]] = -state.echo
    coefficients = state.coefficients.mT.reshape(-1, q)
    precision = model.problem.prior.weights.T @ state.strengths[..., owners(p, model.ranks)]
    return {
        "beta": coefficients[:, :p],
        "roots": [coefficients[:, level] for level in levels],
        "noise": state.variance,
        "precision": precision.reshape(-1, q),
        "shape": state.shapes,
        "centring": centring,
    }


def _check_size(model: FactorModel) -> None:
    problem = model.problem
    (p, n), rank, size = problem.sums.x.shape, sum(model.ranks), problem.basis.size
    channels = len(problem.scale)
    one_pass = n * (
        1e-8 * rank**3 + (5e-8 + 2e-10 * size * channels) * size * channels * (rank + p)
    )
    seconds = _N_DRAWS * one_pass + 2e-10 * channels * problem.units.count * (p * size) ** 3
    remedy = "Fewer curves or components, or a smaller basis=, compare faster."
    check_wait(seconds, f"{n:,} curves and {(p + rank) * size * channels} coefficients", remedy)


def _usual_call(model: FactorModel, channel: int) -> list[Row]:
    """fpca.sc on one channel, with the covariates' effects removed and many times rounded."""
    problem, design = model.problem, model.problem.design
    name, (p, _) = design.responses[channel], problem.sums.x.shape
    curve, t, y = design.observed_points(name)
    coefficients = model.draws.coefficients[:, :, channel, :p].mean(axis=(0, 1))
    effects = (problem.sums.x.T - problem.sums.x.mean(axis=1)) @ coefficients
    y = y - problem.scale[channel] * np.vecdot(effects[curve], problem.basis.evaluate(t))
    reason = "fpca.sc smooths the moments of one channel alone, and takes curves as independent"
    if len(np.unique(t)) > _ROUNDED_TIMES:
        even = np.linspace(t.min(), t.max(), _ROUNDED_TIMES)
        t = even[np.searchsorted((even[1:] + even[:-1]) / 2, t)]
        reason += f"; times were rounded to {_ROUNDED_TIMES} values"
    table = pd.Series(y).groupby([curve, t]).mean().unstack()
    time = table.columns.to_numpy(float)
    options = {"y": table.to_numpy(), "time": time, "nbasis": min(10, len(time) - 1)}
    fit = call_r("fpca", "fpca_moments", **options).value
    values, functions = (fit["levels"]["curve"][part] for part in ("values", "functions"))
    loadings = model.loadings(time)[:, :, :, channel]
    sides = {
        "mean": (model.combination(design.x.mean(axis=0), time)[:, :, channel], fit["mean"]),
        "covariance": (loadings.mT @ loadings, functions * values @ functions.T),
    }
    rows = []
    for quantity, (draws, theirs) in sides.items():
        sd = draws.std(axis=(0, 1))
        distance = absolute_distance(draws.mean(axis=(0, 1)) / sd, theirs / sd)
        label, seconds = f"{quantity} of {name}", fit["fit_seconds"]
        rows.append(Row(label, "refund::fpca.sc", distance, None, f"{reason}.", r_seconds=seconds))
    return rows


def _panels(model: FactorModel, answer: Answer) -> list[Panel]:
    design, t = model.problem.design, _times(model)
    ours = {name: draws.mean(axis=(0, 1)) for name, draws in _own(model).items()}
    sides = ours, _stepped(model, answer)
    names, average, curves = design.responses, design.x.mean(axis=0), {}
    for d, name in enumerate(names):
        curves[f"Mean of {name}"] = [average @ side[_MEAN][:, d] for side in sides]
    for key in _covariances(model):
        blocks = [side[key].reshape(len(names), len(t), len(names), len(t)) for side in sides]
        for a, b in zip(*np.triu_indices(min(len(names), 3)), strict=True):
            title = f"{key.split(', ')[1].capitalize()} of {names[a]} and {names[b]}"
            curves[title] = [np.diag(block[a, :, b]) for block in blocks]
    return [Panel(title, t, ours, r, design.data.time_name) for title, (ours, r) in curves.items()]
