"""Conformal prediction intervals from held-out residuals, which include the error of the fit.

A residual's scale is a power of the prediction's size, times sqrt(1 - a + a s) for a curve with the
novelty score s. The half-width is that scale times the ``level (1 + 1 / n)`` quantile of the
absolute residuals over their scales. The scale model is specific to fsfir; see "Intervals" in
docs/prediction.md.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from fsfir.prediction.held_out import HeldOutPredictions
from fsfir.utils.arrays import Array, compute_column_means, compute_quantiles
from fsfir.utils.validation import is_proportion

# Values of a: the proportion of a typical squared error that grows with the novelty score, as the
# error of estimated slopes does. The least still widens intervals where no held-out curve was far.
_NOVELTY_PROPORTIONS = np.array([0.03, 0.06, 0.12, 0.25, 0.5])
_MAX_RESIDUAL_RATIO = 8.0  # bounds the influence of one residual on the scale
_SCALE_RIDGE_PENALTY = 6.0  # in rows: a term is expected to change the scale by about 30%
_SCORING_ITERATIONS = 20
_CONVENTIONAL_MAXIMA = (1, 100)  # of a proportion and a percentage
_MIN_NEARNESS = 0.8  # the largest response over a conventional maximum
_MIN_POINT_MASS_ROWS = 4  # more than one standard in triplicate
_MIN_POINT_MASS_PROPORTION = 0.02
_BOUND_TOLERANCE = 3.0  # in held-out RMSEs


@dataclass(frozen=True, eq=False)
class ConformalCalibration:
    """Arrays have a row for each column of the response, and `scores` one for each residual."""

    statistics: Array  # the minimum response, and the predictions' median and mean deviation
    coefficients: Array
    min_scales: Array
    novelty_proportion: float
    scores: Array
    weights: Array
    effective_sample_size: float

    @classmethod
    def from_held_out(cls, held_out: HeldOutPredictions, novelty_scores: Array) -> Self:
        return cls.fit(
            held_out.to_columns(held_out.predictions),
            held_out.to_columns(held_out.response.values),
            held_out.weights,
            novelty_scores,
            held_out.compute_effective_sample_size(),
        )

    @classmethod
    def fit(
        cls,
        predictions: Array,
        observed: Array,
        weights: Array,
        novelty_scores: Array,
        effective_sample_size: float,
    ) -> Self:
        medians = np.array([compute_quantiles(p, [0.5], weights)[0] for p in predictions.T])
        spreads = compute_column_means(np.abs(predictions - medians), weights)
        spreads += 0.02 * compute_column_means(np.abs(observed - medians), weights) + 1e-300
        statistics = np.column_stack([observed.min(axis=0), medians, spreads])
        absolute_errors = np.abs(observed - predictions)
        design = _build_scale_design(predictions, statistics)
        coefficients, leverages = _fit_gamma_regressions(
            design, absolute_errors.T + 1e-12 * spreads[:, None], weights
        )
        scales = np.exp(design @ coefficients[:, :, None])[..., 0].T + 1e-300
        # A one-step leave-one-out correction: each residual drew its own scale toward itself.
        ratios = absolute_errors / scales
        ratios *= np.exp(leverages.T * (np.minimum(ratios, _MAX_RESIDUAL_RATIO) - 1))
        mean_ratios = ratios.mean(axis=1)

        def compute_deviance(proportion: float) -> float:
            factors = _compute_widening(proportion, novelty_scores)
            mean_log_factor = compute_column_means(np.log(factors), weights)
            return np.log(weights @ (mean_ratios / factors) + 1e-300) + mean_log_factor

        proportion = float(min(_NOVELTY_PROPORTIONS, key=compute_deviance))
        scores = ratios / _compute_widening(proportion, novelty_scores)[:, None]
        min_scales = scales.min(axis=0)
        return cls(
            statistics, coefficients, min_scales, proportion, scores, weights, effective_sample_size
        )

    def compute_half_widths(
        self, predictions: Array, novelty_scores: Array, level: float, simultaneous: bool
    ) -> Array:
        if not is_proportion(level):
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
        n_residuals = self.weights.sum()
        max_level = n_residuals / (n_residuals + 1)
        if level > max_level + 1e-9:
            warnings.warn(
                f"{n_residuals:.0f} held-out residuals support a level of at most {max_level:.3f}, "
                f"so these intervals may cover less than {level:g}. Lower the level, or fit more "
                "curves.",
                stacklevel=3,
            )
        rank = min(level * (1 + 1 / self.effective_sample_size), 1.0)
        scores = self.scores.max(axis=1, keepdims=True) if simultaneous else self.scores
        quantiles = np.array([compute_quantiles(s, [rank], self.weights)[0] for s in scores.T])
        design = _build_scale_design(predictions, self.statistics)
        scales = np.exp((design @ self.coefficients[:, :, None])[..., 0].T)
        widening = _compute_widening(self.novelty_proportion, novelty_scores)
        return quantiles * np.maximum(scales, self.min_scales) * widening[:, None]


@dataclass(frozen=True, eq=False)
class ResponseBounds:
    """The (lower or upper, column) bounds of a response's support, which may be infinite.

    They are zero for a non-negative response; 1 or 100 for one that comes near that and does not
    exceed it; or an extreme with a point mass. A bound other than zero is only a guess, so it is
    ignored for a prediction that lies beyond it by more than its tolerance.
    """

    limits: Array
    tolerances: Array

    @classmethod
    def fit(cls, observed: Array, weights: Array, rmse: Array, is_curve: bool) -> Self:
        """`weights` sum to the number of specimens. A curve has the same bounds at all points."""
        extremes = np.array([observed.min(axis=0), observed.max(axis=0)])
        if is_curve:
            extremes[:] = [[observed.min()], [observed.max()]]
        is_non_negative = extremes[0] >= 0
        limits = np.array([np.where(is_non_negative, 0, -np.inf), np.full_like(rmse, np.inf)])
        for maximum in _CONVENTIONAL_MAXIMA:
            is_near = (extremes[1] <= maximum) & (extremes[1] >= _MIN_NEARNESS * maximum)
            limits[1, is_non_negative & is_near] = maximum
        masses = weights @ (observed == extremes[:, None])
        min_mass = max(_MIN_POINT_MASS_ROWS, _MIN_POINT_MASS_PROPORTION * weights.sum())
        limits = np.where(masses > min_mass - 1e-9, extremes, limits)
        return cls(limits, np.where(limits == 0, np.inf, _BOUND_TOLERANCE * rmse))

    def clip(self, values: Array, predictions: Array) -> Array:
        """Clip (row, column) `values` to the bounds that `predictions` do not contradict."""
        lower, upper = self.limits
        lower = np.where(lower - predictions <= self.tolerances[0], lower, -np.inf)
        upper = np.where(predictions - upper <= self.tolerances[1], upper, np.inf)
        return values.clip(lower, upper)


def _compute_widening(proportion: float, novelty_scores: Array) -> Array:
    return np.sqrt(1 - proportion + proportion * novelty_scores)


def _build_scale_design(predictions: Array, statistics: Array) -> Array:
    """Return the (column, row, term) design of the log scale.

    Each term is asymptotically a logarithm, so the scale is a power of the prediction: one half
    for counts, and one for proportional errors.
    """
    minimum, median, spread = statistics.T[:, :, None]
    standardized = (predictions.T - median) / spread
    log_excess = np.log(0.1 + (predictions.T - minimum).clip(min=0) / spread)
    terms = [
        np.ones_like(standardized),
        log_excess,
        np.arcsinh(standardized),
        np.log1p(standardized**2) / 2,
    ]
    return np.stack(terms, axis=2)


def _fit_gamma_regressions(design: Array, responses: Array, weights: Array) -> tuple[Array, Array]:
    """Return the coefficients and leverages of a penalized log-link regression for each column."""
    weighted_design = design.transpose(0, 2, 1) * weights
    penalty = np.diag(np.append(0, np.full(design.shape[2] - 1, _SCALE_RIDGE_PENALTY)))
    inverse = np.linalg.inv(weighted_design @ design + penalty)
    coefficients = np.zeros((len(design), design.shape[2], 1))
    coefficients[:, 0, 0] = np.log(responses @ weights / weights.sum() + 1e-300)
    for _ in range(_SCORING_ITERATIONS):
        means = np.exp(design @ coefficients) + 1e-300
        ratios = np.minimum(responses[..., None] / means, _MAX_RESIDUAL_RATIO)
        coefficients += inverse @ (weighted_design @ (ratios - 1) - penalty @ coefficients)
    leverages = (design @ inverse * design).sum(axis=2) * np.minimum(weights, 1)
    return coefficients[..., 0], leverages
