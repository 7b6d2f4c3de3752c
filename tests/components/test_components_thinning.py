"""Components and forecasts of curves of which only a few are long."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import curvemix as cm
from curvemix.components.fit_error import error_root
from curvemix.components.reduced_rank import ranks, thinning
from curvemix.components.reduced_rank.profile import Elimination, Posterior, padded
from curvemix.linalg.batched import matrix_roots


def rough(s, t):
    return 0.5 + 0.5 * np.exp(-abs(s - t))


def waves(s, t):
    return 1 + np.sin(3 * s) * np.sin(3 * t)


def draw(kernel=rough, n=100, long=4, seed=0, noise=0.2):
    """The first `long` curves last ten times as long as the others."""
    random = np.random.default_rng(seed)
    spans = random.uniform(0.5, 1.5, n) * np.where(np.arange(n) < long, 10, 1)
    t = spans[:, None] * random.random((n, 40))
    covariances = kernel(t[:, :, None], t[:, None]) + noise**2 * np.eye(40)
    y = np.log1p(2 * t) + (np.linalg.cholesky(covariances) @ random.normal(size=(n, 40, 1)))[..., 0]
    seen = np.arange(40) < 8 * spans[:, None] ** 0.6
    return pd.DataFrame({"id": np.nonzero(seen)[0], "t": t[seen], "y": y[seen]})


def curves(table):
    return cm.Curves.from_long(table, time="t", curve="id")


@pytest.fixture(scope="module")
def fit():
    return cm.fpca("y", curves(draw()))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("kernel", [rough, waves])
def test_variance_and_mean_stay_sane_at_a_thin_end(kernel, direction):
    table = draw(kernel)
    found = cm.fpca("y", curves(table.assign(t=direction * table["t"])))
    t = direction * found.grid
    assert np.diag(found.covariance).max() < 3 * kernel(t, t).max()
    assert np.abs(found.mean - np.log1p(2 * t)).max() < 3 * kernel(t, t).max() ** 0.5


def fading(s, t):
    return rough(s, t) * (0.15 + np.exp(-(s**2) / 4)) * (0.15 + np.exp(-(t**2) / 4))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_quiet_thin_end_gets_a_small_variance(direction):
    table = draw(fading, noise=0.05)
    data = curves(table.assign(t=direction * table["t"], x=table["id"] % 2))
    found = cm.fpca("y ~ const(x)", data)
    t = direction * found.grid
    assert (np.diag(found.covariance) < 5 * fading(t, t)).all()
    assert (np.abs(found.mean - np.log1p(2 * t)) < 2 * fading(t, t) ** 0.5 + 0.1).all()
    assert np.ptp(found.coef().query("term != 'Intercept'")["estimate"]) < 1e-9


def test_roughness_that_splines_miss_does_not_inflate_a_growing_variance():
    def growing(s, t):
        return rough(s, t) * np.sqrt((0.1 + s**1.5) * (0.1 + t**1.5))

    for seed in range(4):
        table = draw(growing, seed=seed)
        largest = np.diag(cm.fpca("y", curves(table)).covariance).max()
        assert largest < np.ptp(table["y"]) ** 2 / 2


def dropouts(kernel, seed):
    """Forty curves, of which four reach the last ten of 30 times; and their hidden values."""
    random, t = np.random.default_rng(seed), np.linspace(0, 3, 30)
    y = random.multivariate_normal(0 * t, kernel(t[:, None], t) + 0.04 * np.eye(30), 40)
    hidden = np.arange(30) >= np.where(np.arange(40) < 4, 30, 20)[:, None]
    data = cm.Curves.from_arrays({"y": np.where(hidden, np.nan, y)}, t)
    return data, np.where(hidden, y, np.nan).ravel()


@pytest.mark.parametrize("method", ["face", "likelihood", "moments"])
def test_a_thin_end_is_counted_named_and_shaded(method):
    found = cm.fpca("y", dropouts(rough, 0)[0], method=method)
    table = found.table()
    assert list(table["units"]) == [40] * 20 + [4] * 10
    np.testing.assert_allclose(table["variance"], np.diag(found.covariance))
    for name in "mean", "coefficients", "eigenfunctions":
        assert list(found.tables()[name]["estimable"][:30]) == [True] * 20 + [False] * 10
    assert "as few as 4, reach t = 2.069 to 3." in " ".join(found.summary().split())
    for kind in "components", "covariance":
        assert "Too few units" in [text.get_text() for text in found.plot(kind).legends[0].texts]


def test_times_that_no_curve_reaches_are_marked():
    random, t = np.random.default_rng(0), np.arange(20.0)
    y, z = random.normal(size=(2, 40, 1)) + 0.2 * random.normal(size=(2, 40, 20))
    y[:, :10] = z[:, 10:] = np.nan
    data = cm.Curves.from_arrays({"y": y, "z": z}, t)
    found = cm.fpca("z", data)
    assert list(found.table()["units"]) == [40] * 10 + [0] * 10
    assert "as few as 0, reach t = 10 to 19." in " ".join(found.summary().split())
    with pytest.warns(cm.FitWarning, match="not mixed"):
        both = cm.factor_model("y + z", data, chains=2, draws=20, warmup=20)
    table = both.table([3, 15])
    assert list(table["units"]) == [0, 40, 40, 0] * 2 + [0, 0]
    assert list(np.isfinite(table["upper"])) == list(table["units"] > 0)
    both.plot()


def test_participants_are_counted_and_sparse_curves_are_not_thin():
    table = two_components(np.random.default_rng(0).random((120, 5)), 30, 1)
    found = cm.mfpca("y", curves(table), group="subject")
    assert found.table()["units"].max() == 30 and found.table()["estimable"].all()
    assert "Fewer than" not in found.summary()


def test_a_steady_process_keeps_the_degrees_of_freedom_of_all_the_curves():
    table = cm.fpca("y", curves(draw())).predict(grid=[0.5, 6])
    assert (table["upper"] - table["estimate"] < 2.1 * table["se"]).all()


def test_limits_cover_where_four_curves_show_a_growing_variance():
    def growing(s, t):
        return rough(s, t) * np.sqrt((1 + 4 * s / 3) * (1 + 4 * t / 3))

    held = []
    for seed in range(10):
        data, hidden = dropouts(growing, seed)
        table = cm.fpca("y", data).predict(noise=True).assign(y=hidden).dropna()
        held.append(table["y"].between(table["lower"], table["upper"]).mean())
        assert (table["upper"] - table["estimate"] > 2.3 * table["se"]).all()
    assert np.mean(held) > 0.92


@pytest.mark.parametrize("basis", [4, 8, 25])
def test_a_given_basis_is_protected_too(basis):
    assert np.diag(cm.fpca("y", curves(draw()), basis=basis).covariance).max() < 3


def test_two_levels_stay_sane_and_apart():
    table = draw().assign(subject=lambda rows: rows["id"] % 33)
    table["y"] += np.random.default_rng(1).normal(size=33)[table["subject"]]
    found = cm.mfpca("y", curves(table), group="subject")
    for level in found.levels.values():
        assert (np.abs(np.log(np.diag(level.covariance))) < np.log(3)).all()
    assert np.isfinite(found.predict(noise=True)["se"]).all()


def test_forecasts_cover_and_beat_the_last_value(fit):
    table = draw(n=600, long=24, seed=1).sort_values(["id", "t"]).query(f"t < {fit.grid[-1]}")
    late = table.groupby("id").cumcount() >= table.groupby("id")["t"].transform("size") / 2
    early = table["y"].mask(late)
    points = table.assign(last=early.groupby(table["id"]).ffill())[late]
    points = points.merge(fit.predict(curves(table.assign(y=early)), noise=True), on=["id", "t"])
    assert 0.92 < points["y"].between(points["lower"], points["upper"]).mean() < 0.98
    assert linalg.norm(points["y"] - points["estimate"]) < linalg.norm(points["y"] - points["last"])


def test_a_forecast_is_the_gaussian_conditional(fit):
    new, at = pd.DataFrame({"id": 0, "t": [0.1, 0.4, 0.9], "y": [1.0, 0.2, 2.0]}), [0.5, 2, 8]
    t = np.r_[new["t"], at]
    joint, mean = fit.covariance_at(t) + fit.noise_variance * np.eye(6), fit.mean_at(t)
    gain = linalg.solve(joint[:3, :3], joint[:3, 3:]).T
    known = fit.predict(curves(new), grid=at, conditional=True, noise=True)
    np.testing.assert_allclose(known["estimate"], mean[3:] + gain @ (new["y"] - mean[:3]))
    np.testing.assert_allclose(known["se"] ** 2, np.diag(joint[3:, 3:] - gain @ joint[:3, 3:]))


def test_the_fit_errs_most_where_the_curves_are_few(fit):
    many, few = (error_root(fit.model, np.array([0.5, 8])) ** 2).sum(axis=1)
    assert 0 < 2 * many < few


@pytest.mark.parametrize("method", ["face", "likelihood", "moments"])
def test_noise_adds_its_variance_to_the_limits(method):
    found = cm.fpca("y", cm.simulate.fosr(n_points=20).data, method=method)
    plain, noisy = found.predict(), found.predict(noise=True)
    np.testing.assert_array_equal(noisy["estimate"], plain["estimate"])
    np.testing.assert_allclose(noisy["se"] ** 2, plain["se"] ** 2 + found.noise_variance)
    assert (noisy["band_upper"] > noisy["upper"]).all()


def test_the_process_has_the_exact_deviance_and_gradient(monkeypatch):
    calls, refit = [], thinning.refit
    monkeypatch.setattr(thinning, "refit", lambda *own: calls.append(own) or refit(*own))
    cm.mfpca("y", curves(draw(waves).assign(subject=lambda r: r["id"] // 2)), group="subject")
    start, problem, parts, levels, mean = calls[1]
    spread = np.exp(np.sin(start.times) / 5)
    start = replace(start, parameters=start.parameters + np.sin(np.arange(5)) / 5, spread=spread)
    root = matrix_roots(start.covariance).T
    whole = Elimination(problem.sums, padded(levels[0].loadings, len(root)), root)
    mean = Posterior(problem, whole, mean.smoothing)
    deviance = thinning.Deviance(problem, parts, levels, mean)

    def at(step):
        return deviance(replace(start, parameters=start.parameters + step))

    assert at(0)[0] == pytest.approx(mean.value)
    slopes = [(at(step)[0] - at(-step)[0]) / 2e-4 for step in 1e-4 * np.eye(5)]
    np.testing.assert_allclose(at(0)[1], slopes, rtol=1e-4)


def two_components(t, n, seed):
    """Curves at the (curve, point) times `t`, with eigenvalues 1 and 0.5 on [0, 1]."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(2, n, 1)).repeat(len(t) // n, axis=1)
    y = z[0] + z[1] * np.cos(np.pi * t) + 0.3 * random.normal(size=t.shape)
    ids = np.arange(len(t)).repeat(t.shape[1])
    return pd.DataFrame({"id": ids, "t": t.ravel(), "y": y.ravel(), "subject": ids * n // len(t)})


def test_the_process_leaves_a_smooth_component_whole():
    t = np.random.default_rng(0).uniform(0, 0.6, (400, 6))
    found = cm.fpca("y", curves(two_components(np.where(t > 0.3, t + 0.4, t), 400, 1)))
    np.testing.assert_allclose(found.eigenvalues, [1, 0.5], rtol=0.2)


def test_a_second_between_component_survives_dropout():
    random = np.random.default_rng(0)
    t = random.random((600, 5)) * np.minimum(0.1 + random.exponential(0.3, (600, 1)), 1)
    found = cm.mfpca("y", curves(two_components(t, 200, 1)), group="subject")
    np.testing.assert_allclose(found.between.eigenvalues[:2], [1, 0.5], rtol=0.3)


def test_eigenfunctions_describe_the_times_that_many_reach(fit):
    squares = fit.eigenfunctions**2
    np.testing.assert_allclose(np.trapezoid(squares, fit.grid), 1)
    # Four curves of the hundred go on for nine tenths of the time.
    assert (np.trapezoid(squares * (fit.grid > 3), fit.grid)[1:] < 0.25).all()
    assert (fit.scores.std()[:3] > 0.7 * np.sqrt(fit.eigenvalues[:3])).all()


def test_the_modes_diagonalise_the_penalty_and_components_level_off(fit):
    modes, details = fit.model.basis, fit.model.details
    np.testing.assert_allclose(modes.penalty, np.diag(details.mean_roughness), atol=1e-6)
    leading = modes.evaluate(np.array([5.0, 9.0]))[:, : len(details.roughness)]
    np.testing.assert_allclose(leading[0], leading[1], atol=1e-9)


def test_units_do_not_matter(fit):
    table = draw()
    other = cm.fpca("y", curves(table.assign(t=100 * table["t"] + 5, y=1e-3 * table["y"] + 7)))
    np.testing.assert_allclose(1e6 * other.covariance, fit.covariance, atol=1e-4)


def test_options_and_the_bootstrap_keep_their_meaning(fit):
    data = curves(draw())
    one = cm.fpca("y", data, n_components=1)
    drawn = one.predict(grid=one.grid, conditional=True)["estimate"].to_numpy()
    np.testing.assert_allclose(
        drawn.reshape(100, -1), one.mean + one.scores.to_numpy() @ one.eigenfunctions, atol=1e-9
    )
    assert "Process" in fit.model.facts
    draws = one.bootstrap(draws=10, n_jobs=1).eigenvalue_draws["curve"]
    assert np.median(draws) == pytest.approx(one.eigenvalues[0], rel=0.5)


def test_noiseless_lines_are_fitted():
    table, z = draw(), np.random.default_rng(2).normal(size=(2, 100))
    table["y"] = z[0, table["id"]] + z[1, table["id"]] * table["t"]
    assert cm.fpca("y", curves(table)).noise_variance < 1e-4 * table["y"].var()


def test_the_search_leaves_a_worse_optimum(monkeypatch):
    def criteria():
        fits = (
            cm.fpca("y", curves(draw(seed=seed)), basis=cm.Fourier(7, period=30))
            for seed in range(20)
        )
        return np.array([found.model.details.criterion for found in fits])

    restarted = criteria()
    monkeypatch.setattr(ranks, "_restarted", lambda solution, _: solution)
    gains = criteria() - restarted
    assert gains.min() > -1e-6
    assert gains.max() > 1


def test_dense_rough_curves_of_unequal_lengths_keep_their_variance():
    """They are stationary, with a variance of 1, and have almost no noise."""
    random, n = np.random.default_rng(0), 60
    t = random.uniform(0, 4, (n, 200))
    seen = t < random.lognormal(0, 0.55, (n, 1))
    angles = 4 * random.standard_t(4, (n, 1, 60)) * t[..., None]
    angles += random.uniform(0, 2 * np.pi, (n, 1, 60))
    y = np.cos(angles).sum(axis=2) / 30**0.5 + 0.02 * random.normal(size=t.shape)
    table = pd.DataFrame({"id": np.nonzero(seen)[0], "t": t[seen], "y": y[seen]})
    variance = cm.fpca("y", curves(table), basis=30).table()["variance"]
    assert variance.between(1 / 2, 2).all()
