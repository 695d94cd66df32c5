"""Predict classes from curves."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import column_or_1d

from fsfir.curves.containers import CurvesLike
from fsfir.inputs.covariates import CovariatesLike
from fsfir.inputs.responses import ResponseLike
from fsfir.inputs.sample import Sample
from fsfir.prediction.base import Predictor
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import limit_threads


class SDRClassifier(ClassifierMixin, Predictor):
    """Predict the class of curves, with nothing to tune.

    It works as `SDRRegressor` does, with stratified folds. Temperature scaling on the held-out
    rows calibrates each base learner's probabilities.

    Parameters
    ----------
    link : {"auto", "linear", "logistic", "gp", "spline"} or classifier, default "auto"
        The model of the class given the indices and covariates: linear discriminant analysis,
        logistic regression, the same with a Gaussian process or with additive splines, or any
        scikit-learn classifier with ``decision_function`` or ``predict_proba``. ``"auto"`` tries
        ``"linear"`` and ``"gp"``.
    reducer, cv, sampling, outliers, smoother, fpca, grid, period, n_jobs, random_state
        As in `SDRRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        In sorted order, whatever the order of a categorical's categories.
    held_out_error_ : DataFrame
        Accuracy, log loss, Brier score and, for two classes, the AUC, with their standard errors.
        They are NaN if most classes have one curve, so that none can be held out.
    held_out_predictions_, held_out_residuals_, fitted_values_, residuals_ : array or DataFrame
        The training rows' probabilities, and the class indicators less those.
    coef_ : FData
        With a linear or logistic link, the base learners' mean coefficient function for the log
        odds of each further class against the first.
    candidates_, covariate_effects_, importance_, outliers_, reducer_, truncation_, n_directions_
        As in `SDRRegressor`.

    Examples
    --------
    >>> import fsfir
    >>> X, y = fsfir.datasets.make_model("classes", 300, return_X_y=True)
    >>> model = fsfir.SDRClassifier(link="linear").fit(X[:200], y[:200])
    >>> model.predict_proba(X[200:]).shape
    (100, 3)
    >>> model.score(X[200:], y[200:]) > 0.6
    True
    """

    _is_classifier = True

    def _ravel_response(self, y: ResponseLike) -> ResponseLike:
        if getattr(y, "shape", ())[1:] == (1,) and not hasattr(y, "iloc"):
            return column_or_1d(y, warn=True)
        return y

    def _validate_response(self, sample: Sample) -> Sample:
        classes = sample.response.classes
        if classes is None:
            raise ValueError("The response holds curves, not classes. Use SDRRegressor.")
        if classes.dtype.kind == "f" and not np.isfinite(classes).all():
            raise ValueError("The response y contains infinity, which is no class.")
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise ValueError(
                "Unknown label type: the response is continuous. Use SDRRegressor, or give the "
                "classes as strings or integers."
            )
        return sample

    @property
    def classes_(self) -> Array:
        classes = self._model.held_out.response.classes
        assert classes is not None
        return np.sort(classes)  # as scikit-learn's scorers assume

    def predict_proba(self, X: CurvesLike, covariates: CovariatesLike = None) -> Array:
        """Return calibrated probabilities, with a column for each of ``classes_``.

        Parameters
        ----------
        X, covariates
            As in `predict`.
        """
        model = self._model
        with limit_threads(self.n_jobs):
            curves, design = self._validate_inputs(X, covariates)
            inputs = model.preprocessor.transform(curves, design)
            probabilities = model.predict(inputs)
            for row, outputs in model.predict_imputations(curves, inputs).items():
                probabilities[row] = outputs.mean(axis=0)
        return probabilities[:, np.argsort(np.asarray(self.training_.response.classes))]

    def predict(self, X: CurvesLike, covariates: CovariatesLike = None) -> Array:
        """Return the most probable class of each curve.

        Parameters
        ----------
        X : FData, DataFrame, or array of shape (n, p)
            The curves, in the form given to `fit`. They may have missing values.
        covariates : DataFrame or array, optional
            Required if `fit` was given covariates.
        """
        codes = self.predict_proba(X, covariates).argmax(axis=1)
        return self.classes_[codes]

    def score(
        self,
        X: CurvesLike,
        y: ResponseLike,
        sample_weight: ArrayLike | None = None,
        covariates: CovariatesLike = None,
    ) -> float:
        """Return the accuracy: the proportion of curves whose class is predicted correctly.

        Parameters
        ----------
        X, covariates
            As in `predict`.
        y, sample_weight
            As in `fit`.
        """
        y, weights = self._align_with_curves(X, y, sample_weight, covariates)
        return float(accuracy_score(y, self.predict(X, covariates), sample_weight=weights))
