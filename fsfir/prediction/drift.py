"""Instrument drift: detecting a shifted axis or added noise, and its effect on the predictions.

The rules are specific to fsfir; see "Instrument drift" in docs/prediction.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import comb
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import chi2

from fsfir.curves.components import Components
from fsfir.curves.containers import Curves
from fsfir.curves.regridding import project_onto_space
from fsfir.curves.spaces import Space
from fsfir.prediction.ensemble import LearnerInputs
from fsfir.utils.arrays import Array
from fsfir.utils.blocks import map_blocks

# Drift too small to show in a curve, but usual between instruments.
REFERENCE_SHIFT = 0.1  # in grid steps
REFERENCE_GAIN = 0.01
_REFERENCE_NOISE = 1e-3  # over the curves' standard deviation; the effect is scaled linearly
SHIFT_COMPONENTS = 30  # Fewer leave chemical variation in the residual.
_DIFFERENCE_ORDER = 4  # removes a smooth curve, and leaves its noise
_QUIET_PROPORTION = 0.1  # of the points: those where the training curves have the least noise
_MIN_QUIET_POINTS = 16  # for a median of squares to be stable
# A limit is a multiple of the training curves' 99th percentile, so that it seldom marks a curve.
_SHIFT_LIMIT_FACTOR = 1.5
_NOISE_LIMIT_FACTOR = 3.0  # on the variance
_SPIKE_LIMIT_FACTOR = 5.0  # larger, since it multiplies the maximum of a few curves


def _map_parts(space: Space, coordinates: Array, function: Callable[[Array], Array]) -> Array:
    """Apply `function` to each part's values at its grid points, and return coordinates."""
    results = [
        project_onto_space(Curves(function(part.evaluate(block)), part.as_grid()), part).values
        for part, block in space.split_parts(coordinates)
    ]
    return np.hstack(results)


def _differentiate_values(values: Array) -> Array:
    """Return the derivative by the index of the grid point."""
    return np.gradient(values, axis=1) if values.shape[1] > 2 else np.zeros_like(values)


def estimate_shifts(components: Components, coordinates: Array) -> Array:
    """Return each curve's shift along its axis, in grid steps.

    Since x(t + s) is about x(t) + s x'(t), it is <R x, R x'> / |R x'|^2, where R takes the
    residual from the leading components.
    """

    def compute_residuals(block: Array) -> Array:
        scores = block @ components.projector[:, :SHIFT_COMPONENTS]
        return (block - scores @ components.functions[:SHIFT_COMPONENTS]) / components.scales

    def estimate_block(block: Array) -> Array:
        residuals = compute_residuals(block - components.mean)
        derivatives = compute_residuals(_map_parts(components.space, block, _differentiate_values))
        rounding_error = 1e-12 * ((block / components.scales) ** 2).sum(axis=1) + 1e-300
        norms = (derivatives**2).sum(axis=1) + rounding_error
        return ((residuals * derivatives).sum(axis=1) / norms)[:, None]

    return map_blocks(estimate_block, coordinates, width=1)[:, 0]


