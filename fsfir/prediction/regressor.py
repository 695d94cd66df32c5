"""Predict numbers, or curves, from curves."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm
from scipy.stats import t as student_t
from skfda.representation import FData
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from fsfir.curves.containers import CurvesLike
from fsfir.curves.spaces import Functions
from fsfir.inputs.covariates import CovariatesLike
from fsfir.inputs.responses import ResponseLike
from fsfir.inputs.sample import Sample
from fsfir.prediction.base import Predictor
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import limit_threads


class SDRRegressor(RegressorMixin, Predictor):
    """Predict a numeric response from curves, with nothing to tune.

    By default the candidates are kernel ridge regressions on several feature representations of
    the curves, such as their derivatives, and reductions to a few indices with a link. They are
    cross-validated, and averaged with the stacking weights that predict the held-out rows best.

    Parameters
    ----------
    reducer : reducer or "auto", default "auto"
        A given reducer, or a given link, means reduce and then link, with no kernel learners. A
        reducer's own ``n_directions``, ``truncation`` and ``ridge`` are kept where they are
        numbers, and are otherwise chosen here, for prediction.
    link : {"auto", "gp", "linear", "spline"} or regressor, default "auto"
        The model of the response given the indices and covariates, all standardized: a Gaussian
        process with a learned noise level, least squares, additive splines, or any scikit-learn
        regressor. ``"auto"`` tries the first two, and `FourierSDR`'s own network.
    cv : int, splitter or list of splits, optional
        By default five folds, or ten for few curves, that follow the sampling design. A large
        sample needs only some of them.
    sampling : {"auto", "independent", "serial"}, default "auto"
        As in `FSFIR`; by default that of `reducer`. It governs the folds, the standard errors and
        the intervals.
    outliers : {"auto", "keep"}, default "auto"
        ``"auto"`` excludes sentinels and unit errors, in the curves and in the response, and limits
        the influence of spikes that the curves do not predict. ``"keep"`` does neither.
    smoother, fpca, grid, period : optional
        As in `FSFIR`; by default those of `reducer`.
    n_jobs : int, optional
        Threads; by default every core. The result does not depend on it.
    random_state : int, default 0

    Attributes
    ----------
    candidates_ : DataFrame
        Every candidate with its weight and held-out loss, by decreasing weight.
    importance_ : FData
        How much each subinterval of the curve changes the prediction, with a maximum of one.
    reducer_ : reducer
        The reduction that predicts best: its ``directions_``, ``plot()`` and ``check()`` interpret
        the response. ``truncation_`` and ``n_directions_`` are its m and d.
    held_out_error_ : DataFrame
        RMSE, mean absolute error and R2 of each column, with their standard errors, on rows that
        fitted neither the base learners nor their weights.
    held_out_predictions_, held_out_residuals_ : array, pandas or FData
        For the training rows; NaN where a row was never held out.
    fitted_values_, residuals_ : array, pandas or FData
        The same in-sample, so these residuals understate the error.
    outliers_ : Index
        The labels, or else indices, of the rows whose response is far from its prediction.
    covariate_effects_ : DataFrame
        With covariates, those of ``reducer_``.
    coef_ : FData
        With ``link="linear"``: the prediction changes by its inner product with a change of curve.

    Examples
    --------
    >>> import fsfir
    >>> X, y = fsfir.datasets.make_model("M1", 300, return_X_y=True)
    >>> model = fsfir.SDRRegressor(link="linear").fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.4
    True
    >>> model.predict_interval(X[200:], level=0.9).shape
    (100, 2)
    """

    _is_classifier = False

    def _validate_response(self, sample: Sample) -> Sample:
        if sample.response.kind == "classes":
            raise ValueError(
                "The response holds classes (strings, booleans or a categorical). Use "
                "SDRClassifier, or convert it to numbers."
            )
        if sample.response.space is not None and len(sample.response.space.parts) > 1:
            raise ValueError("The response has several curves a subject. Fit one model for each.")
        return sample

    def predict(self, X: CurvesLike, covariates: CovariatesLike = None) -> Array | Functions:
        """Return an array of shape (n,) or (n, q), or FData if the response was curves.

        Parameters
        ----------
        X : FData, DataFrame, or array of shape (n, p)
            The curves, in the form given to `fit`. They may have missing values.
        covariates : DataFrame or array, optional
            Required if `fit` was given covariates.
        """
        model = self._model
        with limit_threads(self.n_jobs):
            inputs = model.preprocessor.transform(*self._validate_inputs(X, covariates))
            return self._to_response_type(model.predict(inputs))

    def predict_interval(
        self,
        X: CurvesLike,
        level: float = 0.9,
        covariates: CovariatesLike = None,
        *,
        simultaneous: bool = False,
    ) -> Array:
        """Return intervals for new responses, from the held-out residuals of `fit`.

        They cover `level` of the responses of curves like the training ones, and widen for curves
        that are unusual (see `novelty`) or have missing values. They stay within the range of a
        non-negative or bounded response.

        Parameters
        ----------
        X, covariates
            As in `predict`.
        level : float, default 0.9
            The coverage probability.
        simultaneous : bool, default False
            Cover all the columns of a response, or a whole curve, at once. By default each column
            or point is covered on its own.

        Returns
        -------
        ndarray of shape (n, 2) or (n, q, 2)
            The lower and upper limits, along the last axis.
        """
        model = self._model
        assert model.calibration is not None
        to_columns = model.held_out.to_columns
        with limit_threads(self.n_jobs):
            curves, design = self._validate_inputs(X, covariates)
            inputs = model.preprocessor.transform(curves, design)
            centers, disagreement = model.ensemble.predict_with_disagreement(
                model.clip_inputs(inputs), to_columns
            )
            distances, drift = model.compare_with_training(curves, design, inputs)
            novelty = model.novelty.compute_scores(distances)
            widths = model.calibration.compute_half_widths(
                model.clip_predictions(centers), novelty, level, simultaneous
            )
            # Learners that agree on the training curves disagree on a curve of a new kind.
            widths = np.maximum(widths, norm.isf((1 - level) / 2) * disagreement)
            # The errors that the held-out rows do not have: drift, imputation and extrapolation.
            variances = np.zeros_like(widths)
            if model.sensitivity is not None:
                variances += model.sensitivity.compute_variances(drift)
            for row, outputs in model.predict_imputations(curves, inputs).items():
                variances[row] += np.mean((to_columns(outputs) - centers[row]) ** 2, axis=0)
            if len(rows := np.flatnonzero(model.preprocessor.find_extrapolated_rows(inputs))):
                extrapolated = inputs.select_rows(rows)
                clipped = model.preprocessor.clip_covariates(extrapolated)
                changes = model.ensemble.predict(extrapolated) - model.ensemble.predict(clipped)
                variances[rows] += to_columns(changes) ** 2
        tail = (1 - level) / 2 / (centers.shape[1] if simultaneous else 1)
        quantile = student_t.isf(tail, len(model.reference_curves.inputs))
        widths = np.sqrt(widths**2 + quantile**2 * variances)
        centers = model.clip_predictions(centers)
        ends = [centers - widths, centers + widths]
        if model.bounds is not None:
            ends = [model.bounds.clip(end, centers) for end in ends]
        limits = np.stack(ends, axis=-1)
        return limits[:, 0] if limits.shape[1] == 1 else limits

    def score(
        self,
        X: CurvesLike,
        y: ResponseLike,
        sample_weight: ArrayLike | None = None,
        covariates: CovariatesLike = None,
    ) -> float:
        """Return the coefficient of determination, averaged over the response's columns.

        Parameters
        ----------
        X, covariates
            As in `predict`.
        y, sample_weight
            As in `fit`.
        """
        predicted = self.predict(X, covariates)
        y, weights = self._align_with_curves(X, y, sample_weight, covariates)
        space = self.training_.response.space
        pooling = "uniform_average"
        if space is not None and isinstance(y, FData) and isinstance(predicted, FData):
            y, predicted = (curves(space.parts[0].points)[..., 0] for curves in (y, predicted))
            pooling = "variance_weighted"
        return float(r2_score(y, predicted, sample_weight=weights, multioutput=pooling))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
