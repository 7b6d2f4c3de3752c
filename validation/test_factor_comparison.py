"""The factor model's comparison with R can fail."""

from dataclasses import replace

from validation import goldens
from validation.cases import catalogue


def test_loadings_a_fifth_too_large_are_caught():
    (case,) = catalogue(["factor_model_one_channel"])
    data = case.data()
    model = case.fit(data).model
    coefficients = model.draws.coefficients.copy()
    coefficients[..., model.levels["total"], :] *= 1.2
    wrong = replace(model, draws=model.draws._replace(coefficients=coefficients))
    pairs = case.adapter.pairs(wrong, goldens.load(case, data))
    assert [pair.quantity for pair in pairs if pair.distance > pair.tolerance] == ["covariance"]
