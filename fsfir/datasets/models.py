"""Simulated curves and responses whose true directions are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from skfda import FDataGrid
from sklearn.utils import Bunch

from fsfir.curves.containers import CurvesLike
from fsfir.datasets.planted import SHAPES, Link, simulate_from_curves
from fsfir.utils.arrays import Array, Seed, make_generator
from fsfir.utils.validation import require_integer

TERMS = np.arange(1, 101)  # Tian, Yu and Chen truncate the Karhunen-Loeve expansion at 100
GAMMA_SHAPE = 8  # of non-Gaussian scores: skewness 0.71


@dataclass(frozen=True)
class CurveProcess:
    """Curves as a sum of 100 orthonormal functions with uncorrelated scores."""

    deviations: Array
    functions: Callable[[Array], Array]


@dataclass(frozen=True)
class SimulationModel:
    process: CurveProcess
    directions: Array  # coefficients on the process's functions, one column per direction
    link: Callable[[Array, Array], Array]  # (indices, noise) -> response
    noise_variance: float


def _evaluate_cosine_basis(grid: Array) -> Array:
    return np.sqrt(np.minimum(TERMS, 2))[:, None] * np.cos(np.pi * np.outer(TERMS - 1, grid))


def _evaluate_sine_basis(grid: Array) -> Array:
    return np.sqrt(2) * np.sin(np.pi * np.outer(TERMS - 0.5, grid))


COSINE_PROCESS = CurveProcess(TERMS**-0.55, _evaluate_cosine_basis)
BROWNIAN = CurveProcess(1 / (np.pi * (TERMS - 0.5)), _evaluate_sine_basis)


def _compute_m1_direction() -> Array:
    """Compute the direction of example 1 of Tian, Yu and Chen."""
    coefficients = np.where(TERMS == 1, 0.3, 4 * (-1.0) ** TERMS / TERMS**2)
    return (coefficients / np.linalg.norm(coefficients))[:, None]


def _compute_mixed_directions() -> Array:
    """Compute two directions that load on every eigenfunction, with white indices."""
    first = np.where(TERMS <= 3, 1.0, (3 / TERMS) ** 3)
    second = (-1.0) ** TERMS * np.where(TERMS <= 4, 1.0, (4 / TERMS) ** 3)
    deviations = COSINE_PROCESS.deviations[:, None]
    axes, triangle = np.linalg.qr(np.column_stack([first, second]) * deviations)
    return axes * np.sign(np.diag(triangle)) / deviations


_EIGENFUNCTIONS = np.eye(len(TERMS))
_MIXED = _compute_mixed_directions()

MODELS = {
    "M1": SimulationModel(COSINE_PROCESS, _compute_m1_direction(), lambda u, e: u[0] + e[0], 0.25),
    "M2": SimulationModel(
        BROWNIAN, _EIGENFUNCTIONS[:, 1:3], lambda u, e: u[0] + 100 * u[1] ** 3 + e[0], 0.25
    ),
    "M3": SimulationModel(
        BROWNIAN, _EIGENFUNCTIONS[:, 1:2], lambda u, e: np.exp(u[0]) + e[0], 0.25
    ),
    "ratio": SimulationModel(
        COSINE_PROCESS, _MIXED, lambda u, e: u[0] / (0.5 + (u[1] + 1.5) ** 2) + e[0], 0.04
    ),
    "variance": SimulationModel(
        COSINE_PROCESS, _MIXED, lambda u, e: u[0] + np.exp(u[1]) * e[0], 0.25
    ),
    "heavy_tails": SimulationModel(
        COSINE_PROCESS, _MIXED[:, :1], lambda u, e: u[0] + e[0] * _compute_cauchy_factor(e), 0.25
    ),
    "symmetric": SimulationModel(
        COSINE_PROCESS, _MIXED[:, :1], lambda u, e: u[0] ** 2 + e[0], 0.25
    ),
    "vector": SimulationModel(
        COSINE_PROCESS, _MIXED, lambda u, e: (np.array([u[0], np.sinh(u[1]), 0 * u[0]]) + e).T, 0.25
    ),
    "classes": SimulationModel(
        COSINE_PROCESS,
        _MIXED,
        lambda u, e: np.array(list("abc"))[np.add(e, [*u, 0 * u[0]]).argmax(0)],
        0.25,
    ),
}


def _compute_cauchy_factor(noise: Array) -> Array:
    """Compute the factor sigma / |e_1|, which turns the normal noise e_0 into Cauchy noise."""
    return noise[1].std() / np.abs(noise[1]) if noise.any() else noise[1]


def make_model(
    name: str = "M1",
    n_samples: int = 500,
    *,
    n_points: int = 128,
    noise_variance: float | None = None,
    gaussian: bool = True,
    measurement_noise: float = 0.0,
    curves: CurvesLike | None = None,
    link: str | Link | None = None,
    n_directions: int | None = None,
    random_state: Seed = 0,
    return_X_y: bool = False,
) -> Any:
    """Simulate curves on [0, 1] and a response that depends on one or two indices of them.

    With u and v the indices and e normal noise:

    ================  =====================================  =====================================
    name              response                               curves and directions
    ================  =====================================  =====================================
    ``M1``            ``u + e``                              Tian, Yu and Chen, example 1
    ``M2``            ``u + 100 v**3 + e``                   their example 2 (Brownian motion)
    ``M3``            ``exp(u) + e``                         their example 3 (Brownian motion)
    ``ratio``         ``u / (0.5 + (v + 1.5)**2) + e``       M1's curves; the directions mix every
    ``variance``      ``u + exp(v) e``                       eigenfunction, and the indices are
    ``heavy_tails``   ``u`` plus Cauchy noise                uncorrelated with variance 1
    ``symmetric``     ``u**2 + e``
    ``vector``        ``(u, sinh(v), 0) + e``
    ``classes``       the largest of ``(u, v, 0) + e``
    ================  =====================================  =====================================

    The names ``wave``, ``ramp``, ``bump``, ``box`` and ``step`` simulate a response from the given
    `curves`, with weight functions of that shape at random locations. This shows what can be
    estimated from such curves. The indices are standardized and decorrelated, and `link` is:

    ============  ================================
    ``linear``    ``u``
    ``square``    ``u**2``
    ``cosine``    ``cos(2 u)``
    ``hinge``     ``max(u, 0)``
    ``additive``  ``u + v**2``
    ``product``   ``u v``
    ``ratio``     ``u / (0.5 + (v + 1.5)**2)``
    ============  ================================

    Parameters
    ----------
    name : str, default "M1"
        A model from the table, or the shape of a weight function.
    n_samples : int, default 500
        The number of curves.
    n_points : int, default 128
        The grid: midpoints of equal cells.
    noise_variance : float, optional
        The variance of e: 0.25 by default, 0.04 for ``ratio``, and with `curves` 0.09, as a
        proportion of the signal's variance.
    gaussian : bool, default True
        If False, the curves' scores are independent, skewed (gamma of shape 8), with the same
        variances.
    measurement_noise : float, default 0
        The standard deviation of white noise added to the curves after the response is made.
    curves : FData, DataFrame or array, optional
        The curves from which to simulate a response. They set the size and the grid.
    link : str or callable, optional
        Only with `curves`: a name from the table, by default ``"linear"``, or a function of the
        standardized indices. It receives a vector for one direction, else an (n, d) array.
    n_directions : int, optional
        Only with `curves`: the number of indices of a callable `link`, by default 1.
    random_state : int, default 0
    return_X_y : bool, default False
        Return ``(data, target)`` instead of the Bunch.

    Returns
    -------
    Bunch
        ``data`` and ``directions`` (FDataGrid, the directions of unit norm), ``target`` and the
        true ``indices``.

    Examples
    --------
    >>> from fsfir.datasets import make_model
    >>> model = make_model("M2", 200)
    >>> len(model.data), len(model.directions)
    (200, 2)
    """
    if name not in MODELS and name not in SHAPES:
        raise ValueError(f"name must be one of {[*MODELS, *SHAPES]}, not {name!r}.")
    if name in SHAPES and curves is None:
        raise ValueError(f"The names {list(SHAPES)} need curves=.")
    if name in MODELS and any(argument is not None for argument in (curves, link, n_directions)):
        raise ValueError(
            f"The model {name!r} takes no curves=, link= or n_directions=. Those are for the "
            f"names {list(SHAPES)}, which need curves=."
        )
    if min(noise_variance or 0, measurement_noise) < 0:
        raise ValueError("noise_variance and measurement_noise cannot be negative.")
    rng = make_generator(random_state)
    if curves is not None:
        dataset = simulate_from_curves(name, curves, link, n_directions, noise_variance, rng)
        dataset.data.data_matrix += rng.normal(0, measurement_noise, dataset.data.data_matrix.shape)
        return (dataset.data, dataset.target) if return_X_y else dataset
    require_integer(n_samples, "n_samples")
    require_integer(n_points, "n_points", 2)
    model = MODELS[name]
    variance = model.noise_variance if noise_variance is None else noise_variance

    shape = (n_samples, len(TERMS))
    if gaussian:
        scores = rng.standard_normal(shape)
    else:
        scores = (rng.gamma(GAMMA_SHAPE, size=shape) - GAMMA_SHAPE) / GAMMA_SHAPE**0.5
    scores *= model.process.deviations
    indices = scores @ model.directions
    target = model.link(indices.T, np.sqrt(variance) * rng.standard_normal((3, n_samples)))
    grid = (np.arange(n_points) + 0.5) / n_points
    functions = model.process.functions(grid)
    values = scores @ functions
    if measurement_noise:
        values += measurement_noise * rng.standard_normal(values.shape)

    data = FDataGrid(values, grid, domain_range=(0, 1), dataset_name=name, argument_names=["t"])
    if return_X_y:
        return data, target
    normalized = model.directions / np.linalg.norm(model.directions, axis=0)
    directions = FDataGrid(
        normalized.T @ functions, grid, domain_range=(0, 1), argument_names=["t"]
    )
    return Bunch(data=data, target=target, directions=directions, indices=indices)
