"""Smooth terms and integrals of predictor curves."""

import numpy as np
import pandas as pd
import pytest

import curvemix as cm
from curvemix.terms import build_design
from validation.surface_scenarios import TERMS, draw, wander

T = np.linspace(0, 1, 40)
pytestmark = pytest.mark.filterwarnings("ignore:Left out .* at which the lags")


def study(kind, truth="wave", n=200, seed=0, running=False):
    data, surface = draw(kind, truth, n, np.random.default_rng(seed), len(T), running)
    place = np.arange(n)
    table = data.covariates.assign(site=place // 4, g=np.where(place % 2, "a", "b"))
    values = {name: data.flat(name).reshape(n, -1).copy() for name in "yx"}
    return values, table, surface


def curves(values, table, t=T):
    return cm.Curves.from_arrays(values, t, table)


def error(table, surface):
    return np.std(table["estimate"] - surface(table)) / np.std(surface(table))


@pytest.mark.parametrize("kind", TERMS)
@pytest.mark.parametrize(
    ("fit", "more"), [(cm.fosr, ""), (cm.concurrent, ""), (cm.fmm, " + (1 | site)")]
)
def test_every_estimator_finds_the_surface(kind, fit, more):
    values, table, surface = study(kind)
    found = fit(f"y ~ g + {TERMS[kind]}{more}", data := curves(values, table))
    estimate = found.surface()
    assert error(estimate, surface) < 0.4
    assert pd.Series(surface(estimate)).between(estimate["lower"], estimate["upper"]).mean() > 0.9
    assert found.test(list(found.design.terms)[-1]).p_value < 0.01
    assert set(found.coef()["term"]) == {"Intercept", "g[T.b]"}
    np.testing.assert_allclose(found.predict(data)["estimate"], found.fitted().flat("y"), atol=1e-8)
    means = found.means("g").coef().groupby("t")["estimate"].mean()
    used = np.isin(T, found.model.problem.times)
    assert np.abs(means - values["y"].mean(axis=0))[used].mean() < 0.15


def test_predictions_are_the_integral_of_the_surface():
    values, table, _ = study("ff")
    fit = cm.fosr("y ~ ff(x)", curves(values, table))
    surface = fit.surface("ff(x)", s=T)["estimate"].to_numpy().reshape(len(T), -1)
    expected = fit.coef()["estimate"].to_numpy() + np.trapezoid(
        values["x"][..., None] * surface, T, axis=1
    )
    np.testing.assert_allclose(fit.fitted().flat("y"), expected.ravel(), atol=1e-9)


def test_a_kernel_sees_only_the_past():
    values, table, _ = study("kernel")
    fit = cm.fosr("y ~ const(ff(x, lag=(0.1, 0.3), outside=0))", curves(values, table))
    assert "x was taken to be zero" in str(fit.methods())
    later = values | {"x": values["x"] + (T > 0.5)}
    change = fit.predict(curves(later, table))["estimate"] - fit.predict()["estimate"]
    change, kernel = change.to_numpy()[: len(T)], fit.surface(s=np.linspace(0.1, 0.3, 200))
    np.testing.assert_allclose(change[T < 0.58], 0, atol=1e-12)
    np.testing.assert_allclose(
        change[T > 0.82], np.trapezoid(kernel["estimate"], kernel["lag"]), 1e-2
    )


def test_the_test_of_non_linearity_ignores_a_line():
    line, wave = (
        cm.fosr("y ~ s(age)", curves(*study("s", truth)[:2])) for truth in ("plane", "wave")
    )
    assert line.test("s(age)").p_value < 0.01
    lines = (cm.fosr("y ~ s(age)", curves(*study("s", "plane", seed=k)[:2])) for k in range(20))
    assert sum(fit.test("s(age)", nonlinear=True).p_value <= 0.05 for fit in lines) <= 4
    assert wave.tests().set_index("term")["p_value"]["s(age), non-linearity"] < 0.01
    assert line.edf.iloc[1:].sum() < 0.4 * wave.edf.iloc[1:].sum()


def test_a_large_effect_is_found_among_eight_units():
    """The effect must not be taken for noise along its own column."""
    for seed in range(5):
        values, table, _ = study("s", seed=seed)
        data = curves(values, table.assign(id=np.arange(200) % 8))
        assert cm.fosr("y ~ s(age)", data).test("s(age)").p_value == 1 / 128


def test_the_data_do_not_choose_the_weights_of_a_surface_s_columns():
    """Weights from the residuals favour a column that is large by chance, and reject too often."""
    random, found = np.random.default_rng(0), []
    for _ in range(150):
        y = random.normal(size=(70, 1)) + 0.1 * random.normal(size=(70, 6))
        table = pd.DataFrame({"age": random.random(70), "id": np.arange(70) % 7})
        fit = cm.fosr("y ~ s(age)", curves({"y": y}, table, np.arange(6)), basis=4, smoothing=1)
        found.append(fit.test("s(age)").p_value <= 0.05)
    assert np.mean(found) < 0.05 + 2 * np.sqrt(0.05 * 0.95 / 150)


def test_each_level_has_its_own_surface_and_its_own_curve():
    values, table, surface = study("s", n=400)
    values["y"] = np.where(table[["g"]] == "a", values["y"], study("s", "none", 400)[0]["y"] + 1)
    fit = cm.fosr("y ~ s(age, by=g)", curves(values, table))
    assert list(fit.design.terms) == ["Intercept", "g", "s(age, by=g)"]
    (_, a), (_, b) = fit.surface("s(age, by = g)").groupby("term")
    assert error(a, surface) < 0.3
    assert b["estimate"].abs().max() < 0.3
    assert fit.average("g")["estimate"].item() == pytest.approx(1, abs=0.2)


def test_a_constant_smooth_is_the_same_at_all_times():
    fit = cm.fosr("y ~ const(s(age))", curves(*study("s", "plane")[:2]))
    assert fit.surface()["t"].nunique() == 1
    assert fit.surface(grid=T).groupby("s")["estimate"].std().max() < 1e-9


@pytest.mark.parametrize(("term", "scale"), [("s(age)", 1), ("ff(x)", 1e-3 * 1e4)])
def test_units_do_not_matter(term, scale):
    values, table, _ = study(term[:-5] or "ff")
    plain = cm.fosr(f"y ~ {term}", curves(values, table)).surface()
    moved = values | {"x": 1e4 * values["x"] + 1e5}, table.assign(age=1e-4 * table["age"] + 3)
    other = cm.fosr(f"y ~ {term}", curves(*moved, 1e-3 * T - 1)).surface()
    np.testing.assert_allclose(scale * other["estimate"], plain["estimate"], atol=1e-3)


@pytest.mark.parametrize("kind", ["ff", "kernel"])
def test_the_predictor_may_have_its_own_times_and_gaps(kind):
    values, table, surface = study(kind)
    random = np.random.default_rng(1)
    values["y"][:, 1::2] = values["x"][random.random((200, len(T))) < 0.15] = np.nan
    values["x"][:, 4:-4:4] = values["x"][0] = np.nan
    with pytest.warns(cm.DataWarning, match="1 with no values of 'x'"):
        fit = cm.fosr(f"y ~ {TERMS[kind]}", curves(values, table))
    assert fit.design.counts.sum() == 199 * (20 if kind == "ff" else 14)
    assert error(fit.surface(), surface) < 0.45


def test_a_binary_response_has_its_surface_on_the_link_scale():
    values, table, surface = study("s", n=400)
    points = pd.DataFrame({"s": table["age"].repeat(len(T)), "t": np.tile(T, 400)})
    chance = 1 / (1 + np.exp(-surface(points).reshape(400, -1)))
    values["y"] = 1.0 * (np.random.default_rng(1).random(chance.shape) < chance)
    fit = cm.fosr("y ~ s(age)", curves(values, table), family="binomial")
    assert error(fit.surface(), surface) < 0.3


def test_a_predictor_of_low_rank_gives_the_part_that_it_identifies():
    random = np.random.default_rng(0)
    shapes = np.array([np.ones(len(T)), np.sqrt(2) * np.cos(np.pi * T)])
    x = random.normal(size=(200, 2)) @ shapes
    y = np.trapezoid(x * T**2, T)[:, None] + 0.02 * wander(random, 200, T, 0.3)
    with pytest.warns(cm.FitWarning, match="identify little"):
        fit = cm.fosr("y ~ ff(x)", curves({"y": y, "x": x}, None))
    part = np.trapezoid(shapes * T**2, T) @ shapes
    np.testing.assert_allclose(fit.surface(grid=0.5, s=T)["estimate"], part, atol=0.02)


def test_a_dominant_level_does_not_hide_the_predictor_s_other_directions():
    values, table, surface = study("ff")
    level = 30 * np.random.default_rng(1).normal(size=(200, 1))
    points = pd.DataFrame({"s": T.repeat(len(T)), "t": np.tile(T, len(T))})
    effect = np.trapezoid(surface(points).reshape(len(T), -1), T, axis=0)
    moved = {"x": values["x"] + level, "y": values["y"] + level * effect}
    assert error(cm.fosr("y ~ ff(x)", curves(moved, table)).surface(), surface) < 0.4


def test_brief_events_resolve_a_sharp_kernel():
    random, t = np.random.default_rng(0), np.arange(0, 2000.0, 20)
    events, lag = 1.0 * (random.random((30, len(t))) < 0.03), t - t[:, None]

    def kernel(lag):
        return np.exp(-(((lag - 200) / 60) ** 2))

    y = events @ kernel(lag) + 0.1 * random.normal(size=events.shape)
    fit = cm.fosr("y ~ const(ff(x, lag=(0, 1000)))", curves({"y": y, "x": events}, None, t))
    assert error(fit.surface(), lambda table: kernel(table["lag"]) / 20) < 0.15


@pytest.mark.parametrize("kind", ["ff", "lag", "kernel"])
def test_a_predictor_too_coarse_for_its_changes_gets_no_band(kind, tmp_path):
    values, table, _ = study(kind)
    values["x"][:, np.arange(len(T)) % 3 > 0] = np.nan
    with pytest.warns(cm.FitWarning, match="only 14 times"):
        fit = cm.fosr(f"y ~ {TERMS[kind]}", data := curves(values, table))
    found = cm.load(fit.save(tmp_path / "fit")).surface()
    assert not found["estimable"].any()
    assert np.isinf(found[["se", "lower", "band_upper"]]).all(axis=None)
    assert "has no intervals" in " ".join(fit.summary().split())
    fit.plot_surface()
    assert cm.fosr(f"y ~ {TERMS[kind]}", data.resample(T[::3])).surface()["estimable"].all()


def test_a_predictor_that_hardly_changes_between_its_times_keeps_its_band():
    random = np.random.default_rng(0)
    x, y = wander(random, 60, T, 1), wander(random, 60, T, 0.3)
    x[:, 1:-1:2] = np.nan
    assert cm.fosr("y ~ ff(x)", curves({"y": y, "x": x}, None)).surface()["estimable"].all()


def test_an_unrecorded_past_is_left_out_and_counted():
    values, table, surface = study("kernel", n=2000, running=True)
    values["y"][0, T > 0.2] = np.nan
    lost = 1999 * 12 + 8
    with pytest.warns(cm.DataWarning, match=f"{lost:,} points, and so 1 curves.*outside=0"):
        fit = cm.fosr(f"y ~ {TERMS['kernel']}", curves(values, table))
    assert fit.design.counts.sum() == 1999 * 28
    assert fit.design.left_out["no point at which every lag is recorded"].tolist() == [0]
    assert error(fit.surface(), surface) < 0.15


def test_lags_that_are_never_all_recorded_name_the_remedy():
    with pytest.raises(cm.DataError, match=r"At every point.*outside=0"):
        cm.fosr("y ~ ff(x, lag=(-0.6, 0.6))", curves(*study("ff")[:2]))


@pytest.mark.parametrize("irregular", [False, True])
def test_a_sparse_predictor_keeps_its_effect_from_a_covariate(irregular):
    random, n = np.random.default_rng(0), 1500
    group = np.arange(n) % 2
    x = wander(random, n, T, 0.1) + 2 * np.outer(group, np.sin(np.pi * T))
    y = 3 * np.trapezoid(x, T)[:, None] + 0.1 * random.normal(size=x.shape)
    x[random.random(x.shape).argsort(axis=1) >= 5] = np.nan
    t = T + irregular * random.uniform(-0.005, 0.005, x.shape)
    columns = {"t": t, "x": x, "y": y, "curve": np.arange(n)[:, None], "group": group[:, None]}
    table = {name: np.broadcast_to(own, x.shape).ravel() for name, own in columns.items()}
    fit = cm.fosr("y ~ group + ff(x)", cm.Curves.from_long(table, "t", "curve"))
    assert fit.surface()["estimate"].mean() == pytest.approx(3, rel=0.07)
    assert abs(fit.average("group")["estimate"].item()) < 0.3


@pytest.mark.parametrize("irregular", [False, True])
def test_a_response_may_come_after_its_predictor_has_ended(irregular):
    random, lags = np.random.default_rng(0), np.linspace(0.45, 0.7, 200)
    x, early = wander(random, 60, T, 0.15), T < 0.4
    t = T + irregular * ~early * random.uniform(-0.01, 0.01, x.shape)
    past = [np.interp(t[i, :, None] - lags, T[early], x[i, early], 0, 0) for i in range(60)]
    y = np.mean(past, axis=2) + 0.01 * random.normal(size=x.shape)
    columns = {"t": t, "x": np.where(early, x, np.nan), "y": np.where(early, np.nan, y)}
    table = {name: own.ravel() for name, own in columns.items()}
    data = cm.Curves.from_long(table | {"curve": np.arange(60).repeat(len(T))}, "t", "curve")
    fit = cm.fosr("y ~ const(ff(x, lag=(0.45, 0.7), outside=0))", data)
    assert fit.surface()["estimate"].median() == pytest.approx(4, rel=0.05)
    assert np.nanstd(fit.residuals().flat("y")) < 0.015


def test_the_first_column_is_the_line_however_skewed_the_covariate():
    values, table, _ = study("s")
    dose = np.random.default_rng(0).lognormal(0, 2, 200)
    design = cm.fosr("y ~ s(dose)", curves(values, table.assign(dose=dose))).design
    assert np.corrcoef(design.x[:, 1], dose)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(("cluster", "columns"), [(None, 7), ("score", 3)])
def test_a_value_that_many_units_share_earns_a_spline(cluster, columns):
    values, table, _ = study("s")
    data = curves(values, table.assign(score=np.arange(200) % 8))
    fit = cm.fosr("y ~ s(score)", data, cluster=cluster)
    assert len(fit.design.surfaces[0].columns) == columns


def test_levels_may_have_different_ranges():
    values, table, surface = study("s")
    data = curves(values, table.assign(old=np.where(table["age"] > 0.5, "yes", "no")))
    fit = cm.fosr("y ~ s(age, by=old)", data)
    points = pd.DataFrame({"s": table["age"].repeat(len(T)), "t": np.tile(T, 200)})
    assert np.std(fit.fitted().flat("y") - np.sin(4 * points["t"]) - surface(points)) < 0.2


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("ff(age)", "needs a curve"),
        ("ff(y)", "cannot also be a predictor"),
        ("ff(log(x))", r"Write ff\(x\)"),
        ("ff(x, lag=3)", "shortest, longest"),
        ("ff(x, lag=(0, 500))", "units of time"),
        ("ff(x, lag=(-500, 0))", "units of time"),
        ("ff(x, lag=(0, 0.001))", "far less than"),
        ("ff(x, outside=0)", "needs lag="),
        ("ff(x, lag=(0, 0.3), outside=1)", "only be 0"),
        ("s(age, by=C(site), k=6)", "of the level 0.*Lower k"),
        ("s(age, site)", "one covariate"),
        ("s(site, bs='re')", r"\(1 \| id\)"),
        ("s(g)", "needs numbers"),
        ("I(s(age))", "inside another function"),
        ("s(age):ff(x)", "plain covariates"),
        ("age + s(age)", "aliased"),
    ],
)
def test_bad_terms_name_the_remedy(right, message):
    with pytest.raises(cm.FormulaError, match=message):
        cm.fosr(f"y ~ {right}", curves(*study("s")[:2]))


