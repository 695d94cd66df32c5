"""A scalar response: sorting turns the double sum into cumulative sums, exactly."""

import numpy as np

from fsfir import _kernels
from fsfir.operators.base import Distances
from fsfir.utils.arrays import Array
from fsfir.utils.blocks import compute_mean_row
from fsfir.utils.parallel import map_in_threads, split_range

SORTED_ROWS_PER_TASK = 8192
ROWS_FOR_APPROXIMATE_CENTER = 100  # Numerical: any center near the mean avoids cancellation.


class SortedDistances(Distances):
    """With S_i the cumulative sum of centered scores in the response's order,
    ``M = 2 / n**2 * sum((y[i + 1] - y[i]) * outer(S_i, S_i))``.

    This follows from writing each distance as a sum of spacings; see "Summing the matrix" in
    docs/methods.md.
    """

    description = "sorted (exact)"

    def __init__(self, response: Array) -> None:
        self.response = response
        self.order = np.argsort(response)
        ordered = response[self.order]
        self.spacings = np.zeros(len(response))
        np.subtract(ordered[1:], ordered[:-1], out=self.spacings[:-1])

    def compute_matrix(self, scores: Array, weights: Array | None = None) -> Array:
        if scores.strides[1] != scores.itemsize:
            scores = np.ascontiguousarray(scores)
        n, m = scores.shape
        if weights is None:  # an approximate center keeps the sums stable, and saves a pass
            center = np.median(scores[:: 1 + n // ROWS_FOR_APPROXIMATE_CENTER], axis=0).astype(
                float
            )
        else:
            center = compute_mean_row(scores, weights)
        chunks = map_in_threads(
            lambda rows: _kernels.compute_cumulative_moments(
                scores, center, weights, self.order[rows], self.spacings[rows]
            ),
            split_range(n, SORTED_ROWS_PER_TASK),
        )
        totals = np.sum([total for _, total in chunks], axis=0)
        # Each chunk's sums start at zero; `shift` centers them and adds the earlier chunks' total.
        shift = np.column_stack([np.eye(m), -totals[:m] / totals[m], np.zeros(m)])
        matrix = np.zeros((m, m))
        for moments, total in chunks:
            matrix += shift @ moments @ shift.T
            shift[:, -1] += shift[:, :-1] @ total
        return (matrix + matrix.T) / totals[m] ** 2

    def multiply_columns(self, columns: Array) -> Array:
        cumulative_sums = np.cumsum(columns[self.order], axis=0)
        spacings = self.spacings[:, None]
        lower_terms = spacings * cumulative_sums
        upper_terms = spacings * (cumulative_sums[-1] - cumulative_sums)
        product = np.empty_like(cumulative_sums)
        product[self.order] = (
            np.cumsum(lower_terms, axis=0)
            - lower_terms
            + np.cumsum(upper_terms[::-1], axis=0)[::-1]
        )
        return product

    def select_rows(self, rows: Array) -> Distances:
        return SortedDistances(self.response[rows])

    def compute_bootstrap_forms(self, scores: Array, signs: Array, multipliers: Array) -> Array:
        scores = np.ascontiguousarray(scores)

        def compute_batch(replicates: slice) -> Array:
            batch = multipliers[:, replicates]
            state = np.zeros((scores.shape[1], 3, _kernels.REPLICATES_PER_CALL))
            for rows in split_range(len(scores), SORTED_ROWS_PER_TASK):
                _kernels.update_bootstrap_sums(
                    scores, batch, self.order[rows], self.spacings[rows], state
                )
            total, linear, square = state[:, :, : batch.shape[1]].transpose(1, 0, 2)
            return 2 * signs @ (total * linear - square)

        return np.concatenate(
            map_in_threads(
                compute_batch, split_range(multipliers.shape[1], _kernels.REPLICATES_PER_CALL)
            )
        )
