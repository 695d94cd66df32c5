"""The parameters, the fit and the transform that every reducer shares."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import pandas as pd
from numpy.typing import ArrayLike
from skfda.preprocessing.dim_reduction import FPCA
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from fsfir.core.method import Choice, Setting, Solution
from fsfir.core.scores import Scores
from fsfir.curves.containers import CurvesLike
from fsfir.curves.fpca import truncate_fpca
from fsfir.curves.smoothing import Smoother
from fsfir.estimators.reports import ReportMixin
from fsfir.exceptions import NoDependenceWarning
from fsfir.inference.reduction import Reduction
from fsfir.inputs.covariates import CovariatesLike
from fsfir.inputs.features import check_features
from fsfir.inputs.new_data import as_new_data
from fsfir.inputs.responses import ResponseLike
from fsfir.inputs.sample import as_sample
from fsfir.preprocessing.outliers import validate_outliers
from fsfir.preprocessing.pipeline import OutlierPolicy, PreprocessedSample, preprocess_sample
from fsfir.reporting.descriptions import warn_about_outliers
from fsfir.reporting.summary import describe_missing_dependence
from fsfir.selection.hyperparameters import select_hyperparameters
from fsfir.utils.arrays import Array, Seed, make_generator
from fsfir.utils.parallel import limit_threads
from fsfir.utils.progress import show_elapsed_time
from fsfir.utils.validation import is_positive_integer, is_proportion


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ReportMixin, ABC):
    """The base class of the reducers.

    A subclass must supply `solve`. It may replace `choose`, `settings`, `truncations`,
    `most_directions` and `check_parameters`. The parameters are those of `FSFIR`.
    """

    # Defaults for a subclass whose constructor omits them.
    family = "auto"
    period: float | None = None
    outliers = "auto"

    @property
    def truncations(self) -> Sequence[int]:
        """The values of m for a predictor to try: steps of about a quarter, as each is cheap."""
        return (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 19, 24, 30, 38, 48, 60)

    @property
    def _outlier_policy(self) -> OutlierPolicy:
        return "none" if self.outliers == "keep" else "remove_and_downweight"

    def __init__(
        self,
        n_directions: int | str = "auto",
        *,
        truncation: int | float | str | None = "auto",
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
        self.n_directions = n_directions
        self.truncation = truncation
        self.sampling = sampling
        self.outliers = outliers
        self.family = family
        self.smoother = smoother
        self.fpca = fpca
        self.grid = grid
        self.period = period
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _store_parameters(self, arguments: dict[str, object]) -> None:
        """Store a constructor's ``locals()`` under their own names, as scikit-learn requires."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    @abstractmethod
    def solve(
        self, scores: Scores, settings: Sequence[Setting], start: Array | None = None
    ) -> list[Solution]:
        """Return the directions at each setting. `start` has those of a fit to similar data.

        `scores` is the sample in principal component coordinates. The result has one `Solution`
        for each item of `settings`, in the same order.
        """

    def choose(self, scores: Scores, truncation: int | None) -> Choice:
        """Select d from the sample's `scores`, and m where `truncation` is None."""
        rng = make_generator(self.random_state) if self.truncation == "cv" else None
        max_dimension = self.most_directions(scores)
        dimension = self._get_given_dimension(max_dimension)
        return select_hyperparameters(self, scores, truncation, dimension, max_dimension, rng)

    def settings(self, scores: Scores, truncation: int | None, n_directions: int) -> list[Setting]:
        """List the settings for a predictor to try on `scores`, the simplest first.

        Each has d = `n_directions`. `truncation` fixes m; if it is None, the candidates are
        `truncations`, limited by the sample size.
        """
        # In a series the later components are less autocorrelated, so the folds are left to judge.
        size = len(scores) if scores.sampling_design.is_serial else scores.effective_sample_size
        max_truncation = min(len(scores.variances), int(size / 2))
        candidates = {
            truncation or max(n_directions, min(m, max_truncation)) for m in self.truncations
        }
        return [
            Setting(m, n_directions)
            for m in sorted(candidates)
            if n_directions <= min(m, len(scores.variances))
        ]

    def most_directions(self, scores: Scores) -> int:
        """Return the largest d that the method can estimate with the response of `scores`."""
        return len(scores.variances)

    def check_parameters(self) -> None:
        """Refuse a bad parameter, before any work is done."""
        validate_outliers(self.outliers)
        m = self.truncation
        d = self.n_directions
        if not is_positive_integer(d) and not (isinstance(d, str) and d == "auto"):
            raise ValueError(f"n_directions must be a positive integer or 'auto', not {d!r}.")
        is_rule = isinstance(m, str) and m in ("auto", "cv")
        if not (
            is_positive_integer(m)
            or is_proportion(m)
            or is_rule
            or "truncation" not in self.get_params()
        ):
            raise ValueError(
                "truncation must be a positive integer, a proportion of variance between 0 and 1, "
                f"'auto' or 'cv', not {m!r}."
            )
        if is_positive_integer(m) and is_positive_integer(d) and d > m:
            raise ValueError(
                f"n_directions={d} exceeds truncation={m}: the directions lie in the span of the "
                "components kept. Lower n_directions, or raise truncation."
            )

    def _get_given_dimension(self, max_dimension: int) -> int | None:
        d = self.n_directions
        if is_positive_integer(d) and d > max_dimension:
            raise ValueError(
                f"n_directions={d} is too many: the means of {max_dimension + 1} classes or slices "
                f"span at most {max_dimension}. Lower n_directions."
            )
        return int(d) if is_positive_integer(d) else None

    def fit(
        self,
        X: CurvesLike,
        y: ResponseLike,
        sample_weight: ArrayLike | None = None,
        covariates: CovariatesLike = None,
        groups: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Find the directions.

        Parameters
        ----------
        X : FData, DataFrame, or array of shape (n, p); or a dict or list of these
            The curves or surfaces. NaN marks a missing value. Memmaps and Dask arrays are read in
            blocks.
        y : array, Series, DataFrame or FData
            Numbers in one or more columns, classes (strings, booleans or a categorical), curves,
            or survival times from `make_survival_response`.
        sample_weight : array of shape (n,), optional
            Relative weights. A row is one observation, whatever its weight.
        covariates : DataFrame or array, optional
            Scalars, numeric or categorical. Each adds a term to the linear predictor: a straight
            line, or a spline where the data call for one.
        groups : array of shape (n,), optional
            Curves with the same label, such as the visits of a patient, are one cluster.
        offset : array of shape (n,), optional
            Added to the linear predictor, such as the logarithm of an exposure.
        """
        self.check_parameters()
        with limit_threads(self.n_jobs), show_elapsed_time(f"{type(self).__name__}.fit"):
            sample = as_sample(
                X,
                y,
                sample_weight,
                covariates,
                groups,
                grid=self.grid,
                sampling=self.sampling,
                family=self.family,
                offset=offset,
                period=self.period,
            )
            data = preprocess_sample(
                sample,
                self.truncation,
                self.n_directions,
                self.smoother,
                self.fpca,
                outlier_policy=self._outlier_policy,
            )
            warn_about_outliers(data.outlier_report)
            reduction = self._fit_reduction(data)
            self._set_fitted_attributes(reduction)
            if not reduction.choice.dependence_found:
                warnings.warn(
                    describe_missing_dependence(reduction), NoDependenceWarning, stacklevel=2
                )
        check_features(self, X, sample.curves, reset=True)
        return self

    def _fit_reduction(self, data: PreprocessedSample) -> Reduction:
        """Select the hyperparameters and solve, from the scores on."""
        choice = self.choose(data.scores, data.truncation)
        if is_proportion(self.truncation):
            choice.truncation_rule = "variance_proportion"
            choice.variance_proportion = float(self.truncation)
        (solution,) = self.solve(data.scores, [choice.setting])
        return Reduction.from_solution(data, choice, solution, self.outliers != "keep")

    def _set_fitted_attributes(self, reduction: Reduction) -> Self:
        pipeline = reduction.fpca_pipeline
        setting = reduction.choice.setting
        self.reduction_ = reduction
        self.directions_ = reduction.space.to_fdata(reduction.directions)
        self.truncation_ = setting.truncation
        self.n_directions_ = setting.n_directions
        self.eigenvalues_ = reduction.solution.eigenvalues
        self.fpca_ = pipeline.fpca if self.fpca else truncate_fpca(pipeline.fpca, self.truncation_)
        self.mean_ = self.fpca_.mean_
        smoothers = [step and step.smoother for step in pipeline.smoothings]
        self.smoother_ = smoothers if len(smoothers) > 1 and smoothers[0] else smoothers[0]
        return self

    def transform(self, X: CurvesLike, covariates: CovariatesLike = None) -> Array | pd.DataFrame:
        """Return the (n, d) indices: the inner product of ``X - mean_`` with each direction.

        After ``set_output(transform="pandas")`` the curves' labels are the index.

        Parameters
        ----------
        X : curves, as in `fit`
            They are imputed and smoothed as in `fit`, and may be on another grid over the same
            domain. After `fit_formula`, `X` may be a table like its data.
        covariates : DataFrame or array, optional
            They only help to impute missing values.
        """
        fit = self._fit
        with limit_threads(self.n_jobs):
            curves, design, _ = as_new_data(
                self,
                X,
                covariates,
                fit.coding,
                self.grid,
                fitted_space=fit.fpca_pipeline.space,
                requires_covariates=fit.adjusts_indices,
            )
            if fit.adjusts_indices:
                indices = fit.fpca_pipeline.compute_inner_products(curves, design, fit.directions)
            else:
                indices = fit.compute_indices(curves, design)
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (output or get_config()["transform_output"]) == "pandas":
            return pd.DataFrame(indices, curves.labels, self.get_feature_names_out())
        return indices

    def fit_transform(
        self,
        X: CurvesLike,
        y: ResponseLike = None,
        sample_weight: ArrayLike | None = None,
        covariates: CovariatesLike = None,
        groups: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Array | pd.DataFrame:
        """Call `fit`, then `transform` on the same curves.

        `X`, `y`, `sample_weight`, `covariates`, `groups` and `offset` are as in `fit`.
        """
        return self.fit(X, y, sample_weight, covariates, groups, offset).transform(X, covariates)

    @property
    def _n_features_out(self) -> int:
        return self.n_directions_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags
