"""Memory-mapped, float32 and Dask arrays give the usual fits without being loaded."""

import pickle
import subprocess
import sys
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest

import curvemix as cm
from curvemix.linalg import chunks
from validation.calibration import study

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def cohort(n_subjects, n_times, gaps=False):
    """Arrays y and x, with four curves a participant, and their covariates."""
    rng, n, t = np.random.default_rng(0), 4 * n_subjects, np.linspace(0, 1, n_times)
    subject, waves = np.arange(n) // 4, np.sin(np.pi * np.outer([1, 2, 3], t))
    table = pd.DataFrame({"subject": subject, "age": rng.normal(size=n_subjects)[subject]})
    scores = rng.normal(size=(n_subjects, 3))[subject] * [3, 2, 0] + rng.normal(size=(n, 3))
    x = rng.normal(size=(n, 3)) @ waves + rng.normal(size=(n, n_times))
    y = 50 + scores @ waves + np.outer(table.age, t) + t * x + rng.normal(size=x.shape)
    if gaps:
        y[::5, 3:9] = y[7] = np.nan
    return {"y": y, "x": x}, table


def coefficients(fit):
    return fit.coef().select_dtypes("number").to_numpy()


def components(fit):
    parts = [(v.eigenvalues, v.eigenfunctions, v.scores) for v in fit.levels.values()]
    return np.concatenate([fit.mean, *(np.ravel(array) for part in parts for array in part)])


FITS = {
    "fosr": lambda data: coefficients(cm.fosr("y ~ age", data)),
    "concurrent": lambda data: coefficients(cm.concurrent("y ~ x + age", data)),
    "fmm": lambda data: coefficients(cm.fmm("y ~ age + (1 | subject)", data)),
    "fpca": lambda data: components(cm.fpca("y ~ age", data, basis=20)),
    "mfpca": lambda data: components(cm.mfpca("y", data, group="subject", basis=20)),
}


def assert_same(ours, theirs):
    # Sums are taken in another order, which moves an optimiser's path a little.
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def lazily(arrays, table, rows=50, grid=None):
    lazy = {name: da.from_array(array, chunks=(rows, -1)) for name, array in arrays.items()}
    return cm.Curves.from_arrays(lazy, grid, table)


@pytest.mark.parametrize("name", ["fosr", "fmm", "mfpca"])
def test_a_float32_file_gives_the_same_fit_without_a_copy(name, tmp_path):
    arrays, table = cohort(900, 1000)
    single = arrays["y"].astype(np.float32)
    np.save(tmp_path / "y.npy", single)
    expected = FITS[name](cm.Curves.from_arrays({"y": single.astype(float)}, covariates=table))
    for y in (single, np.load(tmp_path / "y.npy", mmap_mode="r")):
        tracemalloc.start()
        try:
            found = FITS[name](cm.Curves.from_arrays({"y": y}, covariates=table))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert_same(found, expected)
        assert peak < single.nbytes


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Even without a dashboard, the scheduler serves its health over HTTP.
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, scheduler_kwargs=local, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    import dask

    with client.as_current(), dask.config.set(scheduler=client):
        yield client


