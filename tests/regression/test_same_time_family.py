"""Curve predictors of binary and count curves have their effect at the same time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import curvemix as cm

T = np.linspace(0, 1, 12)
COSINES = np.cos(np.pi * np.arange(4)[:, None] * T) / (1 + np.arange(4))[:, None]
FORMULA = "y ~ x + (1 | id)"


def parts(n, seed=0):
    """For two trials each: the generator, x, its slow half, and the participants' curves."""
    random = np.random.default_rng(seed)
    drive, own = (random.normal(size=(size, 4)) @ COSINES for size in (2 * n, n))
    x = drive + random.normal(size=drive.shape) * np.linalg.norm(COSINES, axis=0)
    return random, x, drive, own.repeat(2, axis=0)


def curves(y, x):
    table = pd.DataFrame({"id": np.arange(len(y)) // 2})
    return cm.Curves.from_arrays({"y": y.astype(float), "x": x}, T, table)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_that_follow_the_slow_half_have_the_same_time_slope(family):
    random, x, drive, own = parts(400)
    data = curves(random.poisson(np.exp(1 + 0.6 * drive + 0.5 * own)), x)
    assert cm.fmm(FORMULA, data, family=family).average().estimate[1] == pytest.approx(
        0.3, abs=0.04
    )


def test_a_binary_response_that_is_unrelated_at_the_same_time_has_no_slope():
    """The slow half of x less its fast half is independent of x at that time, but not at others."""
    random, x, drive, own = parts(400)
    y = random.random(x.shape) < expit(2 * drive - x + own)
    fit = cm.fmm(FORMULA, curves(y, x), family="binomial")
    assert fit.average().estimate[1] == pytest.approx(0, abs=0.07)
    assert fit.test("x").p_value > 0.01


def test_the_intercept_follows_the_slope_where_the_predictor_is_far_from_its_mean():
    random, x, drive, own = parts(100)
    y, trend = random.poisson(np.exp(1 + 0.6 * drive + 0.5 * own)), 10 * T
    plain, moved = (
        cm.fmm(FORMULA, curves(y, values), family="poisson", smoothing=0, basis=12).coef(T)
        for values in (x, x + trend)
    )
    level, slope = moved.estimate.to_numpy().reshape(2, -1)
    assert_allclose(np.append(level + trend * slope, slope), plain.estimate, atol=0.02)


def test_the_intercept_is_carried_past_participants_who_stop_after_high_counts():
    random, x, _, own = parts(300)
    y = random.poisson(np.exp(1 + 0.3 * x + 0.5 * own)).astype(float)
    early = y[:, :6].reshape(300, -1).mean(axis=1).repeat(2)
    y[early > np.median(early), 6:] = np.nan
    found = cm.fmm(FORMULA, curves(y, x), family="poisson").coef(T[6:])
    assert found.estimate[:6].mean() == pytest.approx(1 + 0.5 * own[:, 6:].mean(), abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_stretch_without_the_predictor_leaves_the_intercept_alone(seed):
    random, x, _, own = parts(40, seed)
    x[:, :4] = 0
    data = curves(random.poisson(np.exp(0.4 * x + own)), x)
    with pytest.warns(cm.FitWarning, match="cannot estimate"):
        found = cm.fmm(FORMULA, data, family="poisson").coef(T)
    assert_allclose(found.estimate[: len(T)], own.mean(axis=0), atol=0.5)


def test_model_errors_are_refused():
    random, x, _, own = parts(20)
    with pytest.raises(cm.OptionError, match="each time alone"):
        cm.fmm(FORMULA, curves(random.poisson(np.exp(own)), x), family="poisson", errors="model")


def test_skewed_responses_with_two_trials_converge():
    """Scoring overshoots at a large value, and its steps can swing back and forth for ever."""
    slopes = []
    for seed in range(12):
        random, x, _, own = parts(10, seed)
        y = np.exp(0.4 * x + 1.5 * own) * random.gamma(0.7, 1 / 0.7, x.shape)
        slopes.append(cm.fmm(FORMULA, curves(y, x), family="gamma").average().estimate[1])
    assert np.mean(slopes) == pytest.approx(0.4, abs=0.1)


@pytest.mark.parametrize("origin, unit", [(5000, 1), (0, 1e-6), (0, 1e6)])
def test_the_origin_and_unit_of_the_predictor_do_not_matter(origin, unit):
    random, x, _, own = parts(20)
    y = random.poisson(np.exp(0.5 + 0.4 * x + own))
    plain, moved = (
        cm.fmm(FORMULA, curves(y, values), family="poisson").coef(T).estimate[len(T) :]
        for values in (x, origin + unit * x)
    )
    assert_allclose(unit * moved, plain, atol=0.002)


def test_a_skewed_response_with_two_trials_gives_few_false_findings():
    """The expected curvature would make the errors far too small."""
    found = []
    for seed in range(40):
        random, x, _, own = parts(30, seed)
        y = np.exp(1.5 * own) * random.gamma(0.5, 2, x.shape)
        found.append(cm.fmm(FORMULA, curves(y, x), family="gamma").test("x").p_value < 0.05)
    assert sum(found) <= 5
