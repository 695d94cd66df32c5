"""Sequential tests of d = 0, 1, ... at a fixed truncation level."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from fsfir.core.scores import Scores
from fsfir.inference.resampling import compute_bootstrap_pvalue, run_wild_bootstrap
from fsfir.operators.base import Distances
from fsfir.operators.slices import Slices
from fsfir.utils.arrays import Array, apply_weights


def run_chi_square_tests(scores: Scores, slices: Slices, n_tests: int) -> pd.DataFrame:
    r"""Test each d below `n_tests` by the eigenvalues mu of sliced inverse regression.

    For normal scores, m components and H slices,

    .. math:: n \sum_{j > d} \mu_j \sim \chi^2_{(m - d)(H - d - 1)}.

    References
    ----------
    Li, K.-C. (1991). Sliced inverse regression for dimension reduction. Journal of the American
    Statistical Association 86, 316-327.
    """
    eigenvalues = np.linalg.eigvalsh(slices.compute_matrix(scores.whiten_scores(), scores.weights))
    dimensions = np.arange(n_tests)
    tail_sums = np.cumsum(eigenvalues)[::-1][:n_tests].clip(min=0)
    statistics = scores.effective_sample_size * tail_sums
    df = (len(eigenvalues) - dimensions) * (slices.n_slices - dimensions - 1)
    columns = {"statistic": statistics, "df": df, "pvalue": chdtrc(df, statistics)}
    return pd.DataFrame(columns, pd.RangeIndex(n_tests, name="d"))


def run_bootstrap_tests(
    scores: Scores,
    distances: Distances,
    n_tests: int,
    n_resamples: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    r"""Test each d below `n_tests` by a wild bootstrap of the trailing indices.

    With K the double-centered matrix of -D for distances D, U the first d whitened indices and R
    the others, the statistic is

    .. math:: \mathrm{tr}(R' K_0 R) / n, \qquad K_0 = K - K U (U' K U)^{-1} U' K.

    A replicate multiplies the rows of R by random signs.
    This test is specific to fsfir; see "Tests and checks" in docs/methods.md.
    """
    total_weight = scores.row_weights.sum()
    whitened = scores.whiten_scores()
    eigenvalues, eigenvectors = np.linalg.eigh(distances.compute_matrix(whitened, scores.weights))
    eigenvalues = eigenvalues[::-1]
    indices = whitened @ eigenvectors[:, ::-1]
    n_tests = min(n_tests, int(np.sum(eigenvalues > 1e-10 * eigenvalues[0])))

    # K0 = -D - F S F', with F `factors` and S the diagonal matrix of `factor_signs`. The first
    # two columns of F center D, and each further one removes an index.
    columns = np.column_stack([np.ones(len(scores)), indices[:, : n_tests - 1]])
    columns = apply_weights(columns, scores.weights)
    products = distances.multiply_columns(columns) / total_weight
    product_means = columns[:, 0] @ products / total_weight
    root_mean_distance = np.sqrt(product_means[0])
    centering = (products[:, 0] - product_means[0] / 2) / root_mean_distance
    factors = np.column_stack(
        [
            (centering - root_mean_distance) / np.sqrt(2),
            (centering + root_mean_distance) / np.sqrt(2),
            (products[:, 1:] - product_means[1:]) / np.sqrt(eigenvalues[: n_tests - 1]),
        ]
    )
    factor_signs = np.ones(n_tests + 1)
    factor_signs[1] = -1
    kernel_diagonal = 2 * centering * root_mean_distance

    def compute_statistic(
        d: int, rows: Array | slice, row_distances: Distances, multipliers: Array
    ) -> Array:
        trailing = np.ascontiguousarray(indices[rows, d:])
        signs = np.ones(trailing.shape[1])
        total = -row_distances.compute_bootstrap_forms(trailing, signs, multipliers)
        for factor, sign in zip(factors[rows].T[: 2 + d], factor_signs, strict=False):
            total -= sign * np.sum(((trailing * factor[:, None]).T @ multipliers) ** 2, axis=0)
        return total / total_weight

    records = []
    for d in range(n_tests):
        diagonal = kernel_diagonal * np.einsum("ij,ij->i", indices[:, d:], indices[:, d:])
        observed, replicates = run_wild_bootstrap(
            partial(compute_statistic, d), scores, distances, diagonal, n_resamples, rng
        )
        statistic = observed * scores.effective_sample_size / total_weight
        records.append((statistic, compute_bootstrap_pvalue(observed, replicates)))
    return pd.DataFrame(records, pd.RangeIndex(n_tests, name="d"), ["statistic", "pvalue"])
