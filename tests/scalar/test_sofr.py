"""Scalar-on-function regression: identities, invariances, inputs and output."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import curvemix as cm
from curvemix.cli import main
from curvemix.inference.sign_flips import signs_for
from curvemix.linalg.grids import trapezoid_weights
from curvemix.scalar.errors import deletions
from curvemix.scalar.fit import fit_scalar
from curvemix.scalar.testing import _squared_scores
from validation.calibration.sofr import T, simulate


def study(units=120, seed=0, **options):
    return simulate(np.random.default_rng(seed), units, **options)[0]


def rebuilt(data, x=None, t=T, **columns):
    x = data.values("x") if x is None else x
    return cm.Curves.from_arrays({"x": x}, t, data.covariates.assign(**columns))


@pytest.fixture(scope="module")
def data():
    return study()


@pytest.fixture(scope="module")
def fit(data):
    return cm.sofr("y ~ x + age", data)


def test_a_noiseless_outcome_gives_its_coefficients(data):
    beta, age = np.sin(2 * np.pi * T), data.covariates["age"]
    x = data.values("x") + np.random.default_rng(1).normal(size=(120, 60))
    y = 2 + x @ (trapezoid_weights(T) * beta) - 0.5 * age
    fit = cm.sofr("y ~ x + age", rebuilt(data, x, y=y))
    np.testing.assert_allclose(fit.coef()["estimate"], beta, atol=1e-3)
    np.testing.assert_allclose(fit.scalar_coef()["estimate"], [2, -0.5], atol=1e-4)


def test_a_band_is_not_pinned_where_the_curves_are_flat(fit):
    """Cosines have no slope at the ends, and the sine that multiplies them has."""
    curve = fit.coef()
    assert curve["se"].min() > curve["se"].median() / 2


def covered(fit, truth):
    curve = fit.coef()
    return ((curve["band_lower"] <= truth) & (truth <= curve["band_upper"])).all()


def test_a_band_widens_around_a_narrow_peak():
    rng, found = np.random.default_rng(0), []
    for _ in range(20):
        data, truth = simulate(rng, 200, shape="peak")
        found.append(covered(fit := cm.sofr("y ~ x + age", data), truth))
    assert sum(found) >= 16
    assert fit.coef([0.4])["se"].item() > 2 * fit.coef([0.7])["se"].item()


def test_a_band_holds_a_peak_that_weak_data_do_not_single_out():
    rng, found = np.random.default_rng(0), []
    beta = 14 * np.exp(-(((T - 0.5) / 0.03) ** 2) / 2)
    for _ in range(100):
        x = rng.normal(size=(200, 60)).cumsum(axis=1) / 8
        y = x @ (trapezoid_weights(T) * beta) + rng.normal(size=200)
        found.append(covered(cm.sofr("y ~ x", cm.Curves.from_arrays({"x": x}, T, {"y": y})), beta))
    assert sum(found) >= 90


def test_a_sparse_predictor_s_band_holds_the_whole_coefficient():
    rng, found = np.random.default_rng(0), []
    for _ in range(20):
        data, beta = simulate(rng, 200)
        x = data.values("x")
        y = x @ (trapezoid_weights(T) * beta) + 0.2 * rng.normal(size=200)
        x = np.where(rng.random(x.shape).argsort(axis=1) < 8, x, np.nan)
        found.append(covered(cm.sofr("y ~ x", rebuilt(data, x, y=y)), beta))
    assert sum(found) >= 17


def test_only_the_identified_part_is_estimated(data):
    shapes = np.sqrt(2) * np.cos(np.pi * np.outer([1, 2], T))
    scores = np.random.default_rng(1).normal(size=(120, 2))
    x = scores @ shapes
    y = x @ (trapezoid_weights(T) * (shapes[0] + 5)) + 1e-3 * data.covariates["age"]
    with pytest.warns(cm.FitWarning, match="only 2"):
        fit = cm.sofr("y ~ x", rebuilt(data, x, y=y))
    np.testing.assert_allclose(fit.coef()["estimate"], shapes[0], atol=0.01)
    assert fit.identified("x").shape == (60, 2)
    assert fit.test("x").p_value < 0.01
    assert fit.test("x").intervals == []


def test_faint_variation_that_matters_is_kept():
    rng, found = np.random.default_rng(0), []
    beta = 8 * np.exp(-(((T - 0.4) / 0.03) ** 2) / 2)
    for _ in range(10):
        x = rng.normal(size=(300, 60)).cumsum(axis=1) / 4 + 0.3 * rng.normal(size=(300, 60))
        y = x @ (trapezoid_weights(T) * beta) + 0.1 * rng.normal(size=300)
        found.append(covered(cm.sofr("y ~ x", cm.Curves.from_arrays({"x": x}, T, {"y": y})), beta))
    assert sum(found) >= 8


@pytest.mark.parametrize("digits", [1, 2])
def test_rounding_smooth_curves_leaves_the_band_as_it_was(digits):
    rng, k = np.random.default_rng(0), np.arange(1, 6)[:, None]
    x = rng.normal(size=(300, 5)) @ (np.sin(k * np.pi * T) / k)
    y = x @ (trapezoid_weights(T) * np.sin(np.pi * T)) + 0.5 * rng.normal(size=300)
    exact, rounded = (
        cm.sofr("y ~ x", cm.Curves.from_arrays({"x": own}, T, {"y": y})).coef()
        for own in (x, x.round(digits))
    )
    widths = [(own["band_upper"] - own["band_lower"]).median() for own in (exact, rounded)]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_an_uneven_grid_leaves_no_mark(data):
    t, level = np.delete(np.arange(37.0), [17, 18, 19]), data.covariates["age"].to_numpy()
    with pytest.warns(cm.FitWarning, match="only 1"):
        fit = cm.sofr("y ~ x", rebuilt(data, np.outer(level, np.ones(34)), t, y=level))
    np.testing.assert_allclose(fit.coef()["estimate"], np.full(34, 1 / 36), rtol=1e-5)


def test_units_origins_and_order_do_not_matter(data, fit):
    table = data.covariates
    other = rebuilt(data, 1e3 * data.values("x") + 7e4, 50 * T + 9, y=1e5 + table["y"] / 10)
    moved = cm.sofr("y ~ x + age", other.subset(np.arange(120)[::-1]))
    columns = ["estimate", "se", "band_lower", "band_upper"]
    np.testing.assert_allclose(moved.coef()[columns] * 5e5, fit.coef()[columns], atol=2e-3)
    np.testing.assert_allclose(moved.tests()["p_value"], fit.tests()["p_value"], atol=1e-3)


def test_copies_of_a_curve_add_no_evidence(data, fit):
    rows = np.repeat(np.arange(120), 3)
    copied = cm.Curves.from_arrays({"x": data.values("x")[rows]}, T, data.covariates.iloc[rows])
    thrice = cm.sofr("y ~ x + age", copied)
    assert thrice.model.units.count == 120
    np.testing.assert_allclose(thrice.scalar_coef()["se"], fit.scalar_coef()["se"], rtol=0.1)
    assert thrice.edf["x"] < fit.edf["x"] + 0.5


def test_the_draws_are_refits_of_flipped_jackknife_residuals():
    rng, units = np.random.default_rng(0), np.repeat(np.arange(8), [1, 2, 3, 4, 5, 6, 7, 8])
    columns = np.linalg.qr(rng.normal(size=(36, 5)))[0]
    others, tested, y = columns[:, :3], columns[:, 3:], rng.normal(size=36)
    residuals, unseen = y - others @ (others.T @ y), np.empty(36)
    for unit, change in enumerate(deletions(others, residuals, units)):
        without = np.linalg.lstsq(others[units != unit], y[units != unit])[0]
        np.testing.assert_allclose(others.T @ y - without, change, atol=1e-7)
        unseen[units == unit] = (y - others @ without)[units == unit]

    def statistic(values):
        scores = np.eye(8)[units].T @ (tested * (values - others @ (others.T @ values))[:, None])
        return scores.sum(axis=0) ** 2 / np.square(scores).sum(axis=0)

    found = _squared_scores(tested, others, residuals, units, 2048)[0][0]
    expected = [statistic(y), *(statistic(own[units] * unseen) for own in signs_for(2048, 8)[1:])]
    np.testing.assert_allclose(found[0], expected[0])
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=1e-6)


@pytest.mark.parametrize(("units", "each"), [(7, 30), (15, 1)])
def test_few_units_show_a_vast_effect(units, each):
    rng, found = np.random.default_rng(0), []
    for _ in range(10):
        data, beta = simulate(rng, units, each)
        signal = data.values("x") @ beta
        y = 5 * signal / signal.std() + rng.normal(size=len(data))
        found.append(cm.sofr("y ~ x", rebuilt(data, y=y)).test("x").p_value <= 0.05)
    assert sum(found) >= 9


@pytest.mark.parametrize("points", [0, 6])
def test_a_prediction_depends_on_its_own_curve_alone(points):
    data = study(150, points=points)
    fit = cm.sofr("y ~ x + age", data, basis=8)
    np.testing.assert_allclose(fit.predict(data.subset([3, 9]))["estimate"], fit.fitted()[[3, 9]])
    new = study(400, 1, points=points)
    limits, y = fit.predict(new, noise=True), new.covariates["y"]
    assert 0.9 < y.between(limits["lower"], limits["upper"]).mean() < 0.99


def test_a_held_out_prediction_ignores_its_participants_outcomes():
    data = study(30, each=4)
    own, y = data.covariates["subject"] == 0, data.covariates["y"]
    before, after = (
        cm.sofr("y ~ x", rebuilt(data, y=values)).tables()["predictions"]["held_out"]
        for values in (y, y + 5 * own)
    )
    np.testing.assert_allclose(after[own], before[own])
    assert not np.allclose(after, before)


def test_repeats_of_one_outcome_do_not_let_the_fit_pass_through_them():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    table = {"y": rng.normal(size=30)[subject], "subject": subject}
    fit = cm.sofr(
        "y ~ x", cm.Curves.from_arrays({"x": rng.normal(size=(30, 60))[subject]}, T, table)
    )
    assert fit.edf["x"] < 5
    assert fit.accuracy()["R²"] < 0.1


def test_a_label_is_binomial_and_trials_are_repeats():
    data = study(150, family="binomial")
    y = data.covariates["y"]
    numbers = cm.sofr("y ~ x", data, family="binomial", basis=6)
    labels = cm.sofr("y ~ x", rebuilt(data, y=np.where(y, "ill", "healthy")), basis=6)
    counted = cm.sofr("y ~ x", rebuilt(data, n=1), trials="n", basis=6)
    for other in (labels, counted):
        pd.testing.assert_frame_equal(other.coef(), numbers.coef())
    assert "ill rather than healthy" in labels.summary()
    odds = labels.scalar_coef(scale="response")["estimate"]
    np.testing.assert_allclose(np.log(odds), numbers.scalar_coef()["estimate"])


def test_separation_gives_no_intervals(data):
    with pytest.warns(cm.FitWarning, match="exactly"):
        fit = cm.sofr("y ~ x", rebuilt(data, y=data.values("x").mean(1) > 0), family="binomial")
    assert np.isfinite(fit.coef()["estimate"]).all()
    assert not fit.coef()["estimable"].any()
    assert fit.test("x").p_value < 0.01


def test_a_covariate_may_separate_the_outcome(data):
    with pytest.warns(cm.FitWarning, match="exactly"):
        fit = cm.sofr("y ~ x + age", rebuilt(data, y=data.covariates["age"] > 0))
    assert fit.test("age").p_value < 0.01


def test_the_auc_ranks_each_pair_by_a_fit_that_saw_neither():
    y, wins = np.arange(10) % 2, []
    fit = cm.sofr("y ~ x", rebuilt(study(10, shape="none"), y=y), family="binomial")
    model = fit.model
    for pair in product(np.flatnonzero(y), np.flatnonzero(1 - y)):
        rest, x = ~np.isin(np.arange(10), pair), model.modes.x
        own = fit_scalar(replace(model.modes, x=x[rest]), model.outcome.take(rest), np.arange(8))
        wins.append((x[pair[0]] - x[pair[1]]) @ own.coefficients > 0)
    assert fit.accuracy()["AUC"] == pytest.approx(np.mean(wins))


def test_a_colon_in_a_name_makes_no_interaction(data):
    plain = cm.sofr("y ~ x + w", data)
    curves = {"left:w": data.values("x"), "w": data.values("w")}
    odd = cm.sofr("y ~ `left:w` + w", cm.Curves.from_arrays(curves, T, data.covariates))
    np.testing.assert_allclose(odd.fitted(), plain.fitted())


def test_two_events_can_be_fitted_and_held_out():
    rng = np.random.default_rng(0)
    for _ in range(4):
        data = rebuilt(simulate(rng, 60)[0], y=(np.arange(60) < 2) + 0)
        assert np.isfinite(cm.sofr("y ~ x", data, family="binomial").accuracy()).all()


def test_groups_get_their_own_curves_and_age_its_smooth(data):
    group, age = np.arange(120) % 2, data.covariates["age"]
    y = (1 + 2 * group) * (data.values("x") @ trapezoid_weights(T)) + np.sin(age)
    y += 0.05 * np.random.default_rng(1).normal(size=120)
    fit = cm.sofr("y ~ x * group + s(age)", rebuilt(data, y=y, group=np.array(["a", "b"])[group]))
    np.testing.assert_allclose(
        fit.coef().groupby("term", sort=False)["estimate"].mean(), [1, 2], 0.1
    )
    smooth = fit.smooth("s(age)", [-0.8, 0.8])["estimate"]
    assert smooth[1] - smooth[0] == pytest.approx(2 * np.sin(0.8), abs=0.1)
    assert fit.test("x:group").p_value < 0.01
    assert len(fit.plot().axes) == 3


@pytest.mark.parametrize("right", ["1", "age", "s(age)"])
def test_a_baseline_needs_no_curve(data, fit, right, tmp_path):
    baseline = cm.sofr(f"y ~ {right}", data)
    assert cm.cross_validate(baseline, fit).best == "y ~ x + age"
    assert "Observed points" not in baseline.summary()
    baseline.report(tmp_path / "report.html")
    loaded = cm.load(baseline.save(tmp_path / "fit"))
    pd.testing.assert_frame_equal(loaded.predict(data), baseline.predict())
    with pytest.raises(cm.FormulaError, match="scalar_coef"):
        baseline.coef()


def test_a_baseline_is_ordinary_least_squares(data):
    line = np.polyfit(data.covariates["age"], data.covariates["y"], 1)[::-1]
    np.testing.assert_allclose(cm.sofr("y ~ age", data).scalar_coef()["estimate"], line, 1e-6)


def test_the_command_line_compares_with_a_baseline(data, tmp_path, capsys):
    data.to_wide().to_csv(file := tmp_path / "wide.csv", index=False)
    assert main(["cross-validate", str(file), "y ~ age", "y ~ x + age", "--grid=0,1"]) == 0
    assert "y ~ age" in capsys.readouterr().out


def test_curves_that_cannot_be_used_are_counted(data):
    x = data.values("x").copy()
    x[4] = np.nan
    with pytest.warns(cm.DataWarning, match="2 of 120"):
        fit = cm.sofr("y ~ x", rebuilt(data, x, y=data.covariates["y"].mask(np.arange(120) == 7)))
    assert sorted(np.concatenate(list(fit.left_out.values()))) == [4, 7]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("w ~ x", {}, "varies within curves"),
        ("y ~ x + (1 | subject)", {}, "cluster='subject'"),
        ("y ~ log(x)", {}, "by its name alone"),
        ("y ~ x + y", {}, "cannot also be a predictor"),
        ("why ~ x", {}, "'why'"),
        ("y ~ x", {"family": "poisson"}, "a count"),
        ("y ~ x", {"family": "binomial"}, "0 or 1"),
        ("y ~ x", {"family": "cox"}, "gaussian"),
    ],
)
def test_bad_input(data, formula, options, message):
    with pytest.raises(cm.CurvemixError, match=message):
        cm.sofr(formula, data, **options)


def test_new_curves_in_other_units_are_refused(data, fit):
    for t in (1000 * T, T / 10):
        with pytest.raises(cm.CurvemixError, match="units"):
            fit.predict(rebuilt(data, t=t))


def test_the_command_line(data, fit, tmp_path, capsys):
    data.to_wide().to_csv(file := tmp_path / "wide.csv", index=False)
    command = ["fit", str(file), "y ~ x + age", "--grid=0,1"]
    assert main([*command, "--out", str(tmp_path / "out")]) == 0
    written = pd.read_csv(tmp_path / "out" / "coefficients.csv")
    np.testing.assert_allclose(written["estimate"], fit.coef()["estimate"], atol=1e-4)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "x is related to y" in page
    assert "MacKinnon JG" in page
    assert main([*command, "--means", "age"]) == 1
    assert "--means is for a regression of curves" in capsys.readouterr().err


def test_the_command_line_prepares_the_predictors(data, tmp_path, capsys):
    data.to_wide().to_csv(file := tmp_path / "wide.csv", index=False)
    assert main(["fit", str(file), "y ~ x + age", "--grid=0,1", "--baseline=0,0.2"]) == 0
    expected = cm.sofr("y ~ x + age", data.baseline((0, 0.2), variables=["x"]))
    assert f"{expected.accuracy()['RMSE']:.3g}" in capsys.readouterr().out
