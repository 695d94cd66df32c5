"""Starting values for the profiled scheme, its stages in sequence, and the choice among results.

These rules are specific to fsfir; see "The two schemes" in docs/fourier.md.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import combinations, islice
from operator import attrgetter

import numpy as np

from fsfir.fourier.network import (
    Network,
    RidgeFunction,
    WeightedData,
    compute_descending_eigenpairs,
)
from fsfir.fourier.profiled import fit_profiled
from fsfir.fourier.refinement import RidgeFit, refine_ridge_function
from fsfir.utils.arrays import Array, compute_column_means, compute_mean_product
from fsfir.utils.linalg import pad_rows
from fsfir.utils.parallel import limit_threads, map_in_threads

PENALTY_SCHEDULE = (0.01, 0.1, 1.0)  # a large initial penalty would freeze the starting subspace
MAX_SEARCH_ROWS = 4096  # enough to locate the optimum; all rows then refine it
MAX_STANDARDIZED_TARGET = 6.0  # for L-BFGS, whose loss is not robust
MAX_CANDIDATE_SUBSPACES = 10
MIN_ROWS_FOR_THREADS = 3500  # below this, threads only contend for the GIL
# Iteration limits, which trade time for accuracy.
LBFGS_STEPS_PER_PENALTY = 25
LBFGS_STEPS_FOR_LINK = 60
LBFGS_STEPS_UNPENALIZED = 150
WARM_START_STEPS = 12
FULL_SAMPLE_STEPS = 6


@dataclass(frozen=True)
class RidgeSolver:
    """Fits ridge functions to whitened inputs and standardized targets."""

    input_scales: Array  # the inputs' standard deviations before whitening
    n_units: int
    robust: bool = False  # whether to use Huber's loss
    seed: int = 0
    max_steps: int = 36  # of Levenberg-Marquardt
    tolerance: float = 0.1  # on the decrease of chi-square: far below its sampling error

    def initialize_networks(self, data: WeightedData, initial_basis: Array) -> list[Network]:
        """Return a network that varies along `initial_basis`, and one along moment directions."""
        rng = np.random.default_rng(self.seed)
        m, d = initial_basis.shape
        networks = []
        for axes in (initial_basis, estimate_moment_directions(data)[:, : d + 1]):
            aligned = axes @ rng.standard_normal((axes.shape[1], self.n_units))
            isotropic = rng.standard_normal((m, self.n_units))
            hidden = 0.7 * aligned / np.sqrt(axes.shape[1]) + 0.2 * isotropic / np.sqrt(m)
            networks.append(Network.from_hidden_weights(hidden, data.targets.shape[1], rng))
        return networks

    def fit_multistart(self, data: WeightedData, initial_basis: Array) -> RidgeFit:
        """Run both stages from both starts, on at most MAX_SEARCH_ROWS, and return the best."""
        subsample = data.subsample_rows(MAX_SEARCH_ROWS)
        d = initial_basis.shape[1]
        if self.n_units == 0:
            return self._fit_linear(subsample, d)
        clipped = self.clip_targets(subsample)

        def fit_from_network(start: Network) -> RidgeFit:
            fit = fit_profiled(clipped, start, d, PENALTY_SCHEDULE, LBFGS_STEPS_PER_PENALTY)
            function = RidgeFunction.from_projection(fit.network, fit.eigenvectors[:, :d])
            return self.refine_function(function, subsample)

        with limit_threads_by_size(subsample):
            starts = self.initialize_networks(clipped, initial_basis)
            return select_best_fit(map_in_threads(fit_from_network, starts))

    def _fit_linear(self, data: WeightedData, n_directions: int) -> RidgeFit:
        """Refine the reduced-rank least-squares fit, which needs no search."""
        slopes = compute_mean_product(data.inputs, self.clip_targets(data).targets, data.weights)
        basis = np.linalg.svd(slopes)[0][:, :n_directions]
        q = slopes.shape[1]
        link = Network(np.zeros((n_directions, 0)), np.zeros(0), np.zeros((0, q)), np.zeros(q))
        return self.refine_function(RidgeFunction(basis, link, basis.T @ slopes), data)

    def fit_from_basis(self, basis: Array, data: WeightedData) -> RidgeFit:
        """Fit a link on the orthonormal `basis`, then refine both for WARM_START_STEPS."""
        rng = np.random.default_rng(self.seed)
        d = basis.shape[1]
        q = data.targets.shape[1]
        start = Network.from_hidden_weights(1.5 * rng.standard_normal((d, self.n_units)), q, rng)
        projected = replace(self.clip_targets(data), inputs=data.inputs @ basis)
        link = fit_profiled(projected, start, d, [0.0], LBFGS_STEPS_FOR_LINK).network
        function = RidgeFunction(basis, link, np.zeros((d, q)))
        return self.refine_function(function, data, WARM_START_STEPS)

    def fit_from_function(self, function: RidgeFunction, data: WeightedData) -> RidgeFit:
        """Warm-start from a `function` of another number of inputs."""
        m = data.inputs.shape[1]
        start = replace(function, basis=pad_rows(function.basis[:m], m))
        return self.refine_function(start, data.subsample_rows(MAX_SEARCH_ROWS), WARM_START_STEPS)

    def fit_from_gradient_axes(self, data: WeightedData, n_directions: int) -> RidgeFit:
        """Try the subsets of the d + 2 leading gradient eigenvectors of an unpenalized network.

        A function far from any ridge function has several nearly equal local optima, and the best
        subspace need not be the one with the largest gradients.
        """
        rng = np.random.default_rng(self.seed)
        m = data.inputs.shape[1]
        hidden = rng.standard_normal((m, self.n_units)) / np.sqrt(m)
        start = Network.from_hidden_weights(hidden, data.targets.shape[1], rng)
        axes = fit_profiled(data, start, n_directions, [0.0], LBFGS_STEPS_UNPENALIZED).eigenvectors
        subsets = combinations(range(min(m, n_directions + 2)), n_directions)
        bases = [axes[:, subset] for subset in islice(subsets, MAX_CANDIDATE_SUBSPACES)]
        fits = map_in_threads(lambda basis: self.fit_from_basis(basis, data), bases)
        return select_best_fit(fits)

    def refine_on_all_rows(self, fit: RidgeFit, data: WeightedData) -> RidgeFit:
        """Take FULL_SAMPLE_STEPS more steps, if `fit` used only a subsample of `data`."""
        if len(data) <= MAX_SEARCH_ROWS:
            return fit
        return self.refine_function(fit.function, data, FULL_SAMPLE_STEPS)

    def refine_function(
        self, function: RidgeFunction, data: WeightedData, max_steps: int | None = None
    ) -> RidgeFit:
        """Run `refine_ridge_function` with this solver's options."""
        input_scales = self.input_scales[: len(function.basis)]
        return refine_ridge_function(
            function, data, input_scales, max_steps or self.max_steps, self.robust, self.tolerance
        )

    def clip_targets(self, data: WeightedData) -> WeightedData:
        """Winsorize the targets if the fit is robust, to bound the influence of outliers."""
        if not self.robust:
            return data
        limit = MAX_STANDARDIZED_TARGET
        return replace(data, targets=data.targets.clip(-limit, limit))


