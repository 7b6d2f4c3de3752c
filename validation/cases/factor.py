"""The factor model, beside lme4's likelihood fit."""

from functools import partial

import curvemix as cm
from curvemix.factor import in_r as factor
from validation.cases import Adapter, Case
from validation.factor_scenarios import Scenario

ADAPTER = Adapter(factor.ask_r, factor.pairs)


def case(name, formula, scenario, **options):
    fit = partial(cm.factor_model, formula, **options)
    return Case(f"factor_model_{name}", scenario.curves, fit, ADAPTER)


CASES = [
    case("default", "x + y", Scenario(), n_components=2),
    case(
        "participants",
        "x + y ~ arm",
        Scenario(n=40, trials=3, points=8, paired=True, arms=True),
        n_components=(1, 2),
        group="subject",
        basis=7,
    ),
    case("one_channel", "x ~ arm", Scenario(arms=True), n_components=2, noise_sd=0.3, draws=500),
]
