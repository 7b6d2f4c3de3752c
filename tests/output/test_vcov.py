"""The covariance of estimated curves between times."""

import numpy as np
import pytest

import curvemix as cm
from tests.saved_cases import data, fitted


@pytest.mark.parametrize(
    "name", ["fosr", "channels", "fmm_crossed", "fmm_poisson", "factor_model", "sofr"]
)
def test_it_is_a_covariance_with_the_errors_of_coef(name):
    fit = fitted(name)
    covariance, table = fit.vcov(), fit.coef()
    np.testing.assert_allclose(np.sqrt(np.diag(covariance)), table["se"])
    assert covariance.index.equals(table.set_index(covariance.index.names).index)
    known = np.isfinite(table["se"].to_numpy())
    assert known.mean() > 0.9
    covariance = covariance.loc[known, known]
    assert np.linalg.eigvalsh(covariance)[0] > -1e-12 * covariance.max(axis=None)


def test_without_smoothing_it_is_the_covariance_of_the_mean():
    """The jackknife of a mean of independent curves is their covariance over their number."""
    curves, n_times = data("trials"), 12
    fit = cm.fosr("y + x ~ 1", curves, cluster=False, basis=n_times, smoothing=0)
    values = np.hstack([curves.values("y"), curves.values("x")])
    np.testing.assert_allclose(fit.vcov(), np.cov(values.T) / len(curves), atol=1e-6)


def test_a_time_that_is_not_estimable_has_infinite_variance_and_no_covariance():
    y = data("single").values("y").copy()
    y[1:, -4:] = np.nan
    fit = cm.fosr("y ~ 1", data("single").assign(y=y))
    covariance = fit.vcov("Intercept").to_numpy()
    assert np.isinf(covariance[-1, -1]) and not covariance[-1, :-1].any()
    assert np.isfinite(covariance[:8, :8]).all()
    with pytest.raises(cm.OptionError, match="limit"):
        fit.vcov(grid=np.linspace(0, 1, 10_001))
