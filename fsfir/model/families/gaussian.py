"""Numbers, vectors and curves: a location-scale model with normal or Student's t errors."""

from dataclasses import dataclass, replace
from math import lgamma, log, pi
from typing import ClassVar, Self

import numpy as np

from fsfir._index_model import fit_student_t
from fsfir.model.correlation import RowWhitener, estimate_correlation
from fsfir.model.data import ModelData
from fsfir.model.families.base import BlockSmoother, Family, WorkingResponse
from fsfir.utils.arrays import Array, compute_quantiles

TAIL_DOFS = (8.0, 4.0, 2.0)  # Each halving is a distinguishable step toward heavier tails.
MIN_TAIL_GAIN = 2.0  # in log likelihood, for each step from the normal toward heavier tails
MAX_LOG_SCALE = 2.5  # No row's weight exceeds exp(5) times that of a typical row.
# Proportions of the response's variance that are added to each squared residual. The search has
# the larger, so that a direction that explains less is not mistaken for the link's misfit.
SEARCH_NOISE_FLOOR = 1e-3
FINAL_NOISE_FLOOR = 1e-7
# Times the probability that two responses are equal. A point mass would have infinite density.
TIE_NOISE_FLOOR = 0.05
MAX_MODELED_COLUMNS = 24  # More are replaced by their leading principal components.
MAX_CURVE_COMPONENTS = 8  # of a response curve; each has its own link, so this bounds the cost
MAX_SMEARED_RESIDUAL = 20.0  # in scales; bounds the effect of a sentinel on the mean


