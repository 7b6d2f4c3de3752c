"""Functional predictors in fmm, against the model written out with dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import curvemix as cm
from tests.fmm_cases import Dense, by_point, trials

STUDY = trials(missing=0.1)
W = np.random.default_rng(3).normal(1, 1, STUDY.y.shape)
_SLOPES = np.random.default_rng(4).normal(1, 0.5, (8, 1))[STUDY.table.id]
STUDY = STUDY.but(STUDY.y + W * _SLOPES * (1 + STUDY.t))
DATA = STUDY.data.assign(w=W.ravel())
FORMULA = "y ~ w + (1 + w | id)"


def columns(curve, t):
    return np.column_stack([np.ones(len(t)), W[curve, np.searchsorted(STUDY.t, t)]])


class DenseSlopes(Dense):
    def fixed(self, curve, t):
        return by_point(columns(curve, t), self.basis.evaluate(t))

    def random(self, curve, t, own_curves=True):
        structure, rows = self.structure, self.structure.modes.evaluate(t)
        member = np.eye(8)[structure.factors[0].codes[curve]]
        return by_point(member, by_point(columns(curve, t)[:, 1:] @ structure.transforms[0], rows))


@pytest.mark.parametrize("residual", ["smooth", "ar1"])
def test_an_unstructured_model_does_not_weight_a_curves_own_points_across_times(residual):
    with pytest.raises(cm.OptionError, match="fast parts"):
        cm.fmm("y ~ w + (1 | id)", DATA, covariance="unstructured", residual=residual)


def test_unstructured_functional_slopes_are_dense_gls():
    options = {
        "covariance": "unstructured",
        "random_basis": cm.Fourier(3, period=2),
        "residual": "white",
    }
    fit = cm.fmm("y ~ w + (0 + w | id)", DATA, basis=6, smoothing=0, **options)
    dense = DenseSlopes(STUDY, fit)
    assert fit.criterion == pytest.approx(dense.criterion, abs=1e-6)
    points = DATA.points()
    x, z = dense.fixed(*points), dense.random(*points, own_curves=False)
    for known in (False, True):
        table = fit.predict(random_effects=known)
        assert_allclose([table.estimate, table.se], dense.predict(x, known * z), atol=1e-6)
    structure, table = dense.structure, fit.random_effects()
    own = np.kron(np.kron(np.eye(8), structure.transforms[0]), structure.modes.evaluate(fit.grid))
    expected = dense.predict(np.zeros((len(own), x.shape[1])), own)
    assert_allclose([table.estimate, table.se], expected, atol=1e-6)


def test_the_origin_of_a_functional_slope_does_not_matter():
    near, far = (cm.fmm(FORMULA, DATA.assign(w=W.ravel() + c), basis=6) for c in (0, 1000))
    assert_allclose(*(f.contrast("w")[["estimate", "se"]] for f in (near, far)), atol=2e-3)


@pytest.mark.parametrize("refit", [False, True])
def test_the_bootstrap_sees_the_spread_of_functional_slopes(refit):
    fit = cm.fmm(FORMULA, DATA, basis=6)
    boot = fit.bootstrap(20, refit=refit)
    assert 0.6 < boot.contrast("w").se.mean() / fit.contrast("w").se.mean() < 1.5
