"""Links: models of the response given standardized indices, followed by any covariates.

For a numeric response, targets and outputs are standardized columns. For classes, targets are
indicators, and outputs are logits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.interpolate import BSpline
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fsfir.fourier.network import WeightedData
from fsfir.prediction.kernel_ridge import Kernel, KernelExpansion, KernelRidgeSystem
from fsfir.utils.arrays import Array, compute_column_means, compute_mean_product

LinkLike: TypeAlias = str | BaseEstimator
Link: TypeAlias = Callable[[Array], Array]

ABSENT_CLASS_LOGIT = -30.0  # for a class that the training rows lack
_LENGTH_SCALES = (0.3, 0.6, 1.2, 2.4, 4.8)  # in standard deviations of an index
_LOGISTIC_PRIOR_STD = 3.0  # of a coefficient
_MAX_TUNING_ROWS = 5000
_MAX_BASIS_EXPANSION_ROWS = 50_000
_SPLINE_KNOTS = np.arange(-3, 9) / 5  # of cubic splines with five pieces on [0, 1]


def validate_link(link: LinkLike, is_classification: bool) -> None:
    names = ["auto", "linear", "gp", "spline"]
    if is_classification:
        names.append("logistic")
    kind = "classifier" if is_classification else "regressor"
    is_estimator = hasattr(link, "__sklearn_tags__") and not isinstance(link, type)
    if not (get_tags(link).estimator_type == kind if is_estimator else link in names):
        raise ValueError(f"link must be one of {names} or a scikit-learn {kind}, not {link!r}.")
    has_scores = hasattr(link, "predict_proba") or hasattr(link, "decision_function")
    if is_estimator and is_classification and not has_scores:
        raise ValueError(f"The link {link!r} needs predict_proba or decision_function.")


def fit_link(link: LinkLike, data: WeightedData, n_indices: int, is_classification: bool) -> Link:
    """Fit `link`, a name or a scikit-learn estimator, to `n_indices` indices and the covariates."""
    if not isinstance(link, str):
        return _fit_estimator_link(link, data, is_classification)
    if link == "linear":
        return _fit_linear_discriminant(data) if is_classification else _fit_least_squares(data)
    if link == "logistic":
        return _fit_logistic_regression(data)
    if link == "gp" and not is_classification:
        return _fit_gaussian_process(data, n_indices)
    data = data.subsample_rows(_MAX_BASIS_EXPANSION_ROWS)
    if link == "spline":
        return _fit_splines(data, n_indices, is_classification)
    return _fit_kernel_logistic_regression(data, n_indices)


def _fit_least_squares(data: WeightedData) -> KernelExpansion:
    """The inputs are centered."""
    gram = compute_mean_product(data.inputs, data.inputs, data.weights)
    cross_products = compute_mean_product(data.inputs, data.targets, data.weights)
    slopes = np.linalg.solve(gram + 1e-10 * np.eye(len(gram)), cross_products)
    return KernelExpansion.from_linear(compute_column_means(data.targets, data.weights), slopes)


def _fit_linear_discriminant(data: WeightedData) -> KernelExpansion:
    """Fit the logits x' W^-1 m_k - m_k' W^-1 m_k / 2 + log p_k. scikit-learn's takes no weights."""
    priors = compute_column_means(data.targets, data.weights)
    is_present = priors > 0
    means = compute_mean_product(data.targets, data.inputs, data.weights)
    means /= np.where(is_present, priors, 1)[:, None]
    total = compute_mean_product(data.inputs, data.inputs, data.weights)
    within = total - (means.T * priors) @ means
    slopes = np.linalg.solve(within + 1e-6 * np.eye(len(within)), means.T)
    log_priors = np.log(priors, where=is_present, out=np.full_like(priors, ABSENT_CLASS_LOGIT))
    return KernelExpansion.from_linear(log_priors - (means.T * slopes).sum(axis=0) / 2, slopes)


def _fit_logistic_regression(data: WeightedData) -> KernelExpansion:
    present = np.flatnonzero(data.targets.any(axis=0))
    intercept = np.full(data.targets.shape[1], ABSENT_CLASS_LOGIT)
    intercept[present] = 0
    slopes = np.zeros((data.inputs.shape[1], len(intercept)))
    if len(present) > 1:
        # The default penalty is |b|^2 / 2. The weights set its strength, since the parameter that
        # does so differs between versions of scikit-learn.
        weights = data.weights * _LOGISTIC_PRIOR_STD**2
        model = LogisticRegression(max_iter=1000)
        model.fit(data.inputs, data.targets.argmax(axis=1), weights)
        fitted_classes = present[-len(model.intercept_) :]  # of two classes, the second
        intercept[fitted_classes] = model.intercept_
        slopes[:, fitted_classes] = model.coef_.T
    return KernelExpansion.from_linear(intercept, slopes)


