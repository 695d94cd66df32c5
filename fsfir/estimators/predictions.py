"""A reducer's predictions: the index model, applied to its indices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fsfir.curves.containers import CurvesLike
from fsfir.inference.fitted_values import compute_fitted_means, compute_residuals
from fsfir.inference.reduction import Reduction
from fsfir.inputs.covariates import CovariatesLike
from fsfir.inputs.new_data import as_new_data
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import limit_threads
from fsfir.utils.validation import as_real_matrix


def _has_classes(reducer: "PredictionMixin") -> bool:
    if hasattr(reducer, "reduction_"):
        return reducer._fit.observations.response.kind == "classes"
    return reducer.family in ("binomial", "multinomial", "ordinal")


class PredictionMixin(BaseEstimator):
    reduction_: Reduction
    family: str
    grid: ArrayLike | None
    n_jobs: int | None

    @property
    def _fit(self) -> Reduction:
        check_is_fitted(self, "reduction_")
        return self.reduction_

    def _compute_mean(
        self, X: CurvesLike, covariates: CovariatesLike, offset: ArrayLike | None
    ) -> Array:
        fit = self._fit
        with limit_threads(self.n_jobs):
            new = as_new_data(
                self,
                X,
                covariates,
                fit.coding,
                self.grid,
                offset=offset,
                fitted_space=fit.fpca_pipeline.space,
            )
            if new.offset is None and fit.observations.offset is not None:
                raise ValueError(
                    "The fit had an offset. Pass offset= here too; zeros give the rate per unit of "
                    "exposure."
                )
            if new.offset is not None and fit.observations.offset is None:
                raise ValueError("The fit had no offset, so none can be given now.")
            indices = fit.compute_indices(new.curves, new.covariates)
            model = fit.response_model
            columns = model.build_covariate_columns(new.covariates, len(indices))
            return model.compute_mean(
                indices, columns, np.zeros(len(indices)) if new.offset is None else new.offset
            )

    def _format_values(self, values: Array) -> Any:
        """Return a vector for one column, and FData for a curve response."""
        response = self._fit.observations.response
        if response.space is not None:
            return response.space.to_fdata(response.space.apply_gram_sqrt(values, -1))
        return values[:, -1] if values.shape[1] == 1 or response.family == "binomial" else values

    def predict(
        self, X: CurvesLike, covariates: CovariatesLike = None, offset: ArrayLike | None = None
    ) -> Any:
        """Predict the response of new curves by the fitted link.

        Parameters
        ----------
        X, covariates, offset
            As in `fit`. After `fit_formula`, `X` may be a table like its data.

        Returns
        -------
        ndarray or FData
            The mean response; for classes, the most probable one; for survival, the log relative
            hazard.
        """
        means = self._compute_mean(X, covariates, offset)
        classes = self._fit.observations.response.classes
        return self._format_values(means) if classes is None else classes[means.argmax(axis=1)]

    @available_if(_has_classes)
    def predict_proba(
        self, X: CurvesLike, covariates: CovariatesLike = None, offset: ArrayLike | None = None
    ) -> Array:
        """Return the (n, classes) probabilities, in the order of ``classes_``.

        Parameters
        ----------
        X, covariates, offset
            As in `predict`.
        """
        means = self._compute_mean(X, covariates, offset)
        if self._fit.observations.response.classes is None:
            raise AttributeError("predict_proba needs a response of classes.")
        return means

    def predict_survival(
        self,
        X: CurvesLike,
        times: ArrayLike,
        covariates: CovariatesLike = None,
        offset: ArrayLike | None = None,
    ) -> Array:
        """Return the (n, times) probabilities of surviving past each time, by Breslow's estimate.

        Parameters
        ----------
        X, covariates, offset
            As in `predict`.
        times : float or array of shape (k,)
            After the last event, the probability stays as it was then.
        """
        family = self._fit.observations.response.family
        if family != "cox":
            raise ValueError(
                f"predict_survival needs a survival response; this fit has family={family!r}."
            )
        if np.ndim(times) > 1:
            raise ValueError(f"times must be a number or a vector; its shape is {np.shape(times)}.")
        times = as_real_matrix(np.atleast_1d(times), "times").ravel()
        if not (times >= 0).all():
            raise ValueError(f"times must not be negative or missing, but one is {times.min():g}.")
        log_hazards = self._compute_mean(X, covariates, offset)[:, 0]
        return self._fit.response_model.compute_survival(log_hazards, times)

    @property
    def classes_(self) -> Array:
        classes = self._fit.observations.response.classes
        if classes is None:
            raise AttributeError("The response had no classes, so the fit has no classes_.")
        return classes

    @property
    def fitted_values_(self) -> Any:
        with limit_threads(self.n_jobs):
            return self._format_values(compute_fitted_means(self._fit))

    @property
    def residuals_(self) -> Any:
        with limit_threads(self.n_jobs):
            return self._format_values(compute_residuals(self._fit))