@pytest.mark.parametrize("name", FITS)
def test_a_cluster_reduces_the_curves_and_sends_back_little(name, cluster, monkeypatch):
    arrays, table = cohort(40, 1500)
    data = lazily(arrays, table, rows=70)
    received, gather = [], cluster.gather

    def counting(*args, **options):
        results = gather(*args, **options)
        received.append(len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(cluster, "gather", counting)
    assert_same(FITS[name](data), FITS[name](cm.Curves.from_arrays(arrays, covariates=table)))
    # Mostly sums at each time, which do not grow with the curves of a chunk.
    assert 0 < sum(received) < 0.5 * arrays["y"].nbytes
    # The count does see curves that come to the client.
    received.clear()
    data.values("y")
    assert sum(received) > arrays["y"].nbytes


def test_a_cluster_gives_the_same_bootstrap_draws(cluster):
    arrays, table = cohort(12, 20)
    fit = cm.fmm("y ~ age + (1 | subject)", cm.Curves.from_arrays(arrays, covariates=table))
    expected = coefficients(fit.bootstrap(30, refit=False, seed=1))
    with joblib.parallel_config(backend="dask"), distributed.get_task_stream(cluster) as tasks:
        found = coefficients(fit.bootstrap(30, refit=False, seed=1, n_jobs=-1))
    assert tasks.data
    assert_same(found, expected)


def test_a_cluster_runs_a_calibration_study(cluster):
    def replicate(cell, seed):
        import os

        return {"draw": np.random.default_rng(seed).normal(cell["mean"]), "process": os.getpid()}

    cells = [{"mean": 0}, {"mean": 5}]
    here = pd.concat(study.run("Here", replicate, cells, 30, 0, 1))
    with joblib.parallel_config(backend="dask"):
        there = pd.concat(study.run("There", replicate, cells, 30, 0, -1))
    assert there.draw.tolist() == here.draw.tolist()
    assert set(there.process).isdisjoint(here.process)


@pytest.mark.filterwarnings("ignore::curvemix.DataWarning")
@pytest.mark.parametrize("name", FITS)
def test_gaps_uneven_chunks_and_an_unsorted_grid(name):
    arrays, table = cohort(20, 24, gaps=True)
    grid = np.linspace(0, 1, 24)[::-1]
    mixed = {"y": da.from_array(arrays["y"], chunks=((7, 1, 0, 42, 30), 10)), "x": arrays["x"]}
    found, expected = (FITS[name](cm.Curves.from_arrays(a, grid, table)) for a in (mixed, arrays))
    assert_same(found, expected)


def test_what_streams_to_the_client_agrees():
    arrays, table = cohort(15, 20)
    arrays["k"] = (arrays["y"] > 50).astype(int)

    def results(data):
        draws = cm.fpca("y", data, n_components=2).bootstrap(3, seed=0)
        return [
            coefficients(cm.fosr("k ~ age", data, family="binomial")),
            coefficients(cm.concurrent("y ~ I(x**2)", data)),
            cm.fosr("y ~ age", data.subset("age > 0", time=(0.2, 1))).residuals().values("y"),
            components(cm.fpca("y", data, method="moments", n_components=2)),
            draws.eigenvalues().select_dtypes("number"),
        ]

    plain = results(cm.Curves.from_arrays(arrays, covariates=table))
    for found, expected in zip(results(lazily(arrays, table, 25)), plain, strict=True):
        assert_same(found, expected)


def test_a_pass_computes_each_chunk_once_and_wrapping_computes_none():
    computed, y = [], np.arange(400 * 1000.0).reshape(400, 1000)

    def noted(chunk):
        computed.append(chunk[0, 0])
        return chunk

    lazy = da.from_array(y, chunks=(200, -1)).map_blocks(noted, meta=np.empty((0, 0)))
    data = cm.Curves.from_arrays({"y": lazy}).assign(z=lazy + 1).subset(time=(0, 1))
    assert "400 curves" in repr(data) and not computed
    rows = np.random.default_rng(0).integers(400, size=500)
    for read in (iter, lambda blocks: chunks.map_chunks(list, blocks)):
        computed.clear()
        found = np.empty((500, 1000))
        for block in read(data.blocks("y", rows)):
            found[block.rows] = block.values[0]
        assert len(computed) == 2
        np.testing.assert_array_equal(found, y[rows])


def test_bad_dask_arrays_are_refused():
    y = np.ones((9, 4))
    y[[1, 7], 2] = np.inf
    lazy = da.from_array(y, chunks=(3, -1))
    with pytest.raises(cm.DataError, match=r"infinite in rows 1.*7"):
        cm.fosr("y ~ 1", cm.Curves.from_arrays({"y": lazy}))
    with pytest.raises(cm.DataError, match="holds infinite values"):
        list(cm.Curves.from_arrays({"y": lazy}).blocks("y"))
    with pytest.raises(cm.DataError, match="compute_chunk_sizes"):
        cm.Curves.from_arrays({"y": lazy[lazy[:, 0] > 0]})
    with pytest.raises(cm.DataError, match="complex128"):
        cm.Curves.from_arrays({"y": lazy.astype(complex)})


def test_a_dask_mask_means_unobserved():
    masked = da.ma.masked_equal(da.arange(12, chunks=4).reshape(3, 4), 5)
    assert cm.Curves.from_arrays({"y": masked}).observed_counts("y").tolist() == [4, 3, 4]


def test_other_data_do_not_import_dask():
    code = "import sys, curvemix as cm; cm.fosr('y ~ age', cm.simulate.fosr().data); "
    subprocess.run([sys.executable, "-c", code + "assert 'dask' not in sys.modules"], check=True)
