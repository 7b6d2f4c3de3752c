"""The studies on which features are timed. Their sizes differ from those of the peers' tasks."""

from functools import cache, lru_cache

import curvemix as cm

FIXED = "y ~ condition"
MIXED = "y ~ condition + (1 + condition | subject)"

# Participants, curves of each, points of each, and what is lost.
SHAPES = {
    "small": ((24, 6, 60), {}),
    "gappy": ((24, 6, 60), {"missing": 0.15}),
    "irregular": ((60, 5, 12), {"irregular": True}),
    "large": ((500, 6, 700), {}),
    "large, gappy": ((500, 6, 700), {"missing": 0.1}),
    "large, dropout": ((500, 6, 700), {"missing": 0.15, "gaps": "dropout"}),
    "large, irregular": ((400, 5, 20), {"irregular": True}),
    "few long curves": ((10, 4, 20_000), {}),
    "many short curves": ((5000, 6, 16), {}),
}


def label(shape):
    return f"{shape} ({' x '.join(f'{size:,}' for size in SHAPES[shape][0])})"


@cache
def study(shape):
    sizes, options = SHAPES[shape]
    return cm.simulate.fmm(*sizes, **options, seed=41).data


@cache
def with_predictor(shape):
    """As many curves and points, with a predictor `x` that varies along them."""
    (participants, trials, points), options = SHAPES[shape]
    return cm.simulate.concurrent(participants * trials, points, **options, seed=42).data


@cache
def crossed(family):
    return cm.simulate.crossed(16, 12, 30, family=family, seed=43).data


ESTIMATORS = {
    "fosr": lambda data, **options: cm.fosr(FIXED, data, **options),
    "concurrent": lambda data, **options: cm.concurrent("y ~ x + age", data, **options),
    "fmm": lambda data, **options: cm.fmm(MIXED, data, **options),
    "fpca": lambda data, **options: cm.fpca("y", data, **options),
    "mfpca": lambda data, **options: cm.mfpca(FIXED, data, group="subject", **options),
    "factor_model": lambda data, **options: cm.factor_model("y", data, **options),
}


def data_for(estimator, shape):
    return (with_predictor if estimator == "concurrent" else study)(shape)


def analyse(estimator, data, **options):
    """From the container to what users came for: a table with bands, or the scores."""
    fit = ESTIMATORS[estimator](data, **options)
    if estimator in ("fpca", "mfpca"):
        return (fit if estimator == "fpca" else fit.within).scores
    return fit.coef()


@lru_cache(2)
def fitted(estimator, shape):
    options = {"n_components": 2} if estimator == "factor_model" else {}
    return ESTIMATORS[estimator](data_for(estimator, shape), **options)