def peaked(random, n=300):
    x = random.normal(size=(n, 60)).cumsum(axis=1) / 4 + 0.3 * random.normal(size=(n, 60))
    t = np.linspace(0, 1, 60)
    effect = np.trapezoid(x * 8 * np.exp(-(((t - 0.4) / 0.03) ** 2) / 2), t)
    return {"x": x, "y": effect[:, None] * (1 + t) + 0.1 * random.normal(size=x.shape)}, t


@pytest.mark.parametrize("units", [300, 8])
def test_a_band_holds_a_peak_too_narrow_for_the_usual_splines(units):
    random, held = np.random.default_rng(0), 0
    for _ in range(8):
        values, t = peaked(random)
        found = cm.fosr("y ~ ff(x)", curves(values, {"id": np.arange(300) % units}, t)).surface()
        truth = 8 * np.exp(-(((found["s"] - 0.4) / 0.03) ** 2) / 2) * (1 + found["t"])
        held += truth.between(found["band_lower"], found["band_upper"]).all()
    assert held >= 6


def test_finer_splines_leave_five_curves_of_each_level_for_each():
    values, t = peaked(np.random.default_rng(0))
    data = curves(values, {"g": np.array(list("abc"))[np.arange(300) % 3]}, t)
    assert build_design("y ~ g * ff(x)", data, functional=True).surfaces[0].size == 20


def test_a_given_number_of_splines_stays():
    values, t = peaked(np.random.default_rng(0))
    assert cm.fosr("y ~ ff(x, k=10)", curves(values, None, t)).design.surfaces[0].size == 10


@pytest.mark.parametrize("case", ["smooth predictor", "shared by a unit", "beside x itself"])
def test_a_smooth_surface_seldom_gets_more_functions(case):
    random, more, unit = np.random.default_rng(0), 0, np.arange(200) // 10
    for _ in range(20):
        x, y = wander(random, 200, T, 0.15), wander(random, 200, T, 0.3)
        term, usual, table = "ff(x)", 10, None
        if case == "smooth predictor":
            x, usual = wander(random, 200, T, 0.3, 2), 7
        elif case == "shared by a unit":
            x, y, table = x[unit], y[unit] + 0.1 * y, {"id": unit}
        else:
            y, term, usual = y + 3 * x, "x + ff(x, lag=(0, 0.3), outside=0)", 6
        design = build_design(f"y ~ {term}", curves({"x": x, "y": y}, table), functional=True)
        more += len(design.surfaces[0].columns) > usual
    assert more <= 4
