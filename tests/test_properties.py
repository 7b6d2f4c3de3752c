"""What must hold for every estimator, on generated studies and on degenerate tables."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import curvemix as cm
from tests.fosr_cases import assert_finite_where_estimable

pytestmark = pytest.mark.filterwarnings("ignore::curvemix.CurvemixWarning")

IDS = ["subject", "trial"]
ESTIMATORS = {
    "fosr": lambda data, rest="~ age", **more: cm.fosr(f"y {rest}", data, **more),
    "concurrent": lambda data, rest="~ age", **more: cm.concurrent(f"y {rest} + x", data, **more),
    "fmm": lambda data, rest="~ age", **more: cm.fmm(f"y {rest} + (1 | subject)", data, **more),
    "fpca": lambda data, rest="~ age", **more: cm.fpca(f"y {rest}", data, **more),
    "mfpca": lambda data, rest="~ age", **more: cm.mfpca(
        f"y {rest}", data, group="subject", **more
    ),
    "factor_model": lambda data, rest="~ age", draws=20, **more: cm.factor_model(
        f"y {rest}", data, n_components=2, chains=2, draws=draws, warmup=draws // 2, **more
    ),
}
every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


def examples(count):
    """The same few examples on every run. Each costs a fit, so failures are not shrunk."""
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )


def study(layout, seed):
    """A long table of 10 participants, with a scalar and a functional predictor."""
    rng = np.random.default_rng(seed)
    missing = 0.2 if layout == "gappy" else 0.0
    simulated = cm.simulate.fmm(
        10, (3, 5), 12, missing=missing, irregular=layout == "irregular", seed=rng
    )
    table = simulated.data.to_long()[[*IDS, "t", "y"]]
    age = rng.standard_normal((10, 5))[table["subject"], table["trial"]]
    x = rng.standard_normal(len(table))
    return table.assign(age=age, x=x, y=table["y"] + age * table["t"])


seeds = st.integers(0, 2**16)
on_a_grid = pytest.mark.parametrize("layout", ["dense", "gappy"])
every_layout = pytest.mark.parametrize("layout", ["dense", "gappy", "irregular"])


def curves(table):
    return cm.Curves.from_long(table, time="t", curve=IDS)


def quantities(fit, time=1.0, response=1.0, age=1.0):
    """The slope of age and the variances, with the given changes of units undone."""
    table = fit.coef()
    slope = table[table["term"] == "age"]
    found = {name: slope[name] * age / response for name in ("estimate", "se") if name in slope}
    if isinstance(fit, cm.FactorResult):
        return found | {
            "covariance": fit.covariance / response**2,
            "noise": fit.noise_sd_draws.mean() / response,
        }
    for name, level in getattr(fit, "levels", {}).items():
        found[f"{name} covariance"] = level.covariance / response**2
        found[f"{name} eigenvalues"] = level.eigenvalues / response**2 / time
    if isinstance(fit, cm.MixedResult):
        found["variance"] = fit.variance()["variance"] / response**2
    return found | {"noise": fit.noise_variance / response**2}


def assert_same(found, expected, tolerance=1e-4):
    """Relative to each quantity's size. The default allows for where an optimiser stops."""
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        allowed = tolerance * np.abs(np.asarray(values)).max(initial=0)
        np.testing.assert_allclose(found[name], values, 0, allowed, equal_nan=False, err_msg=name)


def assert_same_model(name, table, changed, **units):
    """The two tables give one fit; or for the sampler, one posterior."""
    if name != "factor_model":
        first, second = (ESTIMATORS[name](curves(each)) for each in (table, changed))
        return assert_same(quantities(second, **units), quantities(first))
    # Other draws reach each curve. With an ESS near 200, a mean's Monte Carlo error is 0.07 SD,
    # so 0.5 SD is five standard errors of a difference.
    first, second = (ESTIMATORS[name](curves(each), draws=200) for each in (table, changed))
    expected, found = quantities(first), quantities(second, **units)
    covariance_sd = first.covariance_draws.std(axis=(0, 1))
    spreads = {"estimate": expected["se"], "se": expected["se"], "covariance": covariance_sd}
    for key, sd in (spreads | {"noise": first.noise_sd_draws.std()}).items():
        assert np.max(np.abs(found[key] - expected[key]) / sd) < 0.5, key


