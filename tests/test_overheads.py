"""What keeps small jobs quick and quiet: threads, late imports and progress bars."""

import io
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import curvemix as cm
from curvemix import progress
from curvemix.components.algebra.on_grid import Projector
from curvemix.linalg import threads


def blas_threads(data=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_only_small_problems_are_kept_to_one_thread(monkeypatch):
    data = cm.simulate.fosr().data
    fit, inside = cm.fosr("y ~ group", data), threads.one_thread_if_small(blas_threads)
    threads._pools.cache_clear()
    with threadpool_limits(2):
        if blas_threads() != {2}:
            pytest.skip("The threads of this BLAS cannot be set.")
        assert inside(data) == inside(fit) == {1}
        assert threads.one_thread_if_small(lambda: inside(data) | blas_threads())() == {1}
        with pytest.raises(cm.FormulaError):
            cm.fmm("y ~ group", data)
        assert blas_threads() == {2}
        monkeypatch.setattr(threads, "SMALL", data.n_points - 1)
        assert inside(data=data) == inside(fit) == {2}


def test_help_loads_no_numerical_library():
    code = "import sys, curvemix.cli as c; c.main(['fit', '-h']); sys.exit('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "--compare-r" in done.stdout


def test_every_public_name_resolves():
    assert all(getattr(cm, name).__name__.endswith(name) for name in cm.__all__)
    assert set(cm.__all__) <= set(dir(cm))
    assert not hasattr(cm, "fos")


@pytest.mark.parametrize(
    ("attributes", "shown"),
    [({}, False), ({"isatty": lambda _: True}, True), ({"__module__": "ipykernel.iostream"}, True)],
    ids=["log", "terminal", "notebook"],
)
def test_a_bar_is_drawn_only_where_someone_watches(monkeypatch, attributes, shown):
    stream = type("Stream", (io.StringIO,), attributes)()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    with progress.Progress("Working", 2) as tick:
        tick()
    assert ("Working" in stream.getvalue()) == shown


@pytest.mark.parametrize("share", [0.002, 0.5])
def test_masked_products_by_tiles_equal_the_plain_sums(share):
    rng = np.random.default_rng(0)
    local = np.maximum(0, 30 - np.abs(np.arange(250)[:, None] - np.arange(0, 250, 20.0)))
    mask, functions = rng.random((9, 250)) < share, rng.normal(size=(250, 3))
    expected = np.einsum("nt,tk,tr->nkr", mask, local, functions)
    np.testing.assert_allclose(Projector(local).masked(mask, functions), expected, atol=1e-10)
