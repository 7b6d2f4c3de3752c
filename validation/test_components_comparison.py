"""What the comparison of components must notice, and what refund's own defaults must match."""

from dataclasses import replace

import pytest

import curvemix as cm
from curvemix.components.in_r import compare as components
from validation import goldens
from validation.cases import catalogue
from validation.r_data import cd4, dti


@pytest.mark.parametrize("name", ["mfpca_face", "mfpca_moments"])
def test_a_covariance_that_is_one_percent_off_is_caught(name):
    case = next(case for case in catalogue([name]) if case.name == name)
    data = case.data()
    model = case.fit(data).model
    wrong = replace(model, covariances=(1.01 * model.covariances[0], model.covariances[1]))
    pairs = components.pairs(wrong, goldens.load(case, data))
    assert "between eigenvalues" in [p.quantity for p in pairs if p.distance > p.tolerance]


@pytest.mark.live_r
@pytest.mark.parametrize(("response", "data"), [("count", cd4), ("cca", lambda: dti(False))])
def test_moments_match_fpca_sc_as_shipped(response, data):
    model = cm.fpca(response, data(), method="moments").model
    answer = components.ask_r(model)
    assert "early" not in answer["fit"]
    assert max(pair.distance for pair in components.pairs(model, answer)) < 1e-3
