"""The sliced estimators that Tian, Yu and Chen compare FSFIR with."""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from skfda.preprocessing.dim_reduction import FPCA

from fsfir.core.method import Choice, Setting
from fsfir.core.response_basis import slice_response
from fsfir.core.scores import Scores
from fsfir.curves.smoothing import Smoother
from fsfir.estimators.inverse_regression import InverseRegression
from fsfir.inference.dimension_tests import run_bootstrap_tests, run_chi_square_tests
from fsfir.operators.slices import ClassDistances, Slices
from fsfir.selection.ridge import compute_ridge_path
from fsfir.utils.arrays import Seed, make_generator
from fsfir.utils.validation import require_integer


class SlicedInverseRegression(InverseRegression):
    """The estimators whose operator is the covariance of the slices' mean scores."""

    n_slices: int

    def check_parameters(self) -> None:
        super().check_parameters()
        require_integer(self.n_slices, "n_slices", 2)

    def most_directions(self, scores: Scores) -> int:
        return self._build_operator(scores).n_slices - 1

    def _build_operator(self, scores: Scores) -> Slices:
        return slice_response(scores.response, self.n_slices, scores.weights)

    def _test_dimensions(self, scores: Scores, n_tests: int, n_resamples: int) -> pd.DataFrame:
        slices = self._build_operator(scores)
        n_tests = min(n_tests, slices.n_slices - 1)
        if scores.sampling_design.cluster_ids is None and scores.weights is None:
            return run_chi_square_tests(scores, slices, n_tests)
        rng = make_generator(self.random_state)
        return run_bootstrap_tests(scores, ClassDistances(slices.codes), n_tests, n_resamples, rng)


class TruncatedFSIR(SlicedInverseRegression):
    r"""Functional sliced inverse regression on the first m principal components.

    It is `FSFIR` with M replaced by :math:`\sum_h p_h \bar z_h \bar z_h'`, the covariance of the
    mean scores in slices of the response. On a full-rank array with every component kept, it is
    ordinary sliced inverse regression.

    Parameters
    ----------
    n_slices : int, default 10
        Classes are their own slices. Tied responses stay together, so there may be fewer.
    n_directions, truncation, whiten
        As in `FSFIR`.
    sampling, outliers, family, smoother, fpca, grid, period, n_jobs, random_state
        As in `FSFIR`, whose attributes it shares.

    References
    ----------
    Ferré, L. and Yao, A.-F. (2003). Functional sliced inverse regression analysis. Statistics 37,
    475-488.

    Examples
    --------
    >>> import fsfir
    >>> X, y = fsfir.datasets.make_model("M2", 2000, return_X_y=True)
    >>> fsfir.TruncatedFSIR().fit(X, y).n_directions_
    2
    """

    title = "Truncated functional sliced inverse regression"

    def __init__(
        self,
        n_directions: int | str = "auto",
        *,
        truncation: int | float | str = "auto",
        n_slices: int = 10,
        whiten: bool = True,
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


class RegularizedFSIR(SlicedInverseRegression):
    r"""Functional sliced inverse regression with a ridge in place of truncation.

    It keeps every component, and solves :math:`M b = \mu (\Gamma + \rho I) b` for the covariance
    M of the slices' means.

    Parameters
    ----------
    ridge : float or "auto", default "auto"
        :math:`\rho`, in the units of the covariance's eigenvalues. ``"auto"`` chooses it from
        the data, whatever the curves' units; the value is ``ridge_``.
    n_slices : int, default 10
        Classes are their own slices. Tied responses stay together, so there may be fewer.
    n_directions, whiten
        As in `FSFIR`.
    sampling, outliers, family, smoother, fpca, grid, period, n_jobs, random_state
        As in `FSFIR`, whose attributes it shares.

    References
    ----------
    Lian, H. (2015). Functional sufficient dimension reduction: convergence rates and multiple
    functional case. Journal of Statistical Planning and Inference 167, 58-68.

    Examples
    --------
    >>> import fsfir
    >>> X, y = fsfir.datasets.make_model("M1", 500, return_X_y=True)
    >>> fsfir.RegularizedFSIR().fit(X, y).ridge_ > 0
    True
    """

    title = "Regularized functional sliced inverse regression"
    truncation = None  # every component
    ridge: float | str

    def __init__(
        self,
        n_directions: int | str = "auto",
        *,
        ridge: float | str = "auto",
        n_slices: int = 10,
        whiten: bool = True,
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

    @property
    def ridge_(self) -> float:
        return self._fit.choice.setting.ridge

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.ridge != "auto" and not (isinstance(self.ridge, Real) and 0 <= self.ridge < np.inf):
            raise ValueError(f"ridge must be a number, 0 or more, or 'auto', not {self.ridge!r}.")

    def choose(self, scores: Scores, truncation: int | None) -> Choice:
        truncated = super().choose(scores, None)
        m = truncated.setting.truncation
        d = truncated.setting.n_directions
        path = None
        if self.ridge == "auto":
            matrix = self._build_operator(scores).compute_matrix(scores.values, scores.weights)
            path = compute_ridge_path(matrix, scores.variances, self.whiten, m, d)
        ridge = float(self.ridge if path is None else path.iloc[:, 0].idxmin())
        return Choice(
            Setting(len(scores.variances), d, ridge),
            truncated.dependence_found,
            "all_components",
            truncated.dimension_rule,
            path=path,
            pvalue=truncated.pvalue,
            ridge_rule="given" if path is None else "nearest_truncated_fit",
        )

    def settings(self, scores: Scores, truncation: int | None, n_directions: int) -> list[Setting]:
        truncated_settings = super().settings(scores, None, n_directions)
        ridges = [scores.variances[setting.truncation - 1] for setting in truncated_settings]
        ridges = ridges if self.ridge == "auto" else [self.ridge]
        return [Setting(len(scores.variances), n_directions, float(ridge)) for ridge in ridges]
