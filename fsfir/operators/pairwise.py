"""A vector response: the double sum itself, streamed in blocks of its upper triangle.

See "Summing the matrix" in docs/methods.md.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from fsfir import _kernels
from fsfir.operators.base import Distances
from fsfir.utils.arrays import Array, apply_weights, compute_column_means, sum_weights
from fsfir.utils.blocks import sum_task_tree
from fsfir.utils.parallel import map_in_threads, split_range

ROWS_PER_TASK = 256
OPERATIONS_PER_TASK = 2**30  # about a tenth of a second, so that Ctrl-C interrupts promptly
MAX_TASKS_PER_BATCH = 256  # bounds the memory held by partial sums
ROWS_PER_CLUSTER_TASK = 16384
MAX_ROWS_SINGLE_THREADED = 1024


class PairwiseDistances(Distances):
    """Euclidean distances by direct differences, which stay exact far from the origin."""

    description = "pairwise (exact)"

    def __init__(self, response: Array, on_cluster: bool = False) -> None:
        # A power of two rescales without rounding, and keeps squares from overflowing.
        self.scale = np.ldexp(1.0, np.frexp(np.abs(response).max())[1] - 1)
        self.points = np.ascontiguousarray(response / self.scale)
        self.on_cluster = on_cluster

    def compute_matrix(self, scores: Array, weights: Array | None = None) -> Array:
        centered = np.ascontiguousarray(
            apply_weights(scores - compute_column_means(scores, weights), weights)
        )
        sum_triangle = _sum_upper_triangle_distributed if self.on_cluster else _sum_upper_triangle
        triangle_sum = sum_triangle(self.points, centered)
        return -(triangle_sum + triangle_sum.T) * (
            self.scale / sum_weights(len(scores), weights) ** 2
        )

    def multiply_columns(self, columns: Array) -> Array:
        return self.scale * multiply_distance_matrix(self.points, self.points, columns)

    def select_rows(self, rows: Array) -> Distances:
        return PairwiseDistances(self.points[rows] * self.scale)

    def compute_bootstrap_forms(self, scores: Array, signs: Array, multipliers: Array) -> Array:
        # Weighting the distances by inner products first makes a replicate cost n**2, whatever m.
        def compute_block(rows: slice, columns: slice) -> Array:
            tile = cdist(self.points[rows], self.points[columns])
            tile *= (scores[rows] * signs) @ scores[columns].T
            sums = np.einsum("ib,ib->b", multipliers[rows], tile @ multipliers[columns])
            return sums if rows == columns else 2 * sums

        return self.scale * sum(
            sum(map_in_threads(lambda pair: compute_block(*pair), batch))
            for batch in _iterate_triangle_batches(len(scores), 2048)
        )


def multiply_distance_matrix(rows: Array, columns: Array, scores: Array) -> Array:
    """Compute ``cdist(rows, columns) @ scores`` on threads."""
    rows, columns, scores = map(np.ascontiguousarray, (rows, columns, scores))
    height = max(ROWS_PER_TASK, 2**20 // len(columns))
    product = np.zeros((len(rows), scores.shape[1]))
    for column_block in split_range(len(columns), _compute_task_width(columns, scores)):

        def add_block(block: slice, column_block: slice = column_block) -> None:
            product[block] += _kernels.multiply_distances(
                rows[block], columns[column_block], scores[column_block]
            )

        map_in_threads(add_block, split_range(len(rows), height))
    return product


def _compute_task_width(points: Array, scores: Array) -> int:
    operations_per_pair = 2 * points.shape[1] + scores.shape[1] + 16
    return max(
        ROWS_PER_TASK, OPERATIONS_PER_TASK // (ROWS_PER_TASK * operations_per_pair) // 64 * 64
    )


def _iterate_triangle_batches(n: int, width: int) -> Iterator[list[tuple[slice, slice]]]:
    """Yield the diagonal blocks and those to their right, in batches."""
    batch = []
    for rows in split_range(n, ROWS_PER_TASK):
        batch += [(rows, slice(start, start + width)) for start in range(rows.stop, n, width)]
        batch.append((rows, rows))
        if len(batch) >= MAX_TASKS_PER_BATCH or rows.stop == n:
            yield batch
            batch = []


def _sum_upper_triangle(points: Array, scores: Array) -> Array:
    """Compute the upper triangle's contribution to ``scores' D scores``."""

    def compute_block(pair: tuple[slice, slice]) -> Array:
        rows, columns = pair
        form = _kernels.compute_distance_form(
            points[rows], scores[rows], points[columns], scores[columns]
        )
        return form / 2 if rows == columns else form

    triangle_sum = np.zeros((scores.shape[1],) * 2)
    for batch in _iterate_triangle_batches(len(points), _compute_task_width(points, scores)):
        map_blocks = map_in_threads if len(points) > MAX_ROWS_SINGLE_THREADED else map
        triangle_sum += sum(map_blocks(compute_block, batch))
    return triangle_sum


def _sum_upper_triangle_distributed(points: Array, scores: Array) -> Array:
    from dask import delayed

    size = max(ROWS_PER_CLUSTER_TASK, len(points) // 32)
    parts = [
        (delayed(points[rows]), delayed(scores[rows])) for rows in split_range(len(points), size)
    ]
    tasks = [delayed(_sum_upper_triangle)(*part) for part in parts]
    for index, rows in enumerate(parts):
        tasks += [delayed(_sum_rectangle)(*rows, *columns) for columns in parts[index + 1 :]]
    return sum_task_tree(tasks).compute()


def _sum_rectangle(rows: Array, row_scores: Array, columns: Array, column_scores: Array) -> Array:
    return row_scores.T @ multiply_distance_matrix(rows, columns, column_scores)
