"""Mixed models with crossed factors, functional predictors, offsets, and other families."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import curvemix as cm
from curvemix.regression.in_r import same_time
from validation import varied_designs
from validation.cases import Adapter
from validation.cases.mixed import INTERCEPT, SLOPE, SMALL, case, classic, simulated

CROSSED = "y ~ condition + (1 | subject) + (1 | item)"
SUBJECT = "y ~ condition + (1 | subject)"


def study(n_subjects=10, n_items=6, n_points=10, family="gaussian", missing=0.1, own=0.5, seed=0):
    """Everyone sees every item. `x` is a functional predictor, and `known` an offset.

    "trials" is a binomial response out of `n`, and "runs" a binary one that seldom changes.
    """
    random, t = np.random.default_rng(seed), np.linspace(0, 1, n_points)
    subject, item = np.divmod(np.arange(n_subjects * n_items), n_items)
    condition, shape = (subject + item) % 2, (len(item), n_points)
    cosines = np.cos(np.pi * np.arange(4)[:, None] * t) / np.sqrt(1 + np.arange(4))[:, None]

    def curves(groups, size):
        return size * (random.normal(size=(groups.max() + 1, 4)) @ cosines)[groups]

    x, known = random.normal(size=shape), random.uniform(-0.5, 0.5, shape)
    n = random.integers(2, 7, shape).astype(float)
    link = 0.5 * np.sin(2 * np.pi * t) + condition[:, None] * t + known
    link += curves(subject, 0.7) + curves(item, 0.5) + curves(np.arange(len(item)), own)
    link += x * (0.3 * t + curves(subject, 0.2))
    y = {
        "gaussian": lambda: link + 0.5 * random.normal(size=shape),
        "binomial": lambda: random.random(shape) < expit(link),
        "trials": lambda: random.binomial(n.astype(int), expit(link)),
        "poisson": lambda: random.poisson(np.exp(link)),
        "gamma": lambda: random.gamma(3, np.exp(link) / 3),
        "overdispersed": lambda: random.poisson(random.gamma(3, np.exp(link + 1) / 3)),
        "runs": lambda: link + curves(np.arange(len(item)), 3) > 0,
    }[family]()
    y = np.where(random.random(shape) < missing, np.nan, y)
    table = pd.DataFrame({"subject": subject, "item": item, "condition": condition})
    table["age"] = 40 + 10 * np.cos(subject)
    return cm.Curves.from_arrays({"y": y, "x": x, "known": known, "n": n}, t, table)


def of(family, *sizes, **options):
    return partial(study, *sizes, family=family, **options)


def at_each_time(*arguments, **options):
    return replace(case(*arguments, **options), adapter=Adapter(same_time.ask_r, same_time.pairs))


BINOMIAL, POISSON = {"family": "binomial"}, {"family": "poisson", "offset": "known"}
WHITE = {"residual": "white"}

CASES = [
    classic("crossed", CROSSED, partial(study, 12, 8, 8), **SMALL),
    case("crossed_default", CROSSED, partial(study, 7, 5), basis=6),
    case(
        "crossed_complete",
        "y ~ condition + (1 + condition | subject) + (1 | item)",
        partial(study, 6, 8, missing=0),
        basis=6,
    ),
    classic("offset", f"{SUBJECT} + offset(known)", study, **SMALL),
    classic("functional", "y ~ x + (1 + x || subject)", partial(study, 16, 3), **SMALL),
    at_each_time(
        "functional_default",
        "y ~ x * condition + (1 + x | subject)",
        partial(study, 8, 4),
        basis=6,
        offset="known",
    ),
    at_each_time("functional_intercept", "y ~ x + (1 | subject)", study, reml=False),
    at_each_time("functional_crossed", "y ~ x + (1 + x || subject) + (1 | item)", study),
    at_each_time(
        "functional_sparse",
        "y ~ x + (1 | subject)",
        partial(study, 10, 8, 40, missing=0.6),
        basis=5,
    ),
    at_each_time(
        "functional_dense", "y ~ x + (1 | subject)", partial(study, 6, 4, 96, missing=0.3), basis=5
    ),
    classic("binomial", SUBJECT, of("binomial", 16, 6), **SMALL | BINOMIAL | {"basis": 4}),
    classic("poisson", SUBJECT, of("poisson", 12, 3), **SMALL | POISSON | {"basis": 4}),
    case("binomial_white", CROSSED, of("binomial", 8, 6, 12), basis=6, **WHITE | BINOMIAL),
    case(
        "binomial_trials",
        "y ~ const(age) + x + (1 | subject)",
        of("trials", 8, 4),
        basis=6,
        trials="n",
        **BINOMIAL,
    ),
    case(
        "poisson_functional",
        "y ~ x * condition + (1 + x | subject) + (1 | item)",
        of("poisson", 8, 5),
        basis=5,
        **POISSON,
    ),
    case(
        "poisson_sparse",
        "y ~ x + (1 | subject)",
        of("poisson", 8, 4, 40, missing=0.6),
        basis=5,
        **POISSON,
    ),
    case("poisson_white", SUBJECT, of("poisson", 8, 4), basis=6, **WHITE | POISSON),
    case("poisson_default", CROSSED, of("poisson", 8, 4), basis=6, **POISSON),
    case("binomial_runs", SUBJECT, of("runs", 10, 6, 24), basis=6, **BINOMIAL),
]

FORMULAS = [
    "y ~ group + age + (1 | subject)",
    "y ~ group * site + (1 | subject)",
    "y ~ arm + (1 + arm | subject)",
    "y ~ const(group) + age + (1 + age || subject)",
    "y ~ x + arm + (1 | subject)",
]


def crossed_fit(rng):
    """A description, and a default fit with participants and items."""
    family = str(rng.choice(["gaussian", "gaussian", "binomial", "poisson"]))
    slopes = "y ~ condition + (1 + condition | subject) + (1 | item)"
    formulas = [CROSSED, slopes, "y ~ x + (1 | subject) + (1 | item)"]
    formula = str(rng.choice(formulas if family == "gaussian" else formulas[:2]))
    sizes, missing = rng.integers([6, 4, 10], [14, 9, 24]).tolist(), rng.choice([0, 0.1])
    data = study(*sizes, family, missing, seed=rng.integers(2**31))
    return f"{formula}; {family}, {sizes}, {missing}", cm.fmm(formula, data, family=family)


def filled_fit(rng):
    """A description, and a default fit with enough gappy curves that it fills them."""
    formula, missing = str(rng.choice([INTERCEPT, SLOPE])), rng.choice([0.05, 0.2, 0.4])
    sizes = int(rng.integers(24, 30)), (5, 8), int(rng.integers(32, 50))
    data = simulated(*sizes, missing=missing, seed=int(rng.integers(2**31)))
    return f"{formula}; {sizes}, {missing}", cm.fmm(formula, data)


def gls_fit(rng):
    description, data = varied_designs.study(rng)
    return description, cm.fosr("y ~ group + site", data, errors="gls")


DRAWS = {
    "fmm": partial(varied_designs.default_fit, cm.fmm, FORMULAS),
    "fmm_crossed": crossed_fit,
    "fmm_filled": filled_fit,
    "fosr_gls": gls_fit,
}
