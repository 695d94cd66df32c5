"""Takhanov's Algorithm 3: refit the network, then the projector, in turn.

The network is ``G = w * theta`` with the window ``w(x) = sigmoid(gamma (R - |x|))``. Each round
fits it to the data, while penalizing the distance from its gradient at the probes to the projection
of the previous round's gradient. Inputs have Takhanov's distribution, ``N(0, I / 2)``.

References
----------
Takhanov, R. Fourier analysis perspective for sufficient dimension reduction problem. Section 5.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, gammainccinv, log_expit

from fsfir.fourier.network import (
    Network,
    WeightedData,
    compute_descending_eigenpairs,
    is_same_subspace,
)
from fsfir.fourier.profiled import NetworkFit, minimize_lbfgs
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import split_range
from fsfir.utils.validation import require_integer

INPUT_DEVIATION = 0.5**0.5  # of the density proportional to exp(-|x|^2)
PROBE_BLOCK_ROWS = 512  # their activations stay in cache
LBFGS_STEPS_PER_ROUND = 10  # each round is warm-started, so an inexact minimum suffices


@dataclass(frozen=True)
class Window:
    """The factor ``sigmoid(gamma (radius - |x|))``; a ball if gamma is infinite."""

    gamma: float
    radius: float

    @staticmethod
    def compute_default_radius(n_inputs: int) -> float:
        """Return the radius that 1% of N(0, I/2) inputs exceed."""
        return float(np.sqrt(gammainccinv(n_inputs / 2, 0.01)))

    def __call__(self, inputs: Array) -> Array:
        """Return the window's value at each input."""
        margin = self.radius - np.linalg.norm(inputs, axis=1)
        values = margin > 0 if np.isinf(self.gamma) else expit(self.gamma * margin)
        return np.asarray(values, dtype=inputs.dtype)

    def compute_log_gradient(self, inputs: Array) -> Array:
        """Return the gradient of the window's logarithm."""
        if np.isinf(self.gamma):
            return np.zeros_like(inputs)
        norms = np.linalg.norm(inputs, axis=1, keepdims=True)
        gradient: Array = self.gamma * (self(inputs)[:, None] - 1) * inputs / norms
        return gradient

    def sample_probes(self, n_probes: int, n_inputs: int, rng: np.random.Generator) -> Array:
        """Draw probes with density proportional to the squared window, by the inverse CDF."""
        uniforms = rng.random(n_probes)
        if np.isinf(self.gamma):
            radii = self.radius * uniforms ** (1 / n_inputs)
        else:
            edges = np.linspace(0, self.radius + (n_inputs + 20) / self.gamma, 8193)
            midpoints = (edges[1:] + edges[:-1]) / 2
            log_densities = (n_inputs - 1) * np.log(midpoints)
            log_densities += 2 * log_expit(self.gamma * (self.radius - midpoints))
            cumulative = np.r_[0, np.cumsum(np.exp(log_densities - log_densities.max()))]
            radii = np.interp(uniforms, cumulative / cumulative[-1], edges)
        normals = rng.standard_normal((n_probes, n_inputs))
        probes: Array = normals * (radii / np.linalg.norm(normals, axis=1))[:, None]
        return probes


def compute_gradient_field(network: Network, probes: Array, window: Window) -> Array:
    r"""Compute :math:`\nabla G / w = \nabla \theta + \theta \nabla \log w`, of shape (q, L, m)."""
    activations = network.compute_activations(probes)
    log_gradients = window.compute_log_gradient(probes)
    values = activations @ network.outputs + network.intercept
    derivatives = 1 - activations * activations
    return np.array(
        [
            derivatives @ (network.hidden * outputs).T + log_gradients * column[:, None]
            for outputs, column in zip(network.outputs.T, values.T, strict=True)
        ]
    )


