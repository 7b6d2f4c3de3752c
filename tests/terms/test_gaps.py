"""The prediction of a predictor's gaps."""

import numpy as np
import pandas as pd
import pytest

import curvemix as cm
from curvemix.terms.gaps import Gaps, _expected, at_knots

T = np.linspace(0, 1, 12)
BROWNIAN = np.minimum.outer(T, T) + 0.05 * np.eye(len(T))


def gappy(n, share):
    random = np.random.default_rng(0)
    x = random.multivariate_normal(0 * T, BROWNIAN, n)
    return np.where(random.random(x.shape) < share, np.nan, x)


def test_both_solutions_give_the_conditional_moments():
    x, doubts = gappy(40, np.linspace(0, 0.9, 40)[:, None]), np.zeros((12, 12))
    found, total = _expected(x, BROWNIAN, np.linalg.inv(BROWNIAN), True)
    for row, own in zip(x, found, strict=True):
        seen = ~np.isnan(row)
        weights = np.linalg.solve(BROWNIAN[np.ix_(seen, seen)], BROWNIAN[seen])
        np.testing.assert_allclose(own, row[seen] @ weights, atol=1e-10)
        doubts += BROWNIAN - BROWNIAN[:, seen] @ weights
    np.testing.assert_allclose(total, doubts, atol=1e-9)


def test_many_curves_overrule_the_stationary_covariance():
    x = gappy(4000, 0.6)
    gaps = Gaps.learn(T, x, cm.Curves.from_arrays({"x": x}, T), np.arange(len(x)), {})
    np.testing.assert_allclose(gaps.covariance[1:, 1:], BROWNIAN, atol=0.08)


def test_a_value_belongs_to_its_nearest_knot():
    t, values = np.array([[-0.9, 0.1, 0.3, 2.2]]), np.array([[9.0, 1, 3, 5]])
    np.testing.assert_array_equal(at_knots(np.arange(3.0), t, values), [[2, np.nan, 5]])


def test_a_curve_that_is_left_out_may_lack_its_covariates():
    x = gappy(60, 0.1)
    table = pd.DataFrame({"g": ["a", "b", "c"] * 19 + [None, "a", "b"], "age": np.arange(60.0)})
    table.loc[59, "age"] = np.nan
    y = np.random.default_rng(1).normal(size=x.shape)
    data, formula = (
        cm.Curves.from_arrays({"x": x, "y": y}, T, table),
        "y ~ g + age + ff(x, lag=(0, 0.4), outside=0)",
    )
    with pytest.warns(cm.DataWarning, match="2 of 60"):
        fit = cm.fosr(formula, data)
    pd.testing.assert_frame_equal(fit.surface(), cm.fosr(formula, data[[*range(57), 58]]).surface())


def test_one_point_a_curve_is_refused():
    x = np.where(np.tile(np.eye(12), (3, 1)), gappy(36, 0), np.nan)
    with pytest.raises(cm.DataError, match="two distinct times"):
        cm.sofr("y ~ x", cm.Curves.from_arrays({"x": x}, T, {"y": np.arange(36.0)}))


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("term", ["x", "ff(x)", "ff(x, lag=(0, 0.4), outside=0)"])
def test_predictions_from_gappy_curves_hold_what_whole_ones_give(term, share, tmp_path):
    random = np.random.default_rng(2)
    x = random.multivariate_normal(0 * T, BROWNIAN, 900)
    by, lagged = random.choice([-1.0, 2], len(x)), np.tri(12) - np.tri(12, k=-5)
    y = by[:, None] * (x @ lagged.T if "lag" in term else x.sum(axis=1)[:, None] + 0 * T)
    y += 0.1 * random.normal(size=x.shape)

    def curves(rows, share):
        own = x[rows].copy()
        own[: int(share * len(own)), 6:] = np.nan
        return cm.Curves.from_arrays({"x": own, "y": y[rows]}, T, {"s": y[rows, 0], "by": by[rows]})

    train, whole, cut = curves(slice(500), share), *(curves(slice(500, None), s) for s in (0, 1))
    fit = cm.sofr("s ~ by * x", train) if term == "x" else cm.fosr(f"y ~ by * {term}", train)
    found, target = fit.predict(cut), fit.predict(whole).estimate
    loaded = cm.load(fit.save(tmp_path / "fit.curvemix"))
    pd.testing.assert_frame_equal(loaded.predict(cut), found)
    late = np.ones(len(found), bool) if term == "x" else found.t > 0.7
    assert 0.9 < target.between(found.lower, found.upper)[late].mean() < 0.99
    if term == "x":
        found, narrow = (loaded.predict(own, noise=True) for own in (cut, whole))
        assert 0.9 < pd.Series(y[500:, 0]).between(found.lower, found.upper).mean() < 0.99
        noise = narrow.se**2 - loaded.predict(whole).se ** 2
        assert np.sqrt(noise).mean() < found.se.mean() / 3


