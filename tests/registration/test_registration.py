"""`register`: what it recovers, what it must not invent, and what it refuses."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import curvemix as cm
from curvemix.cli import main
from curvemix.output.sections import Section
from curvemix.registration import fit
from curvemix.registration.warps import Smooth


@cache
def fitted(**options):
    study = cm.simulate.peaks(40, 61, **options)
    return study, cm.register("y", study.data)


def clock_sd(study, warps):
    """The SD of the true clock after alignment, over the middle half. It starts near 0.08."""
    sd = study.clock(warps.values("warp")).std(axis=0)
    return sd[len(sd) // 4 : -len(sd) // 4].mean()


@pytest.mark.parametrize(
    "options", [{}, {"noise_sd": 0}, {"missing": 0.3}, {"missing": 0.7}, {"irregular": True}]
)
def test_warps_undo_the_clocks_and_average_to_the_identity(options):
    study, timing = fitted(**options)
    warps = timing.warps.values("warp")
    assert clock_sd(study, timing.warps) < 0.009
    assert (np.diff(warps) > 0).all()
    np.testing.assert_allclose(warps.mean(axis=0), timing.grid, atol=1e-9)
    assert timing.shares.timing[0] > 0.8


def test_aligned_curves_are_the_data_at_the_warps():
    study, timing = fitted()
    pairs = zip(timing.warps.values("warp"), study.data.values("y"), strict=True)
    expected = [np.interp(warp, timing.grid, y) for warp, y in pairs]
    np.testing.assert_allclose(timing.aligned.values("y"), expected, atol=1e-10)
    assert np.abs(timing.template.value - np.mean(expected, axis=0)).max() < 0.05


def test_gaps_move_but_stay_open():
    study = fitted()[0]
    y = study.data.values("y").copy()
    y[0, 20:35] = np.nan
    timing = cm.register("y", study.data.assign(y=y))
    place = 60 * timing.warps.values("warp")[0]
    lost = np.isnan(timing.aligned.values("y"))
    np.testing.assert_array_equal(lost[0], (place > 19.5) & (place < 34.5))
    assert not lost[1:].any()


def test_irregular_points_keep_their_values_and_move_in_time():
    study, timing = fitted(irregular=True)
    np.testing.assert_array_equal(timing.aligned.flat("y"), study.data.flat("y"))
    moved, own = (data.points()[1][:61] for data in (timing.aligned, study.data))
    back = np.interp(moved, timing.grid, timing.warps.values("warp")[0])
    np.testing.assert_allclose(back, own, atol=1e-4)


def test_the_template_of_sparse_noisy_curves_gains_no_ripples():
    study = cm.simulate.peaks(400, 20, noise_sd=0.2, irregular=True)
    (channel,) = cm.register("y", study.data).model.aligner.population.channels
    assert len(channel.template.turns) <= 7


def test_heights_alone_give_the_identity_and_leave_the_curves_alone():
    study, timing = fitted(larger=(0.5, 0), timing_sd=0)
    assert not timing.delays.any()
    np.testing.assert_array_equal(timing.aligned.values("y"), study.data.values("y"))
    assert timing.shares.timing[0] == 0
    assert "no evidence" in timing.summary()
    assert cm.fosr("warp ~ group", timing.warps).test("group").p_value > 0.5


def test_a_larger_peak_does_not_move_the_warps():
    change = fitted(larger=(0.5, 0))[1].delays - fitted()[1].delays
    assert np.abs(change[1::2].mean(axis=0) - change[::2].mean(axis=0)).max() < 0.002


def test_a_tall_peak_in_noise_is_not_taken_for_a_wide_one():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 61)
    rate, late = rng.lognormal(0, 0.15, (2, 60, 1))
    peak = np.exp(-0.5 * ((t - 0.5 * late) * rate / 0.08) ** 2)
    noisy = rng.normal(rng.normal(1, 0.15, (60, 1)) * peak, 0.3)
    timing = cm.register("y", cm.Curves.from_arrays({"y": noisy}, t))
    scaled = np.outer([0.7, 1.4], timing.template.value - timing.template.value.median())
    warps = timing.transform(cm.Curves.from_arrays({"y": scaled}, t)).warps.values("warp")
    low, tall = warps[:, 36] - warps[:, 24]
    assert tall / low == pytest.approx(1, abs=0.01)


def test_noise_is_not_counted_as_height():
    clear, noisy = (fitted(**own)[1].shares.timing[0] for own in ({}, {"noise_sd": 0.6}))
    assert noisy == pytest.approx(clear, abs=0.05)


def test_a_code_in_a_variable_that_follows_is_not_interpolated_away():
    study, timing = fitted()
    pupil = study.data.values("y") + 5
    pupil[::2, 10:14] = -1
    data = study.data.assign(pupil=pupil)
    for call in (lambda: cm.register("y", data), lambda: timing.transform(data)):
        with pytest.raises(cm.DataError, match="'pupil' is exactly -1"):
            call()


def test_a_variable_of_text_is_reported_as_left_out():
    study, timing = fitted()
    table = study.data.to_long().assign(phase=lambda d: np.where(d.t < 0.5, "rest", "move"))
    with pytest.warns(cm.DataWarning, match="not numeric.*phase"):
        aligned = timing.transform(cm.Curves.from_long(table, "t", "curve")).aligned
    assert aligned.variables == ("y",)


def test_transform_takes_curves_at_one_time():
    study, timing = fitted()
    new = study.data.subset(time=(0.2, 0.2))
    np.testing.assert_array_equal(timing.transform(new).aligned.flat("y"), new.flat("y"))


def test_later_and_larger_are_two_fits():
    timing = fitted(later=1.2, larger=0.3)[1]
    assert cm.fosr("warp ~ group", timing.warps).average("group").lower.iloc[0] > 0
    height = cm.fosr("y ~ group", timing.aligned)
    assert height.landmarks("group").set_index("landmark").lower["peak_height"] > 0
    assert "aligned in time" in height.methods()


def test_units_do_not_matter():
    study, timing = fitted()
    data = cm.Curves.from_arrays({"y": 1e4 - 300 * study.data.values("y")}, 50 + 800 * timing.grid)
    np.testing.assert_allclose(cm.register("y", data).delays / 800, timing.delays, atol=1e-6)


@pytest.mark.parametrize(("size", "options"), [(3, {}), (-1000, {}), (10, {"irregular": True})])
def test_a_wild_value_is_counted_and_moves_no_warp(size, options):
    study, timing = fitted(**options)
    y = study.data.flat("y").copy()
    y[[5, 61 + 30, 122 + 60]] += size * np.array([1, 1.1, 1.2])
    spoilt = cm.register("y", study.data.assign(y=y if options else y.reshape(40, 61)))
    np.testing.assert_allclose(spoilt.delays, timing.delays, atol=0.01)
    assert "3, left out of the fit" in spoilt.summary()
    assert "Wild values" not in timing.summary()
    assert np.nanmax(np.abs(spoilt.aligned.flat("y"))) > abs(size) / 2


@pytest.mark.parametrize("where", ["scattered", "first"])
def test_many_spikes_count_as_gaps(where):
    study = fitted(missing=0.3 * (where == "scattered"))[0]
    y, hit = study.data.values("y"), np.zeros((40, 61), bool)
    if where == "first":
        hit[:15, 0] = True
    else:
        hit[:, ::2] = np.random.default_rng(0).random((40, 31)) < 0.12
    gaps = cm.register("y", study.data.assign(y=np.where(hit, np.nan, y)))
    spoilt = cm.register("y", study.data.assign(y=y + 8 * hit))
    assert spoilt.model.n_wild == (hit & ~np.isnan(y)).sum()
    np.testing.assert_allclose(spoilt.delays, gaps.delays, atol=0.01)
    assert spoilt.shares.timing[0] == pytest.approx(gaps.shares.timing[0], abs=0.01)


@pytest.mark.parametrize(("kind", "size"), [("runs", 5), ("runs", 1), ("low", 0.8), ("shared", 8)])
def test_runs_low_spikes_and_a_shared_spike_count_as_gaps(kind, size):
    study, rng, t = fitted()[0], np.random.default_rng(0), np.arange(61)
    first = rng.integers(0, 55, (40, 1))
    hit = {
        "runs": (t >= first) & (t < first + 6) & (np.arange(40)[:, None] < 10),
        "low": rng.random((40, 61)) < 0.05,
        "shared": (t == 60) & (np.arange(40)[:, None] < 28),
    }[kind]
    y = study.data.values("y")
    gaps = cm.register("y", study.data.assign(y=np.where(hit, np.nan, y)))
    spoilt = cm.register("y", study.data.assign(y=y + size * hit))
    np.testing.assert_allclose(spoilt.delays, gaps.delays, atol=0.01)
    assert spoilt.shares.timing[0] == pytest.approx(gaps.shares.timing[0], abs=0.01)


def test_spikes_are_not_taken_for_a_narrow_peak():
    rng, t = np.random.default_rng(0), np.arange(81.0)
    late = rng.normal(0, 3, (40, 1))
    y = rng.normal(np.exp(-0.5 * (t - 40 - late) ** 2), 0.02)
    y += (rng.random(y.shape) < 0.03) * rng.uniform(2, 8, y.shape)
    timing = cm.register("y", cm.Curves.from_arrays({"y": y}, t))
    assert np.std(timing.delays[:, 40] - late[:, 0]) < 0.1


def test_a_peak_one_sample_wide_is_not_wild():
    rng, t = np.random.default_rng(0), np.arange(81.0)
    late = rng.normal(0, 3, (30, 1))
    y = rng.normal(np.exp(-0.5 * (t - 40 - late) ** 2), 0.02)
    timing = cm.register("y", cm.Curves.from_arrays({"y": y}, t))
    assert timing.model.n_wild == 0
    assert np.std(timing.delays[:, 40] - late[:, 0]) < 0.1


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_curves_in_another_unit_get_the_same_warps(unit):
    study, timing = fitted()
    y = study.data.values("y").copy()
    y[:5] *= unit
    data = study.data.assign(y=y)
    for found in (cm.register("y", data), timing.transform(data)):
        np.testing.assert_allclose(found.warps.flat("warp"), timing.warps.flat("warp"), atol=0.01)


def test_channels_share_one_warp_and_other_variables_follow():
    study = fitted()[0]
    y, clock = study.data.values("y"), study.clock(study.data.grid)
    halves = {"a": np.where(clock < 0.5, y, 0), "b": np.where(clock < 0.5, 0, 100 * y)}
    timing = cm.register("a + b", study.data.assign(**halves, clock=clock))
    assert list(timing.shares.variable) == ["a", "b"]
    assert timing.aligned.values("clock").std(axis=0).max() < 0.009


def test_shifts():
    rng, t = np.random.default_rng(0), np.linspace(0, 500, 80)
    late = rng.normal(0, 40, (30, 1))
    y = rng.normal(1, 0.2, (30, 1)) * np.exp(-0.5 * ((t - 250 - late) / 25) ** 2)
    data = cm.Curves.from_arrays({"y": y + rng.normal(0, 0.03, y.shape)}, t)
    timing = cm.register("y", data, warp="shift")
    np.testing.assert_allclose(timing.delays, np.tile(late - late.mean(), 80), atol=2)
    assert np.isnan(timing.aligned.values("y")[late.argmax(), -1])


def test_landmarks_meet_at_their_means():
    study = fitted()[0]
    marks = np.log1p(np.outer(np.expm1(study.lag), [0.3, 0.7])) / study.lag[:, None]
    data = study.data.assign(p=marks[:, 0], q=marks[:, 1])
    timing = cm.register("y", data, landmarks=["p", "q"])
    found = [np.interp(marks.mean(axis=0), timing.grid, w) for w in timing.warps.values("warp")]
    np.testing.assert_allclose(found, marks, atol=5e-4)
    np.testing.assert_allclose(timing.delays.mean(axis=0), 0, atol=1e-9)
    again = timing.transform(data[:2]).warps.values("warp")
    np.testing.assert_allclose(again, timing.warps.values("warp")[:2], atol=1e-10)
    with pytest.raises(cm.DataError, match=r"in that order.*40 of the curves"):
        cm.register("y", data, landmarks=["q", "p"])


def test_transform_repeats_the_fit_and_keeps_its_clock():
    study, timing = fitted()
    one = timing.transform(study.data[[3]])
    np.testing.assert_allclose(one.aligned.values("y")[0], timing.aligned.values("y")[3], atol=1e-8)
    new = cm.simulate.peaks(10, 45, later=1, irregular=True, seed=5)
    theirs = new.clock(timing.transform(new.data).warps.values("warp"))
    assert np.abs(theirs - study.clock(timing.warps.values("warp")).mean(axis=0)).max() < 0.02
    with pytest.raises(cm.OptionError, match="same units"):
        timing.transform(cm.Curves.from_arrays({"y": study.data.values("y")}, np.arange(61)))


def test_a_sample_of_the_curves_gives_the_template_of_many(monkeypatch):
    monkeypatch.setattr(fit, "_SAMPLED_CURVES", 20)
    monkeypatch.setattr(fit, "_SAMPLED_POINTS", 0)
    study = fitted()[0]
    timing = cm.register("y", study.data)
    assert clock_sd(study, timing.warps) < 0.009
    assert "from 20 curves" in timing.summary()


def test_an_empty_curve_keeps_its_row():
    y = fitted()[0].data.values("y").copy()
    y[2], y[5, 1:] = np.nan, np.nan
    with pytest.warns(cm.DataWarning):
        timing = cm.register("y", cm.Curves.from_arrays({"y": y}))
    assert list(np.flatnonzero(np.isnan(timing.delays).any(axis=1))) == [2]
    assert len(timing.tables()["left_out"]) == 1


def test_derivatives_of_the_clocks():
    family, w = Smooth(), np.random.default_rng(0).normal(0, 0.3, (1, 10))
    slopes = (family.clocks(w + 1e-6 * np.eye(10)) - family.clocks(w - 1e-6 * np.eye(10))) / 2e-6
    np.testing.assert_allclose(family.derivatives(w)[0], slopes, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ group", lambda d: d, {}, "no predictors"),
        ("y", lambda d: d, {"warp": "elastic"}, "Unknown warp"),
        ("y", lambda d: d, {"landmarks": np.ones(40)}, "names of covariates"),
        ("y", lambda d: d, {"landmarks": "group"}, "not numeric"),
        ("y", lambda d: d, {"landmarks": "group", "warp": "shift"}, "not both"),
        ("y", lambda d: d.assign(p=300), {"landmarks": "p"}, "the first has 300. Check their unit"),
        ("y", lambda d: d, {"basis": 10**6}, "at most"),
        ("y", lambda d: d[:2], {}, "at least 3 curves"),
        ("y", lambda d: d.subset(time=(0, 0.04)), {}, "at 3 times"),
        ("y", lambda d: d.assign(y=np.full((40, 61), 0.1)), {}, "does not vary"),
        ("y", lambda d: d.assign(warp=1), {}, "Rename"),
    ],
)
def test_refusals(formula, change, options, message):
    with pytest.raises(cm.CurvemixError, match=message):
        cm.register(formula, change(fitted()[0].data), **options)


def test_plot_and_methods():
    timing = fitted()[1]
    figure = timing.plot(by="group")
    assert [ax.get_title("left") for ax in figure.axes] == ["Observed", "Aligned", "Delay"]
    plt.close(figure)
    assert "Kneip A" in timing.methods()


def test_the_command_writes_tables_that_fit_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("curvemix.output.report._picture", lambda *_: Section(""))
    study, timing = fitted()
    study.data.to_long().to_csv("long.csv", index=False)
    reading = ["--time", "t", "--curve", "curve"]
    assert main(["register", "long.csv", "y", *reading, "--out", "out"]) == 0
    assert "is timing" in capsys.readouterr().out
    np.testing.assert_allclose(
        pd.read_csv("out/warps.csv").warp, timing.warps.flat("warp"), atol=1e-6
    )
    assert main(["fit", "out/warps.csv", "warp ~ group", *reading]) == 0
