"""The functions that the schemes fit, and the weighted data that they are fitted to."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fsfir._network import RidgeKernel
from fsfir.utils.arrays import Array, compute_mean_product, subsample_systematically
from fsfir.utils.parallel import split_range

BLOCK_ROWS = 2048  # the hidden units' activations for this many rows stay in cache
QUANTIZATION_LEVELS = 2**20  # per standard deviation: far above rounding error, far below noise
OUTPUT_RIDGE_PENALTY = 1e-6  # numerical: hidden units can be collinear
SUBSPACE_TOLERANCE = 1e-3  # radians


@dataclass(frozen=True)
class WeightedData:
    """Inputs (n, m), targets (n, q) and frequency weights (n,)."""

    inputs: Array
    targets: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.inputs)

    def select_rows(self, rows: Array | slice) -> WeightedData:
        return WeightedData(self.inputs[rows], self.targets[rows], self.weights[rows])

    def truncate_inputs(self, n_inputs: int) -> WeightedData:
        return replace(self, inputs=self.inputs[:, :n_inputs])

    def canonicalize_rows(self) -> tuple[WeightedData, Array]:
        """Quantize, sort and deduplicate the rows; also return each one's original index.

        Non-convex optimization amplifies rounding error. The canonical data are bitwise invariant
        to the row order, to the units, and to whether duplicates came as rows or as weights.
        """
        n_inputs = self.inputs.shape[1]
        table = np.hstack([self.inputs, self.targets])
        table = np.rint(table * QUANTIZATION_LEVELS) / QUANTIZATION_LEVELS
        order = np.lexsort((table[:, -1], table[:, n_inputs], table[:, 0]))
        table = table[order]
        run_starts = np.flatnonzero(np.r_[True, (table[1:] != table[:-1]).any(axis=1)])
        weights = np.add.reduceat(self.weights[order], run_starts)
        data = WeightedData(table[run_starts, :n_inputs], table[run_starts, n_inputs:], weights)
        return data, order[run_starts]

    def convert_arrays(self, dtype: type) -> WeightedData:
        """Return the data as C-contiguous arrays of `dtype`."""
        arrays = (self.inputs, self.targets, self.weights)
        return WeightedData(*(np.ascontiguousarray(array, dtype) for array in arrays))

    def subsample_rows(self, max_rows: int) -> WeightedData:
        """Return a systematic sample of at most `max_rows` rows."""
        if len(self) <= max_rows:
            return self
        return self.select_rows(subsample_systematically(len(self), max_rows))


@dataclass(frozen=True)
class Network:
    """One hidden layer: ``tanh(x @ hidden + biases) @ outputs + intercept``."""

    hidden: Array  # (m, units): the input-to-hidden weights
    biases: Array
    outputs: Array  # (units, q): the hidden-to-output weights
    intercept: Array

    @classmethod
    def from_hidden_weights(
        cls, hidden: Array, n_targets: int, rng: np.random.Generator
    ) -> Network:
        """Initialize a nearly constant network: random biases and small random output weights."""
        n_units = hidden.shape[1]
        outputs = 0.1 * rng.standard_normal((n_units, n_targets)) / np.sqrt(max(n_units, 1))
        return cls(hidden, rng.standard_normal((n_units,)), outputs, np.zeros(n_targets))

    def compute_activations(self, inputs: Array) -> Array:
        """Compute the (n, units) values of the hidden units."""
        activations: Array = inputs @ self.hidden
        activations += self.biases
        return np.tanh(activations, out=activations)

    def to_vector(self) -> Array:
        arrays = (self.hidden, self.biases, self.outputs, self.intercept)
        return np.concatenate([array.ravel() for array in arrays])

    def replace_parameters(self, vector: Array) -> Network:
        """Invert `to_vector`, for a network of this shape."""
        biases_start = self.hidden.size
        outputs_start = biases_start + self.biases.size
        intercept_start = outputs_start + self.outputs.size
        return Network(
            vector[:biases_start].reshape(self.hidden.shape),
            vector[biases_start:outputs_start],
            vector[outputs_start:intercept_start].reshape(self.outputs.shape),
            vector[intercept_start:],
        )


@dataclass(frozen=True)
class RidgeFunction:
    """A function of the indices ``u = x @ basis``: ``link(u) + u @ slopes``.

    The linear term extrapolates a trend beyond the data, where the tanh units saturate.
    """

    basis: Array
    link: Network
    slopes: Array

    @classmethod
    def from_projection(cls, network: Network, basis: Array) -> RidgeFunction:
        """Compose `network` with the projection on the orthonormal `basis`."""
        link = replace(network, hidden=basis.T @ network.hidden)
        return cls(basis, link, np.zeros((basis.shape[1], len(network.intercept))))

    def __call__(self, inputs: Array) -> Array:
        """Compute the (n, q) outputs."""
        return self.kernel.compute_values(self.to_vector(), np.ascontiguousarray(inputs, float))

    @property
    def kernel(self) -> RidgeKernel:
        """The compiled routines for functions of this shape."""
        return RidgeKernel(*self.basis.shape, *self.link.outputs.shape)

    def to_vector(self) -> Array:
        """Return the parameters that all targets share, then those of each target."""
        link = self.link
        target_parameters = np.vstack([link.outputs, self.slopes, link.intercept])
        arrays = (self.basis.T, link.hidden, link.biases, target_parameters.T)
        return np.concatenate([array.ravel() for array in arrays])

    def replace_parameters(self, vector: Array) -> RidgeFunction:
        """Invert `to_vector`, for a function of this shape."""
        m, d = self.basis.shape
        n_units = len(self.link.biases)
        n_shared = m * d + (d + 1) * n_units
        hidden_layer = vector[m * d : n_shared].reshape(d + 1, n_units)
        output_layer = vector[n_shared:].reshape(-1, n_units + d + 1).T
        link = Network(
            hidden_layer[:-1], hidden_layer[-1], output_layer[:n_units], output_layer[-1]
        )
        return RidgeFunction(vector[: m * d].reshape(d, m).T, link, output_layer[n_units:-1])

    def refit_outputs(self, data: WeightedData) -> RidgeFunction:
        """Refit the output weights, slopes and intercept by weighted least squares."""
        indices = data.inputs @ self.basis
        activations = self.link.compute_activations(indices)
        features = np.column_stack([activations, indices, np.ones(len(data))])
        gram = compute_mean_product(features, features, data.weights)
        gram += OUTPUT_RIDGE_PENALTY * np.eye(len(gram))
        solution = np.linalg.solve(gram, compute_mean_product(features, data.targets, data.weights))
        outputs, slopes = np.split(solution[:-1], [len(self.link.biases)])
        link = replace(self.link, outputs=outputs, intercept=solution[-1])
        return RidgeFunction(self.basis, link, slopes)

    def compute_gradient_eigenpairs(self, data: WeightedData) -> tuple[Array, Array]:
        r"""Compute the d leading eigenpairs of :math:`E[\nabla f \, \nabla f']`, over `data`.

        The matrix is summed over the targets. The eigenvalues are in descending order.
        """
        orthonormal_basis, triangular = np.linalg.qr(self.basis)
        moments = np.zeros_like(triangular)
        for block in map(data.select_rows, split_range(len(data), BLOCK_ROWS)):
            derivatives = 1 - self.link.compute_activations(block.inputs @ self.basis) ** 2
            for outputs, slopes in zip(self.link.outputs.T, self.slopes.T, strict=True):
                gradients = derivatives @ (self.link.hidden * outputs).T + slopes
                moments += (gradients.T * block.weights) @ gradients
        moments = triangular @ moments @ triangular.T / data.weights.sum()
        eigenvalues, eigenvectors = compute_descending_eigenpairs(moments)
        return eigenvalues, orthonormal_basis @ eigenvectors


def is_same_subspace(first: Array, second: Array) -> bool:
    """Return whether two bases span the same subspace, within SUBSPACE_TOLERANCE."""
    first = np.linalg.qr(first)[0]
    second = np.linalg.qr(second)[0]
    return bool(np.linalg.norm(second - first @ (first.T @ second)) < SUBSPACE_TOLERANCE)


def compute_descending_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Compute the eigenpairs of a positive semi-definite matrix, largest first."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.maximum(eigenvalues[::-1], 0), eigenvectors[:, ::-1]
