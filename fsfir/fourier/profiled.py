r"""The profiled scheme: the projector is profiled out, and the penalty is raised in stages.

For a network G, let S be the mean of ``outer(grad G, grad G)`` over the inputs. The best projector
of rank d leaves the eigenvalues mu of S past the d-th, so the objective is

.. math:: \mathrm{mean}\, |y - G(x)|^2 + \lambda \sum_{j > d} \mu_j + a (\|W\|^2 + \|C\|^2)

for hidden weights W and output weights C. With s the hidden units' derivatives,
``S = W ((s's / n) * (C C')) W'``, so no gradient is formed. _ext/network.pyx evaluates it.

This scheme is specific to fsfir; see "The two schemes" in docs/fourier.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from scipy.optimize import OptimizeResult, minimize

from fsfir._network import ProfiledObjective
from fsfir.fourier.network import Network, WeightedData, compute_descending_eigenpairs
from fsfir.utils.arrays import Array

# The weight decay a is a prior's precision over n, with a lower bound that keeps weights finite.
WEIGHT_PRIOR_PRECISION = 0.1
MIN_WEIGHT_DECAY = 1e-4
CONVERGENCE_TOLERANCE = 1e-3  # on the objective's decrease over the last CONVERGENCE_STEPS
CONVERGENCE_STEPS = 10


@dataclass(frozen=True)
class NetworkFit:
    """A fitted network, and the eigenpairs of its gradient's second moments, largest first."""

    network: Network
    eigenvalues: Array
    eigenvectors: Array
    history: list[float]  # the objective after each step or round
    converged: bool


def minimize_lbfgs(
    objective: Callable[[Array], tuple[float, Array]], start: Array, max_steps: int
) -> tuple[Array, list[float]]:
    """Minimize an `objective` that also returns its gradient; return each step's value too."""
    history: list[float] = []

    def record_value(intermediate_result: OptimizeResult) -> None:
        history.append(float(intermediate_result.fun))

    options = {"maxiter": max_steps, "maxfun": 2 * max_steps, "ftol": 0.0, "gtol": 1e-7}
    result = minimize(
        objective, start, jac=True, method="L-BFGS-B", callback=record_value, options=options
    )
    return result.x, history or [float(result.fun)]


def fit_profiled(
    data: WeightedData,
    start: Network,
    n_directions: int,
    penalties: Sequence[float],
    max_steps: int,
) -> NetworkFit:
    """Minimize the profiled objective at each of `penalties`, warm-started from the previous."""
    decay = max(MIN_WEIGHT_DECAY, WEIGHT_PRIOR_PRECISION / data.weights.sum())
    objective = ProfiledObjective(
        data.inputs, data.targets, data.weights, len(start.biases), n_directions, decay
    )
    parameters = start.to_vector()
    history = []
    for penalty in penalties:
        parameters, values = minimize_lbfgs(
            partial(objective, penalty=penalty), parameters, max_steps
        )
        history += values
    converged = values[-CONVERGENCE_STEPS:][0] - values[-1] < CONVERGENCE_TOLERANCE
    eigenpairs = compute_descending_eigenpairs(objective.compute_gradient_moments(parameters))
    return NetworkFit(start.replace_parameters(parameters), *eigenpairs, history, converged)
