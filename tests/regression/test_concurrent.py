"""concurrent against direct calculations, and on awkward input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import curvemix as cm
from curvemix.errors import DataWarning, FitWarning, FormulaError, ModelError, OptionError
from tests.fosr_cases import assert_same

pytestmark = pytest.mark.filterwarnings("error")
METHODS = ["spline", "kernel", "two_step"]
each_method = pytest.mark.parametrize("method", METHODS)

N, T = 24, np.linspace(0, 1, 40)
_rng = np.random.default_rng(0)
X = _rng.normal(size=(N, 1)) + _rng.normal(0, 0.5, (N, len(T)))
Z = _rng.normal(size=X.shape)
NOISE = _rng.normal(0, 0.2, (N, 1)) + _rng.normal(0, 0.3, X.shape)
BETA = np.sin(6 * T)
TABLE = pd.DataFrame({"g": np.array(["a", "b"])[np.arange(N) % 2], "id": np.arange(N) // 3})


def response(x=X, z=Z):
    return T + BETA * x + 0.5 * z + NOISE


def curves(x=X, z=Z, y=None, t=T):
    y = response(x, z) if y is None else y
    return cm.Curves.from_arrays({"y": y, "x": x, "z": z}, t, TABLE)


def fit(data=None, formula="y ~ x + z", **options):
    return cm.concurrent(formula, curves() if data is None else data, **options)


def estimates(result):
    return result.coef(T).estimate.to_numpy().reshape(-1, len(T))


def local_linear(x, y, t, bandwidth):
    """(column, time) Gaussian local-linear fits."""
    fits = []
    for u in (t - T[:, None]) / bandwidth:
        root = np.exp(-(u**2) / 4)
        fits.append(np.linalg.lstsq(np.c_[x, x * u[:, None]] * root[:, None], y * root)[0])
    return np.transpose(fits)[: x.shape[1]]


def direct(method, bandwidth, rows=slice(None)):
    x, y = np.dstack([np.ones_like(X), X, Z])[rows], response()[rows]
    if method == "kernel":
        return local_linear(x.reshape(-1, 3), y.ravel(), np.tile(T, len(y)), bandwidth)
    pointwise = np.transpose([np.linalg.lstsq(x[:, j], y[:, j])[0] for j in range(len(T))])
    return np.vstack([local_linear(np.ones((len(T), 1)), b, T, bandwidth) for b in pointwise])


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("bandwidth", [0.03, 0.3, 1e9])
def test_kernel_fits_are_weighted_least_squares(method, bandwidth):
    result = fit(method=method, bandwidth=bandwidth)
    assert_allclose(estimates(result), direct(method, min(bandwidth, 1e5)), atol=1e-7)


@pytest.mark.parametrize(
    ("method", "cluster"), [("kernel", False), ("two_step", False), ("kernel", "id")]
)
def test_cross_validation_leaves_out_each_unit(method, cluster):
    result = fit(method=method, cluster=cluster)
    table, units = result.cross_validation(), np.arange(N) // (3 if cluster else 1)
    best, squares = table.loc[table.error.idxmin()], []
    for unit in np.unique(units):
        b = direct(method, best.bandwidth, units != unit)
        squares.append((response() - b[0] - b[1] * X - b[2] * Z)[units == unit] ** 2)
    assert result.bandwidth == best.bandwidth
    assert best.error == pytest.approx(np.mean(squares), rel=1e-7)


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_tiny_bandwidth_fits_each_time_alone(method):
    result = fit(method=method, bandwidth=1e-300)
    pointwise = np.linalg.lstsq(np.c_[np.ones(N), X[:, 7], Z[:, 7]], response()[:, 7])[0]
    assert_allclose(estimates(result)[:, 7], pointwise, atol=1e-8)
    assert result.edf.max() == len(T)
    assert result.noise_variance == pytest.approx(0.13, rel=0.3)


@each_method
def test_units_origins_and_order_do_not_matter(method):
    y, base = response(), fit(method=method)
    assert_same(base, fit(curves(1e-4 * X, Z + 1000, y), method=method), "x", 1e4)
    assert_same(base, fit(curves(X + 1e6, y=1e4 * y), method=method), "x", 1e4)
    assert_same(base, fit(curves(X[::-1], Z[::-1], y[::-1]), method=method))
    slow = fit(curves(t=1000 * T), method=method)
    assert_allclose(slow.coef(1000 * T).band_lower, base.coef(T).band_lower, atol=1e-5)


@each_method
def test_an_interaction_survives_distant_origins(method):
    far = curves(X + 1000, Z + 1000, response())
    assert_same(fit(None, "y ~ x * z", method=method), fit(far, "y ~ x * z", method=method), "x:z")


def test_gls_survives_a_distant_origin():
    options = {"errors": "gls", "basis": 10}
    assert_same(fit(**options), fit(curves(X + 1000, y=response()), **options), "x")


@each_method
def test_missing_predictors_are_counted_and_long_data_agree(method):
    lost = np.random.default_rng(1).random(X.shape) < 0.1
    with pytest.warns(DataWarning, match=f"Left out {lost.sum()} observed points"):
        wide = fit(curves(np.where(lost, np.nan, X), y=response()), method=method)
    assert f"{lost.sum()}" in wide.summary().split("missing a predictor")[1].splitlines()[0]
    assert (np.isnan(wide.residuals().values("y")) == lost).all()
    curve, time = np.nonzero(~lost)
    table = pd.DataFrame({"c": curve, "t": T[time], "y": response()[~lost], "x": X[~lost]})
    table = table.assign(z=Z[~lost], id=curve // 3).sample(frac=1, random_state=0)
    assert_same(wide, fit(cm.Curves.from_long(table, "t", "c"), method=method))


@each_method
@pytest.mark.parametrize("kind", ["zero", "collinear"])
def test_the_band_shows_where_a_coefficient_cannot_be_estimated(method, kind):
    blind = (T > 0.25) & (T < 0.55)
    data = curves(X * ~blind) if kind == "zero" else curves(z=np.where(blind, X, Z))
    with pytest.warns(FitWarning, match="cannot estimate.*x"):
        table = fit(data, method=method).coef(T).query("term == 'x'")
    width = (table.band_upper - table.band_lower).to_numpy()
    assert table.estimate.abs().max() < 3
    assert width[16] > 4 * np.median(width[T > 0.7])
    assert_allclose(table.estimate[T > 0.7], BETA[T > 0.7], atol=0.25)


@each_method
@pytest.mark.parametrize("gap", [1e-2, 1e-4, 0])
def test_collinearity_at_one_time_spreads_no_spike(method, gap):
    z = Z.copy()
    z[:, 20] = X[:, 20] + gap * Z[:, 20]
    assert_allclose(estimates(fit(curves(z=z), method=method))[1], BETA, atol=0.25)


@each_method
@pytest.mark.parametrize(
    ("z", "message"),
    [
        (0 * X, "'z' is zero"),
        (2 * X, "^'x', 'z' are aliased"),
        (X * (1 + T), "^'x', 'z' are aliased"),
        (0 * X + 3, "^'Intercept', 'z' are aliased"),
        (0 * X + np.cos(5 * T), "^'Intercept', 'z' are aliased"),
    ],
)
def test_aliasing_over_the_whole_domain_names_the_terms(method, z, message):
    with pytest.raises(FormulaError, match=message):
        fit(curves(z=z), method=method)


def test_a_constant_coefficient():
    constant = estimates(fit(formula="y ~ x + const(z)"))[2]
    assert np.ptp(constant) < 1e-10
    assert constant[0] == pytest.approx(0.5, abs=0.04)
    with pytest.raises(FormulaError, match="'Intercept', 'z' are aliased"):
        fit(curves(z=0 * X + np.cos(5 * T)), "y ~ x + const(z)")


@pytest.mark.parametrize("options", [*({"method": m} for m in METHODS), {"errors": "gls"}])
def test_new_curves_reuse_the_fitted_transforms(options):
    options = options | ({"basis": 8} if "errors" in options else {})
    result = fit(formula="y ~ g + center(x) + I(z**2) + g:z", **options)
    b = dict(zip(result.terms, estimates(result), strict=True))
    x, z = X[:1] + 2, Z[:1].copy()
    z[0, 3] = np.nan
    table = result.predict(cm.Curves.from_arrays({"x": x, "z": z}, T, {"g": ["b"]}))
    expected = b["Intercept"] + b["g[T.b]"] + b["center(x)"] * (x - X.mean())
    expected = expected + b["I(z ** 2)"] * z**2 + b[result.terms[-1]] * z
    assert_allclose(table.estimate, expected[0], atol=1e-8)
    assert_allclose(result.predict().estimate, result.fitted().flat("y"), atol=1e-8)
    with pytest.raises(cm.CurvemixError, match="'x'"):
        result.predict({"g": ["a"]})


@each_method
def test_copies_within_a_cluster_add_no_precision(method):
    options = {"method": method} | (
        {"smoothing": 0, "basis": 8} if method == "spline" else {"bandwidth": 0.05}
    )
    arrays = {name: np.repeat(a, 3, axis=0) for name, a in dict(y=response(), x=X, z=Z).items()}
    copies = cm.Curves.from_arrays(arrays, T, {"id": np.arange(3 * N) // 3})
    single = fit(cluster=False, **options)
    assert_allclose(fit(copies, cluster="id", **options).coef().se, single.coef().se, rtol=0.02)


def test_irregular_times():
    simulation, t = cm.simulate.concurrent(150, 8, irregular=True), T[4:-4]
    for method in METHODS[:2]:
        table = fit(simulation.data, "y ~ x + age", method=method).coef(t).query("term == 'x'")
        assert np.sqrt(np.mean((table.estimate - simulation.truth("x", t)) ** 2)) < 0.15
    with pytest.raises(ModelError, match="method='kernel' or 'spline'"):
        fit(simulation.data, "y ~ x", method="two_step")
    with pytest.raises(OptionError, match="too small"):
        fit(simulation.data, "y ~ x", method="kernel", bandwidth=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"method": "kernel", "bandwidth": h}, "positive")
            for h in (0, -1, np.nan, np.inf, "cv", True)
        ),
        ({"method": "kernel", "kernel": "gauss"}, "epanechnikov"),
        ({"method": "kernel", "degree": 2}, "local linear"),
        ({"method": "kernel", "errors": "gls"}, "method='spline'"),
        ({"method": "kernel", "formula": "y ~ const(x)"}, "method='spline'"),
        ({"method": "twostep"}, "two_step"),
        ({"bandwidth": 0.1}, "method='kernel'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        fit(**options)


def test_the_search_is_plotted():
    result = fit(method="kernel")
    line = result.plot("cross_validation").axes[0].lines[0]
    assert_allclose(line.get_xydata(), result.cross_validation())
    with pytest.raises(OptionError, match="No bandwidth"):
        fit().plot("cross_validation")


def test_errors_on_a_long_grid_are_the_sandwich():
    data = cm.simulate.concurrent(400, 330).data
    result = fit(data, "y ~ x", basis=8, smoothing=0)
    rows, x = result.model.problem.spectrum.modes.evaluate(data.grid), data.values("x")
    design = np.dstack([np.broadcast_to(rows, (*x.shape, 8)), x[..., None] * rows])
    scores = (result.residuals().values("y")[:, None] @ design)[:, 0]
    influence = np.linalg.solve(np.tensordot(design, design, ([0, 1], [0, 1])), scores.T)
    expected = np.linalg.norm(rows @ influence[8:], axis=1)
    assert_allclose(result.contrast("x", data.grid).se, expected, rtol=0.02)


def test_a_function_of_scattered_times_is_refused():
    t = np.random.default_rng(0).random(X.size)
    table = pd.DataFrame({"id": np.arange(N).repeat(len(T)), "t": t, "y": NOISE.ravel()})
    shared = cm.Curves.from_long(table.assign(x=2 + np.sin(5 * t)), "t", "id")
    with pytest.raises(FormulaError, match="same in every curve"):
        cm.concurrent("y ~ x", shared)
    own = shared.assign(x=shared.flat("x") + 0.02 * Z.ravel())
    assert cm.concurrent("y ~ x", own).contrast("x")["estimable"].all()


def test_a_mixed_model_refuses_an_origin_that_rounding_would_swamp():
    data = cm.Curves.from_arrays({"y": BETA * X + NOISE, "x": X + 1e8}, T, TABLE)
    with pytest.raises(ModelError, match=r"center\(x\)"):
        cm.fmm("y ~ x + (1 | id)", data)
    near = cm.fmm("y ~ x + (1 | id)", data.assign(x=X)).contrast("x")
    centred = cm.fmm("y ~ center(x) + (1 | id)", data).contrast("center(x)")
    assert_allclose(centred["se"], near["se"], rtol=1e-4)
