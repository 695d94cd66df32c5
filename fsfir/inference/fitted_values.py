"""The model's means and residuals on the training rows."""

import numpy as np

from fsfir.inference.reduction import Reduction
from fsfir.utils.arrays import Array


def compute_fitted_means(fit: Reduction) -> Array:
    """Return the (n, q) mean response, class probabilities or log relative hazard."""
    rows = fit.index_inputs.rows
    return fit.response_model.compute_mean(rows.scores, rows.covariates, rows.offset)


def compute_residuals(fit: Reduction) -> Array:
    """Return the response, or its class indicators, less the mean; for survival, the martingale
    residuals."""
    response = fit.observations.response
    means = compute_fitted_means(fit)
    if response.classes is not None:
        return np.eye(len(response.classes))[response.codes] - means
    if response.family != "cox":
        return response.values - means
    hazards = fit.response_model.compute_baseline_hazard(response.values[:, :1])
    return response.values[:, 1:] - hazards * np.exp(means)
