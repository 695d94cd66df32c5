"""Starting directions, from the first- and second-order martingale difference divergence."""

import numpy as np

from fsfir.model.correlation import RowWhitener
from fsfir.model.solver import State
from fsfir.operators.sorted import SortedDistances
from fsfir.utils.arrays import Array
from fsfir.utils.polynomials import compute_fitted_values

START_TRUNCATIONS = (3, 6, 12)  # A small m is stable, and a large one sees finer directions.
MIN_ROWS_PER_START_COMPONENT = 8  # Limits the starts' truncation level in small samples.
MAX_START_RESIDUAL_COLUMNS = 24  # Cost limit: each column adds a term to the matrix.
PARTS_WITH_STARTS = 2  # of a subject's several curves, beside their joint components
COLUMN_NOISE_STATISTIC = 8.0  # Further residual columns count only for their excess over this.
MAX_START_CORRELATION = 0.98  # A start that is as close to an earlier one adds nothing.


def find_starts(state: State, axes: Array) -> Array:
    r"""Return (m, starts) unit directions that may explain the residuals r of `state`.

    `axes` are principal axes among the whitened scores: those of all curves, or of one.

    They are leading eigenvectors, at several truncations, of FSFIR's matrix and of its
    second-order counterpart, which sees symmetric links:

    .. math:: M_1 = -n^{-2} \sum_{j,k} |r_j - r_k| z_j z_k', \qquad
              M_2 = -n^{-2} \sum_{j,k} |r_j - r_k| (z_j z_j' - I)(z_k z_k' - I).

    The matrices of several residual columns are added, each weighted by its leading eigenvalue.

    References
    ----------
    Tian, S., Yu, Z. and Chen, R. Functional slicing-free inverse regression via martingale
    difference divergence operator. M_2 is specific to fsfir; see docs/methods.md.
    """
    data = state.data
    directions = state.link.directions
    d = directions.shape[1]
    limit = min(axes.shape[1], max(int(data.weights.sum() / MIN_ROWS_PER_START_COMPONENT), d + 2))
    truncations = sorted({min(max(m, d + 1), limit) for m in START_TRUNCATIONS})
    width = truncations[-1]
    scores = data.project_scores(axes[:, :width])
    scores /= np.maximum(1, np.linalg.norm(scores, axis=1, keepdims=True) / np.sqrt(2 * width))
    first, second = np.triu_indices(width)
    columns = np.hstack([scores, scores[:, first] * scores[:, second]])
    columns = RowWhitener.build(data, state.link.family.correlation).whiten_rows(columns)
    product_columns = np.empty((width, width), int)
    product_columns[first, second] = product_columns[second, first] = width + np.arange(len(first))

    matrix = np.zeros((columns.shape[1],) * 2)
    residuals = state.compute_score_residuals()[:, :MAX_START_RESIDUAL_COLUMNS]
    for column in np.arcsinh(residuals / (np.abs(residuals).mean(axis=0) + 1e-300)).T:
        term = SortedDistances(column).compute_matrix(columns, data.weights)
        matrix += term * (np.linalg.norm(term) / (np.trace(term) + 1e-300)) ** 4

    known = directions if d else np.empty((len(axes), 0))
    starts: list[Array] = []
    for m in truncations:
        products = product_columns[:m, :m]
        second_order = matrix[products[:, None], products[None]].sum(axis=2)
        for vectors in np.linalg.eigh([matrix[:m, :m], second_order])[1]:
            for vector in vectors.T[:-3:-1]:
                start = axes[:, :m] @ vector
                start -= known @ (start @ known)
                if (norm := np.linalg.norm(start)) > 0.2 and all(
                    abs(start @ other) < MAX_START_CORRELATION * norm for other in starts
                ):
                    starts.append(start / norm)
    return np.array(starts or [np.linalg.svd(np.c_[known, axes[:, 0]])[0][:, d]]).T


def select_parts(state: State, part_axes: list[Array]) -> list[int]:
    """Return the curves whose leading scores, or their squares, best explain the residuals."""
    residuals = state.compute_score_residuals()
    residuals = np.arcsinh(residuals / (np.abs(residuals).mean(axis=0) + 1e-300))
    residuals = (residuals - residuals.mean(axis=0)) * state.data.weights[:, None]
    strengths = []
    for axes in part_axes:
        scores = np.tanh(state.data.project_scores(axes[:, : START_TRUNCATIONS[1]]) / 2)
        terms = np.hstack([scores, scores**2 - np.mean(scores**2, axis=0)])
        strengths.append(
            np.sum((residuals.T @ terms / (np.linalg.norm(terms, axis=0) + 1e-300)) ** 2)
        )
    return np.argsort(-np.array(strengths), kind="stable")[:PARTS_WITH_STARTS].tolist()


def score_starts(state: State, starts: Array) -> Array:
    """Return, for each start v, the score statistic of a polynomial in v and the fitted indices.

    It is ``-n log(1 - R2)`` of the residuals on those terms, plus that of a numeric response's
    absolute residuals on the terms of low degree, less the number of terms. The indices are
    bounded, so that a few curves do not decide it.
    """
    data = state.data
    family = state.link.family
    whitener = RowWhitener.build(data, family.correlation)
    roots = np.sqrt(data.weights)[:, None]
    v = np.tanh(data.project_scores(starts) / 2)[:, :, None]
    u = np.tanh(state.indices / 2)[:, None]
    square = v * v
    terms = np.concatenate(
        [v, square, square * v, square * square, v * u, square * u, v * u * u], 2
    )
    residuals = state.compute_score_residuals()
    targets = [residuals]
    if family.has_noise_variance:
        residuals = np.arcsinh(residuals)
        targets = [residuals, np.abs(residuals)]
    columns = np.hstack([*targets, whitener.whiten_rows(terms.reshape(len(data), -1))]) * roots
    known = whitener.whiten_rows(state.design) * roots
    columns -= compute_fitted_values(columns, known, None)
    columns /= np.linalg.norm(columns, axis=0) + 1e-300
    q = residuals.shape[1]
    terms = columns[:, len(targets) * q :].reshape(terms.shape).transpose(1, 2, 0)
    factors = np.linalg.cholesky(terms @ terms.mT + 1e-6 * np.eye(terms.shape[1]))
    squares = np.linalg.solve(factors, terms @ columns[:, : len(targets) * q]) ** 2
    parts = squares[:, :, :q], squares[:, :2, q:]
    dof = max(data.weights.sum() - state.link.blocks[0].edf.sum(), 1)
    statistics = [
        -dof * np.log1p(-np.minimum(part.sum(axis=1), 1 - 1e-9)) - part.shape[1] for part in parts
    ]
    by_column = statistics[0] + statistics[1] if family.has_noise_variance else statistics[0]
    by_column = np.sort(by_column, axis=1)
    return by_column[:, -1] + np.maximum(by_column[:, :-1] - COLUMN_NOISE_STATISTIC, 0).sum(axis=1)
