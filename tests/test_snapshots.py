"""What must not change while the regression core is rebuilt.

These are temporary snapshots, not goldens: they record what version 0.1.0 gave, and nothing shows
that it was right. They hold point estimates on grids with a given basis or bandwidth, and the
classic mixed model. Delete them when the rebuild is done. To record them afresh:

    PYTHONPATH=<the source of 0.1.0> python tests/test_snapshots.py
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import curvemix as cm

FILE = Path(__file__).with_suffix(".json")
TIMES = np.linspace(0, 1, 9)
CLASSIC = {"basis": 6, "smoothing": 0, "covariance": "unstructured", "residual": "white"}


def estimates(fit):
    return {"estimate": fit.coef(TIMES)["estimate"]}


def gaussian(model, missing, **options):
    study = getattr(cm.simulate, model)(40, 30, missing=missing, seed=1)
    return estimates(getattr(cm, model)(study.formula, study.data, **options))


def counted(family, missing):
    rng, t = np.random.default_rng(2), np.linspace(0, 1, 30)
    x = rng.standard_normal(60)
    link = np.sin(2 * np.pi * t) + np.outer(x, 0.6 * np.cos(np.pi * t))
    y = rng.poisson(np.exp(link)) if family == "poisson" else rng.logistic(link) > 0
    y = np.where(rng.random(y.shape) < missing, np.nan, y)
    data = cm.Curves.from_arrays({"y": y}, t, {"x": x})
    return estimates(cm.fosr("y ~ x", data, basis=8, family=family))


def classic(random, missing, **options):
    data = cm.simulate.fmm(40, 6, 20, missing=missing, seed=3).data
    fit = cm.fmm(f"y ~ group + condition + ({random} | subject)", data, **CLASSIC, **options)
    variance = fit.variance(TIMES)["variance"]
    return estimates(fit) | {"criterion": [fit.criterion], "variance": variance}


FITS = {
    "fosr": partial(gaussian, "fosr", basis=10),
    "fosr, unsmoothed": partial(gaussian, "fosr", basis=10, smoothing=0),
    "fosr, fixed smoothing": partial(gaussian, "fosr", basis=10, smoothing=3.0),
    "fosr, binomial": partial(counted, "binomial"),
    "fosr, poisson": partial(counted, "poisson"),
    "concurrent, spline": partial(gaussian, "concurrent", basis=10),
    "concurrent, kernel": partial(gaussian, "concurrent", method="kernel", bandwidth=0.08),
    "concurrent, two steps": partial(gaussian, "concurrent", method="two_step", bandwidth=0.08),
    "classic mixed, REML": partial(classic, "1"),
    "classic mixed, ML": partial(classic, "1", reml=False),
    "classic mixed, slopes": partial(classic, "1 + condition"),
}
CASES = {
    f"{name}, {grid}": partial(fit, missing)
    for name, fit in FITS.items()
    for grid, missing in (("complete", 0.0), ("gappy", 0.25))
}
# Wide enough for an optimiser to stop elsewhere on the same optimum. All values are of order 1.
TOLERANCE = {"estimate": 1e-4, "criterion": 1e-2, "variance": 1e-3}


@pytest.mark.parametrize("name", CASES)
def test_unchanged(name):
    found = CASES[name]()
    for key, recorded in json.loads(FILE.read_text())[name].items():
        np.testing.assert_allclose(found[key], recorded, rtol=0, atol=TOLERANCE[key], err_msg=key)


if __name__ == "__main__":
    records = {
        name: {key: np.round(values, 7).tolist() for key, values in case().items()}
        for name, case in CASES.items()
    }
    lines = ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in records.items())
    FILE.write_text(f"{{\n{lines}\n}}\n")
