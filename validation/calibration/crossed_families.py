"""Coverage of the default 95% bands with crossed factors, and for binary and count curves."""

import warnings
from itertools import product

import numpy as np
from scipy import special

import curvemix as cm
from curvemix.simulate.truth import true_modes
from validation import markdown
from validation.calibration import study
from validation.calibration.fmm import describe, score
from validation.calibration.fosr import truth_of

WANTED = (0.92, 0.97)
TIMES = np.linspace(0, 1, 50)
TRUTH = np.array(
    [
        np.sin(2 * np.pi * TIMES) - 0.3,
        np.exp(-0.5 * ((TIMES - 0.35) / 0.06) ** 2),
        0.4 * np.cos(np.pi * TIMES),
    ]
)


def crossed(cell, seed):
    simulation, family = cm.simulate.crossed(seed=seed, **cell), cell.get("family", "gaussian")
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
        fit = cm.fmm(simulation.formula, simulation.data, family=family)
    return score(fit, over_trials(truth_of(simulation, fit.grid), fit.grid, family))


def over_trials(truth, t, family):
    """The coefficients once trials' own curves are averaged out (Zeger, Liang and Albert 1988)."""
    variance = np.square(0.5 * true_modes("trial", t)).sum(axis=1)
    if family == "poisson":
        return np.vstack([truth[0] + variance / 2, truth[1:]])
    return truth / np.sqrt(1 + (family == "binomial") * (16 * 3**0.5 / 15 / np.pi) ** 2 * variance)


def averaged(cell, seed):
    """A Gaussian copula correlates the outcomes, and leaves their means exactly as stated."""
    rng, n = np.random.default_rng(seed), cell["n_curves"]
    x = np.column_stack([np.ones(n), np.arange(n) % 2, rng.standard_normal(n)])
    lag = np.abs(TIMES[:, None] - TIMES)
    correlation = np.exp(-lag / 0.15)
    if cell["latent"] == "smooth":
        correlation = 0.6 * np.exp(-0.5 * (lag / 0.25) ** 2) + 0.4 * np.eye(len(TIMES))
    latent = rng.standard_normal((n, len(TIMES))) @ np.linalg.cholesky(correlation).T
    if cell["family"] == "binomial":
        y = special.ndtr(latent) < special.expit(x @ TRUTH)
    else:
        y = rng.poisson(np.exp(x @ TRUTH + 0.7 * latent - 0.7**2 / 2))
    data = cm.Curves.from_arrays({"y": y}, TIMES, {"group": x[:, 1], "age": x[:, 2]})
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
        return score(cm.fosr("y ~ group + age", data, family=cell["family"]), TRUTH)


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


FAMILIES = ("binomial", "poisson")
STUDIES = {
    "crossed": (crossed, grid(n_subjects=[30], n_items=[20], effect=["smooth", "peaked"]), 1000),
    "averaged": (
        averaged,
        grid(family=FAMILIES, n_curves=[40, 200], latent=["smooth", "rough"]),
        1000,
    ),
    "mixed": (crossed, grid(family=FAMILIES, n_subjects=[20], n_items=[10], n_points=[30]), 300),
}


def main() -> None:
    parser = study.parser(__doc__, replicates=None)
    parser.add_argument("--only", choices=list(STUDIES), nargs="+", default=list(STUDIES))
    options, verdicts = parser.parse_args(), []
    for name in options.only:
        replicate, cells, count = STUDIES[name]
        count = options.replicates or count
        results = study.run(name, replicate, cells, count, options.seed, options.jobs)
        rows = [describe(*row, WANTED, (0, 1)) for row in zip(cells, results, strict=True)]
        verdicts += [row["Verdict"] for row in rows]
        print(f"### {name}, {count} replicates a cell\n\n{markdown.table(rows)}\n", flush=True)
    sentence, ok = study.tally(verdicts)
    print(f"Rates are percentages ± one Monte Carlo standard error. {sentence}")
    print(f"Seed {options.seed}. {markdown.machine()}")
    raise SystemExit(not ok)


if __name__ == "__main__":
    main()
