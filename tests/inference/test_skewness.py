"""Bands and tests allow for skewed curves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import curvemix as cm
from curvemix.inference.jackknife import Information
from curvemix.inference.skewness import Levels, skewed_quantile, units_skewness, without_skewness

T = np.linspace(0, 1, 12)


def lognormal(rng, n):
    """Curves whose mean is zero."""
    return np.exp(0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, len(T)))) - np.exp(0.5)


def fit(y, treated):
    table = pd.DataFrame({"x": (np.arange(len(y)) < treated) * 1.0})
    return cm.fosr("y ~ x", cm.Curves.from_arrays({"y": y}, T, table), basis=8)


def test_the_quantile_matches_that_of_simulated_t_statistics():
    samples = np.random.default_rng(0).gamma(4, size=(200_000, 100)) - 4
    t = samples.mean(axis=1) / stats.sem(samples, axis=1)
    usual, expected = stats.t.ppf(0.002, 99), np.quantile(t, 0.002)
    found = skewed_quantile(usual, 1 / np.sqrt(100))
    assert expected < usual - 0.25
    assert found == pytest.approx(expected, abs=0.08)


def test_only_the_long_tail_moves_and_the_move_can_be_undone():
    z, skewness = np.array([-3.0, 3, -3, 3]), np.array([0.4, 0.4, -0.4, -0.4])
    moved = skewed_quantile(z, skewness)
    assert (np.abs(moved) > 3).tolist() == [True, False, False, True]
    assert_allclose(without_skewness(moved, skewness), z)


def test_the_designs_factor_is_that_of_a_difference_of_means():
    x = np.column_stack([np.ones(20), np.arange(20) < 4])
    information = Information(x[:, None], np.ones((1, 20, 1, 1)), np.arange(20), 20)
    found = Levels(information, np.array([1.0, 0])).correlations(np.array([[0, 1.0]]))
    assert (found**3).sum() == pytest.approx((1 / 4**2 - 1 / 16**2) / (1 / 4 + 1 / 16) ** 1.5)


def test_a_window_that_lacks_a_group_has_equal_shares_and_not_rounding():
    x, seen = np.column_stack([np.ones(20), (np.arange(20) < 4) - 0.2]), np.ones((2, 20, 1, 1))
    seen[1, :4] = 0
    levels = Levels(Information(x[:, None], seen, np.arange(20), 20), np.array([1.0, 0]))
    whole, lacking = levels.shares(np.array([0, 1.0]))
    assert whole[:4].sum() == pytest.approx(0.8)
    assert np.ptp(lacking) == 0


def test_the_units_skewness_is_found_and_gaussian_noise_is_not():
    rng, kind = np.random.default_rng(0), np.repeat([0, 1], 200)
    values = np.hstack([rng.gamma(4, size=(500, 200)), rng.normal(size=(500, 200))])
    found = units_skewness(values - values.mean(axis=0), np.ones(500), kind)
    assert_allclose(found[:200], 1, atol=0.15)
    assert_allclose(found[200:], 0, atol=0.02)


def test_a_small_samples_skewness_is_not_too_low():
    values = np.random.default_rng(0).exponential(size=(20, 4000))
    arguments = values - values.mean(axis=0), np.ones(20), np.zeros(4000, int)
    assert units_skewness(*arguments, unbiased=False).mean() < 1.3
    assert units_skewness(*arguments).mean() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_small_groups_band_reaches_further_towards_the_long_tail(sign):
    y = sign * lognormal(np.random.default_rng(0), 200)
    unequal, equal = (fit(y, treated).contrast("x", T) for treated in (10, 100))
    lean = [(own.band_upper + own.band_lower) / 2 - own.estimate for own in (unequal, equal)]
    assert sign * (lean[0] / unequal.se).mean() > 0.5
    assert abs((lean[1] / equal.se).mean()) < 0.1


def test_paired_curves_get_the_band_and_the_test_of_their_differences():
    rng = np.random.default_rng(0)
    first, change = rng.normal(size=(25, len(T))), lognormal(rng, 25) - 0.3
    table = pd.DataFrame({"id": np.tile(np.arange(25), 2), "c": np.repeat([0.0, 1], 25)})
    pairs = cm.Curves.from_arrays({"y": np.vstack([first, first + change])}, T, table)
    paired = cm.fosr("y ~ c", pairs, basis=8, smoothing=0)
    alone = cm.fosr("y ~ 1", cm.Curves.from_arrays({"y": change}, T), basis=8, smoothing=0)
    found, expected = paired.contrast("c", T), alone.contrast("Intercept", T)
    assert ((found.band_upper + found.band_lower) / 2 > found.estimate).all()
    assert_allclose(found.band_upper, expected.band_upper, rtol=1e-4)
    assert paired.test("c").p_value == pytest.approx(alone.test("Intercept").p_value, abs=0.01)


def test_a_small_skewed_group_keeps_the_size_and_the_coverage():
    rng, missed, rejected = np.random.default_rng(0), 0, 0
    for _ in range(100):
        own = fit(lognormal(rng, 300), 15)
        table = own.contrast("x", T)
        missed += ((table.band_lower > 0) | (table.band_upper < 0)).any()
        rejected += own.test("x").p_value <= 0.05
    assert max(missed, rejected) <= stats.binom.isf(0.05, 100, 0.05)
