"""Stacking: the convex combination of candidates with the least out-of-fold squared error.

For classes, each candidate's logits are first calibrated by temperature scaling.

References
----------
Wolpert, D. H. (1992). Stacked generalization. Neural Networks 5, 241-259.
Guo, C., Pleiss, G., Sun, Y. and Weinberger, K. Q. (2017). On calibration of modern neural
networks. International Conference on Machine Learning.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from fsfir.utils.arrays import Array

# In rows: each candidate is charged this many rows of its own error, as if those were independent
# of the others' errors. Near-ties then share the weight. On real tasks 5 did nearly as well.
_STACKING_RIDGE_PENALTY = 20.0
# In squared errors of a probability, summed over the rows. From 3 to 30 the accuracy was alike.
_PRIOR_PENALTY = 10.0
_MAX_SENSITIVITY_PENALTY = 0.05  # of the squared error, so the RMSE rises by at most 2.5%
_MIN_LEARNER_WEIGHT = 0.02  # A learner with less costs a fit and changes nothing.
_INVERSE_TEMPERATURES = np.geomspace(1 / 64, 4, 17)
_LABEL_SMOOTHING_ROWS = 0.1  # keeps the probabilities of separable classes from 0 and 1


@dataclass(frozen=True, eq=False)
class StackingWeights:
    weights: Array
    inverse_temperatures: Array | None  # for classes, the factor of each candidate's logits

    @property
    def selected(self) -> Array:
        """The indices of the candidates with a positive weight, in decreasing order of weight."""
        return np.argsort(-self.weights, kind="stable")[: np.count_nonzero(self.weights)]

    def calibrate(self, candidate_index: int, outputs: Array) -> Array:
        """Return a candidate's (row, column) `outputs` unchanged, or as probabilities."""
        if self.inverse_temperatures is None:
            return outputs
        return np.exp(_log_softmax(self.inverse_temperatures[candidate_index] * outputs.T)).T


