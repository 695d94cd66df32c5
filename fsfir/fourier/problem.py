"""FPCA scores and a response as a regression problem for the network, and its solution."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fsfir.core.scores import Scores
from fsfir.fourier.alternating import AlternatingScheme
from fsfir.fourier.network import Network, RidgeFunction, WeightedData
from fsfir.fourier.search import MAX_SEARCH_ROWS, RidgeSolver
from fsfir.fourier.targets import ResponseScaler, compute_target_projection
from fsfir.inputs.responses import Response
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.operators.dispatch import build_distances
from fsfir.utils.arrays import Array, Seed, make_generator
from fsfir.utils.parallel import map_in_threads


@dataclass(frozen=True)
class NetworkLink:
    """The regression function fitted along with the directions: from scores to the response."""

    function: RidgeFunction
    expansion: Array  # maps the network's targets to the response's columns
    center: Array

    def __call__(self, scores: Array) -> Array:
        return self.function(scores[:, : len(self.function.basis)]) @ self.expansion + self.center


@dataclass(frozen=True, eq=False)
class NetworkSolution:
    coefficients: Array  # (m, d), on the unwhitened scores
    eigenvalues: Array  # (m,), of the gradient's second-moment matrix
    link: NetworkLink
    converged: bool


@dataclass(frozen=True, eq=False)
class NetworkProblem:
    """Whitened scores and standardized targets, in canonical row order, with their solver."""

    data: WeightedData
    sampling_design: SamplingDesign
    solver: RidgeSolver
    expansion: Array  # response = targets @ expansion + response_center
    response_center: Array

    @classmethod
    def from_scores(cls, scores: Scores, n_units: int | None, random_state: Seed) -> Self:
        response = scores.response
        # The weights sum to the effective sample size, which the evidence updates take as n.
        weights = scores.row_weights * (scores.effective_sample_size / scores.row_weights.sum())
        scaler = ResponseScaler.fit(response, weights)
        data = WeightedData(scores.whiten_scores(), scaler.transform(response), weights)
        offset, axes = compute_target_projection(data, response.classes is not None)
        data, rows = replace(data, targets=(data.targets - offset) @ axes).canonicalize_rows()
        if n_units is None:
            n_units = select_unit_count(scores.effective_sample_size)
        seed = int(make_generator(random_state).integers(2**31))
        return cls(
            data,
            scores.sampling_design.select_rows(rows),
            RidgeSolver(np.sqrt(scores.variances), n_units, scaler.robust, seed),
            np.linalg.pinv(axes) * scaler.scale,
            scaler.inverse_transform(offset),
        )

    def solve_profiled(self, initial_basis: Array) -> NetworkSolution:
        """Run the profiled scheme, at the m and d of the whitened `initial_basis`."""
        data = self.data.truncate_inputs(len(initial_basis))
        fit = self.solver.refine_on_all_rows(self.solver.fit_multistart(data, initial_basis), data)
        return self._build_solution(fit.function, fit.converged)

    def solve_from_coefficients(self, coefficients: Array) -> NetworkSolution:
        """Warm-start from the `coefficients` of a fit to nearly the same data."""
        m = len(coefficients)
        data = self.data.truncate_inputs(m)
        basis = np.linalg.qr(coefficients * self.solver.input_scales[:m, None])[0]
        fit = self.solver.fit_from_basis(basis, data.subsample_rows(MAX_SEARCH_ROWS))
        return self._build_solution(self.solver.refine_on_all_rows(fit, data).function, True)

    def solve_alternating(self, initial_basis: Array, scheme: AlternatingScheme) -> NetworkSolution:
        """Run Algorithm 3 from both starts, and return the result of least squared error."""
        m, d = initial_basis.shape
        data = self.solver.clip_targets(self.data.truncate_inputs(m))

        def fit_from_network(start: Network) -> tuple[float, NetworkSolution]:
            fit = scheme.fit(data, start, d, np.random.default_rng(self.solver.seed))
            function = RidgeFunction.from_projection(fit.network, fit.eigenvectors[:, :d])
            function = function.refit_outputs(data)
            error = float((data.weights @ (data.targets - function(data.inputs)) ** 2).sum())
            return error, self._build_solution(function, fit.converged, fit.eigenvalues[d:])

        starts = self.solver.initialize_networks(data, initial_basis)
        return min(map_in_threads(fit_from_network, starts), key=lambda result: result[0])[1]

    def _build_solution(
        self, function: RidgeFunction, converged: bool, trailing_eigenvalues: Array | float = 0.0
    ) -> NetworkSolution:
        """Rotate the basis to the gradient's eigenvectors, and undo the whitening."""
        m, d = function.basis.shape
        scales = self.solver.input_scales[:m, None]
        eigenvalues = np.empty(m)
        eigenvalues[:d], axes = function.compute_gradient_eigenpairs(self.data.truncate_inputs(m))
        eigenvalues[d:] = trailing_eigenvalues
        unwhitened = replace(function, basis=function.basis / scales)
        link = NetworkLink(unwhitened, self.expansion, self.response_center)
        return NetworkSolution(axes / scales, eigenvalues, link, converged)


def select_unit_count(sample_size: float) -> int:
    """Return the default number of hidden units. Larger samples resolve finer links."""
    if sample_size < 300:
        return 8
    return 12 if sample_size < 3000 else 16


def compute_start_matrix(data: WeightedData) -> Array:
    """Compute FSFIR's matrix, on at most MAX_SEARCH_ROWS rows."""
    subsample = data.subsample_rows(MAX_SEARCH_ROWS)
    response = Response("numeric", subsample.targets, []).transform_robustly(subsample.weights)
    inputs = np.ascontiguousarray(subsample.inputs)
    return build_distances(response.values).compute_matrix(inputs, subsample.weights)


def extract_start_basis(start_matrix: Array, truncation: int, n_directions: int) -> Array:
    """Return FSFIR's whitened directions: the top eigenvectors of a leading block."""
    return np.linalg.eigh(start_matrix[:truncation, :truncation])[1][:, -n_directions:]
