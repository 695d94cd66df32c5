"""Kernel ridge regression, with the ridge penalty selected by restricted maximum likelihood.

A problem is solved as the smaller of two equivalent linear systems: the dual, with one equation for
each row, or the primal, with one for each basis function. With many rows the kernel is expanded on
landmarks (the Nystroem method), so the cost is linear in n.

References
----------
Rasmussen, C. E. and Williams, C. K. I. (2006). Gaussian Processes for Machine Learning. MIT Press.
Williams, C. K. I. and Seeger, M. (2001). Using the Nystroem method to speed up kernel machines.
Advances in Neural Information Processing Systems.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.linalg import blas, lapack

from fsfir.fourier.network import WeightedData
from fsfir.utils.arrays import Array, compute_column_means
from fsfir.utils.caching import cached_attribute
from fsfir.utils.parallel import map_in_threads, split_range

# Noise variance over signal variance: from near the limit of double precision to no signal.
RIDGE_GRID = np.geomspace(1e-10, 1e4, 71)
MAX_DUAL_ROWS = 800  # The dual system then costs about as much as the Nystroem approximation.
MAX_LANDMARKS = 400
_GRAM_BLOCK_ROWS = 2048
_KERNEL_BLOCK_SIZE = 2**16  # A block of kernel values stays in the cache.
_MAX_EXPONENT = 60  # Numerical: underflow in exp is slow.


@dataclass(frozen=True)
class Kernel:
    """Linear, squared exponential or Matern 3/2, on as many inputs as the landmarks have."""

    shape: Literal["linear", "gaussian", "matern"]
    length_scale: float = 1.0

    def __call__(self, inputs: Array, landmarks: Array) -> Array:
        if self.shape == "linear":
            return inputs[:, : landmarks.shape[1]] @ landmarks.T
        if self.shape == "gaussian":
            factor = 0.5 / self.length_scale**2
            return _exp_negative(_compute_squared_distances(inputs, landmarks, factor))
        distances = self.compute_matern_distances(inputs, landmarks)
        values = _exp_negative(distances)
        distances += 1
        return np.multiply(values, distances, out=values)

    def compute_matern_distances(self, inputs: Array, landmarks: Array) -> Array:
        """Return r = sqrt(3) |x - x'| / length_scale, for the kernel (1 + r) exp(-r)."""
        factor = 3 / self.length_scale**2
        squares = _compute_squared_distances(inputs, landmarks, factor, _MAX_EXPONENT**2)
        return np.sqrt(squares, out=squares)

    def compute_whitening(self, landmarks: Array) -> Array:
        """Return W such that the columns of ``self(x, landmarks) @ W`` have a standard prior."""
        gram = self(landmarks, landmarks) + 1e-8 * np.eye(len(landmarks))
        return lapack.dtrtri(lapack.dpotrf(gram, lower=True)[0], lower=True)[0].T


def _compute_squared_distances(
    inputs: Array, landmarks: Array, factor: float, limit: float = _MAX_EXPONENT
) -> Array:
    """Return the squared distances times `factor`, clipped at `limit`."""
    inputs = inputs[:, : landmarks.shape[1]]
    squares = inputs @ landmarks.T
    squares *= -2 * factor
    squares += factor * np.einsum("ij,ij->i", inputs, inputs)[:, None]
    squares += factor * np.einsum("ij,ij->i", landmarks, landmarks)
    return squares.clip(0, limit, out=squares)


