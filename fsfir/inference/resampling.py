"""The wild bootstrap over the clusters of a sampling design."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fsfir.core.scores import Scores
from fsfir.operators.base import Distances
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import split_range
from fsfir.utils.progress import create_progress_bar
from fsfir.utils.validation import require_integer

MAX_MULTIPLIERS_PER_BATCH = 2**24  # 128 MB
# The effective number of clusters that the replicates need. The error from subsampling to it is a
# tenth of the null distribution's standard deviation.
BOOTSTRAP_CLUSTER_COUNT = 1000

# (rows, the distances among them, one column of multipliers per replicate) -> one value per column
Statistic: TypeAlias = Callable[[Array | slice, Distances, Array], Array]


def run_wild_bootstrap(
    statistic: Statistic,
    scores: Scores,
    distances: Distances,
    diagonal: Array,
    n_resamples: int,
    rng: np.random.Generator,
) -> tuple[float, Array]:
    """Return the observed `statistic`, a double sum over the rows, and its replicates.

    A replicate multiplies each cluster by a random sign. The null distribution scales with the
    sum of `diagonal`, and its shape converges quickly, so in a large sample the replicates use a
    random subset of the clusters and are rescaled. The observed statistic uses every row.
    The subsampling is specific to fsfir; see "Tests and checks" in docs/methods.md.
    """
    require_integer(n_resamples, "n_resamples")
    design = scores.sampling_design
    weights = scores.row_weights[:, None]
    observed = statistic(slice(None), distances, weights)[0]
    contributions = design.sum_by_cluster(diagonal.clip(min=1e-300)[:, None] * weights**2)[:, 0]
    contributions /= contributions.sum()
    rows: Array | slice = slice(None)
    sampled_proportion = 1.0
    sampling_rate = BOOTSTRAP_CLUSTER_COUNT * contributions @ contributions
    if sampling_rate < 0.5:
        is_sampled = rng.random(design.n_clusters) < sampling_rate
        sampled_proportion = contributions[is_sampled].sum()
        rows = np.flatnonzero(design.expand_to_rows(is_sampled))
        design = design.select_rows(rows)
        distances = distances.select_rows(rows)
        weights = weights[rows]
    batch_size = max(32, MAX_MULTIPLIERS_PER_BATCH // design.n_rows // 32 * 32)
    batches = []
    with create_progress_bar(n_resamples, "bootstrap") as bar:
        for batch in split_range(n_resamples, batch_size):
            multipliers = design.draw_signs(batch.stop - batch.start, rng) * weights
            batches.append(statistic(rows, distances, multipliers))
            bar.update(batch.stop - batch.start)
    # Centering and covariates use degrees of freedom, and blocks omit correlation between them.
    residual_df = max(scores.effective_sample_size - 1 - scores.n_covariates, 1)
    inflation = scores.effective_sample_size / residual_df * design.variance_inflation_factor
    return float(observed), np.concatenate(batches) * inflation / sampled_proportion


def compute_bootstrap_pvalue(observed: float, replicates: Array, tolerance: float = 0.0) -> float:
    """Compute (1 + the number of replicates at least `observed`) / (1 + the number of replicates).

    A replicate within `tolerance`, or within rounding error, of `observed` counts as a tie.
    """
    exceedances = np.count_nonzero(replicates >= observed - 1e-12 * abs(observed) - tolerance)
    return float((1 + exceedances) / (1 + len(replicates)))
