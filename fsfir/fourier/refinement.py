"""The limit of an infinite penalty: fit ``g(B'x)`` itself, by Levenberg-Marquardt.

The Gauss-Newton matrix that gives the step also gives the effective number of parameters. From it,
MacKay's evidence updates set the noise variances and the weight decays, so nothing is left to
tune, and noisy data shrink the link to a linear one.

This stage is specific to fsfir; see "The two schemes" in docs/fourier.md.
"""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from scipy.linalg import lapack

from fsfir._network import RidgeKernel
from fsfir.fourier.network import RidgeFunction, WeightedData, is_same_subspace
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import map_in_threads, split_range

# The prior variance of a row of the basis is one of these powers of its input's scale.
# 0 treats whitened inputs alike, 2 is ridge regression, and more favors smooth directions.
PRIOR_POWERS = np.linspace(0.0, 8.0, 65)
MAX_LOG_DECAY_RATIO = 25.0  # numerical: keeps the normal equations within double precision
STEPS_PER_EVIDENCE_UPDATE = 3
MAX_DAMPING_INCREASES = 20
MIN_NOISE_VARIANCE = 1e-8  # of a standardized target: bounds the precision of an exact fit
HUBER_THRESHOLD = 3.0  # noise standard deviations: exceeded by 0.3% of normal residuals
ROBUST_SCALE_ITERATIONS = 8
MIN_ROWS_PER_TASK = 2048
MAX_TASKS = 16  # bounds the memory of the partial sums


@dataclass(frozen=True)
class RidgeFit:
    """A fitted ridge function, and the log of its generalized cross-validation error."""

    function: RidgeFunction
    log_gcv_error: float
    history: list[float]  # the mean squared error after each step
    converged: bool


def refine_ridge_function(
    function: RidgeFunction,
    data: WeightedData,
    input_scales: Array,
    max_steps: int,
    robust: bool,
    tolerance: float,
) -> RidgeFit:
    r"""Minimize the penalized chi-square over all the parameters theta of `function`.

    .. math:: \sum_{i,k} w_i (y_{ik} - f_k(x_i))^2 / \sigma_k^2 + \sum_j a_j \theta_j^2

    Parameters
    ----------
    function, data
        The starting value, and the data.
    input_scales : ndarray of shape (m,)
        The inputs' standard deviations before whitening, which shape the weight decays a.
    max_steps : int
    robust : bool
        Use Huber's loss, by iteratively reweighted least squares.
    tolerance : float
        Stop when chi-square decreases by less between two evidence updates.
    """
    optimizer = _LevenbergMarquardt(function, data, input_scales, robust)
    history: list[float] = []
    is_stationary = False
    previous_parameters = optimizer.parameters
    while len(history) < max_steps and not is_stationary:
        previous_parameters = optimizer.parameters
        previous_error = optimizer.log_gcv_error
        decrease = 0.0
        for _ in range(min(STEPS_PER_EVIDENCE_UPDATE, max_steps - len(history))):
            decrease += optimizer.take_step()
            history.append(optimizer.compute_mean_squared_error())
        optimizer.update_hyperparameters()
        error_change = optimizer.total_weight * abs(optimizer.log_gcv_error - previous_error)
        is_stationary = max(decrease, error_change) < tolerance
    function = function.replace_parameters(optimizer.parameters)
    previous_basis = function.replace_parameters(previous_parameters).basis
    converged = is_stationary or is_same_subspace(previous_basis, function.basis)
    return RidgeFit(function, optimizer.log_gcv_error, history, converged)


