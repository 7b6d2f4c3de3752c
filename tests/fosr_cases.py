"""Small studies for the regression tests, as arrays that a test can alter before fitting."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import curvemix as cm

NUMBERS = ["estimate", "se", "lower", "upper", "band_lower", "band_upper"]


@dataclass(frozen=True)
class Study:
    y: np.ndarray
    t: np.ndarray
    table: pd.DataFrame

    @property
    def data(self):
        return cm.Curves.from_arrays({"y": self.y}, grid=self.t, covariates=self.table)

    @property
    def x(self):
        """The design of y ~ g + x."""
        return np.column_stack([np.ones(len(self.y)), self.table.g == "b", self.table.x])

    def but(self, y=None, t=None, **columns):
        y, t = self.y if y is None else y, self.t if t is None else t
        return replace(self, y=y, t=t, table=self.table.assign(**columns))

    def without(self, mask):
        return self.but(np.where(mask, np.nan, self.y))

    def fit(self, formula="y ~ g + x", **options):
        return cm.fosr(formula, self.data, **options)


def study(n=36, n_times=24, missing=0.0):
    """Two groups g, three groups h, covariates x and z, and units id of three curves each."""
    rng, rows, t = np.random.default_rng(0), np.arange(n), np.linspace(0, 1, n_times)
    table = pd.DataFrame(
        {
            "g": np.array(["a", "b"])[rows % 2],
            "h": np.array(["p", "q", "r"])[rows % 3],
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
            "id": rows // 3,
        }
    )
    y = np.sin(6 * t) + np.outer(rows % 2, 2 * t**2) + np.outer(table.x, np.cos(3 * t))
    y += rng.normal(0, 0.5, (n, 1)) + rng.normal(0, 0.3, y.shape)
    return Study(y, t, table).without(rng.random(y.shape) < missing)


def numbers(table):
    return table[NUMBERS].to_numpy()


def assert_finite_where_estimable(table):
    """Errors and limits are infinite exactly where nothing is claimed, and the rest never are."""
    values = table.select_dtypes("number")
    assert not values.isna().any(axis=None)
    for name, column in values.items():
        always = name not in NUMBERS[1:] or "estimable" not in table
        assert (np.isfinite(column) == (always or table["estimable"])).all(), name


def assert_same(fit, other, term=None, scale=1.0):
    """Equal curves, bands and p-values, to well within the optimiser's tolerance."""
    a, b = (f.coef() if term is None else f.contrast(term) for f in (fit, other))
    np.testing.assert_allclose(numbers(b) / scale, numbers(a), rtol=0, atol=1e-5)
    p, q = (f.tests().p_value if term is None else f.test(term).p_value for f in (fit, other))
    np.testing.assert_allclose(q, p, rtol=1e-4)
