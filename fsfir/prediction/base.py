"""The fit and the reports that the regressor and the classifier share."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from skfda.preprocessing.dim_reduction import FPCA
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fsfir.core.correlations import MAX_AUTOMATIC_TRUNCATION
from fsfir.curves.containers import AnyCurves, CurvesLike
from fsfir.curves.regridding import insert_missing_columns
from fsfir.curves.smoothing import Smoother
from fsfir.curves.spaces import Functions
from fsfir.estimators.base import Reducer
from fsfir.estimators.fourier import FourierSDR
from fsfir.estimators.slicing_free import FSFIR
from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.covariates import CovariatesLike
from fsfir.inputs.features import check_features
from fsfir.inputs.new_data import as_new_data
from fsfir.inputs.responses import Response, ResponseLike
from fsfir.inputs.sample import Sample, as_sample
from fsfir.inputs.survival import is_structured_array
from fsfir.prediction.cross_validation import CrossValidator, locate_rows, subsample_rows
from fsfir.prediction.drift import find_spikes
from fsfir.prediction.ensemble import LearnerInputs
from fsfir.prediction.links import LinkLike, validate_link
from fsfir.prediction.model import MAX_FITTED_ROWS, StackedModel, TrainingRows
from fsfir.prediction.novelty import compute_proportions_missing
from fsfir.prediction.outliers import ResponseOutliers, find_response_outliers
from fsfir.prediction.plots import plot_predictor
from fsfir.prediction.summary import describe_excluded_responses, summarize_predictor
from fsfir.prediction.training import StackTrainer, TrainedModel
from fsfir.preprocessing.outliers import validate_outliers
from fsfir.preprocessing.pipeline import preprocess_sample
from fsfir.reporting.descriptions import warn_about_outliers
from fsfir.reporting.tables import FitSummary
from fsfir.utils.arrays import Array, Seed, make_generator
from fsfir.utils.parallel import limit_threads
from fsfir.utils.progress import show_elapsed_time

_MAX_TRUNCATION = 60  # the largest m that a reducer offers
_MAX_PAIRWISE_ROWS = 20_000
_MIN_ROWS_FOR_NETWORK = 40
_UNUSUAL_MISSING_EXCESS = 0.1  # of a curve's points, beyond the training curves' proportion
# The parameters that the reducers have too, with their defaults.
_SHARED_DEFAULTS = {
    "sampling": "auto",
    "outliers": "auto",
    "smoother": None,
    "fpca": None,
    "grid": None,
    "period": None,
}


class Predictor(BaseEstimator):
    """Cross-validates candidates, then refits and averages those with a stacking weight."""

    _is_classifier: ClassVar[bool]

    def __init__(
        self,
        reducer: Reducer | str = "auto",
        link: LinkLike = "auto",
        *,
        cv: CrossValidator = None,
        sampling: str = "auto",
        outliers: str = "auto",
        smoother: Smoother = None,
        fpca: FPCA | None = None,
        grid: ArrayLike | None = None,
        period: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.reducer = reducer
        self.link = link
        self.cv = cv
        self.sampling = sampling
        self.outliers = outliers
        self.smoother = smoother
        self.fpca = fpca
        self.grid = grid
        self.period = period
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: CurvesLike,
        y: ResponseLike,
        sample_weight: ArrayLike | None = None,
        covariates: CovariatesLike = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Select and fit the model.

        Parameters
        ----------
        X : FData, DataFrame, or array of shape (n, p)
            The curves, in any form that the reducers take.
        y : array, Series, DataFrame or FData
            The response.
        sample_weight : array of shape (n,), optional
            Relative weights of the rows.
        covariates : DataFrame or array, optional
            Numeric or categorical scalars, which the base learners receive beside the curves.
        groups : array of shape (n,), optional
            Curves with the same label are one cluster: they stay in one fold, and the standard
            errors and intervals allow for their correlation.
        """
        if not isinstance(self.reducer, Reducer) and self.reducer != "auto":
            raise ValueError(
                f"reducer must be 'auto' or a reducer, such as FSFIR(), not {self.reducer!r}."
            )
        validate_link(self.link, self._is_classifier)
        if is_structured_array(y):
            raise ValueError(
                f"{type(self).__name__} does not fit a survival response, since it has no model of "
                "censoring. Use FSFIR, with its predict and predict_survival."
            )
        shared = self._resolve_shared_parameters()
        validate_outliers(shared["outliers"])
        # Two columns are two responses here, even if they look like times and events.
        has_two_columns = not self._is_classifier and getattr(y, "shape", ())[1:] == (2,)
        with limit_threads(self.n_jobs), show_elapsed_time(f"{type(self).__name__}.fit"):
            sample = as_sample(
                X,
                self._ravel_response(y),
                sample_weight,
                covariates,
                groups,
                grid=shared["grid"],
                sampling=shared["sampling"],
                classes=self._is_classifier,
                family="gaussian" if has_two_columns else "auto",
                period=shared["period"],
            )
            self._fit_sample(self._validate_response(sample))
        for estimator in (self, self.reducer_):
            check_features(estimator, X, sample.curves, reset=True)
        if len(self.training_.excluded_responses):
            warnings.warn(describe_excluded_responses(self.training_), stacklevel=2)
        return self

    def _ravel_response(self, y: ResponseLike) -> ResponseLike:
        """scikit-learn expects a classifier to warn about a column of labels."""
        return y

    def _validate_response(self, sample: Sample) -> Sample:
        """Refuse a response of the wrong kind."""
        return sample

    def _resolve_shared_parameters(self) -> dict[str, Any]:
        """Return the predictor's value of each, or the reducer's where that is the default."""
        parameters = {}
        for name, default in _SHARED_DEFAULTS.items():
            value = getattr(self, name)
            is_default = value is default or (isinstance(value, str) and value == default)
            parameters[name] = getattr(self.reducer, name, default) if is_default else value
        return parameters

    def _fit_sample(self, sample: Sample) -> None:
        seed = int(make_generator(self.random_state).integers(2**31))
        cv = list(self.cv) if isinstance(self.cv, Iterator) else self.cv

        def predict_out_of_fold(transformed: Sample) -> Array:
            trained = self._fit_model(transformed, transformed.response, cv, seed)
            predictions = trained.predict_all_rows(transformed)
            held_out = trained.model.held_out
            predictions[trained.locate_rows(transformed)[held_out.rows]] = held_out.predictions
            return predictions

        response = sample.response
        outliers = ResponseOutliers.make_empty(response)
        if self._resolve_shared_parameters()["outliers"] == "auto":
            outliers = find_response_outliers(sample, predict_out_of_fold)
        retained = np.flatnonzero(~outliers.is_error)
        winsorized = replace(response, values=outliers.winsorize(response.values)[retained])
        trained = self._fit_model(_restrict_sample(sample, retained), winsorized, cv, seed)
        warn_about_outliers(trained.data.outlier_report)
        training = TrainingRows(
            sample.alignment.get_row_names(),
            sample.curves.labels is not None,
            response,
            trained.predict_all_rows(sample),
            trained.locate_rows(sample),
            np.flatnonzero(outliers.is_error),
            np.flatnonzero(outliers.is_spike.any(axis=1) & ~outliers.is_error).tolist(),
        )
        self._set_fitted_attributes(trained.model, training, trained.reducer)

    def _fit_model(
        self, sample: Sample, winsorized: Response, cv: CrossValidator, seed: int
    ) -> TrainedModel:
        rng = make_generator(seed)
        shared = self._resolve_shared_parameters()
        is_reducer_given = isinstance(self.reducer, Reducer)
        is_default = not is_reducer_given and self.link == "auto"
        reducer = clone(self.reducer) if is_reducer_given else FSFIR()
        reducer.set_params(**shared).check_parameters()
        data = preprocess_sample(
            _restrict_sample(sample, subsample_rows(np.arange(len(sample)), MAX_FITTED_ROWS, rng)),
            reducer.truncation,
            reducer.n_directions,
            reducer.smoother,
            reducer.fpca,
            MAX_AUTOMATIC_TRUNCATION if is_default else _MAX_TRUNCATION,
            allow_subsampling=False,
            outlier_policy=reducer._outlier_policy,
        )
        winsorized = winsorized.select_rows(locate_rows(data.sample, sample))
        trainer = StackTrainer(data, winsorized, cv, reducer, rng)
        if is_default:
            return trainer.fit_default_model()
        reducers = [reducer]
        if not is_reducer_given:
            if sample.response.values.shape[1] > 1 and len(sample) > _MAX_PAIRWISE_ROWS:
                reducer.set_params(algorithm="projected")
            reducers.append(FourierSDR(n_units=0, random_state=seed, **shared))
            is_large_enough = round(trainer.training.weights.sum()) >= _MIN_ROWS_FOR_NETWORK
            if is_large_enough and self.link not in ("linear", "logistic"):
                reducers.append(FourierSDR(random_state=seed, **shared))
        return trainer.fit_reduction_model(reducers, self.link)

    def _set_fitted_attributes(
        self, model: StackedModel, training: TrainingRows, reducer: Reducer
    ) -> Self:
        """Set the public attributes from `model`. `reducer` is the method of its reduction."""
        self.model_ = model
        self.training_ = training
        self.reducer_ = reducer._set_fitted_attributes(model.reduction)
        self.truncation_, self.n_directions_ = model.reduction.coefficients.shape
        self.candidates_ = model.tabulate_candidates()
        self.held_out_error_ = model.held_out.tabulate_metrics()
        excluded = training.excluded_responses
        outlying = training.fitted_rows[model.find_outlying_rows()]
        self.outliers_ = training.names[np.union1d(excluded, outlying)]
        observed = training.response.values
        if self._is_classifier:
            observed = model.ensemble.scaler.transform(training.response)
        held_out = np.full_like(observed, np.nan)
        held_out[training.fitted_rows] = model.held_out.average_by_row(len(training.fitted_rows))
        held_out[excluded] = training.fitted_values[excluded]
        self.fitted_values_ = self._label_training_rows(training.fitted_values)
        self.residuals_ = self._label_training_rows(observed - training.fitted_values)
        self.held_out_predictions_ = self._label_training_rows(held_out)
        self.held_out_residuals_ = self._label_training_rows(observed - held_out)
        return self

    def _to_response_type(self, values: Array) -> Array | Functions:
        space = self.training_.response.space
        if space is not None:
            return space.to_fdata(space.apply_gram_sqrt(values, -1))
        return values[:, 0] if values.shape[1] == 1 else values

    def _label_training_rows(self, values: Array) -> Array | pd.Series | pd.DataFrame | Functions:
        """Return `values` as pandas, if the training rows had labels."""
        response = self.training_.response
        columns: ArrayLike = response.names
        if response.classes is not None:
            order = np.argsort(response.classes)
            values = values[:, order]
            columns = response.classes[order]
        if not self.training_.has_labels or response.space is not None:
            return self._to_response_type(values)
        table = pd.DataFrame(values, self.training_.names, columns)
        return table.iloc[:, 0] if values.shape[1] == 1 else table

    @property
    def _model(self) -> StackedModel:
        check_is_fitted(self, "model_")
        return self.model_

    def _validate_inputs(
        self, X: CurvesLike, covariates: CovariatesLike
    ) -> tuple[AnyCurves, Array | None]:
        reduction = self._model.reduction
        grid = self._resolve_shared_parameters()["grid"]
        space = reduction.fpca_pipeline.space
        new = as_new_data(self, X, covariates, reduction.coding, grid, fitted_space=space)
        return insert_missing_columns(new.curves, space), new.covariates

    def _align_with_curves(
        self, X: CurvesLike, y: ResponseLike, weights: ArrayLike | None, covariates: CovariatesLike
    ) -> tuple[ResponseLike, ArrayLike | None]:
        """Return `y` and `weights` in the order of the curves."""
        curves = self._validate_inputs(X, covariates)[0]
        alignment = RowAlignment(len(curves), curves.labels)
        return alignment.align_rows(y, "y"), alignment.align_rows(weights, "sample_weight")

    def novelty(self, X: CurvesLike, covariates: CovariatesLike = None) -> pd.DataFrame:
        """Measure how unlike the training curves each curve is.

        The held-out error says less about an unusual curve, whose prediction may be good or bad.
        Its interval is wider.

        Parameters
        ----------
        X, covariates
            As in `predict`.

        Returns
        -------
        DataFrame
            ``t2`` is Hotelling's statistic on the components that the reductions use, and
            ``residual`` the squared L2 norm of the remainder. ``t2_pvalue`` and
            ``residual_pvalue`` rank them among those of the curves held out in `fit`. ``missing``
            is the proportion of imputed points. ``shift``, in grid steps, and ``noise``, a standard
            deviation, are instrument drift; they are zero unless beyond that of the training
            curves. ``extrapolated`` marks a covariate far outside its training range. ``unusual``
            marks these, a curve in the top 1% of either distance or beyond them all, one with
            far more missing values than the training curves, and one with a spike.
        """
        model = self._model
        with limit_threads(self.n_jobs):
            curves, design = self._validate_inputs(X, covariates)
            inputs = model.preprocessor.transform(curves, design)
            distances, drift = model.compare_with_training(curves, design, inputs)
            has_spike = find_spikes(inputs, model.reference_curves.inputs)
            missing = compute_proportions_missing(curves, model.reduction.fpca_pipeline.space)
        table = model.novelty.tabulate(distances, curves.labels)
        is_extrapolated = model.preprocessor.find_extrapolated_rows(inputs)
        limits = model.reference_curves.usual_missing + _UNUSUAL_MISSING_EXCESS
        table["unusual"] |= (missing > limits).any(axis=1) | drift.any(axis=1)
        table["unusual"] |= is_extrapolated | has_spike
        return table.assign(
            missing=missing.mean(axis=1),
            shift=drift[:, 0],
            noise=drift[:, 1],
            extrapolated=is_extrapolated,
        )

    @property
    def importance_(self) -> Functions:
        """How much each subinterval changes the prediction, as FData with a maximum of one.

        It is zero everywhere if the model does not beat the mean.
        """
        model = self._model
        with limit_threads(self.n_jobs):
            return model.reduction.space.as_grid().to_fdata(model.importance[None].copy())

    @property
    def covariate_effects_(self) -> pd.DataFrame:
        """Each covariate's effect with the curves held fixed, as `reducer_` estimates it."""
        check_is_fitted(self, "reducer_")
        return self.reducer_.covariate_effects_

    @property
    def coef_(self) -> Functions:
        """With a linear or logistic link, the coefficient function of each output, as FData."""
        if self.link not in ("linear", "logistic"):
            raise AttributeError("coef_ needs link='linear'. See importance_ instead.")
        model = self._model
        components = model.reduction.fpca_pipeline.components
        score_stds = np.sqrt(components.variances)[:, None]
        steps = np.vstack([components.functions * score_stds, np.zeros_like(components.mean)])
        covariates = np.zeros((len(steps), len(model.preprocessor.covariate_means)))
        inputs = LearnerInputs(steps, covariates, components.space)
        slopes = model.ensemble.compute_linear_contrasts(inputs) / score_stds
        if (classes := self.training_.response.classes) is not None:
            slopes = slopes[:, np.argsort(classes)]
            slopes = slopes[:, 1:] - slopes[:, :1]
        return components.space.to_fdata(components.compute_weight_functions(slopes))

    def summary(self) -> FitSummary:
        """Summarize the selected base learners, and the held-out error.

        Returns a statsmodels ``Summary``: print it, or use ``as_html()`` or ``as_latex()``.
        """
        with limit_threads(self.n_jobs):
            return summarize_predictor(type(self).__name__, self._model, self.training_)

    def plot(self, *, fig: Figure | None = None) -> Figure:
        """Plot the response along the leading indices, held-out predictions, and `importance_`.

        Parameters
        ----------
        fig : Figure, optional
            An empty figure to draw on.
        """
        with limit_threads(self.n_jobs):
            return plot_predictor(type(self).__name__, self._model, self.training_, fig)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _restrict_sample(sample: Sample, rows: Array) -> Sample:
    return sample if len(rows) == len(sample) else sample.restrict_to_rows(rows)