class _LevenbergMarquardt:
    """The state of the optimization: parameters, damping, noise variances and weight decays."""

    def __init__(
        self, function: RidgeFunction, data: WeightedData, input_scales: Array, robust: bool
    ) -> None:
        self.kernel = function.kernel
        self.data = data.convert_arrays(np.float64)
        self.robust = robust
        self.total_weight = float(data.weights.sum())
        self.parameters = function.to_vector()
        # Each parameter's index in the vector, arranged as the function is.
        self.indices = function.replace_parameters(np.arange(len(self.parameters)))
        self.log_decay_shapes = compute_log_decay_shapes(input_scales)
        self.squared_residuals = self._compute_squared_residuals(self.parameters)
        mean_squares = data.weights @ self.squared_residuals / self.total_weight
        self.noise_variances = np.maximum(mean_squares, MIN_NOISE_VARIANCE)
        self.damping = 1.0
        # The scale of the hidden layer is confounded with that of the basis, so its decays are
        # fixed. Only those of the basis and the output weights are estimated.
        self.decays = np.ones(len(self.parameters))
        self.decays[self.indices.link.hidden] = function.basis.shape[1]
        self.decays[self.indices.link.biases] = 0.5
        self.decays[self.indices.link.intercept] = 0.01
        self._update_noise(effective_df=0.0)

    def take_step(self) -> float:
        r"""Take one damped Gauss-Newton step, and return the decrease of the objective.

        .. math:: (J'WJ + A + \mu I) \, \delta = J'Wr - A \theta

        With rho the ratio of the actual to the predicted decrease, Nielsen's rule multiplies the
        damping mu by ``max(1/3, 1 - (2 rho - 1)**3)``. A rejected step multiplies it by 4.
        """
        self.hessian, descent = compute_normal_equations(
            self.kernel, self.parameters, self.reweighted_data, 1 / self.noise_variances
        )
        objective = self._compute_objective(self.squared_residuals, self.parameters)
        descent -= self.decays * self.parameters
        for _ in range(MAX_DAMPING_INCREASES):
            matrix = self.hessian + np.diag(self.decays + self.damping)
            _, step, failed = lapack.dposv(matrix.T, descent, lower=True, overwrite_a=True)
            parameters = self.parameters + step
            squared_residuals = self._compute_squared_residuals(parameters)
            decrease = objective - self._compute_objective(squared_residuals, parameters)
            if decrease > 0 and not failed:
                self.parameters = parameters
                self.squared_residuals = squared_residuals
                gain_ratio = decrease / (step @ (descent + self.damping * step))
                self.damping *= max(1 / 3, 1 - (2 * gain_ratio - 1) ** 3)
                return decrease
            self.damping *= 4
        self.damping = 1.0
        return 0.0

    def update_hyperparameters(self) -> None:
        r"""Apply MacKay's fixed-point update of the marginal likelihood.

        .. math:: \gamma_j = 1 - a_j [(J'WJ + A)^{-1}]_{jj}, \qquad
            a \leftarrow \sum_j \gamma_j / \sum_j \theta_j^2

        gamma_j is the effective degrees of freedom of parameter j, and the sums are over a group
        that shares one decay. Small constants in both sums act as a weak hyperprior.
        """
        jitter = 1e-13 * self.hessian.diagonal().max()  # keeps an exact fit positive definite
        cholesky = lapack.dpotrf(self.hessian + np.diag(self.decays + jitter), lower=True)[0]
        inverse = lapack.dtrtri(cholesky, lower=True)[0]
        df = (1 - (self.decays + jitter) * (inverse * inverse).sum(axis=0)).clip(0, 1)
        squares = self.parameters**2
        basis = self.indices.basis
        outputs = self.indices.link.outputs
        self.decays[basis] = estimate_row_decays(
            squares[basis].sum(axis=1), df[basis].sum(axis=1), self.log_decay_shapes
        )[:, None]
        self.decays[outputs] = (df[outputs].sum() + 0.1) / (squares[outputs].sum() + 1e-4)
        self._update_noise(float(df.sum()))

    def _update_noise(self, effective_df: float) -> None:
        r"""Update the noise variances, Huber's weights and the cross-validation error.

        With nu = n - effective_df / q residual degrees of freedom, and threshold c,

        .. math:: \sigma^2 = \sum_i w_i \min(r_i^2, c^2 \sigma^2) / \nu, \qquad
            \mathrm{GCV} = n \sigma^2 / \nu.
        """
        weights = self.data.weights
        residual_df = max(self.total_weight - effective_df / len(self.noise_variances), 1.0)
        for _ in range(ROBUST_SCALE_ITERATIONS if self.robust else 1):
            limits = HUBER_THRESHOLD**2 * self.noise_variances if self.robust else np.inf
            sums = weights @ np.minimum(self.squared_residuals, limits)
            self.noise_variances = np.maximum(sums / residual_df, MIN_NOISE_VARIANCE)
        self.reweighted_data = self.data
        if self.robust:
            z_scores = np.sqrt((self.squared_residuals / self.noise_variances).max(axis=1))
            huber_weights = weights / np.maximum(z_scores / HUBER_THRESHOLD, 1)
            self.reweighted_data = replace(self.data, weights=huber_weights)
        gcv_errors = self.noise_variances * self.total_weight / residual_df
        self.log_gcv_error = float(np.log(gcv_errors).mean())

    def compute_mean_squared_error(self) -> float:
        return float(self.data.weights @ self.squared_residuals.mean(axis=1)) / self.total_weight

    def _compute_squared_residuals(self, parameters: Array) -> Array:
        return (self.data.targets - self.kernel.compute_values(parameters, self.data.inputs)) ** 2

    def _compute_objective(self, squared_residuals: Array, parameters: Array) -> float:
        chi_squares = self.reweighted_data.weights @ squared_residuals / self.noise_variances
        return float(chi_squares.sum() + self.decays @ parameters**2)


def compute_normal_equations(
    kernel: RidgeKernel, parameters: Array, data: WeightedData, precisions: Array
) -> tuple[Array, Array]:
    """Compute ``J'WJ`` and ``J'Wr``, on threads if there are many rows."""

    def compute_partial_sums(rows: slice) -> Array:
        return kernel.compute_normal_equations(
            parameters, data.inputs[rows], data.targets[rows], data.weights[rows], precisions
        )

    if len(data) <= MIN_ROWS_PER_TASK:
        equations = compute_partial_sums(slice(None))
    else:
        tasks = split_range(len(data), max(MIN_ROWS_PER_TASK, ceil(len(data) / MAX_TASKS)))
        equations = np.sum(map_in_threads(compute_partial_sums, tasks), axis=0)
    return equations[:-1], equations[-1]


def compute_log_decay_shapes(input_scales: Array) -> Array:
    """Compute ``power * log(largest scale / scale)`` for each of PRIOR_POWERS and each input."""
    # Rounded, for the invariance that `WeightedData.canonicalize_rows` gives.
    log_ratios = np.log(input_scales.max() / input_scales).round(6)
    return np.minimum(PRIOR_POWERS[:, None] * log_ratios, MAX_LOG_DECAY_RATIO)


def estimate_row_decays(squared_norms: Array, effective_df: Array, log_shapes: Array) -> Array:
    r"""Estimate the decays :math:`a_j = c\, h_j` of the basis's rows, over c and the shapes h.

    They maximize :math:`\sum_j \gamma_j \log a_j - a_j \|b_j\|^2`, the approximate log marginal
    likelihood, plus a unit-exponential hyperprior's :math:`\log c - c`.
    """
    total_df = effective_df.sum() + 1.0
    shapes = np.exp(log_shapes)
    scales = total_df / (shapes @ squared_norms + 1.0)
    best = np.argmax(total_df * np.log(scales) + log_shapes @ effective_df)
    return scales[best] * shapes[best]