@dataclass(frozen=True, eq=False)
class StackingProblem:
    outputs: Array  # out of fold: (candidate, column, row)
    targets: Array  # (column, row)
    row_weights: Array
    log_losses: Array | None  # for classes: (inverse temperature, candidate, row)
    penalty: Array | float = 0.0  # P, which adds w' P w to the loss

    @classmethod
    def from_outputs(
        cls, outputs: Array, targets: Array, row_weights: Array, is_classification: bool
    ) -> Self:
        if not is_classification:
            return cls(outputs, targets, row_weights, None)
        smoothed = targets + _LABEL_SMOOTHING_ROWS / (row_weights.sum() * len(targets))
        log_losses = [
            -(_log_softmax(factor * outputs) * smoothed).sum(axis=1)
            for factor in _INVERSE_TEMPERATURES
        ]
        return cls(outputs, targets, row_weights, np.array(log_losses))

    def select_rows(self, rows: Array) -> "StackingProblem":
        log_losses = None if self.log_losses is None else self.log_losses[..., rows]
        return replace(
            self,
            outputs=self.outputs[..., rows],
            targets=self.targets[:, rows],
            row_weights=self.row_weights[rows],
            log_losses=log_losses,
        )

    def shrink_toward(self, prior_weights: Array) -> "StackingProblem":
        """Add the penalty (c / n) |w - prior_weights|^2, with c = `_PRIOR_PENALTY`."""
        centering = np.eye(len(prior_weights)) - prior_weights  # As the weights sum to one.
        penalty = centering @ centering.T * _PRIOR_PENALTY / self.row_weights.sum()
        return replace(self, penalty=self.penalty + penalty)

    def penalize_sensitivity(self, changes: Array, weights: Array) -> "StackingProblem":
        """Add the mean squared change of the average under drift, which breaks near-ties.

        `changes` are (candidate, row, column). The penalty is scaled down until, at `weights`, it
        is at most `_MAX_SENSITIVITY_PENALTY` of the loss.
        """
        flat = changes.reshape(len(changes), -1)
        penalty = flat @ flat.T / changes.shape[1]
        errors = np.tensordot(weights, self.outputs, 1) - self.targets
        loss = np.average((errors**2).sum(axis=0), weights=self.row_weights)
        factor = min(1.0, _MAX_SENSITIVITY_PENALTY * loss / (weights @ penalty @ weights + 1e-300))
        return replace(self, penalty=self.penalty + factor * penalty)

    def calibrate(self) -> tuple[Array, Array | None]:
        """Return the candidates' values or probabilities, and their inverse temperatures."""
        if self.log_losses is None:
            return self.outputs, None
        factors = _INVERSE_TEMPERATURES[(self.log_losses @ self.row_weights).argmin(axis=0)]
        return np.exp(_log_softmax(factors[:, None, None] * self.outputs)), factors

    def compute_losses(self) -> Array:
        """Return each candidate's mean squared error over the columns, or its log loss."""
        proportions = self.row_weights / self.row_weights.sum()
        if self.log_losses is None:
            return ((self.outputs - self.targets) ** 2).mean(axis=1) @ proportions
        return (self.log_losses @ proportions).min(axis=0)

    def fit_weights(self, max_learners: int, tolerance: float = 0.0) -> StackingWeights:
        r"""Minimize :math:`w' (G + (c / n) \operatorname{diag} G + P) w`, then prune.

        G holds the mean products of the candidates' errors, and c is `_STACKING_RIDGE_PENALTY`.
        The lightest candidate is removed until at most `max_learners` remain, and then while the
        relative increase of the loss is within `tolerance`.
        """
        predictions, inverse_temperatures = self.calibrate()
        errors = (predictions - self.targets) * np.sqrt(self.row_weights)
        errors = errors.reshape(len(predictions), -1)
        total_weight = self.row_weights.sum()
        gram = errors @ errors.T / total_weight
        gram += np.diag(gram.diagonal() * _STACKING_RIDGE_PENALTY / total_weight + 1e-20)
        gram += self.penalty
        weights = _minimize_on_simplex(gram)
        max_loss = (1 + tolerance) * weights @ gram @ weights
        while (selected := np.flatnonzero(weights)).size > 1:
            retained = np.delete(selected, weights[selected].argmin())
            pruned = np.zeros_like(weights)
            pruned[retained] = _minimize_on_simplex(gram[np.ix_(retained, retained)])
            is_needed = (
                weights[selected].min() >= _MIN_LEARNER_WEIGHT and pruned @ gram @ pruned > max_loss
            )
            if len(selected) <= max_learners and is_needed:
                break
            weights = pruned
        return StackingWeights(weights, inverse_temperatures)

    def predict_cross_fitted(
        self, part_ids: Array, max_learners: int, tolerance: float = 0.0
    ) -> Array:
        """Predict each part of the rows with weights fitted to the other parts."""
        predictions = np.zeros_like(self.targets.T)
        for part_id in np.unique(part_ids):
            rows = part_ids == part_id
            stacking = self.select_rows(~rows).fit_weights(max_learners, tolerance)
            for index in stacking.selected:
                outputs = stacking.calibrate(index, self.outputs[index].T[rows])
                predictions[rows] += stacking.weights[index] * outputs
        return predictions


def _minimize_on_simplex(gram: Array) -> Array:
    """Minimize ``w' gram w`` over non-negative weights that sum to one.

    The solution is proportional to the non-negative minimizer of ``w' gram w / 2 - sum(w)``.
    """
    norms = np.sqrt(gram.diagonal())
    cholesky = np.linalg.cholesky(gram / np.outer(norms, norms) + 1e-10 * np.eye(len(gram)))
    right_side = np.linalg.solve(cholesky, norms.min() / norms)
    weights = nnls(cholesky.T, right_side, maxiter=50 * len(gram))[0] / norms
    return weights / weights.sum()


def _log_softmax(logits: Array) -> Array:
    """Classes lie along axis -2. SciPy's function takes several times as long on small arrays."""
    logits = logits - logits.max(axis=-2, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=-2, keepdims=True))
