"""Inference of the sampling design: which rows form clusters, and whether they form a series."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fsfir.core.scores import Scores
from fsfir.inputs.responses import Response
from fsfir.inputs.sample import Sample
from fsfir.inputs.sampling_design import ClusterSource, SamplingDesign, make_blank_labels_unique
from fsfir.preprocessing import replicates
from fsfir.preprocessing.row_correlation import estimate_cluster_correlations
from fsfir.preprocessing.series import detect_series
from fsfir.utils.arrays import Array


def infer_sampling_design(scores: Scores, sample: Sample) -> SamplingDesign:
    """Return the design of `sample`: its given groups, or detected clusters and then a series.

    See docs/sampling.md.
    """
    design = replace(sample.sampling_design, sampling=sample.sampling or "auto")
    if design.cluster_ids is not None and design.sampling != "serial":
        return estimate_cluster_correlations(scores, design)
    if design.sampling == "independent":
        return design
    partitions = _find_partitions(scores, sample)
    design = replace(
        design,
        cluster_ids=replicates.merge_partitions(list(partitions.values())),
        cluster_sources=tuple(source for source, ids in partitions.items() if ids is not None),
    )
    return detect_series(scores, estimate_cluster_correlations(scores, design))


def _find_partitions(scores: Scores, sample: Sample) -> dict[ClusterSource, Array | None]:
    duplicate_ids = replicates.find_duplicates(scores)
    partitions: dict[ClusterSource, Array | None] = {
        "groups": sample.sampling_design.cluster_ids,
        "duplicates": _split_point_masses(duplicate_ids),
    }
    if sample.sampling == "serial":
        return partitions
    label_ids = _find_repeated_labels(sample.curves.labels)
    partitions["labels"] = _discard_if_classes(label_ids, scores.response)
    replicate_ids = _find_replicates(scores, duplicate_ids)
    replicate_ids = _split_point_masses(_discard_if_classes(replicate_ids, scores.response))
    kept_rows = sample.alignment.kept_rows
    row_numbers = np.arange(len(scores)) if kept_rows is None else kept_rows
    consecutive_ids = replicates.find_consecutive_replicates(scores, row_numbers)
    partitions["replicates"] = replicates.merge_partitions([replicate_ids, consecutive_ids])
    return partitions


def _find_replicates(scores: Scores, duplicate_ids: Array | None) -> Array | None:
    """Search the distinct rows without their weights, so that a duplicate equals a weight of 2."""
    if duplicate_ids is not None:
        scores = scores.select_rows(np.unique(duplicate_ids, return_index=True)[1])
    scores = replace(scores, weights=None, sampling_design=SamplingDesign(len(scores)))
    cluster_ids = replicates.merge_partitions(
        [replicates.find_near_duplicates(scores), replicates.find_tied_replicates(scores)]
    )
    if cluster_ids is None or duplicate_ids is None:
        return cluster_ids
    return cluster_ids[duplicate_ids]


def _find_repeated_labels(labels: pd.Index | None) -> Array | None:
    if labels is None or labels.is_unique:
        return None
    label_ids = pd.factorize(make_blank_labels_unique(labels))[0]
    return label_ids if replicates.MIN_CLUSTERS <= label_ids.max() + 1 < len(labels) else None


def _discard_if_classes(cluster_ids: Array | None, response: Response) -> Array | None:
    """Return None if the clusters are the classes.

    A cluster of replicates is a small part of its class. The clusters are taken to be the classes
    if most of the clustered rows are in a cluster that is more than half as large as their class.
    """
    if cluster_ids is None or response.classes is None:
        return cluster_ids
    cluster_sizes = np.bincount(cluster_ids)[cluster_ids]
    class_sizes = np.bincount(response.codes)[response.codes]
    is_clustered = cluster_sizes > 1
    n_coinciding = np.count_nonzero(is_clustered & (2 * cluster_sizes > class_sizes))
    return None if 2 * n_coinciding >= np.count_nonzero(is_clustered) else cluster_ids


def _split_point_masses(cluster_ids: Array | None) -> Array | None:
    """Split large clusters into single rows, if most clusters are single rows.

    Such a cluster is a point mass, such as all subjects with no events, not one subject.
    """
    if cluster_ids is None:
        return None
    sizes = np.bincount(cluster_ids)
    if np.median(sizes) > 1:
        return cluster_ids
    is_point_mass = sizes[cluster_ids] > replicates.MAX_REPLICATES
    unique_ids = -1 - np.arange(len(cluster_ids))
    cluster_ids = pd.factorize(np.where(is_point_mass, unique_ids, cluster_ids))[0]
    return cluster_ids if cluster_ids.max() + 1 < len(cluster_ids) else None
