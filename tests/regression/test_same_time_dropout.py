"""Gaps that depend on earlier values, with a predictor that is a curve."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import curvemix as cm
from curvemix.regression.mixed import dropout

T = np.linspace(0, 1, 12)


def study(n, gap=12, t=T):
    """The response follows the slow half of x, and is lost for a while after high values."""
    rng, who = np.random.default_rng(0), np.arange(n).repeat(3)
    waves = np.array([np.cos(2 * t), np.sin(2 * t)])
    drive, own, trial = rng.normal(size=(3, len(who), 2)) @ waves
    x = drive + rng.normal(size=drive.shape)
    y = drive + own[who] + trial / 2 + rng.normal(0, 0.3, x.shape)
    lost = np.zeros(y.shape, bool)
    for j in range(len(t)):
        lost[~lost[:, j] & (y[:, j] > 1) & (rng.random(len(y)) < 0.3), j + 1 : j + 1 + gap] = True
    table = pd.DataFrame({"id": who})
    return [
        cm.Curves.from_arrays({"y": y + hole, "x": x + hole}, t, table)
        for hole in (0, np.where(lost, np.nan, 0))
    ]


@pytest.mark.parametrize("gap", [3, len(T)])
@pytest.mark.parametrize("random", ["1", "1 + x"])
def test_gaps_after_high_values_keep_the_same_time_effect(random, gap):
    """The curves that remain have an intercept that is too low by 0.2 to 0.5."""
    whole, gappy = (cm.fmm(f"y ~ x + ({random} | id)", data) for data in study(1000, gap))
    assert_allclose(gappy.average().estimate, whole.average().estimate, atol=0.025)
    assert_allclose(whole.average().estimate[1], 0.5, atol=0.03)


def test_gaps_shorter_than_a_stretch_count_too():
    both = study(300, 2, np.linspace(0, 1, 128))
    whole, gappy = (cm.fmm("y ~ x + (1 | id)", data) for data in both)
    assert_allclose(gappy.average().estimate, whole.average().estimate, atol=0.025)


def test_the_summary_and_methods_say_so():
    whole, gappy = study(8)
    assert "Gaps" not in cm.fmm("y ~ x + (1 | id)", whole).summary()
    fit = cm.fmm("y ~ x + (1 | id)", gappy)
    n_ended = np.isnan(gappy.values("y")[:, -1]).sum()
    assert f"{n_ended} predicted from earlier values" in fit.summary()
    assert "Paik" in fit.methods()
    few = cm.fmm("y ~ x + (1 | id)", gappy.subset("id < 3"))
    assert "too few curves" in few.summary()


def test_influences_are_derivatives_in_the_participants_weights(monkeypatch):
    mixed, moves = cm.fmm("y ~ x + (1 | id)", study(40)[1]).model.mixed, []
    for weight in (1, 1.001):
        weights = np.where(mixed.problem.units.codes == 5, weight, 1.0)
        monkeypatch.setattr(type(mixed.problem.design), "weights", weights)
        completion = dropout.Completion(mixed)
        moves.append(completion.move)
    scores = completion.scores([0])[15:18].sum(axis=0)
    influence = np.linalg.solve(completion.mixed.equations()[0], scores.T[..., None])[..., 0].T
    assert_allclose((moves[1] - moves[0]) / 0.001, influence, atol=0.002 * np.abs(influence).max())


def test_each_bootstrap_draw_fills_its_own_gaps():
    fit = cm.fmm("y ~ x + (1 | id)", study(100)[1])
    se = fit.bootstrap(100, refit=False).average().se
    assert_allclose(se, fit.average().se, rtol=0.2)