def _select_landmarks(inputs: Array) -> Array:
    """Select rows by farthest-point sampling. In so few dimensions, a few cover the inputs."""
    inputs = np.ascontiguousarray(inputs[:: -(-len(inputs) // _MAX_TUNING_ROWS)])
    max_landmarks = min(24 * inputs.shape[1], 40 + len(inputs) // 16, 160)
    squared_norms = np.einsum("ij,ij->i", inputs, inputs)
    selected = [squared_norms.argmin()]
    min_distances = np.full(len(inputs), np.inf)
    while len(selected) < max_landmarks:
        last = selected[-1]
        distances = squared_norms + squared_norms[last] - inputs @ (2 * inputs[last])
        np.minimum(min_distances, distances, out=min_distances)
        farthest = min_distances.argmax()
        if min_distances[farthest] < 1e-10:
            break
        selected.append(farthest)
    return inputs[selected]


def _fit_gaussian_process(data: WeightedData, n_indices: int) -> KernelExpansion:
    """Fit a linear trend, which extrapolates, plus a squared exponential process.

    REML selects the length scale, and whether the covariates enter the process or only the trend.
    """
    subset = data.subsample_rows(_MAX_TUNING_ROWS)
    n_inputs = data.inputs.shape[1]
    systems = []
    for n_kernel_inputs in sorted({n_indices, n_inputs}):
        landmarks = _select_landmarks(subset.inputs[:, :n_kernel_inputs])
        for length_scale in _LENGTH_SCALES:
            kernel = Kernel("gaussian", length_scale * n_kernel_inputs**0.5)
            systems.append(KernelRidgeSystem(subset, kernel, n_inputs, landmarks))
    best = min(systems, key=lambda system: system.select_ridges()[1])
    if len(subset) < len(data):
        best = KernelRidgeSystem(data, best.kernel, n_inputs, best.landmarks)
    return best.solve(best.select_ridges()[0])


def _fit_kernel_logistic_regression(data: WeightedData, n_indices: int) -> KernelExpansion:
    kernel = Kernel("gaussian", n_indices**0.5)
    landmarks = _select_landmarks(data.inputs[:, :n_indices])
    whitening = kernel.compute_whitening(landmarks)
    basis = kernel(data.inputs, landmarks) @ whitening
    linear = _fit_logistic_regression(replace(data, inputs=np.hstack([data.inputs, basis])))
    slopes, basis_slopes = np.split(linear.slopes, [data.inputs.shape[1]])
    return KernelExpansion(linear.intercept, slopes, kernel, landmarks, whitening @ basis_slopes)


@dataclass(frozen=True, eq=False)
class SplineLink:
    """Linear in the inputs and in splines of each index, constant past `lower` and `upper`."""

    lower: Array
    upper: Array
    linear: KernelExpansion

    def __call__(self, inputs: Array) -> Array:
        return self.linear(_append_splines(inputs, self.lower, self.upper))


def _append_splines(inputs: Array, lower: Array, upper: Array) -> Array:
    positions = ((inputs[:, : len(lower)] - lower) / (upper - lower + 1e-300)).clip(0, 1)
    bases = [BSpline.design_matrix(column, _SPLINE_KNOTS, 3).toarray() for column in positions.T]
    return np.hstack([inputs, *bases])


def _fit_splines(data: WeightedData, n_indices: int, is_classification: bool) -> SplineLink:
    lower = data.inputs[:, :n_indices].min(axis=0)
    upper = data.inputs[:, :n_indices].max(axis=0)
    expanded = replace(data, inputs=_append_splines(data.inputs, lower, upper))
    if is_classification:
        return SplineLink(lower, upper, _fit_logistic_regression(expanded))
    system = KernelRidgeSystem(expanded, Kernel("linear"), data.inputs.shape[1])
    return SplineLink(lower, upper, system.solve(system.select_ridges()[0]))


@dataclass(frozen=True, eq=False)
class EstimatorLink:
    """A fitted scikit-learn regressor, or a classifier of the classes in `is_present`."""

    estimator: BaseEstimator
    is_present: Array | None

    def __call__(self, inputs: Array) -> Array:
        if self.is_present is None:
            return self.estimator.predict(inputs).reshape(len(inputs), -1)
        logits = np.full((len(inputs), len(self.is_present)), ABSENT_CLASS_LOGIT)
        logits[:, self.is_present] = (
            self._predict_logits(inputs) if self.is_present.sum() > 1 else 0
        )
        return logits

    def _predict_logits(self, inputs: Array) -> Array:
        if not hasattr(self.estimator, "decision_function"):
            return np.log(self.estimator.predict_proba(inputs).clip(min=1e-4))
        margins = self.estimator.decision_function(inputs)
        return margins if margins.ndim == 2 else np.outer(margins, [-0.5, 0.5])


def _fit_estimator_link(
    link: BaseEstimator, data: WeightedData, is_classification: bool
) -> EstimatorLink:
    estimator = clone(link)
    targets = data.targets
    options = {"sample_weight": data.weights} if np.ptp(data.weights) else {}
    if options and not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(
            f"The link {link!r} takes no sample_weight. Use another link, or repeat the rows."
        )
    if is_classification:
        # A support vector machine can be set to score pairs of classes; logits are by class.
        names = [
            name for name in estimator.get_params() if name.endswith("decision_function_shape")
        ]
        estimator.set_params(**dict.fromkeys(names, "ovr"))
        is_present = targets.sum(axis=0) > 0
        if is_present.sum() > 1:
            estimator.fit(data.inputs, targets[:, is_present].argmax(axis=1), **options)
        return EstimatorLink(estimator, is_present)
    if targets.shape[1] == 1:
        targets = targets[:, 0]
    elif not get_tags(estimator).target_tags.multi_output:
        estimator = MultiOutputRegressor(estimator)
    return EstimatorLink(estimator.fit(data.inputs, targets, **options), None)
