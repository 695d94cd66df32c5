"""Functional slicing-free inverse regression."""

import pandas as pd
from numpy.typing import ArrayLike
from skfda.preprocessing.dim_reduction import FPCA

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.core.method import Choice, MethodOptions, Setting
from fsfir.core.scores import Scores
from fsfir.curves.smoothing import Smoother
from fsfir.estimators.inverse_regression import InverseRegression
from fsfir.inference.dimension_tests import run_bootstrap_tests
from fsfir.inference.model_inputs import ModelInputs
from fsfir.inference.rates import estimate_decays, estimate_subsample_errors, forecast_errors
from fsfir.inference.reduction import Reduction, collect_observations
from fsfir.inputs.responses import Response
from fsfir.operators.base import Distances
from fsfir.operators.dispatch import build_distances, require_algorithm
from fsfir.operators.slices import ClassDistances
from fsfir.preprocessing.pipeline import OutlierPolicy, PreprocessedSample
from fsfir.reporting.rates import Rates
from fsfir.selection.hyperparameters import select_truncation_by_error
from fsfir.utils.arrays import Seed, make_generator
from fsfir.utils.parallel import limit_threads
from fsfir.utils.validation import is_positive_integer

# The default's MDDO only gives `eigenvalues_`, so a subsample bounds the pairwise sum's cost.
MAX_PAIRWISE_SPECTRUM_ROWS = 10_000


def response_distances(
    response: Response, algorithm: str, seed: Seed, is_distributed: bool
) -> Distances:
    require_algorithm(algorithm)
    if response.kind == "classes":
        return ClassDistances(response.codes)
    return build_distances(response.values, algorithm, seed, is_distributed)