factors = st.sampled_from([1e-4, 1e4, 0.37, 60.0])


@every_estimator
@every_layout
@examples(2)
@given(seed=seeds, time=factors, response=factors, age=factors, origin=st.sampled_from([1e3, -7]))
def test_units_do_not_matter(name, layout, seed, time, response, age, origin):
    table = study(layout, seed)
    changed = table.assign(
        t=(table["t"] + origin) * time,
        y=table["y"] * response,
        age=(table["age"] + origin) * age,
        x=table["x"] / time,
    )
    assert_same_model(name, table, changed, time=time, response=response, age=age)


@every_estimator
@every_layout
@examples(1)
@given(seed=seeds, labels=st.lists(st.text(min_size=1), min_size=10, max_size=10, unique=True))
def test_order_and_labels_do_not_matter(name, layout, seed, labels):
    table = study(layout, seed)
    changed = table.assign(
        subject=np.array(labels, object)[table["subject"]], trial=-table["trial"]
    )
    assert_same_model(name, table, changed.sample(frac=1, random_state=seed).iloc[:, ::-1])


def widen(table):
    wide = table.pivot(index=[*IDS, "age"], columns="t", values=["y", "x"])
    wide.columns = [f"{stem}_{place % 12 + 1}" for place, (stem, _) in enumerate(wide.columns)]
    return wide.reset_index(), np.unique(table["t"])


@every_estimator
@on_a_grid
@examples(1)
@given(seed=seeds)
def test_long_and_wide_forms_agree(name, layout, seed):
    table = study(layout, seed)
    wide, grid = widen(table)
    from_wide = ESTIMATORS[name](cm.Curves.from_wide(wide, ["y", "x"], grid))
    from_long = ESTIMATORS[name](curves(table.dropna()))
    assert_same(quantities(from_long), quantities(from_wide))


@every_estimator
@examples(2)
@given(seed=seeds, layout=st.sampled_from(["gappy", "dense"]))
def test_inputs_are_never_modified(name, seed, layout):
    table = study(layout, seed)
    wide, grid = widen(table)
    arrays = {stem: wide.filter(regex=f"^{stem}_").to_numpy(copy=True) for stem in "yx"}
    covariates = wide[[*IDS, "age"]].copy()
    inputs = [table, wide, covariates, grid, *arrays.values()]
    before = [each.copy() for each in inputs]
    for data in (
        curves(table),
        cm.Curves.from_wide(wide, ["y", "x"], grid),
        cm.Curves.from_arrays(arrays, grid, covariates),
    ):
        held = data.to_long().copy()
        ESTIMATORS[name](data).predict(data)
        pd.testing.assert_frame_equal(data.to_long(), held, check_exact=True)
    for now, then in zip(inputs, before, strict=True):
        if isinstance(now, pd.DataFrame):
            pd.testing.assert_frame_equal(now, then, check_exact=True)
        else:
            np.testing.assert_array_equal(now, then, strict=True)
            assert now.flags.writeable


@every_estimator
@examples(2)
@given(seed=seeds, layout=st.sampled_from(["gappy", "dense", "irregular"]))
def test_results_pickle_before_and_after_use(name, seed, layout):
    fit = ESTIMATORS[name](curves(study(layout, seed)), "~ scale(age) + C(trial > 1)")
    fresh = pickle.dumps(fit)
    summary, coefficients, predictions = fit.summary(), fit.coef(), fit.predict()
    plt.close(fit.plot())
    for copy in map(pickle.loads, (fresh, pickle.dumps(fit))):
        assert copy.summary() == summary
        pd.testing.assert_frame_equal(copy.coef(), coefficients)
        pd.testing.assert_frame_equal(copy.predict(fit.design.data), predictions)