def test_predictions_allow_for_gaps_in_a_term_crossed_with_another_curve():
    random = np.random.default_rng(3)
    x, w = random.multivariate_normal(0 * T, BROWNIAN, 900), 3 * random.normal(size=(900, 12))
    y = w * x.sum(axis=1)[:, None] + 0.1 * random.normal(size=x.shape)
    data = cm.Curves.from_arrays({"x": x, "w": w, "y": y}, T)
    fit, whole = cm.concurrent("y ~ w * ff(x)", data[:500]), data[500:]
    found = fit.predict(whole.assign(x=np.where(T > 0.5, np.nan, x[500:])))
    assert 0.9 < fit.predict(whole).estimate.between(found.lower, found.upper).mean() < 0.99


def resembling(random, n, shared):
    """Two similar curves, with 4 points of x; and of w too if they are `shared`."""
    x, other = random.multivariate_normal(0 * T, BROWNIAN + 0.5 * np.eye(12), (2, n))
    w, seen = x + 0.5 * other, random.random(x.shape).argsort(axis=1) < 4
    return x, w, {"x": np.where(seen, x, np.nan), "w": np.where(seen | (not shared), w, np.nan)}


@pytest.mark.parametrize("shared", [False, True])
def test_a_curve_that_resembles_a_sparse_one_takes_none_of_its_effect(shared):
    random = np.random.default_rng(0)
    x, _, given = resembling(random, 2000, shared)
    y = np.trapezoid(x, T) + 0.1 * random.normal(size=len(x))
    found = cm.sofr("y ~ x + w", cm.Curves.from_arrays(given, T, {"y": y})).coef()
    np.testing.assert_allclose(found.groupby("term").estimate.mean()[["x", "w"]], [1, 0], atol=0.1)


def test_predictions_allow_for_two_curves_with_the_same_gaps():
    random = np.random.default_rng(0)
    x, w, given = resembling(random, 1500, True)
    mean = np.trapezoid(x + w, T)
    data = cm.Curves.from_arrays(given, T, {"y": mean + 0.1 * random.normal(size=len(x))})
    found = cm.sofr("y ~ x + w", data[:700]).predict(data[700:])
    assert 0.92 < pd.Series(mean[700:]).between(found.lower, found.upper).mean() < 0.98


@pytest.mark.parametrize("fit", [cm.sofr, cm.fosr, cm.fmm])
def test_errors_carry_that_of_the_covariance(fit):
    """With little noise, the fills' own error is most of a covariate's."""
    random, found = np.random.default_rng(0), []
    right = {cm.sofr: "s ~ x", cm.fosr: "y ~ ff(x, k=4)", cm.fmm: "y ~ ff(x, k=4) + (1 | site)"}
    for _ in range(12 if fit is cm.fmm else 40):
        x, z = random.normal(size=(300, 12)), random.normal(size=300)
        y = x.sum(axis=1)[:, None] + 0.1 * random.normal(size=x.shape)
        x[random.random(x.shape).argsort(axis=1) >= 2] = np.nan
        table = {"z": z, "s": y[:, 0], "site": np.arange(300) // 3}
        own = fit(f"{right[fit]} + z", cm.Curves.from_arrays({"x": x, "y": y}, T, table), basis=4)
        row = (own.scalar_coef() if fit is cm.sofr else own.average("z")).iloc[-1]
        found.append(row["estimate"] / row["se"])
    assert 0.5 < np.sqrt(np.mean(np.square(found))) < 1.5
