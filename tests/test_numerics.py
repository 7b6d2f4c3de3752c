"""The regression's kernels against known answers."""

import numpy as np
import pytest
from curvemix.inference.leverage import Leverage
from curvemix.inference.maximum import multiplicity
from numpy.testing import assert_allclose
from scipy import stats

from curvemix.inference.max_t import t_quantile
from curvemix.linalg.blocks import Block
from curvemix.linalg.time_sums import sum_by_time


@pytest.mark.parametrize("ragged", [False, True])
def test_sums_by_time(ragged):
    rng, t = np.random.default_rng(0), np.arange(5.0)
    x, y = rng.normal(size=(8, 2)), rng.normal(size=(8, 5))
    y[[0, 1, 6], [1, 1, 4]] = np.nan
    times = np.tile(t, (4, 1)) if ragged else t
    sums = sum_by_time([Block(r, times, (y[r],)) for r in (slice(0, 4), slice(4, 8))], x, 2.0)
    assert_allclose(sums.xx, np.einsum("nt,na,nb->tab", np.isfinite(y), x, x))
    assert_allclose(sums.xy, np.nan_to_num(y - 2).T @ x)
    assert_allclose(sums.yy, np.nansum((y - 2) ** 2, axis=0))


def test_independent_looks_follow_sidak():
    # The integral has 512 nodes; at this level few of them cross twice.
    found = multiplicity(np.eye(20), 1e6).pointwise(0.05)
    assert found == pytest.approx(1 - 0.95 ** (1 / 20), rel=0.03)


def test_a_smooth_process_follows_its_exact_law():
    # Over half a turn, the largest |a cos t + b sin t| is the length of (a, b).
    angle = np.linspace(0, np.pi, 200, endpoint=False)
    law = multiplicity(np.column_stack([np.cos(angle), np.sin(angle)]), 1e6)
    critical = stats.norm.isf(law.pointwise(0.05) / 2)
    assert critical == pytest.approx(stats.chi.isf(0.05, 2), rel=0.02)
    assert law.familywise(law.pointwise(0.05)) == pytest.approx(0.05)


def test_two_equal_groups_have_the_t_tests_degrees_of_freedom():
    x = np.column_stack([np.ones(12), np.arange(12) % 2])
    captured, df, variance = Leverage(x[:, None], np.zeros(1), np.ones((1, 12))).calibrate(
        x[1] - x[0]
    )
    assert_allclose([captured[0], df[0], variance], [1, 10, 1 / 3], rtol=1e-3)


@pytest.mark.parametrize("df", [np.geomspace(1, 1e7, 20_000), np.full(20_000, 5.0)])
def test_tabulated_quantiles(df):
    assert_allclose(t_quantile(df, 0.05), stats.t.isf(0.025, df), rtol=1e-6)