# Participants, trials and points. Workable sizes recur, or most tables would be refused at once.
_SIZES = [4, 1, 2, 3, 4, 7, 7], [2, 1, 2, 3, 3], [5, 1, 2, 3, 4, 5, 9, 9]


@st.composite
def small_tables(draw):
    """Few curves and points, with columns that may be constant, tied, extreme or mostly missing."""
    rng = np.random.default_rng(draw(seeds))
    shape = [draw(st.sampled_from(sizes)) for sizes in _SIZES]
    subject, trial, place = np.indices(shape).reshape(3, -1)
    curve = subject * shape[1] + trial

    def column(index):
        noise = rng.standard_normal(len(index))[index]
        kinds = {
            "noise": noise,
            "constant": np.full(len(index), 3.0),
            "zero": 0 * noise,
            "binary": 1.0 * (noise > 0),
            "one spike": 1.0 * (index == 0),
            "by participant": rng.standard_normal(shape[0])[subject],
            "tiny": 1e-30 * noise,
            "huge": 1e30 * noise,
            "far from zero": 1e9 + noise,
        }
        if index is not curve:
            kinds |= {
                "line": 1.0 * place,
                "rank one": rng.standard_normal(len(index))[curve] * place,
            }
        values = kinds[draw(st.just("noise") | st.sampled_from(list(kinds)))]
        lost = rng.random(len(index))[index] < draw(st.sampled_from([0, 0, 0, 0.2, 0.7]))
        return np.where(lost, np.nan, values)

    times = [1.0 * place, place + rng.random(len(place)), 10.0**place, place + 20.0 * curve]
    point = np.arange(len(place))
    columns = {"t": times[draw(st.integers(0, 3))], "y": column(point), "x": column(point)}
    return pd.DataFrame({"subject": subject, "trial": trial, **columns, "age": column(curve)})


OPTIONS = {
    "fosr": [{"errors": "gls"}, {"smoothing": 0}, {"family": "binomial"}, {"cluster": "subject"}],
    "concurrent": [{"method": "kernel"}, {"method": "two_step"}, {"errors": "independent"}],
    "fmm": [{"covariance": "unstructured"}, {"residual": "ar1"}, {"family": "poisson"}],
    "fpca": [{"method": "face"}, {"method": "moments"}, {"method": "likelihood"}],
    "mfpca": [{"method": "face"}, {"method": "moments"}, {"method": "likelihood"}],
    "factor_model": [{"group": "subject"}, {"noise_sd": 0.5}],
}


@every_estimator
@pytest.mark.filterwarnings("error::RuntimeWarning")
@examples(30)
@given(table=small_tables(), rest=st.sampled_from(["~ 1", "~ age"]), more=st.data())
def test_any_table_gives_a_finite_fit_or_a_curvemix_error(name, table, rest, more):
    options = more.draw(st.just({}) | st.sampled_from(OPTIONS[name]))
    assert_finite_or_refused(name, table, rest, options)


def assert_finite_or_refused(name, table, rest, options):
    try:
        data = cm.Curves.from_long(table, time="t", curve=IDS, functional=["y", "x"])
        fit = ESTIMATORS[name](data, rest, **options)
        coefficients, others = fit.coef(), quantities(fit)
    except cm.CurvemixError:
        return
    assert_finite_where_estimable(coefficients)
    if {"se", "estimable"} <= set(coefficients):
        others["se"] = coefficients["se"][coefficients["estimable"]]
    for key, values in others.items():
        assert np.isfinite(values).all(), key


def test_participants_that_explain_everything_give_a_finite_fit_or_a_curvemix_error():
    subject, trial, place = np.indices((4, 3, 9)).reshape(3, -1)
    table = pd.DataFrame({"subject": subject, "trial": trial, "age": trial, "y": np.sin(subject)})
    table["t"] = place + 20.0 * (3 * subject + trial)
    assert_finite_or_refused("fmm", table.assign(x=0.0), "~ age", {})
