"""Takhanov's original problem: approximate a given function by one of a few indices."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from scipy.stats import qmc

from fsfir.fourier.alternating import INPUT_DEVIATION, AlternatingScheme
from fsfir.fourier.network import Network, RidgeFunction, WeightedData
from fsfir.fourier.profiled import NetworkFit, fit_profiled
from fsfir.fourier.search import RidgeSolver, require_scheme, select_best_fit
from fsfir.utils.arrays import Array, Seed, compute_peak_signs, make_generator
from fsfir.utils.parallel import limit_threads
from fsfir.utils.validation import as_real_matrix, require_finite, require_integer

TEST_POINT_COUNT = 4096
MAX_RESTARTS = 3  # Cost limit: seeds tried while the error stays above the stopping threshold.
MAX_RELATIVE_ERROR_TO_STOP = 0.3  # below this, a better subspace is unlikely and restarts end
REFINEMENT_STEPS = 45  # more than for curves: the values are noise-free
FINITE_PENALTY_STEPS = 300


class _SchemeDefaults(NamedTuple):
    penalty: float
    n_points: int
    n_units: int


# K and M of "alternating" are those of Takhanov's section 5.3.
SCHEME_DEFAULTS = {
    "alternating": _SchemeDefaults(penalty=0.1, n_points=1000, n_units=200),
    "profiled": _SchemeDefaults(penalty=np.inf, n_points=4096, n_units=32),
}


@dataclass(frozen=True)
class RidgeApproximation:
    """The result of `approximate_ridge`: f(x) is close to ``predict(x)``.

    Attributes
    ----------
    basis : ndarray of shape (n_inputs, n_directions)
        Orthonormal columns, by descending mean squared gradient.
    projector : ndarray of shape (n_inputs, n_inputs)
        ``basis @ basis.T``. `predict` depends on x only through ``projector @ x``.
    penalty : float
        Takhanov's R: the fitted network's mean squared gradient outside the subspace, in the
        coordinates where the inputs are N(0, I/2). It is zero at an infinite lambda.
    history : ndarray
        The objective, in units of the variance of f: after each round of Algorithm 3, or after
        each step of the profiled scheme's last stage.
    converged : bool
        Whether the last rounds or steps left the subspace unchanged.
    error : float
        The mean squared error of `predict` on independent test points, summed over the values of f.
    relative_error : float
        `error` as a proportion of the variance of f.
    """

    basis: Array
    penalty: float
    history: Array = field(repr=False)
    converged: bool
    error: float
    relative_error: float
    _predictor: "_Predictor" = field(repr=False)

    @property
    def projector(self) -> Array:
        return self.basis @ self.basis.T

    def predict(self, X: ArrayLike) -> Array:
        """Evaluate g(Px) at each row of the (k, n_inputs) array `X`; shaped like f's result."""
        inputs = as_real_matrix(X, "X")
        if inputs.shape[1] != len(self.basis):
            raise ValueError(f"X must have shape (k, {len(self.basis)}), not {np.shape(X)}.")
        require_finite(inputs, "X")
        return self._predictor(inputs)


@dataclass(frozen=True)
class _Predictor:
    """A ridge function on standardized values, in the caller's units."""

    function: RidgeFunction
    mean: Array
    center: Array
    scale: float

    def __call__(self, inputs: Array) -> Array:
        values = self.scale * self.function(inputs - self.mean)
        return values.reshape(len(inputs), *self.center.shape) + self.center


