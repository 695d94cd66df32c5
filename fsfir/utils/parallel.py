"""One thread pool for the process, with BLAS limited to one thread during a computation.

Callers split work by its size alone and add the parts in order, so the number of threads never
changes a result. Python's threads over kernels that release the GIL need no OpenMP runtime, which
would hang in a forked child, and let the main thread handle Ctrl-C between tasks.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that threadpoolctl finds it)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@cache
def _count_machine_cores() -> int:
    return int(cpu_count())  # respects CPU affinity and container quotas


def _count_process_cores() -> int:
    """Count the cores of this process: the BLAS limit, or the allotment of a worker process.

    OMP_NUM_THREADS is ignored in a parent process, where starting a Dask client sets it to 1.
    """
    if multiprocessing.parent_process() is None:
        return min(_state.blas_threads or _count_machine_cores(), _count_machine_cores())
    allotted = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it for their workers
    return max(1, min(int(allotted), _count_machine_cores())) if allotted.isdigit() else 1


@cache
def _select_blas(per_thread: bool) -> ThreadpoolController:
    """Select the BLAS libraries whose limit is thread-local, as in MKL, or else process-wide."""
    controller = ThreadpoolController().select(user_api="blas")
    paths = [
        library["filepath"]
        for library in controller.info()
        if per_thread
        == (library["internal_api"] == "mkl" or library.get("threading_layer") == "openmp")
    ]
    return controller.select(filepath=paths)


def _release_blas_limit() -> None:
    """Release the ownership of the OpenBLAS limit, so that any thread can restore it.

    threadpoolctl assigns ownership to the last thread that set a limit, until a `with` block of
    that thread exits.
    """
    with _select_blas(False).limit(limits=None):
        pass


class _ProcessState:
    """The state that the threads of one process share. It is reset in a forked child."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.pool = ThreadPoolExecutor(_count_machine_cores(), "fsfir")
        self.lock = threading.Lock()
        self.blas_reference_count = 0
        self.blas_threads = 0  # before the limit was set
        self.restore_blas: Callable[[], None] = lambda: None


_state = _ProcessState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.reset)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is global, so it is reference-counted."""
    with _state.lock:
        if not _state.blas_reference_count:
            libraries = _select_blas(False).info() + _select_blas(True).info()
            _state.blas_threads = max((library["num_threads"] for library in libraries), default=0)
            _state.restore_blas = _select_blas(False).limit(limits=1).restore_original_limits
            _release_blas_limit()
        _state.blas_reference_count += 1
    try:
        with _select_blas(True).limit(limits=1) if len(_select_blas(True)) else nullcontext():
            yield
    finally:
        with _state.lock:
            _state.blas_reference_count -= 1
            if not _state.blas_reference_count:
                _state.restore_blas()
                _release_blas_limit()


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit `map_in_threads` to `n_jobs` threads: -1 for all cores, None for the outer limit."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a non-zero integer or None, not {n_jobs!r}.")
    thread_count = _thread_limit.get()
    if n_jobs is not None and thread_count != 1:
        thread_count = n_jobs if n_jobs > 0 else max(1, _count_machine_cores() + 1 + n_jobs)
    token = _thread_limit.set(thread_count)
    try:
        with limit_blas_threads():
            yield
    finally:
        _thread_limit.reset(token)


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Compute ``list(map(function, items))`` in this thread, helped by the idle pool workers.

    The caller never waits for a worker that has not started, so a saturated pool cannot deadlock.
    A nested call runs serially.
    """
    tasks = list(items)
    with limit_blas_threads():
        thread_count = min(_thread_limit.get() or _count_process_cores(), len(tasks))
        if thread_count <= 1:
            return [function(task) for task in tasks]
        results: list[Any] = [None] * len(tasks)
        pending_indices = list(range(len(tasks)))[::-1]

        def run_tasks() -> None:
            try:
                with limit_threads(1):
                    while (index := _pop_index(pending_indices)) is not None:
                        results[index] = function(tasks[index])
            finally:
                pending_indices.clear()

        workers = []
        try:
            with suppress(RuntimeError):  # the pool accepts no work during interpreter shutdown
                for _ in range(min(thread_count, _count_machine_cores()) - 1):
                    workers.append(_state.pool.submit(run_tasks))
            run_tasks()
        finally:
            pending_indices.clear()
            started_workers = [worker for worker in workers if not worker.cancel()]
        while wait(started_workers, timeout=0.2).not_done:  # Windows handles Ctrl-C between waits
            pass
        for worker in started_workers:
            worker.result()
        return results


def _pop_index(indices: list[int]) -> int | None:
    try:
        return indices.pop()
    except IndexError:
        return None


def split_range(length: int, size: int) -> list[slice]:
    """Split ``range(length)`` into consecutive slices of at most `size` elements."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
