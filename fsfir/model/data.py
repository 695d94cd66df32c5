"""The arrays that the index model is fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from fsfir.utils.arrays import Array, subsample_by_hash, sum_by_group
from fsfir.utils.parallel import split_range

ROWS_PER_CHUNK = 3072  # The design matrix of a chunk stays in the second-level cache.
SERIES_SEGMENT_COUNT = 8  # A subsample of a series spans all of its seasons.
# Clusters are technical replicates if the response varies within fewer of them than this
# proportion of what independent rows would give.
MAX_VARYING_CLUSTER_RATIO = 0.1
MAX_TIED_VALUES = 20  # Rarer values add nothing to the probability of a constant cluster.


@dataclass(frozen=True, eq=False)
class ModelData:
    scores: Array  # (n, m): centered and uncorrelated
    score_deviations: Array
    response: Array  # (n, q), as the family encodes it
    covariates: Array  # (n, c): centered
    covariate_groups: Array  # (c,): 0 for a linear term; k for a column of the k-th spline
    weights: Array  # They sum to the effective sample size.
    offset: Array
    cluster_ids: Array | None = None  # For a series, blocks of consecutive rows.
    is_serial: bool = False
    # For a family without correlated errors: the design effect that `weights` were divided by, and
    # the variance of a sum over its part within the clusters.
    assumed_design_effect: float = 1.0
    variance_inflation_factor: float = 1.0

    def __len__(self) -> int:
        return len(self.weights)

    def project_scores(self, coefficients: Array) -> Array:
        """Multiply the leading scores, scaled to unit variance, by `coefficients`."""
        count = len(coefficients)
        return self.scores[:, :count] @ (coefficients / self.score_deviations[:count, None])

    def select_rows(self, rows: Array | slice) -> "ModelData":
        cluster_ids = self.cluster_ids
        if cluster_ids is not None:
            cluster_ids = np.unique(cluster_ids[rows], return_inverse=True)[1]
        return replace(
            self,
            scores=np.asarray(self.scores[rows], float),
            response=self.response[rows],
            covariates=self.covariates[rows],
            weights=self.weights[rows],
            offset=self.offset[rows],
            cluster_ids=cluster_ids,
        )

    def subsample_rows(self, row_count: int, is_rare: Array | None = None) -> "ModelData":
        """Select about `row_count` rows: segments of a series, whole clusters, or rows chosen by
        their content, so that their order does not matter. Rows marked `is_rare` are added."""
        if len(self) <= 1.25 * row_count:
            return self
        if self.is_serial:
            period = len(self) / SERIES_SEGMENT_COUNT
            is_selected = np.arange(len(self)) % period < row_count / SERIES_SEGMENT_COUNT
            return self.select_rows(np.flatnonzero(is_selected))
        keys = self.scores[:, 0] / self.score_deviations[0]
        if self.cluster_ids is not None and self.cluster_ids.max() >= len(self) / row_count * 50:
            cluster_keys = np.bincount(self.cluster_ids, keys)
            selected = subsample_by_hash(cluster_keys, len(cluster_keys) * row_count // len(self))
            rows = np.flatnonzero(np.isin(self.cluster_ids, selected))
        else:
            rows = subsample_by_hash(keys, row_count)
        if is_rare is not None:
            rows = np.union1d(rows, np.flatnonzero(is_rare))
        return self.select_rows(rows)

    def partition_rows(self, is_separable: bool) -> list[Array | slice]:
        """Split the rows into chunks that can be treated as independent of each other.

        Clusters stay whole. If the likelihood is not a sum over rows (`is_separable`), each chunk
        is a systematic sample of the rows, and so a stratum like any other.
        """
        chunk_count = -(-len(self) // ROWS_PER_CHUNK)
        if chunk_count == 1:
            return [slice(None)]
        if not is_separable:
            return [slice(start, None, chunk_count) for start in range(chunk_count)]
        if self.cluster_ids is None or self.is_serial:
            return list(split_range(len(self), -(-len(self) // chunk_count)))
        order = np.argsort(self.cluster_ids, kind="stable")
        sorted_ids = self.cluster_ids[order]
        starts = np.unique(np.searchsorted(sorted_ids, sorted_ids[::ROWS_PER_CHUNK]))
        return list(np.split(order, starts[1:]))

    def merge_replicates(self, subject_ids: Array) -> "ModelData":
        """Replace the rows of a subject that share their response by one row with their mean curve.

        Such rows have no residual variance of their own, so a random intercept cannot model them.
        """
        _, first_rows, subject_ids, sizes = np.unique(subject_ids, True, True, True)
        differs = (self.response != self.response[first_rows[subject_ids]]).any(axis=1)
        is_constant = np.bincount(subject_ids, differs) == 0
        is_repeated = sizes > 1
        varying_proportion = 1 - is_constant[is_repeated].mean() if is_repeated.any() else 1.0
        if varying_proportion > MAX_VARYING_CLUSTER_RATIO:
            return self
        # A rare event leaves most clusters constant by chance.
        frequencies = np.unique(self.response.sum(axis=1), return_counts=True)[1] / len(self)
        distinct_sizes, size_counts = np.unique(sizes[is_repeated], return_counts=True)
        frequencies = np.sort(frequencies)[-MAX_TIED_VALUES:, None]
        expected_proportion = np.average(
            1 - np.sum(frequencies**distinct_sizes, axis=0), weights=size_counts
        )
        if varying_proportion > MAX_VARYING_CLUSTER_RATIO * expected_proportion:
            return self
        kept_rows, merged_ids = np.unique(
            np.where(is_constant[subject_ids], first_rows[subject_ids], np.arange(len(self))),
            return_inverse=True,
        )
        weights = np.bincount(merged_ids, self.weights)
        proportions = self.weights / weights[merged_ids]
        merged = replace(
            self.select_rows(kept_rows),
            scores=sum_by_group(merged_ids, self.scores, proportions),
            covariates=sum_by_group(merged_ids, self.covariates, proportions),
            weights=normalize_weights(weights),
            offset=np.bincount(merged_ids, self.offset * proportions),
        )
        return (
            merged if self.is_serial or not is_constant.all() else replace(merged, cluster_ids=None)
        )


def normalize_weights(weights: Array) -> Array:
    """Scale relative weights so that they sum to Kish's effective sample size."""
    return weights * (weights.sum() / (weights @ weights))
