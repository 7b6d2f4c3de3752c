"""Families, offsets and weights."""

from functools import partial

import numpy as np

import curvemix as cm
from curvemix.regression.in_r import kernel, mixed, same_time
from validation.cases import Adapter, Case
from validation.cases.fosr import ADAPTER, two_rates
from validation.cases.mixed_extended import of


def case(estimator, name, formula, data, adapter=ADAPTER, **options):
    fit = partial(estimator, formula, **{"basis": 7} | options)
    return Case(f"{estimator.__name__}_{name}", data, fit, adapter)


def at_two_rates(family):
    return lambda: two_rates(of(family, 10, 3, 33, missing=0)())


def weighted(family, **options):
    """Skewed weights for participants, of whom one has 0 and one has none."""

    def data():
        curves = of(family, 16, 3, **options)()
        weights = np.append([0, np.nan], 50 * np.random.default_rng(1).lognormal(0, 0.7, 14))
        table = curves.covariates.assign(w=weights[curves.covariates["subject"]])
        values = {name: curves.flat(name).reshape(len(curves), -1) for name in curves.variables}
        return cm.Curves.from_arrays(values, curves.grid, table)

    return data


NB, GAMMA, W = {"family": "negative_binomial"}, {"family": "gamma"}, {"weights": "w"}
TRIALS, WHITE = {"family": "binomial", "trials": "n"}, {"residual": "white"}
LOCAL = {"method": "kernel", "bandwidth": 0.2, "basis": None}
MIXED, SAME_TIME, KERNEL = (Adapter(own.ask_r, own.pairs) for own in (mixed, same_time, kernel))
SUBJECT = "y ~ condition * age + (1 | subject)"
FORMULA = "y ~ condition + age"

CASES = [
    case(cm.fosr, "offset", f"{FORMULA} + offset(known)", of("gaussian", 10, 3)),
    case(cm.fosr, "binomial", FORMULA, of("binomial", 12, 6, 14), family="binomial"),
    case(cm.fosr, "binomial_trials", FORMULA, of("trials", 10, 3), family="binomial", trials="n"),
    case(cm.fosr, "poisson", FORMULA, of("poisson", 10, 3), family="poisson", offset="known"),
    case(cm.fosr, "poisson_unsmoothed", FORMULA, of("poisson"), family="poisson", smoothing=0),
    case(cm.fosr, "binomial_rates", FORMULA, at_two_rates("trials"), family="binomial", trials="n"),
    case(cm.fosr, "poisson_rates", FORMULA, at_two_rates("poisson"), family="poisson"),
    case(cm.fosr, "negative_binomial", FORMULA, of("overdispersed", 10, 3), offset="known", **NB),
    case(cm.fosr, "gamma", FORMULA, of("gamma", 10, 3), offset="known", **GAMMA),
    case(cm.fosr, "weights", "y ~ condition * age", weighted("gaussian", missing=0), **W),
    case(cm.fosr, "weights_negative_binomial", FORMULA, weighted("overdispersed"), **W | NB),
    case(cm.fosr, "weights_gamma", "y ~ condition", weighted("gamma"), **W | GAMMA),
    case(cm.concurrent, "weights", "y ~ x * age", weighted("gaussian"), **W),
    case(cm.concurrent, "gamma", "y ~ x + const(age)", of("gamma", 10, 3), **GAMMA),
    case(cm.concurrent, "weights_kernel", "y ~ x", weighted("gaussian"), KERNEL, **W | LOCAL),
    case(cm.fmm, "weights", SUBJECT, weighted("gaussian"), MIXED, **W),
    case(cm.fmm, "weights_same_time", "y ~ x + (1|subject)", weighted("gaussian"), SAME_TIME, **W),
    case(cm.fmm, "weights_negative_binomial", SUBJECT, weighted("overdispersed"), MIXED, **W | NB),
    case(cm.fmm, "weights_binomial", SUBJECT, weighted("trials"), MIXED, **W | TRIALS | WHITE),
    case(
        cm.fmm, "weights_curve", "y ~ x + (1|subject)", weighted("overdispersed"), MIXED, **W | NB
    ),
    case(cm.fmm, "gamma_white", SUBJECT, of("gamma", 12, 4), MIXED, **GAMMA | WHITE),
    case(cm.concurrent, "binomial", "y ~ x + const(age)", of("binomial"), family="binomial"),
    case(cm.concurrent, "poisson", "y ~ x + offset(known)", of("poisson", 10, 3), family="poisson"),
]
