"""Detection of duplicates and technical replicates.

Each detector returns a cluster id for each row, or None. The rules are specific to fsfir; see
"Clusters" in docs/sampling.md.
"""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import fdtrc
from scipy.stats import mannwhitneyu

from fsfir.core.scores import Scores
from fsfir.preprocessing.row_correlation import MAX_CORRELATION_ROWS, N_LEADING_COMPONENTS
from fsfir.utils.arrays import Array, sum_by_group
from fsfir.utils.blocks import map_blocks
from fsfir.utils.polynomials import compute_fitted_values

DETECTION_LEVEL = 0.001  # of each test for a structure that was not declared
MIN_CLUSTERS = 8  # Fewer labels or values denote categories of subjects, not subjects.
MAX_REPLICATES = 16  # of one sample
# (whitened components, distance ratio): replicates are this many times nearer to each other than
# to the next curve. An independent Gaussian curve has such a neighbor with probability about
# ratio ** -components, which is 1 in 1,000 and 1 in 4,000.
NEIGHBOR_CRITERIA = ((5, 4.0), (12, 2.0))
# (proportion of rows, exponent of the ratio): real curves are not Gaussian, and a minority often
# has a close neighbor. So either most rows have one, or some have one at the squared ratio.
PREVALENCE_CRITERIA = ((0.5, 1), (0.1, 2))
N_SCREENING_ROWS = 300  # All rows are searched only if these have replicates.
# Heavy tails and unequal variances invalidate an F test, so the ratio must also be large.
MIN_F_RATIO = 2.0


def merge_partitions(partitions: list[Array | None]) -> Array | None:
    """Return the finest partition that contains all `partitions`, numbered by first row."""
    present = [ids for ids in partitions if ids is not None]
    if len(present) < 2:
        return pd.factorize(present[0])[0] if present else None
    first_rows = []
    for ids in present:
        _, first_indices, inverse = np.unique(ids, return_index=True, return_inverse=True)
        first_rows.append(first_indices[inverse])
    n_rows = len(present[0])
    return _connect_rows(n_rows, np.tile(np.arange(n_rows), len(present)), np.hstack(first_rows))


def _connect_rows(n_rows: int, rows: Array, partner_rows: Array) -> Array:
    adjacency = coo_array((np.ones(len(rows)), (rows, partner_rows)), shape=(n_rows, n_rows))
    return pd.factorize(connected_components(adjacency, directed=False)[1])[0]


def find_duplicates(scores: Scores) -> Array | None:
    """Cluster the rows that have the same curve and the same response."""
    responses = scores.response.values
    # A key of two scores, since float32 would tie many rows on one.
    keys = scores.compute_indices(1 / np.sqrt(scores.variances[:2, None]))[:, 0]
    keys += responses[:, 0] * (np.sqrt(2) / (np.ptp(responses[:, 0]) or 1))
    tie_indices = np.flatnonzero(np.diff(np.sort(keys)) <= 1e-12)
    if len(tie_indices) == 0:
        return None
    order = np.argsort(keys)
    rows = order[tie_indices]
    next_rows = order[tie_indices + 1]
    differences = np.abs(scores.values[rows] - scores.values[next_rows])
    is_equal = (differences <= 1e-6 * np.sqrt(scores.variances)).all(axis=1)
    tolerance = 1e-9 * np.ptp(responses)
    is_equal &= np.isclose(responses[rows], responses[next_rows], 0, tolerance).all(axis=1)
    if not is_equal.any():
        return None
    return _connect_rows(len(keys), rows[is_equal], next_rows[is_equal])


