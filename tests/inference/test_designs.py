"""Designs on which inference easily goes wrong, each with its right result."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import curvemix as cm
from validation import shapes
from validation.shapes import bell, drift, on_grid

pytestmark = pytest.mark.filterwarnings("ignore::curvemix.CurvemixWarning")

T = np.linspace(0, 1, 30)


def assert_rare(errs, replicates=40):
    # A method that errs 5% of the time errs more often than this in under 1 run of 1,000.
    count, most = 0, stats.binom.isf(0.001, replicates, 0.05)
    for seed in range(replicates):
        count += bool(errs(seed))
        assert count <= most, f"{count} errors in the first {seed + 1} replicates"


def noise(rng, n):
    return drift(rng, n, T) + rng.normal(0, 0.3, (n, len(T)))


@pytest.mark.parametrize(
    "name", ["thinning_visits", "few_long_curves", "count_bursts", "undeclared_participants"]
)
def test_no_effect_is_rarely_found(name):
    assert_rare(lambda seed: shapes.SIMULATORS[name]("none", seed).fit().test("x").p_value <= 0.05)


def trials_of_participants(column, wide):
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(16), 12)
    y = drift(rng, 16, T)[unit] + 0.5 * noise(rng, 192)
    table = pd.DataFrame({column: unit, "x": unit % 2}).join(pd.DataFrame(y).add_prefix("y_"))
    if wide:
        return cm.Curves.from_wide(table, "y", T)
    table = table.loc[table.index.repeat(len(T)), [column, "x"]]
    table = table.assign(trial=table.index % 12, t=np.tile(T, 192), y=y.ravel())
    return cm.Curves.from_long(table, time="t", curve=[column, "trial"])


@pytest.mark.parametrize(("column", "wide"), [("subject", False), ("id", True), ("Animal", True)])
def test_named_participants_are_the_units(column, wide):
    data = trials_of_participants(column, wide)
    fit, declared = cm.fosr("y ~ x", data), cm.fosr("y ~ x", data, cluster=column)
    pd.testing.assert_frame_equal(fit.coef(), declared.coef())
    assert fit.test("x").p_value == declared.test("x").p_value
    assert re.search(rf"\b{column}\b", str(fit.summary()))
    independent = cm.fosr("y ~ x", data, cluster=False)
    assert independent.coef()["se"].median() < fit.coef()["se"].median() / 2


def test_curves_that_resemble_each_other_under_another_name_are_refused():
    data = trials_of_participants("rig", wide=False)
    with pytest.raises(cm.CurvemixError, match=r"(?s)(?=.*rig\b)(?=.*cluster)"):
        cm.fosr("y ~ x", data)
    for cluster in ("rig", False):
        cm.fosr("y ~ x", data, cluster=cluster)


@pytest.mark.parametrize("same_animal", [True, False])
def test_nothing_is_claimed_of_levels_that_one_animal_has(same_animal):
    rng, animal = np.random.default_rng(0), np.repeat(np.arange(8), 20)
    g = np.tile(["a", "b"], 80)
    g[animal == 7] = ["c", "d"] * 10 if same_animal else "d"
    if not same_animal:
        g[animal == 6] = "c"
    y = np.outer(np.linspace(1, 8, 8)[animal], bell(T, 0.4, 0.08)) + 0.3 * noise(rng, 160)
    try:
        fit = cm.fmm("y ~ g + (1 | id)", on_grid(T, y, g=g, id=animal))
    except (cm.DataError, cm.ModelError) as refusal:
        assert re.search(r"\b[cd]\b", str(refusal))
        return
    for contrast in ("g[T.c]", "g[T.d]", "g[T.c] - g[T.d]"):
        test, table = fit.test(contrast), fit.contrast(contrast)
        assert test.p_value > 0.05
        assert not test.intervals
        assert test.windows.empty
        assert not table["estimable"].any()
        assert np.isfinite(table["estimate"]).all()
        assert np.isinf(table[["se", "lower", "upper", "band_lower", "band_upper"]]).all(axis=None)
        assert (table["p_value"] == 1).all()
    assert fit.contrast("g[T.b]")["estimable"].all()


def test_the_band_holds_an_early_bump_on_geometric_times():
    def misses(seed):
        study = shapes.geometric_times("narrow", seed)
        table = study.fit().contrast("x", study.data.grid)
        assert np.isfinite(table["band_upper"]).all()
        truth = study.truth(study.data.grid)
        return ((truth < table["band_lower"]) | (table["band_upper"] < truth)).any()

    assert_rare(misses)


def test_a_curve_does_not_gain_weight_by_its_sampling_rate():
    rng, dense = np.random.default_rng(0), np.arange(100) % 5 == 0
    counts = rng.integers(18, 23, 100) * np.where(dense, 8, 1)
    trial = np.repeat(np.arange(100), counts)
    t = np.concatenate([np.linspace(0, 1, count) for count in counts])
    table = pd.DataFrame({"trial": trial, "t": t, "y": rng.normal(3 * dense[trial], 0.1)})
    fit = cm.fosr("y ~ 1", cm.Curves.from_long(table, time="t", curve="trial"))
    estimate = fit.coef(np.linspace(0.05, 0.95, 50))["estimate"]
    assert estimate.mean() == pytest.approx(0.6, abs=0.05)
    assert_allclose(estimate, 0.6, atol=0.2)


@pytest.mark.parametrize(("n", "points"), [(40, 6), (200, 30)])
def test_a_significant_stretch_does_not_cross_a_hole(n, points):
    rng, x = np.random.default_rng(0), np.arange(n) % 2
    t = np.concatenate([np.linspace(0, 1, points), np.linspace(9, 10, points)])
    y = 3 * x[:, None] + rng.normal(size=(n, 1)) + rng.normal(0, 0.3, (n, len(t)))
    test = cm.fosr("y ~ x", on_grid(t, y, x=x)).test("x")
    assert len(test.intervals) == 2
    assert_allclose(test.intervals, [(0, 1), (9, 10)], atol=1e-9)


def test_estimate_error_and_interval_are_one_calculation():
    """Growth on four diets, which fans out from almost equal weights; some chicks drop out."""
    rng, day = np.random.default_rng(0), np.append(np.arange(0.0, 21, 2), 21)
    diet = np.repeat(np.arange(4), [20, 10, 10, 10])
    rate = rng.normal(np.array([0.07, 0.08, 0.09, 0.085])[diet], 0.015)
    y = 41 * np.exp(np.outer(rate, day) + rng.normal(0, 0.03, (50, 12)))
    y[:5][day > rng.uniform(2, 20, (5, 1))] = np.nan
    table = cm.fosr("y ~ diet", on_grid(day, y, diet=pd.Categorical(diet))).coef(level=0.9)
    estimate, se = table["estimate"], table["se"]
    assert_allclose(table["upper"] - estimate, estimate - table["lower"], rtol=1e-6)
    assert table["estimable"].all()
    assert_allclose(table["upper"] - estimate, stats.t.isf(0.05, table["df"]) * se, rtol=1e-6)
    p_value = 2 * stats.t.sf(np.abs(estimate / se), table["df"])
    assert_allclose(table["p_value"], p_value, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(("effects", "main"), [((0, 3), True), ((-1.5, 1.5), False)])
def test_a_main_effect_does_not_depend_on_the_other_factors_coding(effects, main):
    a, b = np.tile([0, 1], 40), np.repeat([0, 1], 40)
    y = (a * np.array(effects)[b])[:, None] + noise(np.random.default_rng(0), 80)
    a, b = pd.Categorical.from_codes(a, ["p", "q"]), pd.Categorical.from_codes(b, ["u", "v"])
    first, swapped = (
        cm.fosr("y ~ a * b", on_grid(T, y, a=a, b=b.reorder_categories(order))).test("a").p_value
        for order in (["u", "v"], ["v", "u"])
    )
    assert first == pytest.approx(swapped, rel=1e-3)
    assert (first <= 0.01) == main


@pytest.mark.parametrize("levels", ["pq", "pqr"])
def test_a_factors_test_does_not_depend_on_the_intercept(levels):
    data = on_grid(T, 5 + noise(np.random.default_rng(0), 60), a=np.resize(list(levels), 60))
    cells, usual = (cm.fosr(f, data).test("a").p_value for f in ("y ~ 0 + a", "y ~ a"))
    assert cells == pytest.approx(usual, rel=1e-3)
    assert usual > 0.01


def test_nested_formulas_have_comparable_criteria():
    """Only x has a sharp effect, so a basis chosen from each fit would differ between them."""
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 100)
    subject, x, z = np.repeat(np.arange(12), 10), np.tile([-1.0, 1.0], 60), rng.normal(size=120)
    y = drift(rng, 12, t)[subject] + np.outer(x, 2 * bell(t, 0.5, 0.01))
    data = on_grid(t, y + rng.normal(0, 0.3, y.shape), subject=subject, x=x, z=z)
    none, idle, both = (
        cm.fmm(f"y ~ {terms} + (1 | subject)", data, reml=False) for terms in ("1", "z", "z + x")
    )
    assert idle.n_parameters - none.n_parameters == both.n_parameters - idle.n_parameters
    assert_allclose(none.covariance["subject"].basis(), both.covariance["subject"].basis())
    assert none.criterion >= idle.criterion >= both.criterion
    assert both.aic < none.aic < idle.aic


@pytest.mark.parametrize("sd", [1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("seed", range(10))
def test_smooth_and_nearly_noiseless_trials_are_fitted(seed, sd):
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, 101)
    animal, x = np.repeat(np.arange(10), 60), np.tile([0.0, 1.0], 300)
    y = np.outer(x, np.sin(np.pi * t)) + drift(rng, 10, t)[animal] + 0.5 * drift(rng, 600, t)
    fit = cm.fmm("y ~ x + (1 | id)", on_grid(t, y + rng.normal(0, sd, y.shape), x=x, id=animal))
    assert fit.diagnostics.converged
    assert_allclose(fit.contrast("x", T)["estimate"], np.sin(np.pi * T), atol=0.25)


def test_a_small_noisy_group_is_not_taken_for_an_effect():
    x = (np.arange(16) < 4) * 1.0

    def errs(seed):
        y = noise(np.random.default_rng(seed), 16) * (1 + 2 * x[:, None])
        return cm.fosr("y ~ x", on_grid(T, y, x=x)).test("x").p_value <= 0.05

    assert_rare(errs, 300)


def test_a_large_step_in_a_mixed_model_is_not_found_before_it():
    t, unit, x = np.linspace(0, 1, 100), np.repeat(np.arange(12), 6), np.tile([0.0, 1.0], 36)

    def errs(seed):
        rng = np.random.default_rng(seed)
        y = drift(rng, 12, t)[unit] + drift(rng, 72, t) + rng.normal(0, 0.3, (72, 100))
        fit = cm.fmm(
            "y ~ x + (1 | id)", on_grid(t, y + 10 * np.outer(x, t > 0.5), x=x, id=unit), basis=20
        )
        return fit.test("x", window=(0, 0.49)).p_value <= 0.05

    assert_rare(errs)


def test_many_curves_do_not_enlarge_the_basis_for_a_smooth_spread():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 200)
    y = np.outer(rng.normal(0, 2, 20_000), np.sin(6 * np.pi * t)) + rng.normal(size=(20_000, 200))
    assert cm.fosr("y", on_grid(t, y, x=np.zeros(20_000))).model.fit.basis.size == 30


def test_a_band_holds_a_narrow_effect_of_a_covariate_that_another_nearly_explains():
    rng, t, held = np.random.default_rng(0), np.linspace(0, 1, 100), 0
    effect = 4.5 * np.exp(-(((t - 0.4) / 0.03) ** 2) / 2)
    for _ in range(30):
        z, own = rng.normal(size=60), rng.normal(0, 0.1, 60)
        y = np.outer(own, effect) + rng.normal(size=(60, 100))
        data = cm.Curves.from_arrays({"y": y}, t, pd.DataFrame({"x": z + own, "z": z}))
        table = cm.fosr("y ~ x + z", data).contrast("x", t)
        held += ((table.band_lower <= effect) & (effect <= table.band_upper)).all()
    assert held >= 26


def test_a_band_holds_a_narrow_effect_of_a_predictor_whose_mean_is_huge_at_other_times():
    rng, t, held = np.random.default_rng(0), np.linspace(0, 1, 100), 0
    effect = 0.8 * np.exp(-(((t - 0.4) / 0.03) ** 2) / 2)
    for _ in range(30):
        x = 100 * np.exp(-(((t - 0.8) / 0.1) ** 2)) + rng.normal(size=(60, 100))
        data = cm.Curves.from_arrays({"y": effect * x + rng.normal(size=x.shape), "x": x}, t)
        table = cm.concurrent("y ~ x", data).contrast("x", t)
        held += ((table.band_lower <= effect) & (effect <= table.band_upper)).all()
    assert held >= 24