def limit_threads_by_size(data: WeightedData) -> AbstractContextManager[None]:
    return limit_threads(1 if len(data) < MIN_ROWS_FOR_THREADS else None)


def require_scheme(scheme: str) -> None:
    if scheme not in ("profiled", "alternating"):
        raise ValueError(f"scheme must be 'profiled' or 'alternating', not {scheme!r}.")


def select_best_fit(fits: list[RidgeFit]) -> RidgeFit:
    return min(fits, key=attrgetter("log_gcv_error"))


def estimate_moment_directions(data: WeightedData) -> Array:
    r"""Return the eigenvectors of :math:`b b' + \sum_k H_k^2`, by descending eigenvalue.

    For standard normal inputs z, Stein's lemma makes :math:`b = E[z y']` the mean gradient and
    :math:`H_k = E[r_k z z']` the mean Hessian. r is the residual of the linear fit, compressed by
    arcsinh for robustness and centered.

    References
    ----------
    Li, K.-C. (1992). On principal Hessian directions for data visualization and dimension
    reduction: another application of Stein's lemma. Journal of the American Statistical
    Association 87, 1025-1039.
    """
    inputs = data.inputs
    slopes = compute_mean_product(inputs, data.targets, data.weights)
    residuals = np.arcsinh(2 * (data.targets - inputs @ slopes)) / 2
    residuals -= compute_column_means(residuals, data.weights)
    hessians = [
        compute_mean_product(inputs * column[:, None], inputs, data.weights)
        for column in residuals.T
    ]
    matrix = slopes @ slopes.T + sum(hessian @ hessian for hessian in hessians)
    return compute_descending_eigenpairs(matrix)[1]
