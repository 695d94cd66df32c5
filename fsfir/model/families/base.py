"""What the solver needs of a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np

from fsfir.model.data import ModelData
from fsfir.utils.arrays import Array

MAX_NEWTON_STEPS = 8  # Cost limit, where NEWTON_TOLERANCE is not reached.
NEWTON_TOLERANCE = 0.5  # in log likelihood; later Gauss-Newton steps continue from the result
MAX_FINAL_STEP = 20.0  # its squared length, in posterior standard deviations
STEP_LENGTHS = 0.5 ** np.arange(6)


@dataclass(frozen=True, eq=False)
class WorkingResponse:
    """The quadratic approximation to the log likelihood in one block of linear predictors.

    `apply_information_root` maps columns (n, outputs, k) to rows whose Gram matrix is the
    information on those columns' coefficients. Different blocks are orthogonal.
    """

    predictor: Array  # (n, outputs)
    score: Array  # the derivative of the log likelihood with respect to `predictor`
    apply_information_root: Callable[[Array], Array]
    # Where a nuisance term is profiled out: from (n, k) columns to its part of each row's score.
    compute_score_corrections: Callable[[Array], Array] | None = None

    @classmethod
    def from_weights(cls, predictor: Array, score: Array, weights: Array) -> "WorkingResponse":
        """For one output with independent rows."""
        roots = np.sqrt(weights)[:, None]
        return cls(predictor, score[:, None], lambda columns: columns[:, 0] * roots)

    def compute_information(self, design: Array, columns: Array) -> Array:
        """Return the information on the coefficients of the (n, k) `design`, which each output has
        for itself, and then on those of the (n, outputs, j) `columns`."""
        row_count, output_count = self.score.shape
        if output_count == 1:
            rows = self.apply_information_root(np.concatenate([design[:, None], columns], axis=2))
            return rows.T @ rows
        # Several outputs have independent rows, and the design's block is a Kronecker product.
        identities = np.broadcast_to(np.eye(output_count), (row_count, output_count, output_count))
        roots = self.apply_information_root(identities).reshape(row_count, -1, output_count)
        weights = roots.mT @ roots
        width = design.shape[1] * output_count
        design_block = np.einsum(
            "ia,ib,ipq->apbq", design, design, weights, optimize=("optimal", 2**62)
        )
        weighted = weights @ columns
        cross = np.tensordot(design, weighted, (0, 0)).reshape(width, columns.shape[2])
        column_block = np.tensordot(columns, weighted, ((0, 1), (0, 1)))
        return np.block([[design_block.reshape(width, width), cross], [cross.T, column_block]])


# From a block's number and its working response to its new predictor and degrees of freedom.
BlockSmoother: TypeAlias = Callable[[int, WorkingResponse], tuple[Array, float]]


class Family(ABC):
    """A distribution and its nuisance parameters. Instances are immutable.

    Predictors are a list of (n, outputs) blocks, without the offset. The first
    `mean_block_count` give the location, and any others the scale.
    """

    name: ClassVar[str]
    is_separable: ClassVar[bool] = True  # whether the log likelihood is a sum over rows or clusters
    has_noise_variance: ClassVar[bool] = False  # and with it, a model of correlated errors
    # Weakly informative: finite log odds for separated classes, and no visible bias otherwise.
    coefficient_variance: ClassVar[float] = 20.0**2

    correlation: float = 0.0  # of the errors, if the family models it

    @property
    def mean_block_count(self) -> int:
        return 1

    @property
    def log_jacobian(self) -> float:
        """Of the map from a response to its encoding."""
        return 0.0

    @abstractmethod
    def initialize_predictors(self, data: ModelData) -> list[Array]: ...

    @abstractmethod
    def compute_likelihood(
        self, data: ModelData, predictors: list[Array]
    ) -> tuple[float, list[WorkingResponse]]:
        """Return the log likelihood, and a working response for each block."""

    @abstractmethod
    def compute_mean(self, predictors: list[Array], offset: Array) -> Array:
        """Return the (n, q) mean response, class probabilities or log relative hazard."""

    def compute_linear_predictor(self, predictors: list[Array]) -> Array:
        """Return the location on the scale on which effects are reported. The map is affine."""
        return predictors[0]

    def compute_score_residuals(self, data: ModelData, predictors: list[Array]) -> Array:
        """Return (n, q) residuals that have mean zero and are uncorrelated under the model."""
        return self.compute_likelihood(data, predictors)[1][0].score / data.weights[:, None]

    def update_nuisance(self, data: ModelData, predictors: list[Array]) -> Self:
        return self

    def remove_noise_floor(self) -> Self:
        """Return the family for the final steps, if the search had a more cautious one."""
        return self

    def allow_for_point_mass(self, data: ModelData, predictors: list[Array]) -> Self:
        """Return the family for the posterior, if tied responses make the fit look too precise."""
        return self

    def prepare_predictions(self, data: ModelData, predictors: list[Array]) -> Self:
        """Return the family for predictions, if the mean differs from the fitted location."""
        return self

    def find_rare_rows(self, data: ModelData, max_count: int) -> Array | None:
        """Mark the rows of classes, or the events, that a subsample would have too few of."""
        return None

    def refit(
        self, data: ModelData, predictors: list[Array], smooth_block: BlockSmoother, edf: float
    ) -> tuple[Self, list[Array]]:
        """Fit the predictors by penalized, iteratively reweighted least squares.

        A step is halved while the likelihood falls far short of its quadratic approximation. `edf`
        is the degrees of freedom that the directions have used.
        """
        family = self
        log_likelihood, (working,) = family.compute_likelihood(data, predictors)
        for _ in range(MAX_NEWTON_STEPS):
            predictors = [smooth_block(0, working)[0]]
            previous = working.predictor
            previous_likelihood = log_likelihood
            change = predictors[0] - previous
            slope = np.vdot(working.score, change)
            curvature = np.sum(working.apply_information_root(change[:, :, None]) ** 2)
            for length in STEP_LENGTHS:
                damped = [previous + length * change]
                log_likelihood, (working,) = family.compute_likelihood(data, damped)
                predicted = length * slope - length**2 * curvature / 2
                shortfall = predicted - (log_likelihood - previous_likelihood)
                if shortfall < 0.75 * abs(predicted) + NEWTON_TOLERANCE:
                    break
            if length == 1 and abs(shortfall) < NEWTON_TOLERANCE and curvature < MAX_FINAL_STEP:
                return family.update_nuisance(data, predictors), predictors
            if (updated := family.update_nuisance(data, damped)) is not family:
                family = updated
                log_likelihood, (working,) = family.compute_likelihood(data, damped)
        return family, predictors
