"""What few participants or few trials do to a mixed model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from scipy.linalg import block_diag

import curvemix as cm
from curvemix.regression.mixed import bfgs, covariance_error, pointwise, structure
from curvemix.regression.mixed.covariance import tier_roots
from curvemix.regression.mixed.reml import Evaluation
from tests.fmm_cases import Dense, trials
from validation.calibration import fmm_few_trials


def test_errors_of_predictions_have_kackar_and_harvilles_term(monkeypatch):
    monkeypatch.setattr(covariance_error, "_adjusted", lambda component, *_: component)
    study = trials((3,) * 6)
    study.y[:, 2][::2] = np.nan
    fit = study.fit("y ~ 1 + (1 | id)", basis=5, smoothing=0)
    mixed, dense = fit.model.mixed, Dense(study, fit).predictive
    z, whitened = dense.z, dense.precision @ dense.x
    p = dense.precision - whitened @ dense.bread @ whitened.T
    changes = []
    for tier, blocks in covariance_error._increments(*mixed.predictive):
        own = np.diag(blocks.ravel()) / covariance_error._STEP
        tiers = (np.kron(np.eye(n), own * (a == tier)) for a, n in enumerate(dense.counts))
        changes.append(block_diag(*tiers))
    pv = np.array([p @ z @ change @ z.T for change in changes])
    traces = np.einsum("jaa->j", pv)
    information = np.einsum("jab,kba->jk", pv, pv) - np.outer(traces, traces) / mixed.evaluation.df
    spread = np.linalg.inv((information + np.eye(len(pv))) / 2)

    prior = dense.left + dense.gain @ z @ block_diag(
        *(np.kron(np.eye(n), own) for n, own in zip(dense.counts, dense.priors, strict=True))
    )
    rows = dense.random(np.zeros(len(fit.grid), int), fit.grid, own_curves=False)
    moves = rows @ (np.eye(len(prior)) - prior @ z.T @ p @ z) @ (changes @ (z.T @ p @ dense.y)).T
    known = dense.predict(np.zeros((len(rows), len(dense.beta))), rows)[1]
    added = fit.random_effects().se[: len(rows)] ** 2 - known**2
    assert_allclose(added, np.einsum("tj,jk,tk->t", moves, spread, moves), rtol=1e-3)


@pytest.mark.parametrize("sd", [0.3, 1])
def test_errors_are_computed_near_the_maximum_of_the_adjusted_likelihood(sd):
    rng, who = np.random.default_rng(0), np.arange(200).repeat(3)
    y = rng.normal(0, sd, (200, 4))[who] + rng.normal(size=(600, 4))
    data = cm.Curves.from_arrays(
        {"y": y, "x": rng.normal(size=y.shape)}, np.arange(4.0), pd.DataFrame({"id": who})
    )
    mixed = cm.fmm("y ~ x + (1 | id)", data).model.mixed
    (own,) = mixed.components

    def criterion(variance):
        fit = Evaluation(mixed.likelihood, tier_roots((own.with_variance(variance),)))
        return fit.criterion - 2 * np.log(variance)

    best = optimize.minimize_scalar(criterion, bounds=(1e-3, 3), options={"xatol": 1e-8}).x
    adjusted = covariance_error._adjusted(own, mixed.evaluation.reversals[0], 1.0)
    # The step leaves out what the noise absorbs, which with three trials is up to a third.
    assert 0.6 < (adjusted.variance - own.variance) / (best - own.variance) <= 1


def test_slopes_on_a_curve_from_two_trials_each_are_covered():
    """Errors at REML's covariance cover about 88%."""
    cell = {"participants": 10, "trials": 2, "slope": "x", "sd": 0.6}
    assert np.mean([fmm_few_trials.blups(cell, seed)["slopes"] for seed in range(40)]) > 92