def _exp_negative(exponents: Array) -> Array:
    values = np.negative(exponents)
    return np.exp(values, out=values)


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """f(x) = intercept + x @ slopes + kernel(x, landmarks) @ dual_coefficients."""

    intercept: Array
    slopes: Array
    kernel: Kernel
    landmarks: Array
    dual_coefficients: Array

    @classmethod
    def from_linear(cls, intercept: Array, slopes: Array) -> Self:
        return cls(intercept, slopes, Kernel("linear"), np.zeros((0, 0)), slopes[:0])

    def __call__(self, inputs: Array) -> Array:
        outputs = inputs @ self.slopes + self.intercept
        if len(self.landmarks):
            for rows in split_range(len(inputs), _KERNEL_BLOCK_SIZE // len(self.landmarks)):
                outputs[rows] += self.kernel(inputs[rows], self.landmarks) @ self.dual_coefficients
        return outputs

    def compute_mean_squared_gradient(self, inputs: Array, weights: Array) -> Array:
        """Return the mean over `inputs` of (df / dx_j)^2 for each j, summed over the outputs.

        The kernel must be linear or Matern 3/2.
        """
        if not len(self.landmarks):
            return (self.slopes**2).sum(axis=1)
        distances = self.kernel.compute_matern_distances(inputs, self.landmarks)
        factors = 3 / self.kernel.length_scale**2 * _exp_negative(distances)
        squares = np.zeros(inputs.shape[1])
        for slopes, duals in zip(self.slopes.T, self.dual_coefficients.T, strict=True):
            gradients = (factors * duals) @ self.landmarks - (factors @ duals)[:, None] * inputs
            squares += compute_column_means((slopes + gradients) ** 2, weights)
        return squares


class KernelRidgeSystem:
    """The linear system ``(matrix + ridge I) x = right_side`` of `kernel` on `data`.

    The intercept and the slopes of the first `n_unpenalized` inputs are the trend, which is
    projected out and not penalized.
    """

    def __init__(
        self,
        data: WeightedData,
        kernel: Kernel,
        n_unpenalized: int = 0,
        landmarks: Array | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_unpenalized = n_unpenalized
        self.total_weight = float(data.weights.sum())
        n_rows, n_inputs = data.inputs.shape
        is_narrow = n_inputs <= min(n_rows, MAX_DUAL_ROWS) or n_unpenalized > 0
        self.is_on_inputs = kernel.shape == "linear" and is_narrow
        self.is_dual = not self.is_on_inputs and landmarks is None and n_rows <= MAX_DUAL_ROWS
        if self.is_dual:
            self.landmarks = data.inputs
            self._build_dual(data)
            return
        if not self.is_on_inputs:
            self.landmarks = (
                data.subsample_rows(MAX_LANDMARKS).inputs if landmarks is None else landmarks
            )
            self.whitening = kernel.compute_whitening(self.landmarks)
        self._build_primal(data)

    def _build_trend(self, inputs: Array) -> Array:
        return np.column_stack([np.ones(len(inputs)), inputs[:, : self.n_unpenalized]])

    def _solve_trend(self, gram: Array, right_side: Array) -> Array:
        return np.linalg.inv(gram + 1e-9 * self.total_weight * np.eye(len(gram))) @ right_side

    def _build_dual(self, data: WeightedData) -> None:
        self.sqrt_weights = np.sqrt(data.weights)[:, None]
        self.trend = self._build_trend(data.inputs) * self.sqrt_weights
        targets = data.targets * self.sqrt_weights
        gram = self.kernel(data.inputs, self.landmarks)
        if (data.weights != 1).any():
            gram *= self.sqrt_weights
            gram *= self.sqrt_weights.T
        self.trend_inverse = self._solve_trend(self.trend.T @ self.trend, self.trend.T)
        self.basis_trend = self.trend_inverse @ gram
        self.target_trend = self.trend_inverse @ targets
        # The trend is projected out on both sides, as one symmetric rank-2k update.
        update = self.basis_trend.T - self.trend @ (self.basis_trend @ self.trend_inverse.T) / 2
        self.matrix = blas.dsyr2k(
            -1.0, self.trend, update, 1.0, gram.T, lower=True, overwrite_c=True
        )
        self.right_side = targets - self.trend @ self.target_trend

    def _build_primal(self, data: WeightedData) -> None:
        def compute_block_gram(rows: slice) -> Array:
            inputs = data.inputs[rows]
            basis = inputs[:, self.n_unpenalized :]
            if not self.is_on_inputs:
                basis = self.kernel(inputs, self.landmarks) @ self.whitening
            columns = np.hstack([self._build_trend(inputs), basis, data.targets[rows]])
            columns *= np.sqrt(data.weights[rows])[:, None]
            return columns.T @ columns

        blocks = split_range(len(data), _GRAM_BLOCK_ROWS)
        gram = np.sum(map_in_threads(compute_block_gram, blocks), axis=0)
        n_trend = 1 + self.n_unpenalized
        n_targets = data.targets.shape[1]
        trend_coefficients = self._solve_trend(gram[:n_trend, :n_trend], gram[:n_trend, n_trend:])
        residual_gram = gram[n_trend:, n_trend:] - gram[n_trend:, :n_trend] @ trend_coefficients
        self.basis_trend = trend_coefficients[:, :-n_targets]
        self.target_trend = trend_coefficients[:, -n_targets:]
        self.matrix = residual_gram[:-n_targets, :-n_targets]
        self.right_side = residual_gram[:-n_targets, -n_targets:]
        self.target_sums_of_squares = residual_gram.diagonal()[-n_targets:]

    @cached_attribute
    def deviances(self) -> Array:
        r"""Minus twice the restricted log likelihood, by ridge of `RIDGE_GRID` and by target.

        With the noise variance profiled out, and k columns in the trend, it is

        .. math:: (n - k) \log(y' (I + K / \lambda)^{-1} y) + \log\det(I + K / \lambda).
        """
        forms, log_determinants = _solve_ridge_path(self.matrix, self.right_side, RIDGE_GRID)
        if self.is_dual:
            squares = forms * RIDGE_GRID[:, None]
        else:
            squares = self.target_sums_of_squares - forms
        degrees_of_freedom = max(self.total_weight - 1 - self.n_unpenalized, 1)
        log_squares = np.log(squares.clip(min=1e-14 * self.total_weight))
        return degrees_of_freedom * log_squares + log_determinants[:, None]

    def select_ridges(self, is_shared: bool = False) -> tuple[Array, float]:
        """Return the REML ridge of each target, or one shared by all, and the deviance there."""
        deviances = self.deviances.sum(axis=1, keepdims=True) if is_shared else self.deviances
        indices = np.broadcast_to(deviances.argmin(axis=0), self.deviances.shape[1])
        return RIDGE_GRID[indices], float(deviances.min(axis=0).sum())

    def solve(self, ridges: Array) -> KernelExpansion:
        """Return the fit with `ridges`, one for each target."""
        solution = np.zeros_like(self.right_side)
        for ridge in set(ridges.tolist()) if len(solution) else ():
            matrix = self.matrix.copy("F")
            np.einsum("ii->i", matrix)[:] += ridge
            columns = ridges == ridge
            _, values, status = lapack.dposv(matrix, self.right_side[:, columns], True, True)
            solution[:, columns] = 0 if status else values  # The kernel is only rounding error.
        if self.is_dual:  # A small ridge magnifies the rounding error along the trend.
            solution -= self.trend @ (self.trend_inverse @ solution)
        trend = self.target_trend - self.basis_trend @ solution
        if self.is_on_inputs:
            return KernelExpansion.from_linear(trend[0], np.vstack([trend[1:], solution]))
        duals = self.sqrt_weights * solution if self.is_dual else self.whitening @ solution
        if self.kernel.shape == "linear":
            return KernelExpansion.from_linear(trend[0], self.landmarks.T @ duals)
        slopes = trend[1:]
        if not self.n_unpenalized:
            slopes = np.zeros((self.landmarks.shape[1], len(ridges)))
        return KernelExpansion(trend[0], slopes, self.kernel, self.landmarks, duals)


def _solve_ridge_path(matrix: Array, right_side: Array, ridges: Array) -> tuple[Array, Array]:
    """Return ``b' (matrix + r I)^-1 b`` by ridge r and column b, and ``log det(I + matrix / r)``.

    One reduction to tridiagonal form serves every ridge, in a fifth of the time of an
    eigendecomposition.
    """
    size = len(matrix)
    if not size:
        return np.zeros((len(ridges), right_side.shape[1])), np.zeros(len(ridges))
    rotated = right_side.copy()
    diagonal = matrix.diagonal()
    subdiagonal = np.zeros(size)
    if size > 1:
        reflectors, diagonal, subdiagonal[:-1], factors, _ = lapack.dsytrd(
            matrix, lower=True, lwork=32 * size
        )
        rotated[1:] = lapack.dormqr(
            "L", "T", reflectors[1:, :-1], factors, right_side[1:], right_side.shape[1]
        )[0]
    # The systems of all the ridges are the diagonal blocks of one tridiagonal matrix.
    diagonals = (diagonal + ridges[:, None]).ravel()
    subdiagonals = np.tile(subdiagonal, len(ridges))[:-1]
    rotated = np.tile(rotated, (len(ridges), 1))
    pivots, _, solution, status = lapack.dptsv(diagonals, subdiagonals, rotated)
    if status:  # The smallest ridge is below the matrix's rounding error.
        forms, log_determinants = _solve_ridge_path(matrix, right_side, ridges[1:])
        return np.vstack([forms[:1], forms]), np.append(np.inf, log_determinants)
    forms = (solution * rotated).reshape(len(ridges), size, -1).sum(axis=1)
    return forms, np.log(pivots.reshape(-1, size) / ridges[:, None]).sum(axis=1)
