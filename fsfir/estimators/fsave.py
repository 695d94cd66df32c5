"""Functional sliced average variance estimation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from skfda.preprocessing.dim_reduction import FPCA

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.core.method import Choice, SelectionRule, Setting, Solution
from fsfir.core.response_basis import slice_response
from fsfir.core.scores import Scores
from fsfir.curves.smoothing import Smoother
from fsfir.estimators.base import Reducer
from fsfir.selection.association import compute_dependence_pvalue
from fsfir.utils.arrays import Array, Seed, compute_column_means, compute_mean_product
from fsfir.utils.validation import require_integer

# Empirical: under independence the largest eigenvalue is 1 to 2.5 times (slices - 1)(m + 1) / n,
# and a superfluous component adds up to twice (slices - 1) / n to that of a true direction.
EIGENVALUE_PENALTY_FACTOR = 4.0
MAX_SAVE_DIRECTIONS = 6
MIN_SLICE_ROWS_PER_COMPONENT = 4  # as for the whole sample in `Scores.max_truncation`


class FSAVE(Reducer):
    r"""Sliced average variance estimation on the first m principal components.

    The directions are the leading eigenvectors of :math:`\sum_h p_h (I - S_h)^2`, with
    :math:`S_h` the covariance of the whitened scores in slice h of the response. It finds
    symmetric links, and needs more curves than `FSFIR` does for a trend.

    Parameters
    ----------
    n_directions : int or "auto", default "auto"
        The number d.
    truncation : int, float or "auto", default "auto"
        ``"auto"`` adds components, and directions, while the eigenvalues grow by more than noise
        would make them. ``"cv"`` means the same.
    n_slices : int, default 5
        Classes are their own slices. Tied responses stay together, so there may be fewer.
    sampling, outliers, family, smoother, fpca, grid, period, n_jobs, random_state
        As in `FSFIR`, whose attributes it shares.

    References
    ----------
    Cook, R. D. and Weisberg, S. (1991). Sliced inverse regression for dimension reduction:
    comment. Journal of the American Statistical Association 86, 328-332.

    Examples
    --------
    >>> import fsfir
    >>> model = fsfir.datasets.make_model("symmetric", 2000)
    >>> fit = fsfir.FSAVE().fit(model.data, model.target)
    >>> fsfir.subspace_distance(fit.directions_, model.directions) < 0.25
    True
    """

    title = "Functional sliced average variance estimation"
    n_slices: int

    def __init__(
        self,
        n_directions: int | str = "auto",
        *,
        truncation: int | float | str = "auto",
        n_slices: int = 5,
        sampling: str = "auto",
        outliers: str = "auto",
        family: str = "auto",
        smoother: Smoother = None,
        fpca: FPCA | None = None,
        grid: ArrayLike | None = None,
        period: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self._store_parameters(locals())

    def check_parameters(self) -> None:
        super().check_parameters()
        require_integer(self.n_slices, "n_slices", 2)

    def solve(
        self, scores: Scores, settings: Sequence[Setting], start: Array | None = None
    ) -> list[Solution]:
        deviations = self._compute_deviations(scores, max(s.truncation for s in settings))
        solutions = []
        for setting in settings:
            m = setting.truncation
            eigenvalues, eigenvectors = np.linalg.eigh(_compute_save_matrix(deviations, m))
            coefficients = eigenvectors[:, ::-1] / np.sqrt(scores.variances[:m, None])
            solutions.append(
                Solution(
                    coefficients[:, : setting.n_directions],
                    eigenvalues[::-1],
                    method_name="FSAVE",
                    method_options={"n_slices": len(deviations)},
                    symmetric=True,
                )
            )
        return solutions

    def choose(self, scores: Scores, truncation: int | None) -> Choice:
        given_d = self._get_given_dimension(len(scores.variances))
        slice_size = scores.effective_sample_size / self.n_slices
        limit = min(scores.max_truncation, int(slice_size / MIN_SLICE_ROWS_PER_COMPONENT))
        limit = truncation or max(given_d or 1, limit)
        criteria = self._compute_criteria(
            scores, range(truncation or 1, limit + 1), given_d or MAX_SAVE_DIRECTIONS
        )
        pvalue = None if given_d else compute_dependence_pvalue(scores, limit, symmetric=True)
        dependence_found = pvalue is None or pvalue < DEPENDENCE_LEVEL
        dimension_rule: SelectionRule
        if given_d:
            d = given_d
            dimension_rule = "given"
        elif dependence_found:
            d = int(criteria.min().idxmin())
            dimension_rule = "penalized_eigenvalues"
        else:
            d = 1
            dimension_rule = "no_dependence"
        return Choice(
            Setting(int(criteria[d].idxmin()), d),
            dependence_found,
            "given" if truncation else "penalized_eigenvalues",
            dimension_rule,
            path=None if truncation else criteria[d].iloc[d - 1 :].to_frame("penalized criterion"),
            pvalue=pvalue,
        )

    def _compute_criteria(
        self, scores: Scores, truncations: range, max_directions: int
    ) -> pd.DataFrame:
        r"""Compute the criterion to minimize, with a row for each m and a column for each d.

        .. math:: \sum_{j \le d} \left(4 \kappa (H - 1)(m + 1) / n - \mu_j\right)

        mu are the eigenvalues at m, and H is the number of slices. kappa, at least 1, is the
        scores' mean kurtosis over 3: heavy tails inflate the variance of a slice's covariance.
        This rule is specific to fsfir; see "The sliced estimators" in docs/methods.md.
        """
        deviations = self._compute_deviations(scores, truncations[-1])
        whitened = scores.whiten_scores(truncations[-1])
        kurtosis_ratio = max(1.0, compute_column_means(whitened**4, scores.weights).mean() / 3)
        penalty = EIGENVALUE_PENALTY_FACTOR * kurtosis_ratio * (len(deviations) - 1)
        penalty /= scores.effective_sample_size
        criteria = np.full((len(truncations), max_directions), np.inf)
        for row, m in zip(criteria, truncations, strict=True):
            eigenvalues = np.linalg.eigvalsh(_compute_save_matrix(deviations, m))
            eigenvalues = eigenvalues[::-1][:max_directions]
            row[: len(eigenvalues)] = np.cumsum(penalty * (m + 1) - eigenvalues)
        return pd.DataFrame(criteria, pd.Index(truncations, name="m"), range(1, max_directions + 1))

    def _compute_deviations(self, scores: Scores, n_components: int) -> Array:
        """Compute ``sqrt(p_h) * (I - S_h)`` for each slice h that has a covariance."""
        codes = slice_response(scores.response, self.n_slices, scores.weights).codes
        whitened = scores.whiten_scores(n_components)
        deviations = []
        for code in np.unique(codes):
            values = whitened[codes == code]
            weights = scores.row_weights[codes == code]
            proportion = weights.sum() / scores.row_weights.sum()
            size = proportion * scores.effective_sample_size
            if size > 1 + 1e-9:
                centered = values - compute_column_means(values, weights)
                covariance = compute_mean_product(centered, centered, weights) * size / (size - 1)
                deviations.append(np.sqrt(proportion) * (np.eye(len(covariance)) - covariance))
        if not deviations:
            raise ValueError("No slice contains two curves. Lower n_slices, or fit more curves.")
        return np.array(deviations)


def _compute_save_matrix(deviations: Array, truncation: int) -> Array:
    stacked = deviations[:, :truncation, :truncation].reshape(-1, truncation)
    return stacked.T @ stacked
