"""Residuals of the index model that are standard normal under it, whatever the family."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc, ndtri, stdtr

from fsfir.inference.reduction import Reduction
from fsfir.model.data import ModelData
from fsfir.model.families.discrete import Multinomial, Ordinal, Poisson
from fsfir.model.families.gaussian import Gaussian
from fsfir.model.response_model import ResponseModel
from fsfir.utils.arrays import Array

MAX_RESIDUAL_ROWS = 12_000  # Speed: a plot shows no more with further rows.
# Arbitrary, but not a small integer: a response simulated from the same seed would share its draws.
RANDOMIZATION_SEED = 918_273_645
MIN_TAIL_PROBABILITY = 1e-15  # Numerical: keeps the quantile of a probability finite.


@dataclass(frozen=True, eq=False)
class QuantileResiduals:
    """The rows are those of the likelihood, in which technical replicates are averaged."""

    indices: Array
    fitted: Array  # (rows, columns): the linear predictor; for nominal classes, a probability
    values: Array  # (rows, columns), after any correlation of the errors is removed
    correlated_values: Array | None  # before that, if the family models the correlation


def compute_quantile_residuals(fit: Reduction) -> QuantileResiduals:
    r"""Compute :math:`\Phi^{-1}(F(y))`, where F is each row's fitted distribution function.

    A discrete or censored response is randomized by `draw_probability_transforms`. The columns of
    a vector or curve response are those that the model has decorrelated.
    """
    model = fit.response_model
    family = model.link.family
    data = fit.index_inputs.merge_replicates().subsample_rows(MAX_RESIDUAL_ROWS)
    predictors = model.compute_predictors(data.scores, data.covariates)
    if isinstance(family, Multinomial):
        probabilities = family.compute_mean(predictors, data.offset)
        is_binary = family.class_count == 2
        fitted = probabilities[:, family.class_order.max()] if is_binary else probabilities.max(1)
        fitted = fitted[:, None]
    else:
        fitted = family.compute_linear_predictor(predictors) + data.offset[:, None]
    if not isinstance(family, Gaussian):
        values = ndtri(draw_probability_transforms(model, data))[:, None]
        return QuantileResiduals(data.scores, fitted, values, None)
    if fitted.shape[1] != family.mean_block_count or fit.observations.response.kind == "curve":
        fitted = np.hstack(predictors[: family.mean_block_count])
    values = _normalize_errors(family, data, predictors)
    correlated_values = None
    if family.correlation:
        correlated_values = _normalize_errors(replace(family, correlation=0.0), data, predictors)
    return QuantileResiduals(data.scores, fitted, values, correlated_values)


def _normalize_errors(family: Gaussian, data: ModelData, predictors: list[Array]) -> Array:
    errors = family.compute_score_residuals(data, predictors)
    tail_probabilities = np.maximum(stdtr(family.tail_dofs, -np.abs(errors)), MIN_TAIL_PROBABILITY)
    quantiles = -np.sign(errors) * ndtri(tail_probabilities)
    return np.where(np.isfinite(family.tail_dofs), quantiles, errors)


def draw_probability_transforms(model: ResponseModel, data: ModelData) -> Array:
    """Draw uniformly between F(y-) and F(y), with a fixed seed; the result is uniform under F.

    The response is classes, counts or survival. A censored time t gives the limits F(t) and 1.
    The scores of `data` are the indices.
    """
    family = model.link.family
    means = model.compute_mean(data.scores, data.covariates, data.offset)
    observed = data.response[:, 0]
    if isinstance(family, Multinomial | Ordinal):
        codes = observed.astype(np.intp)
        if isinstance(family, Multinomial):
            codes = family.class_order[codes]
        rows = np.arange(len(data))
        upper = np.cumsum(means, axis=1)[rows, codes]
        lower = upper - means[rows, codes]
    elif isinstance(family, Poisson):
        size = 1 / family.dispersion
        success_probabilities = size / (size + means[:, 0])
        upper = betainc(size, observed + 1, success_probabilities)
        lower = np.where(observed > 0, betainc(size, observed.clip(1e-9), success_probabilities), 0)
    else:
        before, after = (
            -np.expm1(-model.compute_baseline_hazard(times) * np.exp(means[:, 0]))
            for times in (np.nextafter(observed, -np.inf), observed)
        )
        is_event = data.response[:, 1] > 0
        lower = np.where(is_event, before, after)
        upper = np.where(is_event, after, 1.0)
    draws = lower + (upper - lower) * np.random.default_rng(RANDOMIZATION_SEED).random(len(data))
    return draws.clip(MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY)
