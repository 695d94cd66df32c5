"""The distance-weighted sums, one bounded chunk a call, without the GIL.

Pairwise: the rows of a block are packed into strips of 8, and the columns are read in tiles of 64.
A strip's distances to a tile live in a 4 kB buffer until they are multiplied into the tile's
scores, so no part of the n x n matrix reaches memory.

Sorted: rows are fetched in the response's order, 128 at a time, as cumulative sums; BLAS reduces
each batch to m x m.

The callers in fsfir.operators split the work into chunks, run them on threads and add them up.
"""

import numpy as np

from cython cimport floating
from libc.math cimport sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, dsyrk

cdef extern from "dispatch.h" nogil:
    enum:
        STRIP
        TILE
        REPLICATES
    void PREFETCH(const void *address)
    void multiply_tile "DISPATCH(multiply_tile)" (
        const double *rows, Py_ssize_t strips, const double *columns, Py_ssize_t q,
        const double *scores, Py_ssize_t m, double *sums)
    void update_bootstrap_batch "DISPATCH(update_bootstrap_batch)" (
        const double *scores, Py_ssize_t n, Py_ssize_t m, const double *spacings,
        const double *multipliers, double *state)

cdef enum:
    BATCH_ROWS = 128
    PREFETCH_DISTANCE = 12  # rows between a prefetch and its use

REPLICATES_PER_CALL = REPLICATES


cdef int require_shapes(bint is_compatible) except -1:
    if not is_compatible:
        raise ValueError("The arrays given to a kernel are empty or have incompatible shapes.")
    return 0


cdef int require_rows(const Py_ssize_t[::1] order, Py_ssize_t n) except -1:
    cdef Py_ssize_t i
    cdef bint in_bounds = True
    for i in range(order.shape[0]):
        in_bounds &= <size_t> order[i] < <size_t> n
    return require_shapes(in_bounds)