def test_slopes_from_two_trials_each_are_covered():
    covered, t = [], np.linspace(0, 1, 12)
    for seed in range(20):
        study = cm.simulate.fmm(20, 2, 12, seed=seed)
        table = cm.fmm(study.formula, study.data).random_effects(t).query("term == 'condition'")
        errors = table.estimate - study.random_curves("condition", t).ravel()
        covered.append((errors.abs() < 1.96 * table.se).mean())
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize("filled", [False, True])
def test_slopes_that_are_levels_are_covered_beside_intercepts_that_have_none(filled, monkeypatch):
    """One spectrum for both covers about a third of these slopes."""
    rng, t, who = np.random.default_rng(0), np.linspace(0, 1, 20), np.arange(150).repeat(3)
    waves = np.cos(np.pi * np.outer(np.arange(5), t)) / np.arange(1, 6)[:, None]
    x, slopes = rng.normal(size=len(who)), rng.normal(0, 0.4, 150)
    y = (rng.normal(size=(150, 4)) @ waves[1:])[who] + (x * slopes[who])[:, None]
    y += rng.normal(0, 0.5, (len(who), 5)) @ waves + rng.normal(0, 0.3, y.shape)
    if filled:
        monkeypatch.setattr(structure, "_DIRECT_WORK", 0)
        y[rng.random(y.shape) < 0.2] = np.nan
    data = cm.Curves.from_arrays({"y": y}, t, pd.DataFrame({"id": who, "x": x}))
    fit = cm.fmm("y ~ x + (1 + x | id)", data)
    assert fit.model.mixed.structure.filled == filled
    fit.summary()
    assert "predictive" not in vars(fit.model.mixed)
    table = fit.random_effects(t).query("term == 'x'")
    assert ((table.estimate - slopes.repeat(len(t))).abs() < 1.96 * table.se).mean() > 0.88


def test_levels_add_to_the_first_mode():
    smooth = trials().fit().model.mixed.components[0]
    level = smooth.level().with_matrix(np.array([[2.0, -1.0], [-1.0, 3.0]]))
    (root,) = tier_roots((smooth, level))
    expected = smooth.share[:, None, None] * smooth.matrix
    expected[0] += level.matrix
    assert_allclose(root @ root.mT, expected, atol=1e-12)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_few_trials_do_not_lower_the_intercept(family):
    """Taking all of a participant's error for noise lowers it by 0.06 or more."""
    rng, subject = np.random.default_rng(0), np.arange(400).repeat(2)
    own, trial = (special.ndtri((rng.permutation(n) + 0.5) / n) for n in (400, 800))
    link, options = np.outer(0.6 * own[subject] + 0.6 * trial, np.ones(8)), {}
    if family == "binomial":
        y, options = rng.binomial(30, special.expit(link - 2)), {"trials": "n"}
        truth = special.logit(special.expit(0.6 * (own[:, None] + trial) - 2).mean(axis=1)).mean()
    else:
        scatter = rng.gamma(8, 1 / 8, link.shape) if family == "negative_binomial" else 1
        y, truth = rng.poisson(np.exp(link + 1) * scatter), 1 + 0.6**2 / 2
    table = pd.DataFrame({"id": subject, "n": 30})
    data = cm.Curves.from_arrays({"y": y.astype(float)}, covariates=table)
    fit = cm.fmm("y ~ 1 + (1 | id)", data, family=family, basis=4, **options)
    assert fit.coef().estimate.mean() == pytest.approx(truth, abs=0.035)


def test_each_function_has_its_own_search():
    """Rounding blocks the first one's line search, which must not stop the others'."""

    def evaluate(points):
        values = np.array([optimize.rosen(each) for each in points])
        values[0] = values[0].round(1)
        return values, np.array([optimize.rosen_der(each) for each in points])

    found, converged = bfgs.minimise_each(evaluate, np.array([[0, 0], [-1.2, 1], [0.5, -1]]), 1e-8)
    assert converged.all()
    assert_allclose(found[1:], 1, atol=1e-4)


def test_variances_that_do_not_converge_are_reported(monkeypatch):
    fit = cm.fmm("y ~ 1 + (1 | subject)", cm.simulate.fmm(8, (2, 5), 12).data)
    monkeypatch.setattr(pointwise, "_MOST_STEPS", 1)
    monkeypatch.setattr(bfgs, "_MOST_EVALUATIONS", 2)
    with pytest.warns(cm.FitWarning, match=r"did not converge at \d+ of 12 times"):
        fit.variance()
