"""Fits whose true covariance is zero or rank-deficient: does any raise, or stop short?"""

from itertools import product

import numpy as np
import pandas as pd

import curvemix as cm
from curvemix.regression.mixed.covariance import SHAPE_BOUNDS
from curvemix.regression.mixed.optimise import minimise
from validation import markdown
from validation.calibration import study

TOLERANCE, STARTS = 1e-3, 4
TRUTHS = ("none", "no slope", "no intercept", "slope = intercept", "rank 1")
MODELS = {
    "classic": dict(
        basis=6, random_basis=4, smoothing=0, covariance="unstructured", residual="white"
    ),
    "default": {},
}


def simulate(truth, rng, n_subjects=40, n_trials=8, n_points=30):
    t, subject = np.linspace(0, 1, n_points), np.repeat(np.arange(n_subjects), n_trials)
    x = rng.permuted(np.tile(np.arange(n_trials) % 2, (n_subjects, 1)), axis=1).ravel()
    cubics = np.polynomial.legendre.legvander(2 * t - 1, 3).T
    first, second = 0.4 * rng.standard_normal((2, n_subjects, 4)) @ cubics
    score = 0.5 * rng.standard_normal((n_subjects, 1))
    intercept, slope = {
        "none": (0 * first, 0 * second),
        "no slope": (first, 0 * second),
        "no intercept": (0 * first, second),
        "slope = intercept": (first, first),
        "rank 1": (score * (1 + t), score * t**2),
    }[truth]
    y = np.sin(3 * t) + np.outer(x, t) + intercept[subject] + x[:, None] * slope[subject]
    y += 0.5 * rng.standard_normal(y.shape)
    return cm.Curves.from_arrays({"y": y}, t, pd.DataFrame({"subject": subject, "x": x}))


def random_start(templates, rng):
    start = []
    for component in templates:
        size = len(component.rows)
        root = rng.standard_normal((size, size + 2)) / np.sqrt(size + 2)
        component = component.with_matrix(10 ** rng.uniform(-2, 1) * root @ root.T)
        smooth = component.frequencies is not None
        start.append(component.with_shape(rng.uniform(*SHAPE_BOUNDS.T)) if smooth else component)
    return tuple(start), None


def replicate(cell, seed):
    rng = np.random.default_rng(seed)
    data = simulate(cell["truth"], rng)
    try:
        fit = cm.fmm("y ~ x + (1 + x | subject)", data, **MODELS[cell["model"]])
    except cm.CurvemixError:
        return {"raised": True, "flagged": False, "gain": np.nan, "restarts": 0}
    mixed, others = fit.model.mixed, []
    for _ in range(STARTS):
        start = random_start(mixed.structure.templates, rng)
        try:
            others.append(minimise(mixed.likelihood, mixed.structure.templates, start)[1].criterion)
        except cm.ConvergenceError:
            continue
    gain = mixed.optimiser.criterion - min(others, default=np.nan)
    flagged = fit.diagnostics.boundary
    return {"raised": False, "flagged": flagged, "gain": gain, "restarts": len(others)}


def describe(cell, outcomes):
    short = int((~(outcomes["gain"] <= TOLERANCE)).sum())
    return {
        "Model": cell["model"],
        "True covariance": cell["truth"],
        "Fits": len(outcomes),
        "Raised": int(outcomes["raised"].sum()),
        "On the boundary": int(outcomes["flagged"].sum()),
        "Restarts converged": int(outcomes["restarts"].sum()),
        "Largest gain": f"{outcomes['gain'].max():.1e}",
        "Verdict": f"MISSED: {short} fits" if short else "met",
    }


def main() -> None:
    options = study.parser(__doc__, replicates=40).parse_args()
    cells = [{"model": model, "truth": truth} for model, truth in product(MODELS, TRUTHS)]
    results = study.run("fmm", replicate, cells, options.replicates, options.seed, options.jobs)
    rows = [describe(*row) for row in zip(cells, results, strict=True)]
    print(markdown.table(rows))
    print(f"\nGain: the fall in the criterion from the best of {STARTS} random starts.")
    print(f"Seed {options.seed}. {markdown.machine({})}")
    raise SystemExit(any(row["Verdict"] != "met" for row in rows))


if __name__ == "__main__":
    main()