def multiply_distances(
    const double[:, ::1] rows, const double[:, ::1] columns, const double[:, ::1] scores
):
    """``cdist(rows, columns) @ scores``."""
    cdef Py_ssize_t n = rows.shape[0], q = rows.shape[1], m = scores.shape[1]
    require_shapes(min(n, q, m) > 0 and columns.shape[1] == q)
    require_shapes(scores.shape[0] == columns.shape[0])
    cdef Py_ssize_t strips = (n + STRIP - 1) // STRIP, full_tiles = columns.shape[0] // TILE
    cdef Py_ssize_t remainder = columns.shape[0] % TILE, i, k
    cdef double[:, :, ::1] packed = np.zeros((strips, q, STRIP))
    cdef double[:, :, ::1] sums = np.zeros((strips, m, STRIP))
    cdef double[:, ::1] last_columns = np.zeros((TILE, q))
    cdef double[:, ::1] last_scores = np.zeros((TILE, m))
    product = np.empty((n, m))
    cdef double[:, ::1] out = product
    with nogil:
        for i in range(n):
            for k in range(q):
                packed[i // STRIP, k, i % STRIP] = rows[i, k]
        for i in range(full_tiles):
            multiply_tile(&packed[0, 0, 0], strips, &columns[i * TILE, 0], q,
                          &scores[i * TILE, 0], m, &sums[0, 0, 0])
        if remainder:  # padded with zero scores
            memcpy(&last_columns[0, 0], &columns[full_tiles * TILE, 0],
                   remainder * q * sizeof(double))
            memcpy(&last_scores[0, 0], &scores[full_tiles * TILE, 0],
                   remainder * m * sizeof(double))
            multiply_tile(&packed[0, 0, 0], strips, &last_columns[0, 0], q,
                          &last_scores[0, 0], m, &sums[0, 0, 0])
        for i in range(n):
            for k in range(m):
                out[i, k] = sums[i // STRIP, k, i % STRIP]
    return product


def compute_distance_form(
    const double[:, ::1] rows,
    const double[:, ::1] row_scores,
    const double[:, ::1] columns,
    const double[:, ::1] column_scores,
):
    """``row_scores.T @ cdist(rows, columns) @ column_scores``."""
    require_shapes(row_scores.shape[0] == rows.shape[0])
    require_shapes(row_scores.shape[1] == column_scores.shape[1])
    cdef double[:, ::1] product = multiply_distances(rows, columns, column_scores)
    cdef int n = rows.shape[0], m = row_scores.shape[1]
    cdef double one = 1, zero = 0
    form = np.empty((m, m))
    cdef double[:, ::1] out = form
    with nogil:
        dgemm("N", "T", &m, &m, &n, &one, &product[0, 0], &m, <double *> &row_scores[0, 0], &m,
              &zero, &out[0, 0], &m)
    return form


def compute_cumulative_moments(
    const floating[:, :] scores,
    const double[::1] center,
    const double[::1] weights,
    const Py_ssize_t[::1] order,
    const double[::1] spacings,
):
    """With S the cumulative sum of ``weights * [scores - center, 1]`` over the rows in `order`: the
    sum of ``spacing * outer([S, 1], [S, 1])``, and the last S. `weights` may be None."""
    cdef Py_ssize_t n = order.shape[0], m = scores.shape[1], i, k, row
    cdef bint has_weights = weights is not None
    require_shapes(m > 0 and center.shape[0] == m and spacings.shape[0] == n)
    require_shapes(m == 1 or scores.strides[1] == sizeof(floating))  # the row stride is free
    require_shapes(not has_weights or weights.shape[0] == scores.shape[0])
    require_rows(order, scores.shape[0])
    cdef int size = m + 2, batch_rows = 0
    cdef double one = 1, weight = 1, root_spacing
    cdef const floating *values
    moments = np.zeros((size, size))
    total = np.zeros(m + 1)
    cdef double[:, ::1] out = moments, batch = np.empty((BATCH_ROWS, size))
    cdef double[::1] cumulative = total
    with nogil:
        for i in range(n):
            if i + PREFETCH_DISTANCE < n:
                row = order[i + PREFETCH_DISTANCE]
                for k in range(0, m, 8):
                    PREFETCH(&scores[row, k])
                PREFETCH(&scores[row, m - 1])
            row = order[i]
            if has_weights:
                weight = weights[row]
            root_spacing = sqrt(spacings[i])
            values = &scores[row, 0]
            for k in range(m):
                cumulative[k] += weight * (values[k] - center[k])
                batch[batch_rows, k] = root_spacing * cumulative[k]
            cumulative[m] += weight
            batch[batch_rows, m] = root_spacing * cumulative[m]
            batch[batch_rows, m + 1] = root_spacing
            batch_rows += root_spacing > 0  # ties add nothing
            if batch_rows == BATCH_ROWS or (i == n - 1 and batch_rows):
                dsyrk("L", "N", &size, &batch_rows, &one, &batch[0, 0], &size,
                      &one, &out[0, 0], &size)
                batch_rows = 0
    return moments + np.triu(moments, 1).T, total


def update_bootstrap_sums(
    const double[:, ::1] scores,
    const double[:, :] multipliers,
    const Py_ssize_t[::1] order,
    const double[::1] spacings,
    double[:, :, ::1] state,
):
    """With S the cumulative sum of ``multipliers[:, b] * scores[:, c]`` over the rows in `order`,
    update S, the sum of ``spacing * S`` and the sum of ``spacing * S**2`` in ``state[c, :, b]``."""
    cdef Py_ssize_t n = order.shape[0], m = scores.shape[1], i, b, batch_rows = 0
    require_shapes(m > 0 and spacings.shape[0] == n and multipliers.shape[0] == scores.shape[0])
    require_shapes(multipliers.shape[1] <= REPLICATES)
    require_shapes(state.shape[0] == m and state.shape[1] == 3 and state.shape[2] == REPLICATES)
    require_rows(order, scores.shape[0])
    cdef double[:, ::1] batch = np.empty((BATCH_ROWS, m))
    cdef double[:, ::1] batch_multipliers = np.zeros((BATCH_ROWS, REPLICATES))
    with nogil:
        for i in range(n):
            memcpy(&batch[batch_rows, 0], &scores[order[i], 0], m * sizeof(double))
            for b in range(multipliers.shape[1]):
                batch_multipliers[batch_rows, b] = multipliers[order[i], b]
            batch_rows += 1
            if batch_rows == BATCH_ROWS or i == n - 1:
                update_bootstrap_batch(&batch[0, 0], batch_rows, m, &spacings[i + 1 - batch_rows],
                                &batch_multipliers[0, 0], &state[0, 0, 0])
                batch_rows = 0
