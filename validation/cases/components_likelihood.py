"""Principal components of sparse curves, by likelihood."""

from dataclasses import replace
from functools import partial

import numpy as np

import curvemix as cm
from curvemix.components.in_r import likelihood as components_likelihood
from validation.calibration import forecasts
from validation.cases import Adapter, Case
from validation.r_data import cd4, content
from validation.sparse_scenarios import SCENARIOS

ADAPTER = Adapter(components_likelihood.ask_r, components_likelihood.pairs)


def simulated(name, **changes):
    """A scenario's curves, with a condition that shifts the mean and an idle age."""
    study = replace(SCENARIOS[name], **changes).draw(0)
    table = study.table.assign(condition=study.table["trial"] % 2)
    table["age"] = 40 + 10 * np.cos(table["subject"])
    if changes:
        table["y"] += table["condition"] * np.sin(3 * table["t"])
    return replace(study, table=table).curves()


def case(name, formula, data, **options):
    fit = partial(cm.mfpca, formula, group="subject", method="likelihood", **options)
    return Case(f"mfpca_likelihood_{name}", data, fit, ADAPTER)


def one_level(name, formula, data, real=False, **options):
    fit = partial(cm.fpca, formula, method="likelihood", **options)
    return Case(f"fpca_likelihood_{name}", data, fit, ADAPTER, real)


def thinning():
    random = np.random.default_rng(0)
    return forecasts.curves(forecasts.simulated("two components", "log-normal lengths", random))


SMALL = partial(simulated, "unbalanced", trials=(1, 2, 3, 4) * 6)
FEW_POINTS = partial(simulated, "3-5 points", trials=(3,) * 50)

CASES = [
    case("default", "y", partial(simulated, "unbalanced")),
    case("covariates", "y ~ condition + const(age)", SMALL, basis=8),
    case("few_points", "y ~ condition", FEW_POINTS, basis=7),
    case(
        "given", "y ~ condition", SMALL, basis=7, n_components=1, noise_variance=0.03, smoothing=0
    ),
    case("no_between", "y ~ condition", partial(SMALL, between=()), basis=8),
    one_level("sparse", "y ~ condition", SMALL, basis=8),
    one_level("thinning", "y", thinning),
    one_level("cd4", "count", cd4, real=True, basis=8),
    one_level("content", "zlen", content, real=True, basis=8),
]
