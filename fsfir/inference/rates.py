"""Rates of convergence: the decay exponents, error forecasts, and refits on disjoint subsamples."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fsfir.core.method import Method, Setting
from fsfir.core.scores import Scores
from fsfir.inference.posterior_summary import get_posterior_summary
from fsfir.inference.reduction import Reduction
from fsfir.selection.decay import Decay, estimate_coefficient_decay, estimate_eigenvalue_decay
from fsfir.selection.truncation import CanonicalCoefficients, select_truncation
from fsfir.utils.arrays import Array
from fsfir.utils.progress import map_with_progress

# Subsample sizes, in clusters. The limits on sizes and refits bound the running time.
MIN_SUBSAMPLE_SIZE = 20
MAX_SUBSAMPLE_SIZE = 10_000
MAX_SUBSAMPLE_SIZE_COUNT = 7
MAX_REFITS_PER_SIZE = 12
FACTORS = (1, 2, 4, 10)


def forecast_errors(fit: Reduction) -> pd.DataFrame:
    """Return the subspace error that the index model can expect with multiples of the curves."""
    summary = get_posterior_summary(fit)
    errors = [
        summary.forecast_error(factor) if fit.dependence_found else np.nan for factor in FACTORS
    ]
    columns = {"n": len(fit.scores) * np.array(FACTORS), "error": np.minimum.accumulate(errors)}
    return pd.DataFrame(columns, pd.Index(FACTORS, name="times"))


def estimate_decays(fit: Reduction) -> tuple[Decay, Decay]:
    """Estimate the decay of the covariance's eigenvalues, and of the directions' coefficients."""
    scores = fit.diagnostic_scores
    d = len(fit.directions)
    count = max(scores.max_truncation, d)
    if fit.is_model_estimate:
        coefficients = fit.model_inputs.estimate_coefficients(fit.search, count)
    else:
        coefficients = CanonicalCoefficients.estimate(
            scores.compute_response_correlations(count), d
        )
    decay = estimate_coefficient_decay(coefficients)
    if not fit.dependence_found:
        decay = replace(decay, exponent=None, interval=None, failure="no_dependence")
    return estimate_eigenvalue_decay(scores.variances, scores.effective_sample_size), decay


def estimate_subsample_errors(
    scores: Scores, method: Method, n_directions: int, rng: np.random.Generator
) -> pd.DataFrame:
    r"""Estimate the subspace error at sample sizes that double up to n / 2.

    Each refit selects its own m. Fits to disjoint subsamples are independent, so, up to a bias
    that they share,

    .. math:: E \|\hat P - P\|^2 \approx E \|\hat P_a - \hat P_b\|^2 / 2.

    This estimator is specific to fsfir; see "Convergence rates" in docs/methods.md.
    """
    design = scores.sampling_design
    n_clusters = design.n_clusters

    def fit_subsample(clusters: Array) -> tuple[Array, int] | None:
        """Return an orthonormal basis of the directions, and m; None for a constant response."""
        is_sampled = np.zeros(n_clusters, dtype=bool)
        is_sampled[clusters] = True
        rows = np.flatnonzero(design.expand_to_rows(is_sampled))
        subsample, _, axes = scores.refit_on_rows(rows)
        if not subsample.response.is_variable:
            return None
        max_truncation = max(n_directions, min(subsample.max_truncation, len(rows) // 4))
        m = select_truncation(subsample.compute_response_correlations(max_truncation), n_directions)
        (solution,) = method.solve(subsample, [Setting(m, n_directions)])
        return np.linalg.qr(axes[:, :m] @ solution.coefficients)[0], m

    max_size = min(n_clusters // 2, MAX_SUBSAMPLE_SIZE)
    records = []
    for size in (max_size >> k for k in reversed(range(MAX_SUBSAMPLE_SIZE_COUNT))):
        if size < max(MIN_SUBSAMPLE_SIZE, 4 * n_directions):
            continue
        # Where the data hold few disjoint subsamples, further partitions reduce the variance.
        partition_size = min(n_clusters // size, MAX_REFITS_PER_SIZE)
        partitions = [
            rng.choice(n_clusters, (partition_size, size), replace=False)
            for _ in range(MAX_REFITS_PER_SIZE // partition_size)
        ]
        fits = map_with_progress(
            fit_subsample, list(np.vstack(partitions)), f"subsamples of {size}"
        )
        squared_distances: list[float] = []
        for start in range(0, len(fits), partition_size):
            bases = [fit[0] for fit in fits[start : start + partition_size] if fit]
            if len(bases) > 1:
                squared_distances.extend(_compute_squared_distances(np.array(bases)))
        if squared_distances:
            row_count = round(size * len(scores) / n_clusters)
            error = np.sqrt(np.mean(squared_distances) / 2)
            records.append((row_count, error, np.median([fit[1] for fit in fits if fit])))
    return pd.DataFrame(records, columns=["n", "error", "truncation"]).set_index("n")


def _compute_squared_distances(bases: Array) -> Array:
    """Compute the squared subspace distance for each pair of (k, m, d) orthonormal bases."""
    first, second = (bases[indices] for indices in np.triu_indices(len(bases), 1))
    residuals = second - first @ (first.transpose(0, 2, 1) @ second)
    return np.linalg.norm(residuals, 2, axis=(1, 2)) ** 2
