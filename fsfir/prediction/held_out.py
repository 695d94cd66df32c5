"""Predictions for rows that fitted neither the learners nor their weights, and their errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import t as student_t

from fsfir.curves.spaces import compute_quadrature_weights
from fsfir.inputs.responses import Response
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.utils.arrays import Array, compute_column_means, compute_quantiles

_OUTLYING_CLASS_PROBABILITY = 0.01  # of the observed class
_RESIDUAL_DEGREES_OF_FREEDOM = 10  # Real errors have heavier tails than normal ones.


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """A row appears once for each split that holds it out."""

    rows: Array
    response: Response
    predictions: Array  # values in the response's coordinates, or probabilities
    weights: Array
    sampling_design: SamplingDesign  # of the distinct rows
    n_splits: int
    is_estimable: bool = True  # False if most rows are of a class that their training rows lack

    def to_columns(self, values: Array) -> Array:
        """Return the response's columns: for a curve, its values at the grid points."""
        space = self.response.space
        return values if space is None else space.evaluate(space.apply_gram_sqrt(values, -1))

    def compute_standard_errors(self, terms: Array) -> Array:
        """Return the cluster-robust standard error of the mean of each column of `terms`.

        With S_g the sum of cluster g's weighted deviations, the variance is
        G / (G - 1) sum_g S_g^2, times the design's variance inflation factor.
        """
        design = self.sampling_design
        deviations = (terms - compute_column_means(terms, self.weights)) * self.weights[:, None]
        row_sums = np.zeros((design.n_rows, terms.shape[1]))
        np.add.at(row_sums, np.unique(self.rows, return_inverse=True)[1], deviations)
        cluster_sums = design.sum_by_cluster(row_sums / self.weights.sum())
        correction = len(cluster_sums) / max(len(cluster_sums) - 1, 1)
        variances = (cluster_sums**2).sum(axis=0) * correction * design.variance_inflation_factor
        return np.sqrt(variances)

    def compute_effective_sample_size(self) -> float:
        """Return the residuals' variance over the variance of their mean."""
        total_weight = float(self.weights.sum())
        if self.sampling_design.cluster_ids is None:
            return total_weight
        errors = self.response.values - self.predictions
        deviations = errors - compute_column_means(errors, self.weights)
        variances = compute_column_means(deviations**2, self.weights)
        ratios = (variances + 1e-300) / (self.compute_standard_errors(errors) ** 2 + 1e-300)
        minimum = min(self.sampling_design.n_clusters, total_weight)
        return float(np.clip(ratios.mean(), minimum, total_weight))

    def compute_rmse_ratio(
        self, numerator: Array, denominator: Array, targets: Array
    ) -> tuple[float, float]:
        """Return the RMSE ratio of two (column, row) predictions, and its delta-method error."""
        squares = ((np.array([numerator, denominator]) - targets) ** 2).sum(axis=1).T + 1e-20
        means = compute_column_means(squares, self.weights)
        ratio = float(np.sqrt(means[0] / means[1]))
        log_ratio_terms = squares / means @ [[0.5], [-0.5]]
        return ratio, ratio * float(self.compute_standard_errors(log_ratio_terms)[0])

    def tabulate_metrics(self) -> pd.DataFrame:
        """Each metric is the mean of terms, one a row: to first order, unless it is a mean."""
        if self.response.classes is None:
            metrics = self._linearize_regression_metrics()
        else:
            metrics = self._linearize_classification_metrics()
        table = {name: compute_column_means(terms, self.weights) for name, terms in metrics.items()}
        for name, terms in metrics.items():
            table[f"{name} std error"] = self.compute_standard_errors(terms)
        frame = pd.DataFrame(table, self.response.names)
        return frame if self.is_estimable else frame * np.nan

    def compute_skill_statistics(self) -> Array:
        """Return, by column, the z statistic of the gain in squared error over the baseline.

        The baseline is the mean, or the class proportions. Numbers are compared again after
        winsorizing, since a few spikes dominate a squared error, and the larger statistic counts.
        The variance is doubled, since each pair of rows enters twice: each trains for the other.
        """
        pairs = [(self.response.values, self.predictions)]
        if self.response.classes is not None:
            pairs = [(np.eye(len(self.response.classes))[self.response.codes], self.predictions)]
        elif self.response.space is None:
            quantiles = compute_quantiles(self.response.values, [0.05, 0.95], self.weights)
            pairs.append((self.response.values.clip(*quantiles), self.predictions.clip(*quantiles)))
        gains = np.hstack(
            [(y - compute_column_means(y, self.weights)) ** 2 - (y - p) ** 2 for y, p in pairs]
        )
        if self.response.kind != "numeric":
            gains = gains.sum(axis=1, keepdims=True)
        std_errors = np.sqrt(2) * self.compute_standard_errors(gains) + 1e-300
        statistics = compute_column_means(gains, self.weights) / std_errors
        return statistics.reshape(len(pairs), -1).max(axis=0)

    def _linearize_regression_metrics(self) -> dict[str, Array]:
        observed = self.to_columns(self.response.values)
        errors = observed - self.to_columns(self.predictions)
        deviations = observed - compute_column_means(observed, self.weights)
        losses = [errors**2, np.abs(errors), deviations**2]
        if self.response.space is not None:  # means over the domain, in the curve's units
            part = self.response.space.parts[0]
            quadrature = compute_quadrature_weights(part.points, part.domain)
            losses = [loss @ quadrature[:, None] / quadrature.sum() for loss in losses]
        squared_errors, absolute_errors, squared_deviations = losses
        mse = compute_column_means(squared_errors, self.weights)
        variance = compute_column_means(squared_deviations, self.weights)
        variance = np.where(variance > 0, variance, np.nan)
        return {
            "RMSE": (squared_errors + mse) / (2 * np.sqrt(mse) + 1e-300),
            "mean absolute error": absolute_errors,
            "R2": 1 - (mse + squared_errors - mse * squared_deviations / variance) / variance,
        }

    def _linearize_classification_metrics(self) -> dict[str, Array]:
        codes = self.response.codes
        probabilities = self.predictions
        indicators = np.eye(probabilities.shape[1])[codes]
        metrics = {
            "accuracy": probabilities.argmax(axis=1) == codes,
            "log loss": -np.log((probabilities * indicators).sum(axis=1).clip(min=1e-15)),
            "Brier score": ((probabilities - indicators) ** 2).sum(axis=1),
        }
        if probabilities.shape[1] == 2:  # As in scikit-learn, only one class's error counts.
            metrics["Brier score"] /= 2
        if probabilities.shape[1] == 2 and np.ptp(codes):
            metrics["AUC"] = _linearize_auc(probabilities[:, 1], codes == 1, self.weights)
        return {name: terms[:, None].astype(float) for name, terms in metrics.items()}

    def average_by_row(self, n_rows: int) -> Array:
        """Return the mean prediction for each row of the sample; NaN where none was held out."""
        sums = np.zeros((n_rows, self.predictions.shape[1]))
        np.add.at(sums, self.rows, self.predictions)
        counts = np.bincount(self.rows, minlength=n_rows)
        return sums / np.where(counts > 0, counts, np.nan)[:, None]

    def find_outlying_rows(self, scores: Array | None) -> Array:
        """Return the rows whose response is improbable given their curve.

        `scores` are a numeric response's absolute residuals over their scales. The limit is the 5%
        Bonferroni quantile of Student's t, scaled to the scores' 80th percentile. The rule is
        specific to fsfir; see "Reading a fit" in docs/prediction.md.
        """
        if not self.is_estimable:
            return np.zeros(0, int)
        if scores is None:
            codes = self.response.codes
            probabilities = self.predictions[np.arange(len(self.rows)), codes]
            proportions = np.bincount(codes, self.weights) / self.weights.sum()
            # A rare class is improbable whatever the curve.
            limits = _OUTLYING_CLASS_PROBABILITY * np.minimum(2 * proportions, 1)
            return np.unique(self.rows[probabilities < limits[codes]])
        if self.response.space is not None:
            scores = np.sqrt((scores**2).mean(axis=1, keepdims=True))
        limit, reference = student_t.isf([0.025 / scores.size, 0.1], _RESIDUAL_DEGREES_OF_FREEDOM)
        percentiles = np.array([compute_quantiles(s, [0.8], self.weights)[0] for s in scores.T])
        return np.unique(self.rows[(scores > limit / reference * percentiles + 1e-9).any(axis=1)])


def _linearize_auc(scores: Array, is_positive: Array, weights: Array) -> Array:
    """Return the AUC plus each row's influence, from its placement among the other class."""
    ranks = np.unique(scores, return_inverse=True)[1]
    cdfs = []
    for mask in (~is_positive, is_positive):
        masses = np.bincount(ranks, weights * mask) / (weights @ mask)
        cdfs.append((np.cumsum(masses) - masses / 2)[ranks])
    placements = np.where(is_positive, cdfs[0], 1 - cdfs[1])
    prevalence = weights @ is_positive / weights.sum()
    auc = np.average(placements[is_positive], weights=weights[is_positive])
    return auc + (placements - auc) / np.where(is_positive, prevalence, 1 - prevalence)
