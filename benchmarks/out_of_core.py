"""A fit to 4,000,000 x 256 float64 curves (8 GB) on two workers limited to 1.5 GB each.

python benchmarks/out_of_core.py      needs 8 GB of free disk for a temporary directory
"""

import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import fsfir

BLOCK_COUNT = 200
ROWS_PER_BLOCK = 20_000
POINT_COUNT = 256


def write_block(directory, block_index):
    model = fsfir.datasets.make_model(
        "M1", ROWS_PER_BLOCK, n_points=POINT_COUNT, random_state=block_index
    )
    np.save(directory / f"{block_index}.npy", model.data.data_matrix[:, :, 0])
    return model.target


def get_peak_gigabytes():
    status = Path("/proc/self/status").read_text()
    return round(int(status.split("VmHWM:")[1].split()[0]) / 1e6, 2)


if __name__ == "__main__":
    options = {"threads_per_worker": 1, "memory_limit": "1.5GB", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as name,
        LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        directory = Path(name)
        y = np.hstack(
            dask.compute(*(dask.delayed(write_block)(directory, k) for k in range(BLOCK_COUNT)))
        )
        loads = [dask.delayed(np.load)(directory / f"{k}.npy") for k in range(BLOCK_COUNT)]
        X = da.concatenate(
            [da.from_delayed(load, (ROWS_PER_BLOCK, POINT_COUNT), float) for load in loads]
        )
        truth = fsfir.datasets.make_model("M1", 1, n_points=POINT_COUNT).directions
        print(f"before any fit: {get_peak_gigabytes()} GB")
        for settings in ({"n_directions": 1, "truncation": 20}, {}):
            reducer = fsfir.FSFIR(**settings)
            start = time.perf_counter()
            reducer.fit(X, y)
            seconds = time.perf_counter() - start
            error = fsfir.subspace_distance(reducer.directions_, truth)
            print(f"{reducer}: {seconds:.1f} s, m = {reducer.truncation_}, error {error:.4f}")
            workers = list(client.run(get_peak_gigabytes).values())
            print(f"peak GB: workers {workers}, client {get_peak_gigabytes()}")