def compute_alternating_objective(
    network: Network,
    data: WeightedData,
    probes: Array,
    window: Window,
    target_field: Array,
    penalty: float,
) -> tuple[float, Network]:
    r"""Compute the objective of step 5 of Algorithm 3, and its gradient by backpropagation.

    .. math:: \sum_i v_i |y_i - G(x_i)|^2 + \frac{\lambda}{L} \sum_l |F(z_l) - T_l|^2

    v is `data.weights`, which sum to 1, z the `probes`, F the result of `compute_gradient_field`,
    and T `target_field`. A name that begins with ``d_`` is a derivative of the objective.
    """
    activations = network.compute_activations(data.inputs)
    window_values = window(data.inputs)[:, None]
    residuals = window_values * (activations @ network.outputs + network.intercept) - data.targets
    d_values = 2 * data.weights[:, None] * residuals
    objective = float(np.vdot(d_values, residuals)) / 2
    d_values *= window_values
    d_preactivations = np.dot(d_values, network.outputs.T) * (1 - activations * activations)
    d_hidden = data.inputs.T @ d_preactivations
    d_biases = d_preactivations.sum(axis=0)
    d_outputs = activations.T @ d_values
    d_intercept = d_values.sum(axis=0)

    log_gradients = window.compute_log_gradient(probes)
    for rows in split_range(len(probes), PROBE_BLOCK_ROWS):
        activations = network.compute_activations(probes[rows])
        derivatives = 1 - activations * activations
        for k, outputs in enumerate(network.outputs.T):
            slopes = network.hidden * outputs
            values = activations @ outputs + network.intercept[k]
            field = derivatives @ slopes.T + log_gradients[rows] * values[:, None]
            field_residuals = field - target_field[k, rows]
            d_field = (2 * penalty / len(probes)) * field_residuals
            objective += float(np.vdot(d_field, field_residuals)) / 2
            d_slopes = d_field.T @ derivatives
            d_values = (d_field * log_gradients[rows]).sum(axis=1)
            d_preactivations = d_field @ (-2 * slopes)
            d_preactivations *= activations
            if np.isfinite(window.gamma):
                d_preactivations += np.outer(d_values, outputs)
            d_preactivations *= derivatives
            d_hidden += d_slopes * outputs + probes[rows].T @ d_preactivations
            d_biases += np.ones_like(values) @ d_preactivations
            d_outputs[:, k] += (d_slopes * network.hidden).sum(axis=0)
            d_outputs[:, k] += d_values @ activations
            d_intercept[k] += d_values.sum()
    return objective, Network(d_hidden, d_biases, d_outputs, d_intercept)


@dataclass(frozen=True)
class AlternatingScheme:
    """Algorithm 3's lambda, N, L, gamma and R; K and M are the sizes of the data and the start."""

    penalty: float
    n_rounds: int
    n_probes: int
    gamma: float = np.inf
    radius: float | None = None

    def __post_init__(self) -> None:
        require_integer(self.n_rounds, "n_rounds")
        require_integer(self.n_probes, "n_probes")
        if not 0 < self.penalty < np.inf:
            raise ValueError(
                "The alternating scheme needs a positive, finite penalty, such as 0.1."
            )
        if not self.gamma > 0:
            raise ValueError(f"gamma must be positive or infinite, not {self.gamma!r}.")
        if self.radius is not None and not 0 < self.radius < np.inf:
            raise ValueError(f"radius must be positive and finite, not {self.radius!r}.")

    def fit(
        self, data: WeightedData, start: Network, n_directions: int, rng: np.random.Generator
    ) -> NetworkFit:
        """Run the rounds. `data`, `start` and the result are for inputs of unit variance."""
        m = data.inputs.shape[1]
        window = Window(float(self.gamma), float(self.radius or Window.compute_default_radius(m)))
        probes = window.sample_probes(self.n_probes, m, rng)
        weights = data.weights / data.weights.sum()
        # Single precision triples the speed of tanh, and the search needs no more.
        scaled_data = WeightedData(INPUT_DEVIATION * data.inputs, data.targets, weights)
        scaled_data = scaled_data.convert_arrays(np.float32)
        single_probes = probes.astype(np.float32)
        target_field = np.zeros((len(start.intercept), *probes.shape), dtype=np.float32)

        def compute_objective(parameters: Array) -> tuple[float, Array]:
            candidate = start.replace_parameters(parameters.astype(np.float32))
            value, gradient = compute_alternating_objective(
                candidate, scaled_data, single_probes, window, target_field, float(self.penalty)
            )
            return value, gradient.to_vector().astype(np.float64)

        network = replace(start, hidden=start.hidden / INPUT_DEVIATION)
        history = []
        basis = previous_basis = np.zeros((m, n_directions))
        for _ in range(self.n_rounds):
            parameters, objectives = minimize_lbfgs(
                compute_objective, network.to_vector(), LBFGS_STEPS_PER_ROUND
            )
            network = network.replace_parameters(parameters)
            history.append(objectives[-1])
            field = compute_gradient_field(network, probes, window)
            stacked = INPUT_DEVIATION * field.reshape(-1, m)
            values, vectors = compute_descending_eigenpairs(stacked.T @ stacked / len(probes))
            previous_basis = basis
            basis = vectors[:, :n_directions]
            target_field[:] = field @ basis @ basis.T
        converged = self.n_rounds > 1 and is_same_subspace(previous_basis, basis)
        network = replace(network, hidden=INPUT_DEVIATION * network.hidden)
        return NetworkFit(network, values, vectors, history, converged)
