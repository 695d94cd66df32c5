"""Classes, ordered classes and counts.

See "The likelihood" in docs/methods.md.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import helmert
from scipy.special import expit, gammaln, log_expit, logit

from fsfir.model.data import ModelData
from fsfir.model.families.base import Family, WorkingResponse
from fsfir.utils.arrays import Array, sum_by_group

MAX_LOG_MEAN = 50.0  # Numerical: keeps exp finite during an overshoot.
ABSENT_CLASS_COUNT = 1e-3
MAX_THRESHOLD_STEPS = 20
MAX_THRESHOLD_STEP = 3.0  # in log odds
# 1 / theta of the negative binomial; the first value is Poisson's distribution in effect.
DISPERSION_GRID = np.r_[1e-7, np.geomspace(1e-4, 30, 57)]

_make_contrasts = cache(helmert)


class _Categorical(Family):
    """The response is one column of class codes."""

    def find_rare_rows(self, data: ModelData, max_count: int) -> Array | None:
        codes = _get_codes(data)
        return np.bincount(codes)[codes] <= max_count


@dataclass(frozen=True, eq=False)
class Multinomial(_Categorical):
    """The softmax of K - 1 orthonormal contrasts, so that the prior favors no class.

    With two classes this is logistic regression.
    """

    name: ClassVar[str] = "multinomial"
    class_order: Array  # for each code of the encoded response, its index among the labels
    label_count: int  # which includes the labels that no row has

    @property
    def class_count(self) -> int:
        return len(self.class_order)

    def initialize_predictors(self, data: ModelData) -> list[Array]:
        counts = np.bincount(_get_codes(data), data.weights, self.class_count) + 0.1
        return [np.tile(_make_contrasts(self.class_count) @ np.log(counts), (len(data), 1))]

    def compute_likelihood(
        self, data: ModelData, predictors: list[Array]
    ) -> tuple[float, list[WorkingResponse]]:
        codes = _get_codes(data)
        contrasts = _make_contrasts(self.class_count)
        probabilities = self._compute_probabilities(predictors, data.offset)
        observed = probabilities[np.arange(len(data)), codes]
        score = (contrasts.T[codes] - probabilities @ contrasts.T) * data.weights[:, None]
        if self.class_count == 2:  # the root of the information has rank one
            roots = np.sqrt(2 * probabilities.prod(axis=1) * data.weights)[:, None, None]
        else:
            centered = contrasts.T - (probabilities @ contrasts.T)[:, None]
            roots = centered * np.sqrt(probabilities * data.weights[:, None])[:, :, None]

        def apply_information_root(columns: Array) -> Array:
            rows = roots * columns if self.class_count == 2 else roots @ columns
            return rows.reshape(-1, columns.shape[2])

        log_likelihood = float(data.weights @ np.log(np.maximum(observed, 1e-300)))
        return log_likelihood, [WorkingResponse(predictors[0], score, apply_information_root)]

    def compute_score_residuals(self, data: ModelData, predictors: list[Array]) -> Array:
        indicators = np.eye(self.class_count)[_get_codes(data)]
        residuals = indicators - self._compute_probabilities(predictors, data.offset)
        return residuals[:, 1:] if self.class_count == 2 else residuals

    def compute_linear_predictor(self, predictors: list[Array]) -> Array:
        """Return the log odds of each class that occurs against the first, by their labels."""
        logits = predictors[0] @ _make_contrasts(self.class_count)[:, np.argsort(self.class_order)]
        return logits[:, 1:] - logits[:, :1]

    def _compute_probabilities(self, predictors: list[Array], offset: Array) -> Array:
        logits = predictors[0] @ _make_contrasts(self.class_count)
        logits[:, self.class_order.argmax()] += offset  # Only two classes can have an offset.
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def compute_mean(self, predictors: list[Array], offset: Array) -> Array:
        probabilities = np.zeros((len(offset), self.label_count))
        probabilities[:, self.class_order] = self._compute_probabilities(predictors, offset)
        return probabilities


@dataclass(frozen=True, eq=False)
class Ordinal(_Categorical):
    r"""The proportional odds model, :math:`P(Y \le k) = \mathrm{expit}(\theta_k - \eta)`.

    The thresholds are profiled out of the likelihood, so that a step moves them with the slopes.
    """

    name: ClassVar[str] = "ordinal"
    thresholds: Array

    @classmethod
    def from_codes(cls, codes: Array, weights: Array, class_count: int) -> Self:
        cumulative = np.cumsum(np.bincount(codes, weights, class_count) + ABSENT_CLASS_COUNT)
        return cls(logit(cumulative[:-1] / cumulative[-1]))

    def initialize_predictors(self, data: ModelData) -> list[Array]:
        return [np.zeros((len(data), 1))]

    def _profile_thresholds(self, data: ModelData, location: Array) -> tuple[Array, Array, Array]:
        """Return the best thresholds by Newton's method, their tridiagonal information, and the
        root of the part of it that comes from the differences between thresholds."""
        codes = _get_codes(data)
        count = len(self.thresholds) + 1
        differences = np.diff(np.eye(count - 1), axis=0)

        def sum_by_class(terms: Array | float) -> Array:
            return np.bincount(codes, data.weights * terms, count)

        # A small count for each class keeps the thresholds of an absent one finite and in order.
        sizes = sum_by_class(1.0)[1:-1] + ABSENT_CLASS_COUNT
        thresholds = self.thresholds
        for _ in range(MAX_THRESHOLD_STEPS):
            below, above = expit(_compute_limits(thresholds, codes, location))
            gaps = np.diff(thresholds)
            ratios = 1 / np.expm1(np.minimum(gaps, MAX_LOG_MEAN))
            gradient = sum_by_class(1 - above)[:-1] - sum_by_class(below)[1:]
            gradient += (sizes * ratios) @ differences
            curvatures = (
                sum_by_class(above * (1 - above))[:-1] + sum_by_class(below * (1 - below))[1:]
            )
            gap_root = np.sqrt(sizes * ratios * (1 + ratios))[:, None] * differences
            information = np.diag(curvatures + ABSENT_CLASS_COUNT) + gap_root.T @ gap_root
            step = np.linalg.solve(information, gradient)
            if step @ gradient < 1e-6:
                break
            shrinkage = np.max(-2 * np.diff(step) / gaps, initial=1)  # No gap falls below half.
            thresholds = thresholds + step / max(shrinkage, np.abs(step).max() / MAX_THRESHOLD_STEP)
        return thresholds, information, gap_root

    def compute_likelihood(
        self, data: ModelData, predictors: list[Array]
    ) -> tuple[float, list[WorkingResponse]]:
        codes = _get_codes(data)
        location = predictors[0][:, 0] + data.offset
        thresholds, information, gap_root = self._profile_thresholds(data, location)
        lower, upper = limits = _compute_limits(thresholds, codes, location)
        log_probabilities = log_expit(upper) + log_expit(-lower) + np.log(-np.expm1(lower - upper))
        below, above = cumulative = expit(limits)
        weights = data.weights * cumulative * (1 - cumulative)

        def regress_on_thresholds(columns: Array) -> Array:
            sums = [sum_by_group(codes, columns, part, len(thresholds) + 1) for part in weights]
            return np.pad(
                np.linalg.solve(information, sums[0][1:] + sums[1][:-1]), ((1, 1), (0, 0))
            )

        def apply_information_root(columns: Array) -> Array:
            slopes = regress_on_thresholds(columns[:, 0])
            rows = [
                np.sqrt(weights[k, :, None]) * (columns[:, 0] - slopes[codes + k]) for k in (0, 1)
            ]
            return np.vstack([*rows, gap_root @ slopes[1:-1]])

        def compute_score_corrections(columns: Array) -> Array:
            slopes = regress_on_thresholds(columns)
            ratios = 1 / np.expm1(np.minimum(upper - lower, MAX_LOG_MEAN))
            on_lower, on_upper = (data.weights * [-below - ratios, 1 - above + ratios])[:, :, None]
            return on_lower * slopes[codes] + on_upper * slopes[codes + 1]

        score = (data.weights * (below + above - 1))[:, None]
        working = WorkingResponse(
            predictors[0], score, apply_information_root, compute_score_corrections
        )
        return float(data.weights @ log_probabilities), [working]

    def update_nuisance(self, data: ModelData, predictors: list[Array]) -> Self:
        thresholds = self._profile_thresholds(data, predictors[0][:, 0] + data.offset)[0]
        return self if thresholds is self.thresholds else replace(self, thresholds=thresholds)

    def prepare_predictions(self, data: ModelData, predictors: list[Array]) -> Self:
        return self.update_nuisance(data, predictors)

    def compute_mean(self, predictors: list[Array], offset: Array) -> Array:
        cumulative = expit(self.thresholds - predictors[0] - offset[:, None])
        return np.diff(cumulative, axis=1, prepend=0, append=1)


@dataclass(frozen=True, eq=False)
class Poisson(Family):
    r"""Counts with :math:`\log \mu = \eta` and the negative binomial's variance
    :math:`\mu + \alpha \mu^2`, where the `dispersion` :math:`\alpha` may be zero in effect."""

    name: ClassVar[str] = "poisson"
    dispersion: float = 1.0

    def initialize_predictors(self, data: ModelData) -> list[Array]:
        rate = (data.weights @ data.response[:, 0] + 0.1) / (data.weights @ np.exp(data.offset))
        return [np.full((len(data), 1), np.log(rate))]

    def compute_likelihood(
        self, data: ModelData, predictors: list[Array]
    ) -> tuple[float, list[WorkingResponse]]:
        counts = data.response[:, 0]
        means = self.compute_mean(predictors, data.offset)[:, 0]
        weights = data.weights / (1 + self.dispersion * means)
        # The mean of the expected and the observed information keeps Newton's steps stable.
        observed_ratio = (1 + self.dispersion * counts) / (1 + self.dispersion * means)
        information = weights * means * (1 + observed_ratio) / 2
        working = WorkingResponse.from_weights(
            predictors[0], weights * (counts - means), information
        )
        return _sum_log_densities(counts, means, data.weights, self.dispersion), [working]

    def update_nuisance(self, data: ModelData, predictors: list[Array]) -> Self:
        """Climb the likelihood along `DISPERSION_GRID`."""
        counts = data.response[:, 0]
        means = self.compute_mean(predictors, data.offset)[:, 0]
        position = int(np.abs(np.log(DISPERSION_GRID / self.dispersion)).argmin())
        best = _sum_log_densities(counts, means, data.weights, DISPERSION_GRID[position])
        for step in (-4, 4, -1, 1):
            while 0 <= position + step < len(DISPERSION_GRID):
                dispersion = DISPERSION_GRID[position + step]
                if (trial := _sum_log_densities(counts, means, data.weights, dispersion)) <= best:
                    break
                best = trial
                position += step
        dispersion = float(DISPERSION_GRID[position])
        return self if dispersion == self.dispersion else replace(self, dispersion=dispersion)

    def compute_mean(self, predictors: list[Array], offset: Array) -> Array:
        return np.exp(np.clip(predictors[0] + offset[:, None], -MAX_LOG_MEAN, MAX_LOG_MEAN))


def _sum_log_densities(counts: Array, means: Array, weights: Array, dispersion: float) -> float:
    """Of the negative binomial, without the factorials of the counts."""
    size = 1 / dispersion
    terms = gammaln(counts + size) - gammaln(size) + counts * np.log(dispersion * means)
    return float(weights @ (terms - (counts + size) * np.log1p(dispersion * means)))


def _compute_limits(thresholds: Array, codes: Array, location: Array) -> Array:
    """Return (2, n): the thresholds below and above each row's class, less its location."""
    return np.r_[-np.inf, thresholds, np.inf][np.array([codes, codes + 1])] - location


def _get_codes(data: ModelData) -> Array:
    return data.response[:, 0].astype(np.intp)