def find_near_duplicates(scores: Scores) -> Array | None:
    """Cluster the curves that are several times nearer to each other than to any other."""
    screening_rows = _select_screening_rows(scores)
    partitions: list[Array | None] = []
    previous_count = 2
    for max_count, ratio in NEIGHBOR_CRITERIA:
        count = min(max_count, len(scores.variances), len(scores) // 4)
        if count <= previous_count:
            break
        previous_count = count
        points = scores.values[screening_rows, :count] / np.sqrt(scores.variances[:count])
        supported_ratio = _select_distance_ratio(points, ratio)
        if supported_ratio is None:
            continue
        pairs = _pair_close_neighbors(scores.whiten_scores(count), supported_ratio)
        cluster_ids = _connect_rows(len(scores), *pairs)
        if cluster_ids.max() + 1 >= MIN_CLUSTERS:
            partitions.append(cluster_ids)
        if len(scores) > MAX_CORRELATION_ROWS:  # A search in more dimensions would take minutes.
            break
    return merge_partitions(partitions)


def _select_screening_rows(scores: Scores) -> Array:
    """Return the rows nearest to the mean, which include their own replicates."""
    if len(scores) <= N_SCREENING_ROWS:
        return np.arange(len(scores))
    precisions = 1 / scores.variances[:3, None]
    radii = map_blocks(lambda block: block**2 @ precisions, scores.values[:, :3], width=1)
    return np.argpartition(radii[:, 0], N_SCREENING_ROWS)[:N_SCREENING_ROWS]


def _select_distance_ratio(points: Array, base_ratio: float) -> float | None:
    """Return the distance ratio at which enough of `points` have close neighbors, if any."""
    n_neighbors = _count_neighbors(len(points))
    squared_distances = cdist(points, points, "sqeuclidean").astype(np.float32)  # sorts faster
    squared_distances.sort()
    squared_distances = squared_distances[:, 1 : n_neighbors + 1]
    for min_proportion, exponent in PREVALENCE_CRITERIA:
        ratio = base_ratio**exponent
        has_jump = (squared_distances[:, 1:] > ratio**2 * squared_distances[:, :-1]).any(axis=1)
        if has_jump.mean() > min_proportion + 10 * ratio ** -points.shape[1]:
            return ratio
    return None


def _count_neighbors(n_rows: int) -> int:
    return min(MAX_REPLICATES, n_rows // 4) + 1


def _pair_close_neighbors(points: Array, ratio: float) -> tuple[Array, Array]:
    """Pair each point with its neighbors before the last jump by `ratio` in their distances."""
    neighbor_ranks = range(2, _count_neighbors(len(points)) + 2)
    distances, neighbors = KDTree(points, leafsize=64).query(points, neighbor_ranks)
    is_jump = distances[:, 1:] > ratio * distances[:, :-1]
    rows, ranks = np.nonzero(np.cumsum(is_jump[:, ::-1], axis=1)[:, ::-1])
    return rows, neighbors[rows, ranks]


def find_tied_replicates(scores: Scores) -> Array | None:
    """Cluster the rows with equal responses, if their curves are more similar than that explains.

    The test is a one-way analysis of variance of the scores' residuals given the response, pooled
    over the leading components. The steps of a dilution series do not pass it.
    """
    values = scores.response.values
    keys = values @ np.sqrt(np.arange(1, values.shape[1] + 1))
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(keys)))
    if scores.response.kind == "classes" or not 2 * MIN_CLUSTERS <= n_distinct < len(keys) - 2:
        return None
    cluster_ids = np.unique(keys, return_inverse=True)[1]
    rows = np.flatnonzero(cluster_ids % np.ceil(len(keys) / MAX_CORRELATION_ROWS) == 0)
    subsample = scores.select_rows(rows)
    _, subsample_ids, sizes = np.unique(cluster_ids[rows], return_inverse=True, return_counts=True)
    between_df = len(sizes) - 1 - subsample.response_basis.shape[1]
    within_df = len(rows) - len(sizes)
    if min(between_df, within_df) < 3:
        return None
    # Bounded in norm, since a few large curves would dominate both the regression and the sums.
    points = subsample.whiten_scores(N_LEADING_COMPONENTS)
    points -= np.median(points, axis=0)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    points /= np.maximum(norms, max(np.median(norms), 1e-300))
    points -= points.mean(axis=0)
    residuals = points - compute_fitted_values(points, subsample.response_basis, None)
    between_sum = np.sum(sum_by_group(subsample_ids, residuals) ** 2 / sizes[:, None])
    within_sum = np.sum(residuals**2) - between_sum
    f_ratio = between_sum / between_df / max(within_sum / within_df, 1e-300)
    n_independent = max(residuals.shape[1] / 2, 1)  # conservative for dependent components
    pvalue = fdtrc(between_df * n_independent, within_df * n_independent, f_ratio)
    return cluster_ids if f_ratio > MIN_F_RATIO and pvalue < DETECTION_LEVEL else None


def find_consecutive_replicates(scores: Scores, row_numbers: Array) -> Array | None:
    """Cluster every b consecutive rows, for a file that lists b replicates of each sample.

    The response must be constant within the clusters. Among adjacent rows with equal responses,
    the curves must be nearer within a cluster than across a boundary, by a Mann-Whitney test.
    `row_numbers` are the rows' indices in the input, before any was excluded.
    """
    responses = scores.response.values[:MAX_CORRELATION_ROWS]
    is_tied = (responses[1:] == responses[:-1]).all(axis=1)
    if is_tied.mean() < 0.5:
        return None
    count = NEIGHBOR_CRITERIA[-1][0]
    points = scores.values[:MAX_CORRELATION_ROWS, :count] / np.sqrt(scores.variances[:count])
    distances = np.linalg.norm(np.diff(points, axis=0), axis=1)
    pvalues = {}
    for size in range(2, MAX_REPLICATES + 1):
        is_within = np.diff(row_numbers[:MAX_CORRELATION_ROWS] // size) == 0
        across_distances = distances[is_tied & ~is_within]
        if is_within.any() and is_tied[is_within].all() and len(across_distances) >= MIN_CLUSTERS:
            test = mannwhitneyu(distances[is_within], across_distances, alternative="less")
            pvalues[size] = test.pvalue
    if not pvalues or min(pvalues.values()) * len(pvalues) >= DETECTION_LEVEL:
        return None
    return pd.factorize(row_numbers // min(pvalues, key=pvalues.__getitem__))[0]
