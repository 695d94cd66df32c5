"""The sampling design: which rows are independent of which.

Folds, the wild bootstrap's signs and the variances of sums all treat the clusters as the
independent observations. A row belongs to one cluster, whatever its weight.
"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from fsfir.utils.arrays import Array, sum_by_group

Split: TypeAlias = tuple[Array, Array]  # training row indices, test row indices
ClusterSource: TypeAlias = Literal["groups", "labels", "duplicates", "replicates", "visits"]

NEVER_HELD_OUT = -1  # The fold id of rows that are in every training set.
SAMPLE_SIZE_DECIMALS = 6  # Numerical: rounding error must not move a size across an integer.


def make_blank_labels_unique(labels: pd.Index) -> pd.Index:
    """Replace each missing or empty label by a unique one, so that those rows form no cluster."""
    flat_labels = labels.to_flat_index()
    is_blank = flat_labels.isna() | flat_labels.isin([""])
    if not is_blank.any():
        return flat_labels
    return flat_labels.where(~is_blank, "(blank) " + pd.RangeIndex(len(flat_labels)).astype(str))


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    n_rows: int
    # The cluster of each row, numbered from zero. None means that the rows are independent.
    cluster_ids: Array | None = None
    # The correlation between two terms of a sum that come from the same cluster.
    intraclass_correlation: float = 0.0
    # Whether the clusters are consecutive blocks of a series.
    is_serial: bool = False
    # The variance of a sum over its within-block part.
    variance_inflation_factor: float = 1.0
    # The estimator's `sampling` parameter.
    sampling: str = "auto"
    # What linked the rows of `subject_ids`.
    cluster_sources: tuple[ClusterSource, ...] = ()
    # For a series of clusters: the cluster of each row, before they were merged into blocks.
    serial_subject_ids: Array | None = None
    # The correlations of the response's residuals: within a subject, and at lag 1.
    residual_intraclass_correlation: float = 0.0
    autocorrelation: float = 0.0
    # Files of formats 1 and 2 store rendered text in place of the five fields above.
    legacy_reason: str = ""

    @property
    def subject_ids(self) -> Array | None:
        """The given or detected clusters, which unlike `cluster_ids` are never serial blocks."""
        return self.serial_subject_ids if self.is_serial else self.cluster_ids

    @property
    def n_clusters(self) -> int:
        return self.n_rows if self.cluster_ids is None else int(self.cluster_ids.max()) + 1

    @property
    def cluster_codes(self) -> Array:
        return np.arange(self.n_rows) if self.cluster_ids is None else self.cluster_ids

    def compute_effective_sample_size(self, weights: Array | None) -> float:
        r"""Compute Kish's effective sample size under weighting and clustering.

        .. math:: n_{eff} = (\sum_i w_i)^2 / (\sum_i w_i^2 + \rho \sum_{j \ne k} w_j w_k)

        The last sum is over pairs in the same cluster; rho is `intraclass_correlation`.
        With equal weights and clusters of size b, this is n / (1 + (b - 1) rho).

        References
        ----------
        Kish, L. (1965). Survey Sampling. Wiley.
        """
        if weights is None and self.cluster_ids is None:
            return self.n_rows
        if weights is None:
            weights = np.ones(self.n_rows)
        squared_weight_sum = weights @ weights
        cluster_weights = self.sum_by_cluster(weights[:, None])
        pair_weight_sum = np.sum(cluster_weights**2) - squared_weight_sum
        variance_of_sum = squared_weight_sum + self.intraclass_correlation * pair_weight_sum
        return round(float(weights.sum() ** 2 / variance_of_sum), SAMPLE_SIZE_DECIMALS)

    def select_rows(self, rows: Array) -> "SamplingDesign":
        def renumber(ids: Array | None) -> Array | None:
            return None if ids is None else pd.factorize(ids[rows], sort=self.is_serial)[0]

        return replace(
            self,
            n_rows=len(rows),
            cluster_ids=renumber(self.cluster_ids),
            serial_subject_ids=renumber(self.serial_subject_ids),
        )

    def expand_to_rows(self, cluster_values: Array) -> Array:
        return cluster_values if self.cluster_ids is None else cluster_values[self.cluster_ids]

    def sum_by_cluster(self, rows: Array) -> Array:
        """Sum `rows` within each cluster, which gives the independent terms of their total."""
        return rows if self.cluster_ids is None else sum_by_group(self.cluster_ids, rows)

    def make_folds(
        self, count: int, rng: np.random.Generator, classes: Array | None = None
    ) -> list[Split]:
        """Assign the clusters at random to at most `count` folds, stratified by `classes`.

        A series is split into contiguous folds instead, separately for each class. Every class is
        in every training set, unless that would leave most rows without a test fold.
        """
        fold_count = min(count, self.n_clusters)
        random_ranks = rng.permutation(self.n_clusters)
        if classes is not None:
            fold_ids = self._assign_stratified_folds(fold_count, random_ranks, classes)
        elif self.is_serial:
            fold_ids = self.cluster_codes * fold_count // self.n_clusters
        else:
            fold_ids = self.expand_to_rows(random_ranks % fold_count)
        return [
            (np.flatnonzero(fold_ids != fold_id), np.flatnonzero(fold_ids == fold_id))
            for fold_id in np.unique(fold_ids[fold_ids != NEVER_HELD_OUT])
        ]

    def _assign_stratified_folds(self, count: int, random_ranks: Array, classes: Array) -> Array:
        subject_ids = np.arange(self.n_rows) if self.subject_ids is None else self.subject_ids
        _, classes, class_sizes = np.unique(classes, return_inverse=True, return_counts=True)
        # A subject with several classes is stratified by the rarest of them.
        rows_by_class_size = np.lexsort((classes, class_sizes[classes]))
        first_indices = np.unique(subject_ids[rows_by_class_size], return_index=True)[1]
        strata = classes[rows_by_class_size[first_indices]]
        if self.is_serial:
            by_stratum = pd.Series(strata).groupby(strata)
            subject_folds = (by_stratum.cumcount() * count // np.bincount(strata)[strata]).values
        else:
            subject_folds = np.argsort(np.lexsort((random_ranks, strata))) % count
        fold_ids = subject_folds[subject_ids]
        # A class that lies in one fold keeps one of its subjects in every training set.
        is_confined = pd.Series(fold_ids).groupby(classes).nunique().to_numpy() == 1
        first_rows = np.unique(classes, return_index=True)[1]
        is_retained = np.isin(subject_ids, subject_ids[first_rows[is_confined]])
        return (
            np.where(is_retained, NEVER_HELD_OUT, fold_ids)
            if is_retained.mean() < 0.5
            else fold_ids
        )

    def draw_signs(self, count: int, rng: np.random.Generator) -> Array:
        """Draw `count` columns of Rademacher signs that are constant within each cluster."""
        sign_count = self.n_clusters * count
        bits = np.unpackbits(np.frombuffer(rng.bytes(-(-sign_count // 8)), np.uint8))
        return self.expand_to_rows(2 * bits[:sign_count].view(np.int8).reshape(-1, count) - 1)
