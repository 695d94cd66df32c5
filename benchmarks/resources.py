"""Time and peak resident memory on wide, multichannel and covariate-heavy inputs (Linux only).

python benchmarks/resources.py [STUDY ...] [--cpu]

Each job runs in a new process. "MB" is its peak resident memory, and "MB added" the part above
that of the interpreter after a small fit, including the input. The CPU time below a table
excludes those processes.
"""

import contextlib
import io
import multiprocessing
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import make_rng, run_studies, standardize
from skfda import FDataGrid

from fsfir import FSFIR, SDRRegressor
from fsfir.cli import main
from fsfir.curves.conversion import as_curves
from fsfir.curves.fpca_pipeline import FPCAPipeline

MAX_DATA_BYTES = 4 * 10**9  # a job that needs more raises MemoryError instead of swapping


def draw_random_walks(rng, shape):
    """Return random walks along the last axis, and a response that depends on the first ones."""
    values = rng.normal(size=shape)
    np.cumsum(values, axis=-1, out=values)
    index = values.reshape(len(values), -1)[:, shape[-1] // 4 : shape[-1] // 2].mean(axis=1)
    return values, standardize(index) + 0.5 * rng.normal(size=len(values))


def summarize(X, y, covariates=None):
    return str(FSFIR().fit(X, y, covariates=covariates).summary())


# Each prepare function takes a generator and a temporary directory, and returns the timed call.


def prepare_summary(shape, rng, directory):
    return partial(summarize, *draw_random_walks(rng, shape))


def prepare_images(rng, directory):
    values, y = draw_random_walks(rng, (500, 64, 64))
    return partial(summarize, FDataGrid(values.cumsum(axis=1), [np.arange(64)] * 2), y)


def prepare_regressor(rng, directory):
    return partial(SDRRegressor().fit, *draw_random_walks(rng, (50, 200_000)))


def prepare_command(rng, directory):
    values, y = draw_random_walks(rng, (50, 200_000))
    path = directory / "curves.csv"
    header = ",".join(["y", *map(str, range(values.shape[1]))])
    np.savetxt(path, np.column_stack([y, values]), "%.2f", ",", header=header, comments="")
    return partial(main, ["fit", str(path), "--response", "y"])


def prepare_factor(rng, directory):
    X, y = draw_random_walks(rng, (5000, 100))
    codes = rng.integers(500, size=len(y))
    return partial(summarize, X, y + rng.normal(size=500)[codes], {"site": codes.astype(str)})


def prepare_numeric_covariates(rng, directory):
    X, y = draw_random_walks(rng, (2000, 100))
    covariates = rng.normal(size=(len(y), 200))
    return partial(summarize, X, y + covariates @ rng.normal(0, 0.1, 200), covariates)


def prepare_scores(shape, component_count, is_surface, rng, directory):
    values, _ = draw_random_walks(rng, shape)
    X = FDataGrid(values, list(map(np.arange, shape[1:]))) if is_surface else values

    def compute_scores():
        pipeline, curves = FPCAPipeline.fit(as_curves(X), component_count)
        return pipeline.components.project_curves(curves.values)

    return compute_scores


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def run_job(prepare, seed, uses_cpu_clock):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))
    warnings.simplefilter("ignore")
    rng = make_rng(seed, "resources")
    summarize(*draw_random_walks(rng, (60, 20)))  # completes the lazy imports
    initial_megabytes = get_peak_megabytes()
    read_clock = time.process_time if uses_cpu_clock else time.perf_counter
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        call = prepare(rng, Path(directory))
        start = read_clock()
        call()
        seconds = read_clock() - start
    peak = get_peak_megabytes()
    return {"seconds": seconds, "MB": round(peak), "MB added": round(peak - initial_megabytes)}


def run_jobs(options, jobs):
    """Run each (prepare, target) of `jobs` in a new process."""
    # A spawned process would inherit this one's peak memory; a fork of an empty server does not.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    rows = {}
    for name, (prepare, target) in jobs.items():
        with ProcessPoolExecutor(1, context) as executor:
            try:
                figures = executor.submit(run_job, prepare, options.seed, options.cpu).result()
            except MemoryError:
                figures = {"MB": f"> {MAX_DATA_BYTES // 10**6}"}
        rows[name] = figures | {"target": target}
    return pd.DataFrame.from_dict(rows, orient="index")


def measure_channels(options):
    """A fit and its summary, for 300 subjects with channels of 100 points."""
    jobs = {
        "10 channels": (partial(prepare_summary, (300, 10, 100)), ""),
        "64 channels": (partial(prepare_summary, (300, 64, 100)), "10 s, 1,000 MB"),
    }
    return run_jobs(options, jobs)


def measure_images(options):
    """A fit and its summary."""
    return run_jobs(options, {"500 images of 64 x 64": (prepare_images, "3 s, 500 MB")})


def measure_wide_grids(options):
    """Fifty curves on wide grids. The target is 300 MB plus ten times the input."""
    jobs = {
        "summary, 20,000 points": (partial(prepare_summary, (50, 20_000)), "380 MB"),
        "summary, 200,000 points": (partial(prepare_summary, (50, 200_000)), "1,100 MB"),
        "SDRRegressor, 200,000 points": (prepare_regressor, "1,100 MB"),
        "fsfir fit, 200,000 points": (prepare_command, "1,100 MB"),
    }
    return run_jobs(options, jobs)


def measure_covariates(options):
    """A fit and its summary, for curves of 100 points."""
    jobs = {
        "500 levels, n = 5,000": (prepare_factor, "2 s"),
        "200 numeric covariates, n = 2,000": (prepare_numeric_covariates, "2 s"),
    }
    return run_jobs(options, jobs)


def measure_scores(options):
    """The steps from curves to FPCA scores alone."""
    cases = {
        "300 x 100": ((300, 100), 50, False),
        "50 x 200,000": ((50, 200_000), 50, False),
        "300 x 64 channels x 100": ((300, 64, 100), 150, False),
        "500 images of 64 x 64": ((500, 64, 64), 50, True),
    }
    jobs = {name: (partial(prepare_scores, *case), "") for name, case in cases.items()}
    return run_jobs(options, jobs).drop(columns="target")


if __name__ == "__main__":
    run_studies(
        {
            "channels": measure_channels,
            "images": measure_images,
            "wide": measure_wide_grids,
            "covariates": measure_covariates,
            "scores": measure_scores,
        }
    )