def approximate_ridge(
    f: Callable[[Array], ArrayLike],
    n_inputs: int,
    n_directions: int,
    *,
    scheme: str = "profiled",
    penalty: float | None = None,
    mean: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
    n_points: int | None = None,
    n_units: int | None = None,
    n_rounds: int = 200,
    n_probes: int = 10_000,
    gamma: float = np.inf,
    radius: float | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> RidgeApproximation:
    r"""Find a projector P and a function g with f(x) close to g(Px), for Gaussian x.

    Both schemes fit a network G with one hidden layer, and minimize

    .. math:: E|f(x) - G(x)|^2 + \lambda \, E|(I - P) \nabla G(x)|^2 .

    Parameters
    ----------
    f : callable
        Maps a (k, n_inputs) array to k values, or to k rows of values. It is called twice.
    n_inputs, n_directions : int
        The length of x, and the rank of P.
    scheme : {"profiled", "alternating"}
        ``"alternating"`` is Takhanov's Algorithm 3. ``"profiled"`` eliminates P, tries several
        subspaces, and is faster and more accurate.
    penalty : float, optional
        Lambda: by default 0.1 for ``"alternating"``, and infinite for ``"profiled"``.
    mean, covariance : array, optional
        The distribution of x; by default N(0, I/2). Either may be a single number, and the
        covariance a vector of variances.
    n_points : int, optional
        K, the values of f to fit: by default 1,000 for ``"alternating"``, else 4,096.
    n_units : int, optional
        M, the hidden units: by default 200 for ``"alternating"``, else 32.
    n_rounds, n_probes : int, default 200 and 10,000
        N and L of Algorithm 3: its rounds, and the points at which it takes gradients.
    gamma, radius : float
        The window ``sigmoid(gamma * (radius - |x|))`` of Algorithm 3, in the coordinates where
        x is N(0, I/2). By default it is the ball that contains 99% of the inputs.
    n_jobs : int, optional
        Threads; by default every core. The result does not depend on it.
    random_state : int, default 0
        Seeds the points and the starting values.

    Returns
    -------
    RidgeApproximation

    References
    ----------
    Takhanov, R. Fourier analysis perspective for sufficient dimension reduction problem.

    Examples
    --------
    >>> import numpy as np
    >>> from fsfir import approximate_ridge
    >>> ridge = approximate_ridge(lambda x: np.cos(3 * x[:, 0] + 4 * x[:, 2]), 3, 1, n_points=512)
    >>> ridge.basis.T.round(2) + 0
    array([[0.6, 0. , 0.8]])
    >>> ridge.relative_error < 0.01
    True
    """
    require_scheme(scheme)
    defaults = SCHEME_DEFAULTS[scheme]
    penalty = defaults.penalty if penalty is None else penalty
    n_points = defaults.n_points if n_points is None else n_points
    n_units = defaults.n_units if n_units is None else n_units
    require_integer(n_inputs, "n_inputs")
    require_integer(n_directions, "n_directions")
    require_integer(n_points, "n_points", 2 * n_inputs + 2)
    require_integer(n_units, "n_units")
    if n_directions > n_inputs:
        raise ValueError(f"n_directions ({n_directions}) cannot exceed n_inputs ({n_inputs}).")
    if not isinstance(penalty, Real) or not penalty > 0:
        raise ValueError(f"penalty must be a positive number, not {penalty!r}.")
    alternating = None
    if scheme == "alternating":
        alternating = AlternatingScheme(penalty, n_rounds, n_probes, gamma, radius)
    location, cholesky = _parse_gaussian(mean, covariance, n_inputs)

    rng = make_generator(random_state)
    inputs = _sample_normal_sobol(n_points, n_inputs, rng)
    values = _evaluate_function(f, location + inputs @ cholesky)
    center = values.mean(axis=0)
    centered = (values - center).reshape(n_points, -1)
    if not np.ptp(centered, axis=0).any():
        raise ValueError("f is constant on the sampled points, so it has no directions.")
    scale = float(np.sqrt((centered**2).mean()))
    data = WeightedData(inputs, centered / scale, np.ones(n_points))

    seed = int(rng.integers(2**31))
    with limit_threads(n_jobs):
        if alternating is None:
            solver = RidgeSolver(np.ones(n_inputs), n_units, seed=seed, max_steps=REFINEMENT_STEPS)
            result = _run_profiled_scheme(solver, data, n_directions, penalty)
        else:
            hidden = INPUT_DEVIATION * rng.standard_normal((n_inputs, n_units))
            start = Network.from_hidden_weights(hidden, centered.shape[1], rng)
            fit = alternating.fit(data, start, n_directions, rng)
            result = _project_network(fit, data, n_directions)
        axes = result.function.compute_gradient_eigenpairs(data)[1]

    basis = np.linalg.qr(np.linalg.solve(cholesky, axes))[0]
    basis *= compute_peak_signs(basis)
    function = replace(result.function, basis=np.linalg.solve(cholesky, result.function.basis))
    predictor = _Predictor(function, location, np.asarray(center), scale)
    test_inputs = location + rng.standard_normal((TEST_POINT_COUNT, n_inputs)) @ cholesky
    test_values = _evaluate_function(f, test_inputs)
    if test_values.shape[1:] != values.shape[1:]:
        raise ValueError(
            f"f returned rows of shape {values.shape[1:]}, then {test_values.shape[1:]}."
        )
    error = float(((test_values - predictor(test_inputs)) ** 2).mean(axis=0).sum())
    return RidgeApproximation(
        basis=basis,
        penalty=result.gradient_penalty * (scale / INPUT_DEVIATION) ** 2,
        history=np.array(result.history),
        converged=result.converged,
        error=error,
        relative_error=error / float(((test_values - center) ** 2).mean(axis=0).sum()),
        _predictor=predictor,
    )


class _SchemeResult(NamedTuple):
    function: RidgeFunction
    gradient_penalty: float  # the mean squared gradient outside the subspace
    history: list[float]
    converged: bool


def _run_profiled_scheme(
    solver: RidgeSolver, data: WeightedData, n_directions: int, penalty: float
) -> _SchemeResult:
    # Any prefix of a Sobol sequence has low discrepancy, so the search takes the first points.
    prefix = data.select_rows(slice(max(2048, 32 * data.inputs.shape[1])))
    fits = []
    for seed in range(solver.seed, solver.seed + MAX_RESTARTS):
        candidate = replace(solver, seed=seed).fit_from_gradient_axes(prefix, n_directions)
        fits.append(solver.refine_function(candidate.function, data))
        best = select_best_fit(fits)
        if best.log_gcv_error < np.log(MAX_RELATIVE_ERROR_TO_STOP):
            break
    if np.isinf(penalty):
        return _SchemeResult(best.function, 0.0, best.history, best.converged)
    # An exact ridge function can be a saddle point under a finite penalty, so it is perturbed.
    link = best.function.link
    start = replace(link, hidden=best.function.basis @ link.hidden)
    rng = np.random.default_rng(solver.seed)
    start = start.replace_parameters(rng.normal(start.to_vector(), 0.1))
    penalties = [penalty / INPUT_DEVIATION**2]
    fit = fit_profiled(data, start, n_directions, penalties, FINITE_PENALTY_STEPS)
    return _project_network(fit, data, n_directions)


def _project_network(fit: NetworkFit, data: WeightedData, n_directions: int) -> _SchemeResult:
    """Restrict the network to its leading gradient eigenvectors, and refit its output weights."""
    function = RidgeFunction.from_projection(fit.network, fit.eigenvectors[:, :n_directions])
    gradient_penalty = float(fit.eigenvalues[n_directions:].sum())
    return _SchemeResult(function.refit_outputs(data), gradient_penalty, fit.history, fit.converged)


def _parse_gaussian(
    mean: ArrayLike | None, covariance: ArrayLike | None, n: int
) -> tuple[Array, Array]:
    """Validate and return the mean and the upper Cholesky factor: x = mean + normal @ factor."""
    location = np.asarray(0.0 if mean is None else mean, dtype=float)
    matrix = np.asarray(INPUT_DEVIATION**2 if covariance is None else covariance, dtype=float)
    if location.shape not in ((), (n,)) or not np.isfinite(location).all():
        raise ValueError(f"mean must be a finite number, or {n} of them.")
    if matrix.shape not in ((), (n,), (n, n)) or not np.isfinite(matrix).all():
        raise ValueError(f"covariance must be a finite number, {n} of them, or {n} x {n}.")
    if matrix.ndim < 2:
        matrix = matrix * np.eye(n)
    if np.abs(matrix - matrix.T).max() > 1e-8 * np.abs(matrix).max():
        raise ValueError("covariance must be symmetric.")
    try:
        return location, np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        raise ValueError(
            "covariance must be positive definite. Omit the inputs that have zero variance."
        ) from None


def _sample_normal_sobol(n_points: int, n_inputs: int, rng: np.random.Generator) -> Array:
    """Draw standard normal points from a scrambled Sobol sequence."""
    uniform = qmc.Sobol(n_inputs, seed=rng).random_base2((int(n_points) - 1).bit_length())
    return ndtri(uniform[:n_points].clip(1e-10, 1 - 1e-10))


def _evaluate_function(f: Callable[[Array], ArrayLike], inputs: Array) -> Array:
    returned = f(inputs.copy())
    shape = np.shape(returned)
    if len(shape) not in (1, 2) or shape[0] != len(inputs):
        raise ValueError(
            f"f must return one value or one row for each row of its input: given shape "
            f"{inputs.shape}, it returned shape {shape}. For a function of a single point, "
            "pass lambda x: np.apply_along_axis(f, 1, x)."
        )
    values = as_real_matrix(returned, "The value of f")
    is_nonfinite = ~np.isfinite(values).all(axis=1)
    if is_nonfinite.any():
        raise ValueError(
            f"f returned NaN or infinity at {is_nonfinite.sum():,} of {len(inputs):,} points, "
            f"such as x = {inputs[is_nonfinite][0].round(3).tolist()}. It must be finite on the "
            "support of x: change f, or the mean and covariance."
        )
    return values.reshape(shape)
