"""fpca and mfpca against the truth and against brute-force calculations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

import curvemix as cm
from curvemix.components.algebra import completion
from curvemix.components.algebra.blup import solve_each
from curvemix.components.algebra.bridges import Bridges, autocorrelation, lag_sums
from curvemix.components.algebra.completion import Gaps
from curvemix.components.algebra.holes import few_holes
from curvemix.components.algebra.on_grid import MaskedGrams
from tests.component_cases import drop_out, sines, study, two_levels
from tests.components.test_components_thinning import curves as long_curves
from tests.components.test_components_thinning import draw

METHODS = ["face", "moments", "likelihood"]


def realised(scores):
    return np.linalg.eigvalsh(np.cov(scores.T))[::-1]


@pytest.mark.parametrize("t", [8, 50, 200, 1440, np.linspace(0, 1, 80) ** 2], ids=np.size)
def test_any_grid_gives_the_same_eigenvalues_and_the_noise(t):
    s = study(t=t, noise=0.2)
    fit = cm.fpca("y", s.curves())
    assert (fit.method, fit.n_components) == ("face", 2)
    assert_allclose(fit.eigenvalues, realised(s.within), rtol=0.04)
    # Four standard errors of a variance.
    assert fit.noise_variance == pytest.approx(0.04, rel=4 * np.sqrt(2 / (0.75 * s.y.size)))
    products = fit.eigenfunctions[:, None] * fit.eigenfunctions
    assert_allclose(np.trapezoid(products, fit.grid), np.eye(2), atol=1e-10)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_noiseless_curves_are_reproduced(missing):
    s = two_levels(noise=0, missing=missing)
    fit = cm.mfpca("y", s.curves(), group="subject", pve=1)
    assert fit.noise_variance < 1e-5
    assert_allclose(fit.predict()["estimate"], s.truth.ravel(), atol=5e-3)


@pytest.mark.parametrize("width", [2, 12])
def test_a_weak_sharp_component_of_a_day_keeps_its_height(width):
    s, minutes = study(t=1440, noise=0.1), np.arange(1440.0)
    peak = np.exp(-0.5 * ((minutes - 720) / width) ** 2)
    heights = 3 * np.random.default_rng(1).standard_normal((len(s.y), 1))
    fit = cm.fpca("y", s.curves(s.y + heights * peak, minutes))
    variance = np.var(s.truth + heights * peak, axis=0, ddof=1)
    assert fit.covariance_at([720])[0, 0] == pytest.approx(variance[720], rel=0.05)
    assert fit.noise_variance == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize("gaps", ["few", "random", "dropout"])
def test_gaps_leave_both_covariances_close_to_those_of_the_complete_curves(gaps):
    s = two_levels((1, 2, 3, 5) * 30, noise=0.1)
    lost = np.random.default_rng(1).random(s.y.shape) < (0.4 if gaps == "random" else 0.02)
    y = drop_out(s.y) if gaps == "dropout" else np.where(lost, np.nan, s.y)
    whole, fit = (cm.mfpca("y", s.curves(v), group="subject") for v in (s.y, y))
    assert fit.method == "face"
    for ours, full in (fit.between, whole.between), (fit.within, whole.within):
        error = np.linalg.norm(ours.covariance - full.covariance) / np.linalg.norm(full.covariance)
        assert error < 0.04
    assert fit.noise_variance == pytest.approx(0.01, rel=0.06)


def stationary_curves(n, scale, noise):
    """Matern curves of variance 1, which have dozens of components, and their times."""
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 60)
    lag = np.abs(t[:, None] - t) / scale
    y = rng.standard_normal((n, len(t))) @ np.linalg.cholesky((1 + lag) * np.exp(-lag)).T
    return y + noise * rng.standard_normal(y.shape), t


@pytest.mark.parametrize("scale", [0.03, 0.15])
def test_variances_stay_near_the_truth_where_dropout_leaves_four_curves(scale):
    y, t = stationary_curves(200, scale, 0.02)
    y[4:][t > np.linspace(0.4, 0.9, 196)[:, None]] = np.nan
    variances = np.diag(cm.fpca("y", cm.Curves.from_arrays({"y": y}, t)).covariance)
    assert 1 / 3 < variances.min() < variances.max() < 3


def test_a_peak_that_all_curves_show_does_not_raise_the_variance_of_a_thin_end():
    y, t = stationary_curves(400, 0.03, 0.02)
    y += np.random.default_rng(1).normal(0, 8, (400, 1)) * np.exp(-(((t - 0.3) / 0.15) ** 2))
    y[2:][t > np.linspace(0.65, 0.8, 398)[:, None]] = np.nan
    variances = np.diag(cm.fpca("y", cm.Curves.from_arrays({"y": y}, t)).covariance)[t > 0.8]
    assert 1 / 3 < variances.min() < variances.max() < 3


@pytest.mark.parametrize(("left", "n"), [(4, 40), (10, 100), (20, 400)])
def test_the_variance_of_fading_curves_does_not_run_away_after_dropout(left, n):
    t = np.linspace(0, 3, 30)
    sd = 0.2 + 1 / (1 + t**3)
    truth = np.outer(sd, sd) * (1 + np.exp(-abs(t[:, None] - t))) / 2
    for rng in map(np.random.default_rng, range(3)):
        y = rng.multivariate_normal(0 * t, truth + 0.04 * np.eye(30), n)
        y[left:, 20:] = np.nan
        variances = np.diag(cm.fpca("y", cm.Curves.from_arrays({"y": y}, t)).covariance)
        assert variances[20:].max() < variances[0]


def test_where_a_dozen_curves_remain_low_rank_tails_are_forecast_to_within_the_noise():
    t, errors = np.linspace(0, 1, 60), []
    shapes = np.array([np.ones(60), np.cos(np.pi * t), 0.5 * np.sin(2 * np.pi * t)])
    for rng in map(np.random.default_rng, range(21)):
        truth = rng.standard_normal((200, 3)) @ shapes
        y = truth + 0.1 * rng.standard_normal(truth.shape)
        y[12:][t > rng.uniform(0.5, 0.75, (188, 1))] = np.nan
        fitted = cm.fpca("y", cm.Curves.from_arrays({"y": y}, t))
        fitted = fitted.predict(grid=t, conditional=True)["estimate"]
        errors.append(np.mean((fitted - truth.ravel())[np.isnan(y).ravel()] ** 2))
    assert np.median(errors) < 0.1**2


@pytest.mark.parametrize("share", [0.02, 0.5])
def test_cross_products_over_masked_times(share):
    rng = np.random.default_rng(0)
    functions, mask = rng.standard_normal((200, 3)), rng.random((8, 200)) < share
    mask[0], mask[1], mask[2, :30], mask[3, 150:] = False, True, True, True
    expected = np.einsum("nt,ta,tb->nab", mask, functions, functions)
    assert_allclose(MaskedGrams(functions)(mask), expected, atol=1e-11)


def test_moments_stay_sane_where_four_curves_go_on():
    fit = cm.fpca("y", long_curves(draw(seed=2)), method="moments")
    assert np.diag(fit.covariance).max() < 3
    assert np.diag(cm.fpca("y", fit.design.data, method="moments", basis=10).covariance).max() > 3


def test_the_noise_of_moments_is_the_likeliest_given_the_covariance():
    s = study(t=20, noise=0.1, missing=0.7)
    fit = cm.fpca("y", s.curves(), method="moments")

    def deviance(noise):
        covariance, total = fit.covariance + noise * np.eye(20), 0
        for residuals in s.y - fit.mean:
            seen = ~np.isnan(residuals)
            own, residuals = covariance[np.ix_(seen, seen)], residuals[seen]
            total += np.linalg.slogdet(own)[1] + residuals @ np.linalg.solve(own, residuals)
        return total

    assert np.argmin([deviance(f * fit.noise_variance) for f in (0.99, 1, 1.01)]) == 1


def test_gaps_are_bridged_by_their_ends_as_far_as_those_correlate():
    nan, correlation = np.nan, 0.5 ** np.arange(6)
    y = np.array([[nan, 2, nan, nan, 8], [1, 1, 1, 1, 1], [3, 4, 4, nan, nan], [nan, 6, 0, 0, 0]])
    guess, unexplained = Bridges.find(np.nan_to_num(y), np.isnan(y)).guess(correlation)
    assert_allclose(guess.toarray()[np.isnan(y)], [1, 4 / 3, 17 / 6, 2, 1, 3])
    inner = 1 - (2 / 3 + 1 / 6) ** 2
    assert_allclose(unexplained, [0, 0, inner, inner, 0.75], atol=1e-12)


def test_the_autocorrelation_uses_observed_pairs_alone():
    y = np.outer([1, -2, 3], (-1.0) ** np.arange(9))
    missing = np.random.default_rng(0).random(y.shape) < 0.3
    correlation = autocorrelation(lag_sums(y * ~missing, missing), 9)
    assert_allclose(correlation[[0, 1, 2, 4]], [1, -1, 1, 1])


@pytest.mark.parametrize("most_holes", [0, 3, 9])
@pytest.mark.parametrize("local", [False, True])
def test_expected_sums_over_gaps_equal_the_gaussian_conditional(local, most_holes, monkeypatch):
    monkeypatch.setattr(
        completion,
        "few_holes",
        lambda codes, lost, _, cells: few_holes(codes, lost, most_holes, cells),
    )
    rng = np.random.default_rng(0)
    n_times, size, codes, noise = 9, 6, np.array([0, 1, 0, 2, 1, 0]), 0.2
    modes = np.linalg.qr(rng.standard_normal((n_times, size)))[0] * np.sqrt(n_times)
    loadings, mean = rng.standard_normal((size, 4)), rng.standard_normal((1, size))
    missing = rng.random((6, n_times)) < 0.5
    missing[:, 0] = True
    if local:
        # Groups of two curves and tiles of two times, which each see a corner of the basis.
        monkeypatch.setattr(completion, "_TILE", 2)
        monkeypatch.setattr(completion, "_WORK_CELLS", 1)
        modes = block_diag(*np.linalg.qr(rng.standard_normal((3, 3, 2)))[0]) * np.sqrt(n_times)
        missing = np.abs(np.arange(n_times) - np.array([[8], [1], [6], [4], [20], [3]])) < 2
    y = np.where(missing, 0, rng.standard_normal(missing.shape))
    gaps = Gaps(y @ modes / n_times, (y**2).sum(), missing, codes, modes, np.eye(size))
    got = gaps.expect(np.ones((6, 1)), mean, loadings, 2, noise)

    shared, own = modes @ loadings[:, :2], modes @ loadings[:, 2:]
    same, seen = codes[:, None] == codes, ~missing.ravel()
    prior = np.kron(same, shared @ shared.T) + np.kron(np.eye(6), own @ own.T)
    prior += noise * np.eye(y.size)
    gain = np.linalg.solve(prior[np.ix_(seen, seen)], prior[seen]).T
    centre = np.tile(modes @ mean[0], 6)
    filled = centre + gain @ (y.ravel() - centre)[seen]
    doubt = prior - gain @ prior[seen]
    blocks = np.einsum("ta,itjs,sb->ijab", modes, doubt.reshape(6, 9, 6, 9), modes) / n_times**2
    sizes = same.sum(axis=1)
    assert_allclose(got.coefficients, filled.reshape(6, -1) @ modes / n_times)
    assert_allclose(got.within, np.tensordot(np.eye(6) - same / sizes, blocks))
    assert_allclose(got.means, np.tensordot(same / (sizes * (sizes + 1)), blocks))
    inside = (got.coefficients**2).sum() + np.einsum("iiaa", blocks)
    assert got.beyond == pytest.approx((filled @ filled + np.trace(doubt)) / n_times - inside)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("missing", [0, 0.08, 0.3])
def test_scores_and_curves_are_joint_predictions_from_the_full_covariances(method, missing):
    s = two_levels(t=15, missing=missing, noise=0.6)
    fit = cm.mfpca("y", s.curves(), group="subject", method=method, n_components=1)
    table = fit.predict(conditional=True)
    for subject in (0, 3):
        rows = np.flatnonzero(s.subject == subject)
        count, residuals = len(rows), (s.y[rows] - fit.mean).ravel()
        seen = ~np.isnan(residuals)
        signal = np.kron(np.ones((count, count)), fit.between.covariance)
        signal += np.kron(np.eye(count), fit.within.covariance)
        inverse = np.linalg.inv(
            signal[np.ix_(seen, seen)] + fit.noise_variance * np.eye(seen.sum())
        )
        functions = np.vstack(
            [
                np.tile(fit.between.eigenfunctions, count),
                block_diag(*[fit.within.eigenfunctions] * count),
            ]
        )
        variances = np.r_[fit.between.eigenvalues, np.repeat(fit.within.eigenvalues, count)]
        cross = variances[:, None] * functions[:, seen]
        scores = cross @ inverse @ residuals[seen]
        assert_allclose(
            np.r_[fit.between.scores.loc[subject], fit.within.scores["PC1"][rows]], scores
        )
        se = np.r_[fit.between.score_se.loc[subject], fit.within.score_se["PC1"][rows]]
        assert_allclose(se**2, variances - np.diag(cross @ inverse @ cross.T))
        mine = table[table["curve"].isin(rows)]
        assert_allclose(mine["estimate"], np.tile(fit.mean, count) + scores @ functions)
        omitted = signal[:, seen] @ inverse @ residuals[seen] - scores @ functions
        doubt = np.diag(signal - signal[:, seen] @ inverse @ signal[seen])
        assert_allclose(mine["se"] ** 2, doubt + omitted**2, rtol=1e-6)


def test_bands_cover_curves_drawn_from_the_fitted_model():
    fit = cm.mfpca("y", two_levels().curves(), group="subject", pve=1)
    new, rng = two_levels((1, 2) * 500, missing=0.85, seed=1), np.random.default_rng(2)
    between, within = (
        rng.multivariate_normal(np.zeros(50), level.covariance, 1500)
        for level in (fit.between, fit.within)
    )
    truth = fit.mean + between[new.subject] + within
    table = fit.predict(new.curves(truth + new.y - new.truth), conditional=True)
    truth = truth.ravel()
    assert 0.93 < ((table["lower"] < truth) & (truth < table["upper"])).mean() < 0.97
    inside = (table["band_lower"] < truth) & (truth < table["band_upper"])
    assert 0.92 < inside.groupby(table["curve"]).all().mean() < 0.99


def test_new_curves_at_their_own_times():
    fit = cm.fpca("y", study(noise=0.05).curves())
    t = np.sort(np.random.default_rng(0).random((30, 12)), axis=1)
    new = study((1,) * 30, t, noise=0.05, seed=1)
    assert_allclose(fit.predict(new.curves())["estimate"], new.truth.ravel(), atol=0.15)
    table = fit.predict(new.curves(), grid=[0.7, 0.2])
    truth = 1 + np.array([0.49, 0.04]) + new.within @ sines(np.array([0.7, 0.2]), [2, 4]).T
    assert_allclose(table["estimate"], truth.ravel(), atol=0.25)
    assert fit.transform(new.curves()).shape == fit.transform_se(new.curves()).shape == (30, 2)


@pytest.mark.parametrize("method", ["face", "moments"])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_units_origin_and_order_do_not_matter(method, missing):
    s = two_levels(missing=missing, t=30, noise=0.6)
    order = np.random.default_rng(0).permutation(len(s.y))

    def fitted(data):
        return cm.mfpca("y ~ condition", data, group="subject", method=method)

    fit, other = fitted(s.curves()), fitted(s.curves(1e-4 * s.y + 1, 1000 * s.t + 5e4, order))
    assert_array_equal(fit.within.scores, fitted(s.curves()).within.scores)
    assert_allclose(other.between.eigenvalues, 1e-5 * fit.between.eigenvalues, rtol=1e-4)
    assert_allclose(1e4 * (other.mean - 1), fit.mean, atol=1e-4)
    assert other.noise_variance == pytest.approx(1e-8 * fit.noise_variance, rel=1e-4)
    assert_allclose(other.within.scores / 1e-5**0.5, fit.within.scores.iloc[order], atol=1e-3)
    assert_allclose(other.between.scores.sort_index() / 1e-5**0.5, fit.between.scores, atol=1e-3)


@pytest.mark.parametrize("method", ["face", "moments"])
@pytest.mark.parametrize("formula", ["y ~ condition", "y ~ const(condition)"])
def test_covariates_go_into_the_mean(method, formula):
    s = study(noise=0.6)
    shifted = s.y + 5 * (np.arange(len(s.y)) % 2)[:, None]
    plain, fit = (cm.fpca(formula, s.curves(y), method=method) for y in (s.y, shifted))
    assert_allclose(fit.eigenvalues, plain.eigenvalues, rtol=1e-4)
    assert_allclose(fit.mean, plain.mean + 2.5, atol=1e-3)
    assert_allclose(
        fit.coef()["estimate"] - plain.coef()["estimate"], np.repeat([0, 5], 50), atol=1e-3
    )


def test_participant_weights_stop_one_participant_from_dominating():
    s = two_levels((150, *[3] * 40), t=20, noise=0.6)
    y = s.y + 3 * (s.subject == 0)[:, None]
    truth = np.mean([y[s.subject == i].mean() for i in range(41)])
    fit = cm.mfpca("y", s.curves(y), group="subject", method="moments", weights="participant")
    assert fit.mean.mean() == pytest.approx(truth, abs=1e-6)
    assert abs(y.mean() - truth) > 1
    assert fit.within.eigenvalues[0] == pytest.approx(1, abs=0.4)
    assert all(0 <= repair < 0.1 for repair in fit.model.details.repairs)


def test_a_failed_system_spoils_no_other():
    grams = np.ones((3, 1, 1, 1)) * np.array([1.0, -5.0, 3.0])[:, None, None, None]
    assert_allclose(solve_each(grams, np.ones((3, 1, 1)), 0, 1.0).mean.ravel(), [0.5, np.nan, 0.25])


def test_bootstrap_spread_is_that_of_sampling_participants():
    fit = cm.mfpca("y", two_levels((4,) * 100, t=15).curves(), group="subject")
    draws = fit.bootstrap(100)
    table = draws.eigenvalues()
    theory = table["estimate"] * np.sqrt(2 / np.where(table["level"] == "between", 100, 300))
    assert_allclose(table["se"], theory, rtol=0.35)
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    curves = draws.eigenfunctions()
    assert (curves["band_lower"] <= curves["lower"]).all()
    assert 0.02 < curves["se"].mean() < 0.25
    assert_array_equal(*(fit.bootstrap(3).eigenvalue_draws["within"] for _ in range(2)))
