"""The factor model's units, jackknife, remainders and knots."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import curvemix as cm
from curvemix.factor.gibbs.sampler import Sampler, State
from curvemix.factor.gibbs.scores import Conditional
from curvemix.factor.gibbs.sums import Sums
from curvemix.factor.jackknife import jackknife
from curvemix.factor.remainder import Remainder, find_remainder, integrate_out
from validation.calibration import factor_forecasts, forecasts
from validation.calibration.factor_null import SHORT, simulated
from validation.factor_prior import PriorStudy
from validation.factor_scenarios import Scenario

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")

T = np.linspace(0, 1, 20)


def short(data, formula="x + y ~ z", **options):
    return cm.factor_model(formula, data, **SHORT | {"n_components": 2} | options)


def labelled(codes, name="subject"):
    rng = np.random.default_rng(0)
    y = rng.standard_normal((30, 1))[codes] * np.cos(T) + rng.normal(0, 0.3, (len(codes), len(T)))
    return cm.Curves.from_arrays({"y": y}, T, covariates={name: codes})


def test_participants_are_found_by_name():
    data = simulated(np.random.default_rng(0), within=False)
    found, named, none = (short(data, group=group) for group in (None, "subject", False))
    pd.testing.assert_frame_equal(found.coef(), named.coef())
    assert found.n_components == (2, 2) and "found by its name" in found.summary()
    assert none.n_components == 2 and "taken as independent" in none.summary()
    assert found.coef()["df"].max() < 12 < 100 < none.contrast("z")["df"].min()
    unnamed = cm.Curves.from_covariates({"z": 1.0}, found.grid)
    assert np.isfinite(found.predict(unnamed)["se"]).all()
    with pytest.raises(cm.OptionError, match="group=False"):
        short(data, group=True)


def test_participants_with_few_repeats_are_units_without_factors():
    fit = short(labelled(np.r_[0, np.arange(20)]), "y", n_components=1)
    assert fit.n_components == 1 and "20 participants" in fit.summary()
    assert len(fit.model.jackknives[0].influence) == 20


def test_resemblance_in_any_channel_is_refused():
    table = Scenario(n=20, trials=5).table(0).rename(columns={"subject": "batch"})
    table["y"] = np.random.default_rng(0).standard_normal(len(table))
    with pytest.raises(cm.ModelError, match='group="batch"'):
        short(cm.Curves.from_long(table, "t", ["batch", "trial"]), "y + x")


@pytest.mark.parametrize("within", [False, True])
def test_bands_seldom_find_an_effect_that_is_not_there(within):
    found = []
    for seed in range(12):
        band = short(simulated(np.random.default_rng(seed), within)).contrast("z")
        clear = (band["band_lower"] > 0) | (band["band_upper"] < 0)
        found += list(clear.groupby(band["channel"]).any())
    # At 5%, more than 4 of 24 has a chance of 0.006.
    assert sum(found) <= 4


def test_bands_find_an_effect_whichever_times_are_reported():
    fit = cm.factor_model("x + y ~ arm", Scenario(arms=True).curves(0), n_components=2, **SHORT)
    band = fit.contrast("arm[T.b]")
    assert (band["band_lower"] > 0).any()
    some = fit.contrast("arm[T.b]", fit.grid[[7]])
    np.testing.assert_allclose(some["band_lower"], band["band_lower"].iloc[[7, 57]])


def test_the_jackknife_matches_refits_with_dense_matrices():
    study = PriorStudy(np.random.default_rng(0), 1, (1, 1), n=18, points=4, size=5)
    y, rows = study.values(study.unknowns()), study.rows[0, 1]
    within, between, penalty = np.diag(1 / np.arange(1, 6)), 0.5 * np.eye(5), np.arange(1, 16) / 9
    fit = jackknife(study.sums(y), 1, 0.3, within, between, penalty)
    informations, linears = [], []
    for curves in np.arange(18).reshape(6, 3):
        x = np.vstack([np.kron(study.x[:, i], rows[i]) for i in curves])
        shared, own = np.vstack(rows[curves]), rows[curves] @ within @ rows[curves].mT
        covariance = shared @ between @ shared.T + linalg.block_diag(*own) + 0.3 * np.eye(12)
        informations.append(x.T @ np.linalg.solve(covariance, x))
        linears.append(x.T @ np.linalg.solve(covariance, y[0, 1, curves].ravel()))
    total, linear = sum(informations) + np.diag(penalty), sum(linears)
    np.testing.assert_allclose(fit.coefficients, np.linalg.solve(total, linear), atol=1e-9)
    others = total - np.array(informations)
    refits = np.linalg.solve(others, (linear - np.array(linears))[..., None])[..., 0]
    np.testing.assert_allclose(fit.influence, fit.coefficients - refits, atol=1e-9)
    contrast = np.cos(np.arange(15))
    reach = np.linalg.solve(others, contrast)
    pulls = np.einsum("gab,gb->ga", informations, reach)
    gamma = np.diag(np.vecdot(pulls, reach)) - pulls @ np.linalg.solve(total, pulls.T)
    assert fit.df(contrast[None])[0] == pytest.approx(np.trace(gamma) ** 2 / (gamma**2).sum())


def test_a_level_held_by_one_participant_is_never_significant():
    rng, subject = np.random.default_rng(0), np.arange(40) // 5
    y = 5 * (subject == 0)[:, None] + rng.normal(0, 0.3, (8, 1))[subject]
    y = y + rng.normal(0, 0.3, (40, len(T)))
    covariates = {"subject": subject, "z": 1.0 * (subject == 0)}
    data = cm.Curves.from_arrays({"y": y}, T, covariates=covariates)
    assert (short(data, "y ~ z", n_components=1).contrast("z")["lower"] < 0).all()


def test_integrating_out_a_remainder_matches_dense_matrices():
    study = PriorStudy(np.random.default_rng(0), 1, (1,), n=3)
    y, own = study.values(study.unknowns()), Remainder(0.5 * np.eye(6) + 0.2, 0.4)
    sums, basis = integrate_out(study.sums(y), {1: own}), study.rows[0, 1, 2]
    both = np.column_stack([basis, y[0, 1, 2]])
    dense = both.T @ np.linalg.solve(np.eye(6) + basis @ own.covariance @ basis.T / 0.4, both)
    np.testing.assert_allclose(sums.grams[0, 1, ..., 2], dense[:6, :6], atol=1e-10)
    np.testing.assert_allclose(sums.products[0, 1, :, 2], dense[:6, 6], atol=1e-10)
    assert sums.squares[0, 1, 2] == pytest.approx(dense[6, 6])


def test_too_few_factors_leave_the_noise_and_the_variance_right():
    scenario = Scenario(n=300, points=30, noise_sd=(0.1, 0.1))
    fit = short(scenario.curves(0), "x + y", n_components=1, draws=100)
    np.testing.assert_allclose(fit.noise_sd_draws.mean(axis=(0, 1)), 0.1, 0.05)
    # A variance from 300 curves has an SD of 8%.
    np.testing.assert_allclose(np.diag(fit.covariance), np.diag(scenario.covariance(fit.grid)), 0.3)
    variance = fit.table().query("quantity == 'variance'")["estimate"]
    np.testing.assert_allclose(variance, np.diag(fit.covariance))
    np.testing.assert_allclose(fit.covariance_draws.mean(axis=(0, 1)), fit.covariance, atol=1e-12)


def test_a_common_grid_changes_only_the_algorithm(monkeypatch):
    problem = short(simulated(np.random.default_rng(0), True, 4, 3)).model.problem
    training = np.arange(12) // 3 != np.arange(2)[:, None]
    sampler = Sampler(
        problem.sums, problem.prior, (1, 2), 2, np.random.default_rng(0), True, training
    )
    state = State(*(part[:, 0] for part in sampler.start().run(3, 1)))

    def conditionals():
        own = replace(problem.sums)
        scores = Conditional(own, state.coefficients, state.variance, (1, 2))
        products = own.products[0, 0].T[..., None]
        left = find_remainder(own.curve_grams(0), products, own.squares[0, 0].sum(), 480)
        # Without its random part, a draw of the coefficients is their conditional mean.
        sampler.observe(own)
        regressors = sampler._regressors * training[:, None]
        linear = regressors[:, None] @ own.products.mT
        still, priors = SimpleNamespace(standard_normal=np.zeros), sampler._precisions()
        means = sampler._regression.draw(still, regressors, linear, priors, state.variance)
        found = scores.scores(np.random.default_rng(0)), scores.log_density(), left.covariance
        return own.common is None, (*found, *means)

    general, fast = conditionals()
    assert not general
    monkeypatch.setattr(Sums, "common", None)
    for ours, theirs in zip(fast, conditionals()[1], strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6, 1e-8)


def test_knots_follow_the_units_and_bands_widen_where_they_thin_out():
    rng = np.random.default_rng(0)
    t = rng.uniform(size=(150, 8)) * rng.exponential(size=(150, 1))
    y = rng.standard_normal((150, 1)) + rng.normal(0, 0.5, t.shape)
    table = pd.DataFrame({"curve": np.arange(1200) // 8, "t": t.ravel(), "y": y.ravel()})
    data = cm.Curves.from_long(table, "t", "curve")
    fit = short(data, "y", draws=200)
    assert "knots that follow the data" in fit.summary()
    assert np.diag(fit.covariance).max() < 3 * y.var()
    widths = fit.coef().eval("band_upper - band_lower")
    assert widths.iloc[-1] > widths.iloc[:25].max()
    assert "knots that follow" not in short(simulated(rng, False), basis=8).summary()


@pytest.mark.parametrize("options", [{}, {"basis": 8}, {"noise_sd": 0.2}])
def test_a_quiet_thin_end_gets_a_small_variance_and_no_limits(options):
    table = forecasts.simulated("fading", "4 of 100 ten times as long", np.random.default_rng(0))
    fit = short(forecasts.curves(table), "y", **options)
    found = fit.table([0.5, 6]).query("quantity == 'variance'")
    assert (found["estimate"] < 5 * forecasts.ALL_KERNELS["fading"](found["t"], found["t"])).all()
    assert list(found["estimable"]) == list(np.isfinite(found["upper"])) == [True, False]
    assert found["units"].iloc[1] <= 4 and "Fewer than 8 units" in fit.summary()


def test_a_sharp_peak_that_few_participants_share_stays_in_the_mean():
    rng, t, subject = np.random.default_rng(0), np.linspace(0, 1, 80), np.arange(60) // 10
    heights = rng.normal(5, 3, 6)[subject] + rng.standard_normal(60)
    y = np.outer(heights, np.exp(-(((t - 0.4) / 0.05) ** 2))) + rng.normal(0, 0.3, (60, 80))
    data = cm.Curves.from_arrays({"y": y}, t, covariates={"subject": subject})
    fit = short(data, "y", n_components=1, grid=t, draws=400)
    posterior = fit.model.combination(np.ones(1), t).mean(axis=(0, 1))
    for estimate in (fit.mean, posterior):
        np.testing.assert_allclose(estimate[0], y.mean(axis=0), atol=0.06 * heights.mean())


@pytest.mark.parametrize("level", [0, 5])
def test_many_factors_on_few_dense_curves_keep_the_variance(level):
    """A prior that adds scatter makes it too large. Factors that never turn shrink the first."""
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 120)
    lag = np.abs(t[:, None] - t) / 0.1
    covariance = (1 + lag) * np.exp(-lag) + level**2 + 0.02**2 * np.eye(len(t))
    y = rng.standard_normal((30, len(t))) @ np.linalg.cholesky(covariance).T
    fit = short(cm.Curves.from_arrays({"y": y}, t), "y", n_components=12, grid=t, draws=300)
    assert np.trace(fit.covariance) / y.var(axis=0, ddof=1).sum() == pytest.approx(1, abs=0.08)


def test_participants_may_differ_in_a_sharp_peak_that_also_varies_within_them():
    rng, t, who = np.random.default_rng(0), np.linspace(0, 1, 81), np.arange(140) // 20
    heights = 1.5 * rng.standard_normal(7)[who] + 2 * rng.standard_normal(140)
    y = np.outer(heights, np.exp(-(((t - 0.5) / 0.03) ** 2))) + rng.standard_normal((140, 1))
    y += rng.standard_normal((7, 1))[who] + 0.1 * rng.standard_normal(y.shape)
    data = cm.Curves.from_arrays({"y": y}, t, covariates={"subject": who})
    post, peak = short(data, "y", basis=50, warmup=60, draws=400), y[:, 40].reshape(7, 20)
    between = peak.mean(axis=1).var(ddof=1) - peak.var(axis=1, ddof=1).mean() / 20
    assert 0.7 < post.covariance_at([0.5], source="between")[0, 0] / between < 1.4


def test_the_mean_s_draws_count_participants():
    fit = short(simulated(np.random.default_rng(0), True), n_components=1, draws=2000)
    table = fit.table(level=0.9).query("quantity == 'mean'")
    limits = table[["lower", "upper"]].to_numpy().T.reshape(2, 2, -1)
    inside = (limits[0] < fit.mean_draws) & (fit.mean_draws < limits[1])
    np.testing.assert_allclose(inside.mean(axis=(0, 1)), 0.9, atol=0.03)
    np.testing.assert_allclose(fit.mean.ravel(), table["estimate"])
    by_subject = fit.design.data.flat("x").reshape(12, 10, -1).mean(axis=1)
    plain = by_subject.std(axis=0, ddof=1) / np.sqrt(12)
    assert table["se"][:40].mean() == pytest.approx(plain.mean(), rel=0.1)


def test_a_remainder_s_variance_is_as_uncertain_as_any_from_so_many_curves():
    fit = short(simulated(np.random.default_rng(0), False), group=False, draws=1000)
    variances = (fit.model.remainder_draws(0, fit.grid) ** 2).sum(axis=2)[0]
    np.testing.assert_allclose(
        variances.std(axis=0) / variances.mean(axis=0), (2 / 118) ** 0.5, 0.1
    )
    np.testing.assert_allclose(fit.scores.var(), fit.eigenvalues, 0.2)


def test_curves_with_a_long_thin_tail_are_forecast():
    rng, lengths = np.random.default_rng(0), "4 of 100 ten times as long"
    train, *others = (forecasts.simulated("rough", lengths, rng) for _ in range(7))
    test = pd.concat(own.assign(id=own["id"] + 100 * k) for k, own in enumerate(others))
    points, fit = factor_forecasts.forecast(train, test.reset_index(drop=True))
    assert "stationary process" in fit.summary()
    assert forecasts.variance_ratio(fit, train, "rough") < 3
    tail = points[points["t"] > 2]
    assert tail["y"].between(tail["lower"], tail["upper"]).mean() > 0.88
    assert (tail["y"] - tail["estimate"]).std() < (tail["y"] - tail["last"]).std()


def test_with_few_participants_their_variance_has_the_limits_of_a_chi_squared():
    rng, unit = np.random.default_rng(0), np.arange(60) // 10
    levels = 3 * rng.normal(size=6)
    y = levels[unit, None] + rng.normal(0, 0.2, (60, 1)) + rng.normal(0, 0.2, (60, 12))
    table = pd.DataFrame({"id": unit, "arm": unit % 2, "side": np.arange(60) % 2})
    data = cm.Curves.from_arrays({"y": y}, np.arange(12), table)
    fit = cm.factor_model("y ~ arm + side", data, n_components=1, draws=500)
    found = fit.table([5], 0.8, "between").set_index("quantity").loc["variance"]
    squares = 3 * y.reshape(3, 2, -1).mean(axis=2).var(axis=0).sum()
    expected = squares / stats.chi2.ppf([0.9, 0.1], 4)
    np.testing.assert_allclose([found["lower"], found["upper"]], expected, rtol=0.15)
    assert found["estimate"] == pytest.approx(fit.covariance_at([5], source="between").item())


def test_the_variance_between_participants_is_not_held_to_their_factors():
    rng, t, unit = np.random.default_rng(0), np.linspace(0, 1, 12), np.arange(48) // 8
    y = rng.normal(size=(6, 12)).cumsum(axis=1)[unit] + rng.normal(size=(48, 12)).cumsum(axis=1)
    data = cm.Curves.from_arrays({"y": y}, t, pd.DataFrame({"id": unit}))
    fit, y = short(data, "y", n_components=(1, 4)), y.reshape(6, 8, -1)
    between = y.mean(axis=1).var(axis=0, ddof=1) - y.var(axis=1, ddof=1).mean(axis=0) / 8
    found = np.diag(fit.covariance_at(None, source="between"))
    assert found.mean() == pytest.approx(between.mean(), rel=0.1)


def test_heavy_and_skewed_tails_widen_variances_limits_and_skew_bands():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 10)
    levels = stats.lognorm(0.8).ppf((np.arange(80) + 0.5) / 80)
    y = levels[:, None] + rng.normal(0, 0.1, (80, 10))
    fit = short(cm.Curves.from_arrays({"y": y}, t), "y", n_components=1, draws=300)
    mean, variance = (row for _, row in fit.table([0.5]).iterrows())
    error = ((levels - levels.mean()) ** 2).std() / np.sqrt(80)
    assert variance["se"] == pytest.approx(error, rel=0.1)
    assert variance["upper"] > variance["estimate"] + 2 * error
    for row in mean, fit.coef([0.5]).iloc[0]:
        assert row["band_upper"] - row["estimate"] > 1.1 * (row["estimate"] - row["band_lower"])


def test_forecasts_from_a_few_curves_cover():
    rng, t, held = np.random.default_rng(0), np.linspace(0, 1, 12), []
    root = np.linalg.cholesky(np.exp(-np.abs(t - t[:, None])) + 0.01 * np.eye(12))
    for _ in range(12):
        seen, new = np.split(rng.normal(size=(75, 12)) @ root.T, [15])
        data, early = (
            cm.Curves.from_arrays({"y": y}, t) for y in (seen, new + np.where(t < 0.5, 0, np.nan))
        )
        fit = cm.factor_model("y", data, n_components=5, chains=2, draws=50, warmup=20)
        found = fit.predict(early, noise=True).assign(y=new.ravel()).query("t > 0.5")
        held.append(found["y"].between(found["lower"], found["upper"]).mean())
    assert 0.91 < np.mean(held) < 0.99
