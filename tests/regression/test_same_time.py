"""Fits that are weighted within each time, and the variances at each time."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import curvemix as cm
from curvemix.regression.mixed import pointwise
from tests.fmm_cases import known_covariance

T = np.linspace(0, 1, 30)
TABLE = pd.DataFrame({"id": np.repeat(np.arange(20), 8), "item": np.tile(np.arange(8), 20)})
TABLE["visit"] = TABLE.item % 2
PEAK = np.exp(-0.5 * ((T - 0.5) / 0.06) ** 2)


def study(kind="complete", seed=0):
    """The response follows only the slow part of x, which has 0.8 of its variance."""
    rng, n = np.random.default_rng(seed), len(TABLE)
    t = np.sort(rng.random((n, len(T))), axis=1) if kind == "irregular" else np.tile(T, (n, 1))

    def slow(codes):
        a, b = rng.normal(size=(2, codes.max() + 1, 1))[:, codes]
        return a * np.cos(3 * t) + b * np.sin(3 * t)

    drive = slow(np.arange(n))
    x = drive + rng.normal(0, 0.5, t.shape)
    y = 2.5 * drive + slow(TABLE.id) * (1 + 3 * np.interp(t, T, PEAK)) + 0.3 * slow(TABLE.item)
    y += 0.3 * slow(TABLE.id) * x + rng.normal(0, 0.3, t.shape)
    y[rng.random(t.shape) < 0.25 * (kind == "gappy")] = np.nan
    long = TABLE.loc[TABLE.index.repeat(len(T))].assign(t=t.ravel(), x=x.ravel(), y=y.ravel())
    return cm.Curves.from_long(long, "t", ["id", "item"])


@pytest.mark.parametrize("kind", ["complete", "gappy", "irregular"])
@pytest.mark.parametrize(
    "random", ["(1 | id)", "(1 + x | id)", "(1 | id/visit)", "(1 + x || id) + (1 | item)"]
)
def test_a_curve_predictor_has_its_same_time_effect(random, kind):
    fit = cm.fmm(f"y ~ x + {random}", study(kind))
    assert_allclose(fit.contrast("x").estimate.mean(), 2, atol=0.15)
    assert fit.test("x").p_value < 0.01
    tables = fit.random_effects(), fit.variance(), fit.icc(), fit.predict(), fit.r_squared()
    assert all(np.isfinite(table.select_dtypes("number")).all(axis=None) for table in tables)
    assert_allclose(fit.predict().estimate, fit.fitted().flat("y"), atol=1e-8)
    assert "same-time" in pickle.loads(pickle.dumps(fit)).summary()


def stopping(n_left):
    data = study()
    lost = (np.arange(len(TABLE)) >= n_left)[:, None] & (T > 0.3)
    return data.assign(y=np.where(lost, np.nan, data.values("y")).ravel())


def test_times_with_enough_points_are_not_pooled_in_a_thin_end():
    assert cm.fmm("y ~ x + (1 | id)", stopping(24), basis=20).model.mixed.cells.size == len(T)


def test_too_few_cells_for_an_unsmoothed_basis_are_explained():
    with pytest.raises(cm.ModelError, match="smaller basis"):
        cm.fmm("y ~ x + (1 | id)", stopping(5), basis=25, smoothing=0)


def test_gls_without_random_terms_is_least_squares():
    data = study("gappy")
    gls, plain = (cm.concurrent("y ~ x", data, errors=errors) for errors in ("gls", "robust"))
    pd.testing.assert_frame_equal(gls.coef(), plain.coef())
    assert "least squares" in gls.summary()


@pytest.mark.parametrize("option", [{"residual": "ar1"}, {"errors": "model"}, {"random_basis": 5}])
def test_options_that_need_a_covariance_across_times_are_refused(option):
    with pytest.raises(cm.OptionError, match="Leave it out"):
        cm.fmm("y ~ x + (1 | id)", study(), **option)


@known_covariance
def test_predictions_at_one_time_solve_hendersons_equations():
    data, j = study("gappy"), 14
    fit = cm.fmm("y ~ x + (1 + x | id)", data)
    mixed, seen = fit.model.mixed, ~np.isnan(data.values("y")[:, j])
    x = np.column_stack([np.ones(len(TABLE)), data.values("x")[:, j]])[seen]
    z = (np.eye(20)[TABLE.id[seen], :, None] * x[:, None]).reshape(len(x), -1)
    root = mixed.structure.transforms[0] @ mixed.evaluation.roots[0][0]
    prior = np.kron(np.eye(20), root @ root.T)
    weight = np.linalg.inv(np.eye(len(x)) + z @ prior @ z.T)
    residual = data.values("y")[seen, j] - x @ fit.coef(grid=T[[j]]).estimate
    table = fit.random_effects(T[[j]])
    assert_allclose(table.estimate, prior @ z.T @ weight @ residual, atol=1e-8)
    weight -= weight @ x @ np.linalg.solve(x.T @ weight @ x, x.T @ weight)
    errors = np.diag(prior - prior @ z.T @ weight @ z @ prior)
    assert_allclose(table.se**2, errors * (residual @ weight @ residual) / (len(x) - 2))


@pytest.mark.parametrize("other", ["visit", "item"])
def test_variances_are_reml_at_each_time(other):
    data = study("gappy")
    second = "(1 | id:visit)" if other == "visit" else "(1 | item)"
    fit = cm.fmm(f"y ~ 1 + (1 | id) + {second}", data)
    codes = [TABLE.id, 2 * TABLE.id + TABLE.visit if other == "visit" else TABLE.item]
    for j in (2, 14):
        y = data.values("y")[:, j]
        seen = ~np.isnan(y)
        parts = [np.equal.outer(*2 * [own.to_numpy()[seen]]) for own in codes]
        parts, y = np.array([*parts, np.eye(seen.sum())]), y[seen]

        def criterion(sd, parts=parts, y=y):
            weight = np.linalg.inv(np.tensordot(sd**2, parts, 1))
            r = y - (weight @ y).sum() / weight.sum()
            return r @ weight @ r + np.log(weight.sum()) - np.linalg.slogdet(weight)[1]

        expected = optimize.minimize(criterion, np.ones(3)).x ** 2
        own = fit.model.mixed.pointwise
        names = [factor.factor for factor in fit.model.mixed.structure.factors]
        found = [own.factors[names.index(name)][0, 0, j] for name in ("id", second[5:-1])]
        assert_allclose([*found, own.residual[j]], expected, atol=2e-3 * expected.sum())


@pytest.mark.parametrize("kind", ["gappy", "irregular"])
def test_batches_of_cells_change_nothing(kind, monkeypatch):
    data = study(kind)
    whole = cm.fmm("y ~ (1 | id)", data).icc()
    monkeypatch.setattr(pointwise, "_BATCH", 3000)
    assert_allclose(cm.fmm("y ~ (1 | id)", data).icc().icc, whole.icc, atol=1e-3)


def test_tests_rest_on_the_fit_that_the_influence_curves_describe():
    model = cm.fmm("y ~ x + (1 | id)", study("irregular")).model
    light = model.fit.sampling.light @ model.problem.bin_rows.T
    assert_allclose(model.local.base + model.local.influence.sum(axis=0), light, atol=1e-6)
