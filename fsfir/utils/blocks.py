"""Map and reduce over the row blocks of an array, a memmap or a Dask array.

The same function runs on the thread pool or on Dask's scheduler. It always receives float64
blocks that are small enough to stay in the CPU cache.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fsfir.utils.arrays import Array, apply_sqrt_weights, apply_weights, sum_weights
from fsfir.utils.parallel import limit_blas_threads, map_in_threads, split_range

Rows: TypeAlias = Any  # an (n, p) ndarray, memmap or Dask array

VALUES_PER_BLOCK = 2**17  # 1 MiB of float64, about the size of an L2 cache
MIN_BLOCKS_PER_TASK = 2  # amortizes the cost of scheduling a task
MAX_TASKS_PER_PASS = 64  # bounds the memory that partial sums occupy
VALUES_PER_GATHER = 2**23  # 64 MiB of results are fetched from Dask at a time
PILOT_ROW_COUNT = 32  # enough for a rough median and interquartile range


def is_dask(rows: Rows) -> bool:
    return hasattr(rows, "__dask_graph__")


def sum_blocks(function: Callable[..., Array], rows: Rows, *row_arrays: Array | None) -> Array:
    """Sum ``function(block, *the same rows of row_arrays)`` over blocks, in a fixed order."""
    if is_dask(rows):
        tasks = _make_dask_tasks(partial(_sum_serially, function), rows, row_arrays)
        return sum_task_tree(tasks).compute()

    def run_task(span: slice) -> Array:
        return _sum_serially(function, rows[span], *_slice_rows(row_arrays, span))

    return _sum_in_place(map_in_threads(run_task, _split_into_tasks(rows)))


def map_blocks(
    function: Callable[..., Array],
    rows: Rows,
    *row_arrays: Array | None,
    width: int,
    dtype: DTypeLike = float,
) -> Array:
    """Stack ``function(block, *the same rows of row_arrays)`` into an (n, `width`) array."""
    result = np.empty((len(rows), width), dtype)
    if is_dask(rows):
        map_chunk = partial(map_blocks, function, width=width, dtype=dtype)
        _gather_results(_make_dask_tasks(map_chunk, rows, row_arrays), result)
        return result

    def run_task(span: slice) -> None:
        for relative_span in split_range(span.stop - span.start, _compute_block_height(rows)):
            block_span = slice(span.start + relative_span.start, span.start + relative_span.stop)
            block = np.asarray(rows[block_span], dtype=float)
            result[block_span] = function(block, *_slice_rows(row_arrays, block_span))

    map_in_threads(run_task, _split_into_tasks(rows))
    return result


def sum_columns(rows: Rows, weights: Array | None = None) -> Array:
    return sum_blocks(_sum_block_columns, rows, weights)


def compute_mean_row(rows: Rows, weights: Array | None = None) -> Array:
    return sum_columns(rows, weights) / sum_weights(len(rows), weights)


def _sum_block_columns(block: Array, weights: Array | None) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):  # callers check for NaN and infinity
        return (np.ones(len(block)) if weights is None else weights) @ block


def sum_cross_products(
    rows: Rows, center: Array, columns: Array, weights: Array | None = None
) -> Array:
    """Compute ``columns.T @ (weights * (rows - center))``."""
    return sum_blocks(
        lambda block, column_block: column_block.T @ (block - center),
        rows,
        apply_weights(columns, weights),
    )


def compute_moments(values: Rows, weights: Array | None) -> tuple[Array, Array, bool]:
    r"""Compute the mean and covariance in one pass, and whether the data are near the origin.

    .. math:: C = E[(x - c)(x - c)'] - E[x - c] E[x - c]'

    The shift c, the median of a pilot sample, prevents cancellation. It is omitted if it is at most
    the interquartile range in every column, which is what "near the origin" means.
    """
    n_rows = values.shape[0]
    if is_dask(values):
        pilot = np.asarray(values[:PILOT_ROW_COUNT], dtype=float)
    else:
        pilot = np.asarray(values[:: 1 + n_rows // PILOT_ROW_COUNT], dtype=float)
    lower_quartile, shift, upper_quartile = np.sort(pilot, axis=0)[
        len(pilot) * np.arange(1, 4) // 4
    ]
    with np.errstate(invalid="ignore", over="ignore"):
        is_near_origin = bool((np.abs(shift) <= upper_quartile - lower_quartile).all())

        def sum_moments(block: Array, block_weights: Array | None) -> Array:
            """Return the column sums in row 0, and the cross products below them."""
            with np.errstate(invalid="ignore", over="ignore"):  # errstate is thread-local
                block = block if is_near_origin else block - shift
                weighted_block = apply_sqrt_weights(block, block_weights)
                sums = np.empty((len(shift) + 1, len(shift)))
                np.matmul(weighted_block.T, weighted_block, out=sums[1:])
                sums[0] = _sum_block_columns(block, block_weights)
                return sums

        moments = sum_blocks(sum_moments, values, weights) / sum_weights(n_rows, weights)
        mean = moments[0] if is_near_origin else moments[0] + shift
        return mean, moments[1:] - np.outer(moments[0], moments[0]), is_near_origin


def sum_task_tree(tasks: list[Any]) -> Any:
    """Add Dask tasks in a binary tree, so that no worker holds all of their results."""
    from dask import delayed

    if len(tasks) == 1:
        return tasks[0]
    midpoint = len(tasks) // 2
    return delayed(operator.add)(sum_task_tree(tasks[:midpoint]), sum_task_tree(tasks[midpoint:]))


def _gather_results(tasks: list[Any], result: Array) -> None:
    """Compute `tasks` into `result` in batches, which bounds the memory of the workers."""
    from dask import compute

    batch_size = 1 + len(tasks) * VALUES_PER_GATHER // max(result.size, 1)
    start = 0
    for batch in split_range(len(tasks), batch_size):
        for chunk in compute(*tasks[batch]):
            result[start : start + len(chunk)] = chunk
            start += len(chunk)


def _compute_block_height(rows: Rows) -> int:
    width = max(rows.shape[1], 16)
    # A p x p product amortizes writing its result only over many rows.
    return max(VALUES_PER_BLOCK // width, min(2048, 2**21 // width), 1)


def _split_into_tasks(rows: Rows) -> list[slice]:
    """Split the rows into one span, or into an even number of spans of equal height."""
    n_rows, width = rows.shape
    task_height = max(
        MIN_BLOCKS_PER_TASK * _compute_block_height(rows),
        min(8 * width, 2**15),  # keeps the partial p x p sums much smaller than the input
        n_rows // MAX_TASKS_PER_PASS,
    )
    task_count = -(-n_rows // task_height)
    task_count = task_count + task_count % 2 if task_count > 1 else 1
    return split_range(n_rows, -(-n_rows // task_count))


def _slice_rows(row_arrays: tuple[Array | None, ...], span: slice) -> list[Array | None]:
    return [None if rows is None else rows[span] for rows in row_arrays]


def _sum_in_place(terms: Iterable[Array]) -> Array:
    iterator = iter(terms)
    total = next(iterator)
    for term in iterator:
        with np.errstate(invalid="ignore"):
            total += term
    return total


def _sum_serially(function: Callable[..., Array], rows: Array, *row_arrays: Array | None) -> Array:
    with limit_blas_threads():
        return _sum_in_place(
            function(np.asarray(rows[span], dtype=float), *_slice_rows(row_arrays, span))
            for span in split_range(len(rows), _compute_block_height(rows))
        )


def _make_dask_tasks(
    function: Callable[..., Array], rows: Rows, row_arrays: tuple[Array | None, ...]
) -> list[Any]:
    from dask import delayed

    rows = rows.rechunk({1: -1})
    heights = rows.chunks[0]
    stops = np.cumsum(heights)
    return [
        delayed(function)(chunk, *_slice_rows(row_arrays, slice(stop - height, stop)))
        for chunk, height, stop in zip(rows.to_delayed()[:, 0], heights, stops, strict=True)
        if height
    ]