class FSFIR(InverseRegression):
    r"""Functional slicing-free inverse regression (Tian, Yu and Chen).

    With :math:`z_j` the first m centered FPCA scores and :math:`\Gamma` their covariance, the
    directions are the leading d solutions of :math:`M b = \mu \Gamma b`, where

    .. math:: M = -\frac{1}{n^2} \sum_{j,k} z_j z_k' \, |y_j - y_k|.

    By default this matrix, and a second-order one that sees symmetric links, only give the start.
    The estimate is the posterior mean under the index model

    .. math:: \eta_i = g(\langle \beta_1, X_i \rangle, \dots, \langle \beta_d, X_i \rangle)
              + \text{covariate terms} + \text{offset},

    with a smooth link g, and smooth, local and component-aligned priors on the directions.

    Parameters
    ----------
    n_directions : int or "auto", default "auto"
        The number d. With no sign of dependence, ``"auto"`` keeps one direction and warns.
    truncation : int, float, "auto" or "cv", default "auto"
        m: a number, a proportion of the variance to keep, the level of least expected error, or
        Tian, Yu and Chen's rule with cross-validation.
    shrinkage : "auto" or None, default "auto"
        None gives plain inverse regression at the automatic m, as does any other `truncation`.
    whiten : bool, default True
        False takes the eigenvectors of M itself and then divides by the covariance.
    response_transform : "robust" or None, default "robust"
        ``asinh((y - median) / (2 IQR))`` of each numeric column, in M. ``whiten=False,
        response_transform=None`` with a given m is Tian, Yu and Chen's Algorithm 1.
    algorithm : {"auto", "sorted", "pairwise", "projected"}, default "auto"
        How M is summed; see `mddm`.
    sampling : {"auto", "independent", "serial"}, default "auto"
        The sampling design. ``"auto"`` takes `groups` if `fit` is given them, and else looks for
        repeated labels, duplicates, replicates and serial dependence. ``"serial"`` is time order.
    outliers : {"auto", "keep"}, default "auto"
        ``"auto"`` excludes curves that the other data contradict, and allows heavy-tailed errors.
        ``"keep"`` excludes and downweights nothing.
    family : {"auto", "gaussian", "binomial", "multinomial", "ordinal", "poisson", "cox"}
        The distribution of the response. ``"auto"`` follows the type of `y`. ``"poisson"`` allows
        overdispersion.
    smoother : scikit-fda smoother, "auto" or None, default None
        Applied to the curves first. ``"auto"`` is penalized B-splines chosen by GCV.
    fpca : scikit-fda FPCA or None, default None
        Replaces the default FPCA, for instance by a regularized one. Its ``n_components`` limits m.
    grid : array of shape (p,), optional
        The grid of curves that come as a bare array; by default the midpoints of [0, 1].
    period : float, optional
        The length of a periodic domain, such as 24. A Fourier basis implies it.
    n_jobs : int, optional
        Threads; by default every core. The result does not depend on it.
    random_state : int, default 0
        Seeds cross-validation of m, resampling and projections.

    Attributes
    ----------
    directions_ : FData
        d functions of unit L2 norm, each signed so that its index rises with the response.
    n_directions_, truncation_ : int
    eigenvalues_ : ndarray of shape (m,)
    pvalue_ : float
        Of the test that the response does not depend on the curves, given any covariates.
    dependence_found_ : bool
        Whether `pvalue_` is below 0.05.
    r2_ : float
        The cross-validated R2 of `predict`. For classes it is that of their indicators, and for
        survival Cox and Snell's.
    concordance_ : float
        For survival: Harrell's cross-validated concordance index.
    expected_error_ : float
        The expected subspace distance from the truth; 1 with no sign of dependence.
    index_effects_ : DataFrame
        By direction, the change in the linear predictor from the index's first quartile to its
        third: ``estimate``, ``std_error``, the 95% limits ``lower`` and ``upper``, and ``pvalue``.
    covariate_effects_ : DataFrame
        The same columns for each covariate, with the curves held fixed. They are log odds, rate or
        hazard ratios in those families, and concern the mean of a response curve.
    fitted_values_, residuals_ : ndarray or FData
        For the rows that were fitted. For classes they are probabilities (of the second class, if
        there are two), and the indicators less those. For survival they are log relative hazards,
        and martingale residuals.
    classes_ : ndarray
        For a response of classes.
    path_ : TuningPath or None
        The criterion at every candidate m; it prints, plots and has ``to_frame()``.
    mean_ : FData
    fpca_ : FPCA
    smoother_ : smoother or None

    Examples
    --------
    >>> import fsfir
    >>> model = fsfir.datasets.make_model("M1", 2000)
    >>> fit = fsfir.FSFIR().fit(model.data, model.target)
    >>> fit.transform(model.data).shape
    (2000, 1)
    >>> fsfir.subspace_distance(fit.directions_, model.directions) < 0.2
    True
    """

    title = "Functional slicing-free inverse regression"
    response_transform: str | None
    algorithm: str
    shrinkage: str | None

    def __init__(
        self,
        n_directions: int | str = "auto",
        *,
        truncation: int | float | str = "auto",
        shrinkage: str | None = "auto",
        whiten: bool = True,
        response_transform: str | None = "robust",
        algorithm: str = "auto",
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
        require_algorithm(self.algorithm)
        if self.shrinkage not in ("auto", None):
            raise ValueError(f"shrinkage must be 'auto' or None, not {self.shrinkage!r}.")
        if self.response_transform not in ("robust", None):
            raise ValueError(
                f"response_transform must be 'robust' or None, not {self.response_transform!r}."
            )

    @property
    def _outlier_policy(self) -> OutlierPolicy:
        policy = super()._outlier_policy
        if self._fits_index_model:  # It needs no elliptical curves, so tails keep their weight.
            return "none" if policy == "none" else "remove_and_bound_leverage"
        is_algorithm_1 = not self.whiten and self.response_transform is None
        return "none" if is_algorithm_1 and is_positive_integer(self.truncation) else policy

    def _fit_reduction(self, data: PreprocessedSample) -> Reduction:
        if not self._fits_index_model:
            return super()._fit_reduction(data)
        scores = data.scores
        is_robust = self.outliers != "keep"
        given_dimension = self._get_given_dimension(len(scores.variances))
        inputs = ModelInputs.build(
            data.fpca_pipeline, scores, collect_observations(data, is_robust)
        )
        search = inputs.search_directions(given_dimension, max_dimension=len(scores.variances))
        d = search.directions.shape[1]
        choice = Choice(Setting(d, d), search.pvalue < DEPENDENCE_LEVEL, pvalue=search.pvalue)
        coefficients = inputs.estimate_coefficients(search, max(scores.max_truncation, d))
        choice = select_truncation_by_error(scores, choice, coefficients)
        if given_dimension is None:
            choice.dimension_rule = (
                "marginal_likelihood" if choice.dependence_found else "no_dependence"
            )
        summed = scores
        if len(scores) > 2 * MAX_PAIRWISE_SPECTRUM_ROWS and scores.response.values.shape[1] > 1:
            leading = scores.truncate_components(choice.setting.truncation)
            summed = leading.select_rows(scores.subsample_rows(MAX_PAIRWISE_SPECTRUM_ROWS))
        (solution,) = self.solve(summed, [choice.setting])
        reduction = Reduction.from_solution(data, choice, solution, is_robust)
        reduction.adopt_model_estimate(inputs, search, data.sample.curves)
        return reduction

    @property
    def _fits_index_model(self) -> bool:
        return self.shrinkage is not None and self.truncation == "auto"

    def _build_operator(self, scores: Scores) -> Distances:
        response = scores.robust_response if self.response_transform else scores.response
        return response_distances(
            response, self.algorithm, self.random_state, scores.is_distributed
        )

    def _get_method_options(self, scores: Scores) -> MethodOptions:
        transform = self.response_transform if scores.response.kind == "numeric" else None
        return {**super()._get_method_options(scores), "response_transform": transform}

    def _test_dimensions(self, scores: Scores, count: int, n_resamples: int) -> pd.DataFrame:
        rng = make_generator(self.random_state)
        return run_bootstrap_tests(scores, self._build_operator(scores), count, n_resamples, rng)

    def rates(self) -> Rates:
        """The error to expect with more curves, and Theorem 3's rate beside that of subsamples.

        Estimates how fast the covariance's eigenvalues (``alpha1``) and the directions'
        coefficients (``alpha2``) decay. Where the data cannot tell, the exponent is None and the
        report says why.
        """
        scores = self._fit.diagnostic_scores
        d = self.n_directions_
        with limit_threads(self.n_jobs):
            return Rates(
                *estimate_decays(self._fit),
                forecast_errors(self._fit),
                estimate_subsample_errors(scores, self, d, make_generator(self.random_state)),
                self._fit.scores.effective_sample_size,
                self.truncation_,
            )
