"""Power from a pilot: against formulas where there are any, and by how it must change."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import curvemix as cm
from curvemix.cli import main
from curvemix.inference import dictionary, multiscale
from curvemix.inference.jackknife import Information
from curvemix.inference.sign_flips import LocalFit, NullScores, signs_for, unit_scores
from curvemix.regression.power.analysis import _coefficients, _tested
from curvemix.regression.power.population import Population
from curvemix.regression.power.response import Recruits, Response
from curvemix.regression.power.studies import _under_the_null

T = np.linspace(0, 1, 12)


def curves(units=200, trials=1, slope_sd=0.0, levels=2, seed=0):
    """Flat curves with a little roughness, on which the test is nearly a t test."""
    random, place = np.random.default_rng(seed), np.arange(units * trials)
    unit = place // trials
    table = pd.DataFrame({"id": unit, "x": place % 2, "g": np.array(list("abc"))[unit % levels]})
    level = random.normal(size=len(place))
    level += slope_sd * random.normal(size=units)[unit] * (table["x"].to_numpy() - 0.5)
    y, z = level[:, None] + 0.05 * random.normal(size=(2, len(place), len(T)))
    return cm.Curves.from_arrays({"y": y, "z": z}, T, table)


def t_power(size, df):
    cut = stats.t.isf(0.025, df)
    return stats.nct.sf(cut, df, size) + stats.nct.sf(cut, df, -size)


@pytest.fixture(scope="module")
def pilot():
    return cm.fosr("y ~ g", curves())


def test_a_constant_effect_between_groups_has_the_power_of_the_t_test():
    data = curves(1200)
    fit, sd = cm.fosr("y ~ const(g)", data), data.flat("y").std()
    for n, effect in [(10, 1.5), (2000, 0.1)]:
        found = cm.power(fit, fit.tests()["term"].iloc[-1], n, effect).iloc[0]
        expected = t_power(effect / sd * np.sqrt(n / 4), n - 2)
        assert found["power"] == pytest.approx(expected, abs=0.06)


def test_more_trials_remove_the_noise_of_trials_alone():
    data = curves(400, 8, slope_sd=0.7)
    fit = cm.fosr("y ~ const(x)", data)
    found = cm.power(fit, fit.tests()["term"].iloc[-1], 20, 0.45, trials=[2, 8, 64])
    expected = t_power(0.45 * np.sqrt(20 / (0.7**2 + 4 / found["trials"])), 19)
    np.testing.assert_allclose(found["power"], expected, atol=0.08)


def test_no_effect_gives_alpha(pilot):
    found = cm.power(pilot, "g", [6, 30], 0, alpha=0.2)
    np.testing.assert_allclose(found["power"], 0.2, atol=0.06)


def test_a_window_sees_only_its_own_times(pilot):
    def early(t):
        return 1.0 * (t < 0.3)

    options = {"n": 20, "effect": early, "studies": 60}
    assert cm.power(pilot, "g", window=(0, 0.6), **options)["power"].item() > 0.9
    assert cm.power(pilot, "g", window=(0.5, 1), **options)["power"].item() < 0.15


def test_a_small_pilot_is_less_sure(pilot):
    small = cm.fosr("y ~ g", curves(8))
    sd = curves(8).flat("y").std()
    few, many = (cm.power(f, "g", 40, e, studies=100) for f, e in [(small, sd), (pilot, 1)])
    assert few["se"].item() > 2 * many["se"].item()


def events(family, units, seed):
    """Independent events at 40 times, in two groups."""
    random, x = np.random.default_rng(seed), np.arange(units) % 2
    link = np.zeros((units, 40))
    y = random.poisson(np.exp(link)) if family == "poisson" else random.logistic(link) > 0
    data = cm.Curves.from_arrays({"y": 1.0 * y}, np.arange(40), pd.DataFrame({"x": x}))
    return cm.fosr("y ~ x", data, family=family)


def test_times_at_which_a_few_binary_curves_agree_are_not_taken_to_have_no_noise():
    # Even a test that knew the shape would have z = 0.2 * sqrt(30 * 40 / 16), and 41% power.
    pilots = [events("binomial", 7, seed) for seed in range(4)]
    assert np.mean([cm.power(fit, "x", 30, 0.2, studies=40)["power"] for fit in pilots]) < 0.5


def test_a_quiet_baseline_takes_no_noise_from_the_response_that_follows():
    t = np.arange(64)
    y = np.random.default_rng(0).normal(size=(8, 64)) * np.where(t < 32, 1, 8)
    fit = cm.fosr("y ~ 1", cm.Curves.from_arrays({"y": y}, t))
    found = cm.power(fit, "Intercept", 60, lambda t: 0.6 * (abs(t - 26) < 2), studies=40)
    assert found["power"].item() > 0.9


def test_counts_that_rise_from_the_reference_level_are_easier_to_see_than_those_that_fall():
    def brief(size):
        return lambda t: size * (t == 20)

    fit, options = events("poisson", 400, 0), {"n": 36, "window": (20, 20.5), "studies": 150}
    for size in (1, -1):
        z = abs(np.expm1(size)) * np.sqrt(18 / (1 + np.exp(size)))
        found = cm.power(fit, "x", effect=brief(size), **options)["power"].item()
        assert found == pytest.approx(t_power(z, 34), abs=0.1)


def test_a_large_effect_on_counts_has_the_noise_of_its_larger_counts():
    # Units differ by a gamma multiple, so in a sum over times the family's own noise hardly counts.
    random, x = np.random.default_rng(0), np.arange(1000) % 2
    y = random.poisson(random.gamma(8, 50 / 8, (1000, 1)), (1000, 12))
    data = cm.Curves.from_arrays({"y": 1.0 * y}, T, pd.DataFrame({"x": x}))
    fit = cm.fosr("y ~ x", data, family="poisson")
    population = Population.of(binned := _tested(fit, "x", None)[1]["y"])
    own = _coefficients(population, 2.0), None, Recruits.of(binned, random), binned
    response = Response.of(population, *own)
    z = np.expm1(2) / np.sqrt((1 + np.exp(4)) / 8 / 500)
    widest = response.shapes.kind.argmax()
    assert abs(response.effect[0, widest]) / response.whole[widest] ** 0.5 == pytest.approx(z, 0.06)


def test_shapes_that_are_quiet_by_chance_do_not_raise_the_power():
    def fit(units, seed):
        y = np.random.default_rng(seed).normal(size=(units, 40)).cumsum(axis=1)[:, 10:]
        return cm.fosr("y ~ 1", cm.Curves.from_arrays({"y": y}, np.linspace(0, 1, 30)))

    def predicted(pilot, studies):
        bump = lambda t: np.exp(-(((t - 0.5) / 0.15) ** 2))  # noqa: E731
        return cm.power(pilot, "Intercept", 20, bump, studies=studies)["power"].item()

    few = np.mean([predicted(fit(6, seed), 30) for seed in range(30)])
    assert few == pytest.approx(predicted(fit(1000, 0), 300), abs=0.08)


def test_more_trials_never_lower_the_power():
    fit = cm.fosr("y ~ x", curves(7, 6, slope_sd=2))
    found = cm.power(fit, "x", 12, 1, [6, 12, 50, 200, 800], studies=30)
    assert found["power"].is_monotonic_increasing


def test_scores_in_shapes_give_the_tests_own_draws():
    random = np.random.default_rng(0)
    shapes, precision = dictionary.every_scale(np.ones(20)), np.ones(20)
    scores, signs = random.normal(size=(9, 2, 20)), signs_for(256, 9)
    null = NullScores(scores, signs, np.array(1.1), precision, False, 9, np.arange(9))
    own = null._replace(scores=scores @ shapes.weights, precision=precision @ shapes.weights**2)
    expected = multiscale.flipped_evidence(null, shapes).draws
    found = multiscale.draws_in_shapes(own, shapes)(np.arange(256))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_study_has_the_tests_own_scores_when_its_groups_differ_in_noise():
    random, bins = np.random.default_rng(0), np.arange(10)
    x = np.column_stack([np.arange(20) < 5, np.ones(20), random.normal(size=20)])
    scores = x[..., None] * ((1 + 3 * x[:, :1]) * random.normal(size=(20, 10)))[:, None]
    matrices = x[:, :, None] * x[:, None]
    information = Information.dense(matrices[None])
    local = LocalFit(np.zeros((3, 10)), scores, information.total[0 * bins], information, 0 * bins)
    expected = unit_scores(local, np.eye(3)[:1], np.zeros(10), bins)
    response = SimpleNamespace(matrices=matrices, n_tested=1, n_bins=10, expected=None)
    found = _under_the_null(response, np.arange(20), scores)
    for name in ("scores", "shares", "scale", "leaks"):
        own, theirs = (np.abs(getattr(each, name)) for each in (found, expected))
        np.testing.assert_allclose(own, theirs, atol=1e-4)


def test_several_levels_take_a_number_or_each_coefficient():
    fit, options = cm.fosr("y ~ g", curves(90, levels=3)), {"n": 30, "studies": 60}
    midway, named, apart = (
        cm.power(fit, "g", effect=effect, **options)["power"].item()
        for effect in (1.2, {"g[T.b]": 1.2, "g[T.c]": 0.6}, {"g[T.b]": 1.2, "g[T.c]": -1})
    )
    assert midway == pytest.approx(named, abs=0.02)
    assert apart > midway + 0.2


def test_an_effect_in_one_response_stands_out_from_what_they_share():
    fit, options = cm.fosr("y + z ~ g", curves(60)), {"n": 20, "studies": 40}
    assert cm.power(fit, "g", effect={"y": 0.2}, **options)["power"].item() > 0.9
    assert cm.power(fit, "g", effect=0.2, **options)["power"].item() < 0.3


def test_the_table_says_what_it_assumes_and_draws_itself():
    fit = cm.fmm("y ~ x + (1 | id)", curves(12, 6))
    own = cm.power(fit, "x", [8, 16], trials=[6, 12], studies=20)
    assert list(own) == ["n", "trials", "power", "se"]
    assert "optimistic" in repr(own)
    assert "optimistic" in own._repr_html_()
    assert "optimistic" not in repr(cm.power(fit, "x", 8, 1, studies=20))
    assert len(own.query("n == 8").to_string().splitlines()) == 3
    assert "power" in repr(own.head(1))
    pd.testing.assert_frame_equal(own, cm.power(fit, "x", [8, 16], trials=[6, 12], studies=20))
    ax = Figure().subplots()
    assert own.plot(ax, colors="red") is ax.figure
    assert ax.containers[0].lines[0].get_color() == (1, 0, 0, 1)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["6", "12"]
    np.testing.assert_array_equal(ax.containers[1].lines[0].get_ydata(), own["power"][2:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 2}, "at least 3"),
        ({"n": [8, 9.5]}, "9.5"),
        ({"n": []}, "empty"),
        ({"effect": "large"}, "finite number"),
        ({"effect": [1, 2]}, "finite number"),
        ({"effect": lambda t: np.where(t > 0.5, np.nan, 1)}, "not finite at"),
        ({"trials": 5}, "no repeated trials"),
        ({"alpha": 1e-9}, "too long"),
    ],
)
def test_bad_options_are_named(pilot, options, message):
    with pytest.raises(cm.CurvemixError, match=message):
        cm.power(pilot, "g", **options)


def test_pilots_without_one_sample_of_units_are_refused():
    crossed = cm.simulate.crossed(8, 6, 10)
    with pytest.raises(cm.ModelError, match="crossed"):
        cm.power(cm.fmm(crossed.formula, crossed.data), "condition")
    with pytest.raises(cm.OptionError, match="robust"):
        cm.power(cm.fosr("y ~ g", curves(20), errors="independent"), "g")
    with pytest.raises(cm.OptionError, match="must be a fit"):
        cm.power(curves(20), "g")


def test_the_command_prints_and_writes_the_librarys_table(tmp_path, capsys):
    data = curves(12, 4)
    wide = pd.DataFrame(data.flat("y").reshape(48, -1)).add_prefix("y_")
    data.covariates.join(wide).to_csv(tmp_path / "pilot.csv", index=False)
    call = ["power", str(tmp_path / "pilot.csv"), "y ~ x", "--term", "x", "--n", "8,16"]
    more = ["--n-trials", "8", "--studies", "20", "--out", str(tmp_path / "out")]
    assert main([*call, "--effect", "0=0,11=0.1", *more]) == 0
    fit = cm.fosr("y ~ x", cm.read_curves(tmp_path / "pilot.csv"))
    expected = cm.power(fit, "x", [8, 16], lambda t: t / 110, 8, studies=20)
    assert repr(expected) in capsys.readouterr().out
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out/power.csv"), expected, atol=1e-4)
    assert (tmp_path / "out/power.png").read_bytes().startswith(b"\x89PNG")
    for wrong, remedy in [(["--effect", "1,2"], "50=0"), (["--trials", "8"], "--n-trials")]:
        assert main([*call, *wrong]) == 1
        assert remedy in capsys.readouterr().err


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x"])
def test_a_curve_predictor_s_units_do_not_change_the_power_of_binary_curves(formula):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 20)
    x = rng.normal(size=(60, 3)) @ np.cos(np.pi * np.arange(3)[:, None] * t)
    y, found = 1.0 * (rng.random(x.shape) < 0.5), []
    for unit, origin in (1, 0), (10, 30 * (formula == "y ~ x")):
        data = cm.Curves.from_arrays({"y": y, "x": origin + unit * x}, t)
        pilot = cm.concurrent(formula, data, family="binomial")
        found.append(cm.power(pilot, "x", 16, 0.4 / unit, studies=60)["power"].item())
    assert 0.2 < found[0] < 0.98 and found[1] == pytest.approx(found[0], abs=0.03)