@dataclass(frozen=True, eq=False)
class Gaussian(Family):
    r"""With q columns, q blocks give the location :math:`\mu` and q more the log scale.

    .. math:: [C (Y - \mu) W]_{ij} = \sigma_j \exp(\tau_{ij}) \epsilon_{ij}

    C whitens the rows, W the columns, and :math:`\epsilon_{ij}` has Student's t distribution.
    The location blocks hold :math:`\mu W`.
    """

    name: ClassVar[str] = "gaussian"
    has_noise_variance: ClassVar[bool] = True
    coefficient_variance: ClassVar[float] = 1e3**2

    center: Array
    loadings: Array  # from the encoded columns to the response's
    column_whitener: Array
    variances: Array
    tail_dofs: Array
    residual_means: Array  # in scales: what the mean adds to the location of skewed errors
    tie_floors: Array
    noise_floor: float
    is_robust: bool
    correlation: float = 0.0
    dof_factor: float = 1.0  # n / (n - edf), which makes the variances unbiased

    @classmethod
    def encode(
        cls,
        values: Array,
        weights: Array,
        is_curve: bool,
        is_robust: bool,
        subject_ids: Array | None = None,
    ) -> tuple[Self, Array]:
        """Return the family, and the response as few columns of about unit spread."""
        probe = (
            slice(None) if len(values) < 5000 else np.argsort(values[:, 0])[:: len(values) // 2500]
        )
        probed = values[probe]
        weights = weights[probe]
        is_even = np.ptp(weights) == 0
        low, center, high = compute_quantiles(
            probed, (0.05, 0.5, 0.95), None if is_even else weights
        )
        scales = np.where(high > low, (high - low) / 3.3, values.std(axis=0))
        if is_curve:
            scales = np.full(len(scales), np.sqrt(np.mean(scales**2)))
        is_variable = np.ptp(values, axis=0) > 1e-12 * scales
        encoded = (values - center)[:, is_variable] / scales[is_variable]
        loadings = np.diag(scales)[is_variable]
        if is_curve or encoded.shape[1] > MAX_MODELED_COLUMNS:
            mean = weights @ encoded[probe] / weights.sum()
            rows = (encoded[probe] - mean) * np.sqrt(weights / weights.sum())[:, None]
            _, deviations, axes = np.linalg.svd(rows, full_matrices=False)
            count = MAX_CURVE_COMPONENTS if is_curve else MAX_MODELED_COLUMNS
            count = min(count, int(np.count_nonzero(deviations > 1e-3 * deviations[0])))
            center = center + mean @ loadings
            encoded = (encoded - mean) @ axes[:count].T / deviations[:count]
            loadings = deviations[:count, None] * axes[:count] @ loadings
        q = encoded.shape[1]
        subjects = np.arange(len(weights)) if subject_ids is None else subject_ids[probe]
        ties = np.array(
            [_estimate_tie_probability(column, subjects) for column in encoded[probe].T]
        )
        family = cls(
            center,
            loadings,
            np.eye(q),
            np.ones(q),
            np.full(q, TAIL_DOFS[-1] if is_robust else np.inf),
            np.zeros(q),
            TIE_NOISE_FLOOR * ties,
            SEARCH_NOISE_FLOOR,
            is_robust,
        )
        return family, encoded

    @property
    def mean_block_count(self) -> int:
        return len(self.variances)

    @property
    def log_jacobian(self) -> float:
        return float(-np.log(np.linalg.svd(self.loadings, compute_uv=False)).sum())

    def initialize_predictors(self, data: ModelData) -> list[Array]:
        return [np.zeros((len(data), 1))] * (2 * self.mean_block_count)

    def _compute_residuals(self, data: ModelData, locations: list[Array]) -> Array:
        if len(locations) == 1:
            return data.response - locations[0]
        return data.response @ self.column_whitener - np.hstack(locations)

    def _standardize(self, innovations: Array, j: int, log_scales: Array) -> tuple[Array, Array]:
        """Return column j's precisions, and its squared residuals in units of their variance."""
        precisions = np.exp(-2 * _bound_log_scales(log_scales[:, 0])) / self.variances[j]
        squares = innovations[:, j] ** 2 + (self.noise_floor + self.tie_floors[j])
        return precisions, squares * precisions

    def _weigh_residuals(self, squares: Array, j: int) -> Array | float:
        dof = self.tail_dofs[j]
        return 1.0 if dof == np.inf else (dof + 1) / (dof + self.dof_factor * squares)

    def _approximate_location(
        self,
        data: ModelData,
        whitener: RowWhitener,
        innovations: Array,
        j: int,
        blocks: list[Array],
    ) -> WorkingResponse:
        precisions, squares = self._standardize(innovations, j, blocks[self.mean_block_count + j])
        weights = data.weights * precisions * self._weigh_residuals(squares, j)
        score = whitener.whiten_rows((weights * innovations[:, j])[:, None], transpose=True)
        # The weights average 1, and the Fisher information of t is (dof + 1) / (dof + 3).
        roots = np.sqrt(weights * (1 - 2 / (self.tail_dofs[j] + 3)))[:, None]
        return WorkingResponse(
            blocks[j], score, lambda columns: whitener.whiten_rows(columns[:, 0]) * roots
        )

    def _approximate_scale(
        self, data: ModelData, squares: Array, j: int, log_scales: Array
    ) -> WorkingResponse:
        scores = self.dof_factor * squares * self._weigh_residuals(squares, j) - 1
        # The observed variance of the scores guards against tails that t does not describe.
        information = max(2 - 6 / (self.tail_dofs[j] + 3), scores @ scores / len(scores))
        weights = data.weights / self.dof_factor
        # The mean of the expected and the observed information makes Newton's step nearly exact.
        informations = weights * information * (1 + scores / 2)
        scores *= (np.abs(log_scales[:, 0]) < MAX_LOG_SCALE) | (scores * log_scales[:, 0] < 0)
        return WorkingResponse.from_weights(log_scales, weights * scores, informations)

    def compute_likelihood(
        self, data: ModelData, predictors: list[Array]
    ) -> tuple[float, list[WorkingResponse]]:
        q = self.mean_block_count
        whitener = RowWhitener.build(data, self.correlation)
        innovations = whitener.whiten_rows(self._compute_residuals(data, predictors[:q]))
        total_weight = data.weights.sum()
        log_likelihood = q * whitener.log_determinant * total_weight / len(data)
        if q > 1:
            log_likelihood += total_weight * np.linalg.slogdet(self.column_whitener)[1]
        locations = []
        scales = []
        for j, dof in enumerate(self.tail_dofs):
            precisions, squares = self._standardize(innovations, j, predictors[q + j])
            if dof == np.inf:
                losses = squares
                constant = -log(2 * pi) / 2
            else:
                losses = (dof + 1) * np.log1p(squares / dof)
                constant = lgamma((dof + 1) / 2) - lgamma(dof / 2) - log(pi * dof) / 2
            log_likelihood += data.weights @ (np.log(precisions) - losses) / 2
            log_likelihood += total_weight * constant
            locations.append(self._approximate_location(data, whitener, innovations, j, predictors))
            scales.append(self._approximate_scale(data, squares, j, predictors[q + j]))
        return float(log_likelihood), locations + scales

    def refit(
        self, data: ModelData, predictors: list[Array], smooth_block: BlockSmoother, edf: float
    ) -> tuple[Self, list[Array]]:
        """Update in turn the column whitener, the locations, the nuisance terms and the scales."""
        q = self.mean_block_count
        family, predictors = self._update_column_whitener(data, predictors)
        whitener = RowWhitener.build(data, family.correlation)
        innovations = whitener.whiten_rows(family._compute_residuals(data, predictors[:q]))
        for j in range(q):
            working = family._approximate_location(data, whitener, innovations, j, predictors)
            predictors[j], link_edf = smooth_block(j, working)
            edf += link_edf
        residuals = family._compute_residuals(data, predictors[:q])
        correlation = 0.0
        if data.cluster_ids is not None:
            bounds = 4 * np.quantile(np.abs(residuals), 0.8, axis=0) + 1e-12
            correlation = estimate_correlation(data, residuals.clip(-bounds, bounds))
        innovations = RowWhitener.build(data, correlation).whiten_rows(residuals)
        dof_factor = 1 / max(1 - edf / q / data.weights.sum(), 0.1)
        variances, tail_dofs = np.empty((2, q))
        for j in range(q):
            squares = family._standardize(innovations, j, predictors[q + j])[1]
            variances[j], tail_dofs[j] = family._fit_errors(dof_factor * squares, data.weights)
        family = replace(
            family,
            variances=variances * family.variances,
            tail_dofs=tail_dofs,
            correlation=correlation,
            dof_factor=dof_factor,
        )
        for j in range(q):
            squares = family._standardize(innovations, j, predictors[q + j])[1]
            working = family._approximate_scale(
                data, squares, j, _bound_log_scales(predictors[q + j])
            )
            predictors[q + j] = smooth_block(q + j, working)[0]
        return family, predictors

    def _fit_errors(self, squares: Array, weights: Array) -> tuple[float, float]:
        """Return the squared scale and the degrees of freedom of the errors."""
        variance, log_likelihood = fit_student_t(squares, weights, np.inf)
        selected_dof = np.inf
        for dof in TAIL_DOFS if self.is_robust else ():
            heavier_variance, heavier_likelihood = fit_student_t(squares, weights, dof)
            if heavier_likelihood < log_likelihood + MIN_TAIL_GAIN:
                break
            variance = heavier_variance
            log_likelihood = heavier_likelihood
            selected_dof = dof
        return variance, selected_dof

    def _update_column_whitener(
        self, data: ModelData, predictors: list[Array]
    ) -> tuple[Self, list[Array]]:
        """Decorrelate the columns' residuals by the symmetric root, which mixes them the least.

        The correlations are shrunk by the positive-part James-Stein factor.
        """
        q = self.mean_block_count
        if q == 1:
            return self, list(predictors)
        locations = np.hstack(predictors[:q]) @ np.linalg.inv(self.column_whitener)
        residuals = RowWhitener.build(data, self.correlation).whiten_rows(data.response - locations)
        residuals -= data.weights @ residuals / data.weights.sum()
        bounds = 4 * np.quantile(np.abs(residuals), 0.9, axis=0) + np.sqrt(self.tie_floors)
        residuals = residuals.clip(-bounds, bounds)
        covariance = residuals.T * data.weights @ residuals / data.weights.sum()
        deviations = np.sqrt(np.diag(covariance) + self.noise_floor)
        correlations = covariance / np.outer(deviations, deviations)
        np.fill_diagonal(correlations, 0)
        noise = (np.sum((1 - correlations**2) ** 2) - q) / data.weights.sum()
        correlations *= np.clip(1 - 2 * noise / max(np.sum(correlations**2), 1e-300), 0, 0.999)
        eigenvalues, axes = np.linalg.eigh(correlations + np.eye(q))
        whitener = (axes / np.sqrt(eigenvalues)) @ axes.T * deviations / deviations[:, None]
        blocks = np.hsplit(locations @ whitener, q)
        return replace(self, column_whitener=whitener), blocks + predictors[q:]

    def compute_score_residuals(self, data: ModelData, predictors: list[Array]) -> Array:
        q = self.mean_block_count
        residuals = self._compute_residuals(data, predictors[:q])
        innovations = RowWhitener.build(data, self.correlation).whiten_rows(residuals)
        return innovations / self._compute_scales(predictors)

    def _compute_scales(self, predictors: list[Array]) -> Array:
        log_scales = _bound_log_scales(np.hstack(predictors[self.mean_block_count :]))
        return np.sqrt(self.variances) * np.exp(log_scales)

    def remove_noise_floor(self) -> Self:
        return replace(self, noise_floor=FINAL_NOISE_FLOOR)

    def allow_for_point_mass(self, data: ModelData, predictors: list[Array]) -> Self:
        """Rows at a floor, such as a detection limit, fit exactly and say nothing about the noise.

        So each squared residual gains the other rows' mean one, times the square of the mode's
        excess frequency. This is specific to fsfir; see "The likelihood" in docs/methods.md.
        """
        residuals = self._compute_residuals(data, predictors[: self.mean_block_count])
        floors = self.tie_floors.copy()
        for j in np.flatnonzero(floors > 0):
            values, counts = np.unique(data.response[:, j], return_counts=True)
            if len(values) > 1:
                excess = np.diff(np.sort(counts))[-1] / len(data)
                others = residuals[data.response[:, j] != values[counts.argmax()], j]
                # The median of chi-square(1) is 0.455; a median resists sentinels.
                floors[j] += excess**2 * np.median(others**2) / 0.455
        return replace(self, tie_floors=floors)

    def prepare_predictions(self, data: ModelData, predictors: list[Array]) -> Self:
        """Estimate what skewed errors add to the location, so that `compute_mean` is the mean."""
        residuals = self._compute_residuals(data, predictors[: self.mean_block_count])
        standardized = residuals / self._compute_scales(predictors)
        standardized = standardized.clip(-MAX_SMEARED_RESIDUAL, MAX_SMEARED_RESIDUAL)
        means = data.weights @ standardized / data.weights.sum()
        return replace(self, residual_means=np.where(np.isfinite(self.tail_dofs), means, 0))

    def compute_linear_predictor(self, predictors: list[Array]) -> Array:
        locations = np.hstack(predictors[: self.mean_block_count])
        return self.center + locations @ np.linalg.solve(self.column_whitener, self.loadings)

    def compute_mean(self, predictors: list[Array], offset: Array) -> Array:
        q = self.mean_block_count
        means = np.hstack(predictors[:q]) + self.residual_means * self._compute_scales(predictors)
        return self.compute_linear_predictor(np.hsplit(means, q)) + offset[:, None]


def _bound_log_scales(log_scales: Array) -> Array:
    return np.minimum(np.maximum(log_scales, -MAX_LOG_SCALE), MAX_LOG_SCALE)


def _estimate_tie_probability(column: Array, subject_ids: Array) -> float:
    """Of two subjects; the replicates of one are no ties."""
    column = np.unique(column + 1j * subject_ids).real
    counts = np.unique(column, return_counts=True)[1]
    return float(counts @ (counts - 1) / (len(column) * max(len(column) - 1, 1)))
