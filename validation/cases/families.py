"""Binary and count curves, and offsets, without random terms."""

from functools import partial

import curvemix as cm
from validation.cases import Case
from validation.cases.fosr import ADAPTER, two_rates
from validation.cases.mixed_extended import of


def case(estimator, name, formula, data, **options):
    fit = partial(estimator, formula, **{"basis": 7} | options)
    return Case(f"{estimator.__name__}_{name}", data, fit, ADAPTER)


def at_two_rates(family):
    return lambda: two_rates(of(family, 10, 3, 33, missing=0)())


FORMULA = "y ~ condition + age"

CASES = [
    case(cm.fosr, "offset", f"{FORMULA} + offset(known)", of("gaussian", 10, 3)),
    case(cm.fosr, "binomial", FORMULA, of("binomial", 12, 6, 14), family="binomial"),
    case(cm.fosr, "binomial_trials", FORMULA, of("trials", 10, 3), family="binomial", trials="n"),
    case(cm.fosr, "poisson", FORMULA, of("poisson", 10, 3), family="poisson", offset="known"),
    case(cm.fosr, "poisson_unsmoothed", FORMULA, of("poisson"), family="poisson", smoothing=0),
    case(cm.fosr, "binomial_rates", FORMULA, at_two_rates("trials"), family="binomial", trials="n"),
    case(cm.fosr, "poisson_rates", FORMULA, at_two_rates("poisson"), family="poisson"),
    case(cm.concurrent, "binomial", "y ~ x + const(age)", of("binomial"), family="binomial"),
    case(cm.concurrent, "poisson", "y ~ x + offset(known)", of("poisson", 10, 3), family="poisson"),
]