@dataclass(frozen=True, eq=False)
class DriftDetector:
    shift_limit: float
    quiet_points: Array  # the first indices of the differences with the least training variance
    quiet_means: Array
    noise_limit: float  # a standard deviation

    @classmethod
    def fit(cls, inputs: LearnerInputs, held_out_shifts: Array) -> Self:
        """`inputs` are training curves."""
        shift_limit = _SHIFT_LIMIT_FACTOR * np.quantile(np.abs(held_out_shifts), 0.99) + 1e-3
        values = inputs.space.evaluate(inputs.coordinates)
        if values.shape[1] < 2 * _MIN_QUIET_POINTS:
            return cls(float(shift_limit), np.zeros(0, int), np.zeros(0), np.inf)
        differences = np.diff(values, _DIFFERENCE_ORDER)
        # Smoothed, so that points are not selected for the luck of their sample variance.
        variances = uniform_filter1d(differences.var(axis=0), 2 * _DIFFERENCE_ORDER + 1)
        n_quiet = max(int(_QUIET_PROPORTION * len(variances)), _MIN_QUIET_POINTS)
        points = np.sort(np.argsort(variances, kind="stable")[:n_quiet])
        detector = cls(float(shift_limit), points, differences[:, points].mean(axis=0), np.inf)
        limit = _NOISE_LIMIT_FACTOR**0.5 * np.quantile(detector.estimate_noise(inputs), 0.99)
        return replace(detector, noise_limit=float(limit + 1e-6 * values.std(axis=0).mean()))

    def estimate_noise(self, inputs: LearnerInputs) -> Array:
        """Return each curve's noise standard deviation, from its median squared difference.

        A difference of order k multiplies the variance of white noise by (2k choose k).
        """
        if not len(self.quiet_points):
            return np.zeros(len(inputs))
        factor = chi2.median(1) * comb(2 * _DIFFERENCE_ORDER, _DIFFERENCE_ORDER)

        def estimate_block(block: Array) -> Array:
            differences = np.diff(inputs.space.evaluate(block), _DIFFERENCE_ORDER)
            squares = (differences[:, self.quiet_points] - self.quiet_means) ** 2
            return np.sqrt(np.median(squares, axis=1, keepdims=True) / factor)

        return map_blocks(estimate_block, inputs.coordinates, width=1)[:, 0]

    def measure(self, inputs: LearnerInputs, shifts: Array) -> Array:
        """Return two columns, the shift and the noise, which are zero within their limits."""
        estimates = np.column_stack([shifts, self.estimate_noise(inputs)])
        return np.where(np.abs(estimates) > [self.shift_limit, self.noise_limit], estimates, 0)


def find_spikes(inputs: LearnerInputs, reference: LearnerInputs) -> Array:
    """Return a mask of the curves with a difference far beyond any in the `reference` curves."""

    def measure_block(block: Array) -> Array:
        differences = np.diff(inputs.space.evaluate(block), _DIFFERENCE_ORDER)
        return np.abs(differences).max(axis=1, keepdims=True, initial=0)

    rounding_error = 1e-6 * np.abs(reference.coordinates).max()
    limit = _SPIKE_LIMIT_FACTOR * measure_block(reference.coordinates).max() + rounding_error
    return map_blocks(measure_block, inputs.coordinates, width=1)[:, 0] > limit


def perturb_curves(inputs: LearnerInputs) -> list[LearnerInputs]:
    """Return `inputs` after the reference shift, and after the reference gain."""
    derivatives = _map_parts(inputs.space, inputs.coordinates, _differentiate_values)
    return [
        replace(inputs, coordinates=inputs.coordinates + REFERENCE_SHIFT * derivatives),
        replace(inputs, coordinates=inputs.coordinates * (1 + REFERENCE_GAIN)),
    ]


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """The root mean square change in each column of the prediction, for a unit of drift."""

    shift: Array  # per grid step
    gain: Array  # per unit of relative gain
    noise: Array  # per standard deviation of white noise

    @classmethod
    def measure(
        cls,
        predict: Callable[[LearnerInputs], Array],
        inputs: LearnerInputs,
        rng: np.random.Generator,
    ) -> Self:
        noise_std = _REFERENCE_NOISE * inputs.space.evaluate(inputs.coordinates).std(axis=0).mean()
        noise = _map_parts(inputs.space, inputs.coordinates, lambda x: rng.standard_normal(x.shape))
        noisy = replace(inputs, coordinates=inputs.coordinates + noise_std * noise)
        baseline = predict(inputs)
        shift_effect, gain_effect, noise_effect = (
            np.sqrt(np.mean((predict(perturbed) - baseline) ** 2, axis=0))
            for perturbed in (*perturb_curves(inputs), noisy)
        )
        return cls(
            shift_effect / REFERENCE_SHIFT,
            gain_effect / REFERENCE_GAIN,
            noise_effect / (noise_std or 1),
        )

    def compute_variances(self, drift: Array) -> Array:
        """Return the (row, column) squared errors for the result of `DriftDetector.measure`."""
        return drift**2 @ np.array([self.shift, self.noise]) ** 2
