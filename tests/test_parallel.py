import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info, threadpool_limits

import fsfir
from fsfir.utils import parallel, validation
from fsfir.utils.caching import cached_attribute

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals")


def fit_eigenvalues(_=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 70))
    return fsfir.FSFIR(1, truncation=5).fit(X, X[:, :2] + rng.normal(size=(9000, 2))).eigenvalues_


def test_fits_from_many_threads_agree_and_restore_blas():
    expected = fit_eigenvalues()
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(fit_eigenvalues, range(4)):
            np.testing.assert_array_equal(actual, expected)
    assert threadpool_info() == before
    pool_threads = [thread for thread in threading.enumerate() if thread.name.startswith("fsfir")]
    assert len(pool_threads) <= parallel._count_machine_cores()


def get_blas_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_after_a_fit_another_thread_can_limit_blas():
    def get_limited_thread_counts():
        with threadpool_limits(1):
            return get_blas_thread_counts()

    before = get_blas_thread_counts()
    fit_eigenvalues()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_limited_thread_counts).result() == {1}
    assert get_blas_thread_counts() == before


def test_blas_limit_is_restored_by_another_thread():
    before = get_blas_thread_counts()
    first = parallel.limit_blas_threads()
    second = parallel.limit_blas_threads()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert get_blas_thread_counts() == {1}
        other.submit(second.__exit__, None, None, None).result()
    assert get_blas_thread_counts() == before


def test_omp_num_threads_is_ignored_in_a_parent_process(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    allowed = min(*get_blas_thread_counts(), parallel._count_machine_cores())
    with parallel.limit_blas_threads():
        assert parallel._count_process_cores() == allowed
    with threadpool_limits(1), parallel.limit_blas_threads():
        assert parallel._count_process_cores() == 1


def test_container_memory_limit_is_respected(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1000000\n")
    monkeypatch.setattr(validation, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(validation, "get_memory_limit", validation.get_memory_limit.__wrapped__)
    with pytest.raises(MemoryError, match="this machine allows"):
        fit_eigenvalues()


@requires_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_neither_hang_nor_oversubscribe(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    X = np.random.default_rng(0).normal(size=(9000, 3))
    expected = fsfir.mddm(X, X)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        actual = pool.apply_async(fsfir.mddm, (X, X), {"n_jobs": 2}).get(60)
        assert pool.apply(parallel._count_process_cores) == 1
    np.testing.assert_array_equal(actual, expected)


def test_joblib_workers_share_the_cores():
    cores = Parallel(2)(delayed(parallel._count_process_cores)() for _ in range(2))
    assert sum(cores) <= max(2, parallel._count_machine_cores())


def test_task_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        parallel.map_in_threads(lambda k: 1 / k, range(-20, 20))


@requires_linux
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_sigint_interrupts_a_long_computation(n_jobs):
    program = f"""
import os, signal, threading, numpy as np
from fsfir import mddm
signal.signal(signal.SIGINT, signal.default_int_handler)
y = np.random.default_rng(0).normal(size=(3_000_000, 2))
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
mddm(y, y, algorithm="pairwise", n_jobs={n_jobs})
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert process.returncode == -signal.SIGINT


def test_mddm_does_not_import_scikit_fda():
    program = "import sys, fsfir; fsfir.mddm([1, 2], [1, 2]); sys.exit('skfda' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def run_with_timeout(program):
    """Run `program` in a new process, so that a deadlock fails the test and leaves no threads."""
    process = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True
    )
    assert not process.stderr
    return process.stdout.split()


def test_nested_waits_and_interpreter_shutdown_do_not_block_the_pool():
    program = """
import threading
from concurrent.futures import ThreadPoolExecutor
from fsfir.utils.parallel import limit_threads, map_in_threads

def sum_magnitudes(count):
    with limit_threads(64):
        return sum(map_in_threads(abs, range(-count, 0)))

def wait_for_another_pool(count):  # as a task does that computes a Dask array
    with ThreadPoolExecutor(1) as other_pool:
        return other_pool.submit(sum_magnitudes, count).result()

def run_after_main_thread():
    threading.main_thread().join()
    print(sum_magnitudes(4))

with limit_threads(64):
    print(sum(map_in_threads(wait_for_another_pool, [3] * 200)))
threading.Thread(target=run_after_main_thread).start()
"""
    assert run_with_timeout(program) == ["1200", "10"]


def test_concurrent_fits_and_reports_do_not_deadlock():
    program = """
from concurrent.futures import ThreadPoolExecutor
import fsfir

model = fsfir.datasets.make_model("M1", 40_000, n_points=32)
X = model.data.data_matrix[:, :, 0]
small_fit = fsfir.FSFIR(1, n_jobs=2).fit(X[:200], model.target[:200])

def fit_large_sample():
    return fsfir.FSFIR(1, truncation=5, n_jobs=2).fit(X, model.target).n_directions_

with ThreadPoolExecutor(1) as pool:
    futures = [pool.submit(fit_large_sample) for _ in range(2)]
    while not futures[-1].done():
        small_fit.rates()
    print(*(future.result() for future in futures))
"""
    assert run_with_timeout(program) == ["1", "1"]


def test_cached_attribute_holds_no_lock_while_it_computes():
    barrier = threading.Barrier(2, timeout=30)

    class Counter:
        @cached_attribute
        def arrival_index(self):
            return barrier.wait()  # returns only if both instances compute at the same time

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda _: Counter().arrival_index, range(2))) == {0, 1}
