import os
import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from naive import assert_close

import fsfir
from fsfir.operators import pairwise

MODEL = fsfir.datasets.make_model("vector", 3000, n_points=60)
X = MODEL.data.data_matrix[:, :, 0] + 7
Y = MODEL.target
GRID = np.linspace(0, 2, 60) ** 2


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def assert_same_fit(stored, y, values=X, tolerance=1e-8, options=None, **arguments):
    reducers = [fsfir.FSFIR(**{"grid": GRID} | (options or {})) for _ in range(2)]
    indices = reducers[0].fit_transform(stored, y, **arguments)
    assert_close(indices, reducers[1].fit_transform(values, y, **arguments), tolerance)
    return reducers[0]


def test_memmap(tmp_path):
    np.save(tmp_path / "curves.npy", X)
    assert_same_fit(np.load(tmp_path / "curves.npy", mmap_mode="r"), Y)


def test_dask_with_pairwise_tiles_as_tasks(client, monkeypatch):
    monkeypatch.setattr(pairwise, "ROWS_PER_CLUSTER_TASK", 700)
    assert_same_fit(da.from_array(X, chunks=(700, 25)), Y)


def test_dask_with_weights_covariates_and_a_smoother(client):
    rng = np.random.default_rng(0)
    extra = {"sample_weight": rng.integers(0, 3, len(X)), "covariates": rng.normal(size=len(X))}
    options = {"smoother": "auto", "truncation": 6}
    fit = assert_same_fit(da.from_array(X, chunks=(1000, -1)), Y[:, 0], options=options, **extra)
    assert pickle.loads(pickle.dumps(fit)).check().to_frame().loc["influence", "passed"]


def test_dask_on_ill_conditioned_spectra(client):
    curves, fat = fsfir.datasets.load_tecator(return_X_y=True)
    spectra = curves.data_matrix[:, :, 0]
    assert_same_fit(da.from_array(spectra, chunks=50), fat, spectra, 1e-5, {"grid": None})


def test_missing_values_in_a_dask_array_are_refused(client):
    with pytest.raises(ValueError, match="Dask"):
        fsfir.FSFIR().fit(da.from_array(np.where(X > 12, np.nan, X), chunks=1000), Y)


def test_a_worker_killed_mid_fit_changes_nothing(client, tmp_path):
    reads = tmp_path / "reads"

    def exit_on_the_second_pass(block, block_id=None):
        if block_id == (3, 0):
            with reads.open("ab") as log:
                log.write(b"x")
            if reads.stat().st_size == 2:
                os._exit(1)
        return block

    stored = da.from_array(X, chunks=(500, -1)).map_blocks(exit_on_the_second_pass, meta=X[:0])
    before = set(client.run(os.getpid).values())
    assert_same_fit(stored, Y[:, 0])
    assert set(client.run(os.getpid).values()) != before


@pytest.mark.parametrize(
    ("options", "search_bytes"), [({}, 40e6), ({"n_directions": 1, "truncation": 20}, 0)]
)
def test_a_fit_allocates_less_than_half_its_input_beside_the_search(options, search_bytes):
    """The search works on a subsample, so its memory does not grow with the input."""
    values = np.random.default_rng(0).random((100_000, 256))
    values[:, 0] *= 3
    reducer = fsfir.FSFIR(n_jobs=2, **options)
    tracemalloc.start()
    reducer.fit(values, values[:, 0] + values[:, 1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2 + search_bytes


@pytest.mark.parametrize("name", ["ratio", "vector", "classes"])
@pytest.mark.parametrize("estimator_class", [fsfir.FSFIR, fsfir.FSAVE, fsfir.TruncatedFSIR])
def test_scores_in_single_precision_give_the_same_fit(estimator_class, name, monkeypatch, tmp_path):
    curves, y = fsfir.datasets.make_model(name, 600, n_points=40, return_X_y=True)
    y = y[:, 0] if name == "vector" and estimator_class is not fsfir.FSFIR else y
    rows = np.r_[:600, :40]  # with duplicates, which must still be detected
    double = estimator_class().fit(curves[rows], y[rows])
    monkeypatch.setattr("fsfir.preprocessing.projection.MAX_FLOAT64_SCORES", 0)
    fsfir.save(estimator_class().fit(curves[rows], y[rows]), tmp_path / "fit.fsfir")
    single = fsfir.load(tmp_path / "fit.fsfir")
    assert single.reduction_.scores.values.dtype == np.float32
    assert single.reduction_.scores.sampling_design.n_clusters == 600
    assert fsfir.subspace_distance(single.directions_, double.directions_) < 1e-4
    assert single.expected_error_ == pytest.approx(double.expected_error_, rel=1e-2)
    assert single.check().to_frame().passed.equals(double.check().to_frame().passed)


@pytest.mark.parametrize("unit", [1e-60, 1.0, 1e60])
def test_single_precision_keeps_minor_components_in_any_units(unit, monkeypatch):
    curves, fat = fsfir.datasets.load_tecator(return_X_y=True)
    double = fsfir.FSFIR(1, truncation=30).fit(curves, fat)
    monkeypatch.setattr("fsfir.preprocessing.projection.MAX_FLOAT64_SCORES", 0)
    single = fsfir.FSFIR(1, truncation=30).fit(curves * unit, fat)
    assert fsfir.subspace_distance(single.directions_, double.directions_) < 1e-4
