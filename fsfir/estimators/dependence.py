"""The operator of a sample of curves, and the test of mean independence."""

import numpy as np
from numpy.typing import ArrayLike

from fsfir.core.scores import Scores
from fsfir.curves.containers import CurvesLike
from fsfir.curves.covariate_adjustment import append_spline_bases
from fsfir.estimators.slicing_free import response_distances
from fsfir.inference.independence import run_independence_test
from fsfir.inputs.covariates import CovariatesLike
from fsfir.inputs.responses import ResponseLike
from fsfir.inputs.sample import as_sample
from fsfir.operators.base import Distances
from fsfir.preprocessing.pipeline import preprocess_sample
from fsfir.reporting.descriptions import describe_sampling_design, warn_about_outliers
from fsfir.reporting.operator import IndependenceTest, SampleOperator
from fsfir.utils.arrays import Seed, compute_peak_signs, make_generator
from fsfir.utils.parallel import limit_threads


def mddo(
    X: CurvesLike,
    y: ResponseLike,
    *,
    algorithm: str = "auto",
    family: str = "auto",
    sample_weight: ArrayLike | None = None,
    covariates: CovariatesLike = None,
    grid: ArrayLike | None = None,
    period: float | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> SampleOperator:
    r"""The sample martingale difference divergence operator of curves given a response.

    .. math:: M(s, t) = -\frac{1}{n^2} \sum_{j,k} \tilde X_j(s) \tilde X_k(t) \, |y_j - y_k|

    for centered curves. Its range is the part of the curves whose mean depends on the response.

    Parameters
    ----------
    X, y, sample_weight, covariates
        As in `FSFIR.fit`, but `y` is used as given.
    algorithm, family, grid, period, n_jobs, random_state
        As in `FSFIR`.

    Returns
    -------
    SampleOperator
        ``eigenvalues``, ``eigenfunctions``, ``trace``, ``kernel`` and ``plot()``.

    References
    ----------
    Tian, S., Yu, Z. and Chen, R. Functional slicing-free inverse regression via martingale
    difference divergence operator. Lemma 1.

    Examples
    --------
    >>> import fsfir
    >>> X, y = fsfir.datasets.load_bike_sharing(return_X_y=True)
    >>> operator = fsfir.mddo(X, y)
    >>> bool(operator.eigenvalues[0] > 0.99 * operator.trace)
    True
    """
    with limit_threads(n_jobs):
        data = preprocess_sample(
            as_sample(
                X,
                y,
                sample_weight,
                covariates,
                grid=grid,
                sampling="independent",
                family=family,
                period=period,
            ),
            outlier_policy="none",
        )
        components = data.fpca_pipeline.components
        scores = data.scores
        matrix = _build_distances(scores, algorithm, random_state).compute_matrix(
            scores.values, scores.weights
        )
        eigenvalues, axes = np.linalg.eigh(matrix)
    functions = axes[:, ::-1].T @ components.functions
    functions *= compute_peak_signs(functions.T)[:, None]
    return SampleOperator(components.space, eigenvalues[::-1].clip(min=0), functions)


def mean_independence_test(
    X: CurvesLike,
    y: ResponseLike,
    *,
    n_resamples: int = 999,
    groups: ArrayLike | None = None,
    sampling: str = "auto",
    covariates: CovariatesLike = None,
    algorithm: str = "auto",
    family: str = "auto",
    grid: ArrayLike | None = None,
    period: float | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> IndependenceTest:
    r"""Test :math:`E[X \mid Y] = E[X]`, by the wild bootstrap of Lee, Zhang and Shao (2020).

    The statistic is the U-centered, unbiased estimate of the trace of `mddo`. It is in the L2 norm
    of the curves, so for a bare (n, p) array it is the multivariate statistic divided by p. The
    curves' variance may depend on the response.

    Parameters
    ----------
    X, y, covariates
        As in `FSFIR.fit`, but `y` is used as given.
    n_resamples : int, default 999
        The number of bootstrap replicates.
    groups : array of shape (n,), optional
        Curves with the same label change sign together: repeated measures, or blocks of days.
    sampling, algorithm, family, grid, period, n_jobs, random_state
        As in `FSFIR`.

    Returns
    -------
    IndependenceTest
        ``statistic``, ``pvalue`` and ``plot()``.

    References
    ----------
    Lee, C., Zhang, X. and Shao, X. (2020). Testing conditional mean independence for functional
    data. Biometrika 107, 331-346.

    Examples
    --------
    >>> import fsfir
    >>> X, y = fsfir.datasets.load_bike_sharing(return_X_y=True)
    >>> fsfir.mean_independence_test(X, y, sampling="independent").pvalue
    0.001
    """
    with limit_threads(n_jobs):
        sample = as_sample(
            X,
            y,
            None,
            covariates,
            groups,
            grid=grid,
            sampling=sampling,
            family=family,
            period=period,
        )
        data = preprocess_sample(sample, outlier_policy="remove")
        warn_about_outliers(data.outlier_report)
        distances = _build_distances(data.scores, algorithm, random_state)
        rng = make_generator(random_state)
        coded_covariates = data.sample.covariates
        design = (
            None
            if coded_covariates is None
            else append_spline_bases(coded_covariates, data.sample.knots)
        )
        result = run_independence_test(data.scores, distances, design, n_resamples, rng)
    return IndependenceTest(
        *result,
        describe_sampling_design(
            data.scores.sampling_design, None, data.sample.alignment.get_row_names()
        ),
    )


def _build_distances(scores: Scores, algorithm: str, seed: Seed) -> Distances:
    return response_distances(scores.response, algorithm, seed, scores.is_distributed)
