"""Scalar-on-function regression."""

from functools import partial

import numpy as np

import curvemix as cm
from curvemix.scalar import in_r
from validation.calibration.sofr import simulate
from validation.cases import Adapter, Case

ADAPTER = Adapter(in_r.ask_r, in_r.pairs)


def study(units=100, lost=0.0, noise=0.0, **options):
    """With a `group`, an `exposure`, and a share of the values of x `lost`."""
    rng = np.random.default_rng(3)
    data = simulate(rng, units, **options)[0]
    x = data.values("x") + noise * rng.normal(size=data.values("x").shape)
    return data.assign(
        x=np.where(rng.random(x.shape) < lost, np.nan, x),
        group=np.array(["a", "b"])[np.arange(len(data)) % 2],
        exposure=rng.uniform(1, 2, len(data)),
    )


def case(name, formula="y ~ x + age", data=study, **options):
    return Case(f"sofr_{name}", data, partial(cm.sofr, formula, **options), ADAPTER)


COUNTS = partial(study, 30, each=3, family="poisson")

CASES = [
    case("default", data=partial(study, noise=1.0)),
    case("clusters_gappy", data=partial(study, 30, 0.05, each=4), basis=10),
    case("two_curves", "y ~ x + w + s(age)", basis=8),
    case("interaction", "y ~ x * group", basis=cm.Cyclic(8, period=1.1)),
    case("binomial", data=partial(study, 150, family="binomial"), family="binomial", basis=8),
    case("poisson", "y ~ x + offset(log(exposure))", COUNTS, family="poisson", basis=8),
    case("sparse", data=partial(study, points=6)),
    case("sparse_beside_another", "y ~ x + w", partial(study, points=6), basis=8),
    case("peak", data=partial(study, 150, shape="peak")),
]
