"""Responses simulated from given curves, with known weight functions and a known link."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from sklearn.utils import Bunch

from fsfir.curves.containers import CurvesLike
from fsfir.curves.conversion import as_curves
from fsfir.curves.regridding import complete_curves
from fsfir.curves.spaces import CurveSpace
from fsfir.utils.arrays import Array, compute_orthonormalizer
from fsfir.utils.validation import require_finite, require_integer

Shape: TypeAlias = Callable[[Array, np.random.Generator], Array]  # on [0, 1], at a random location
Link: TypeAlias = Callable[[Array], Array]  # of an (n,) index, or of (n, d) indices

DEFAULT_NOISE_TO_SIGNAL_RATIO = 0.09  # of variances: the noise has 0.3 of the signal's deviation
# Random weight functions of one shape often overlap, so each one after the first is the least
# collinear of this many draws.
CANDIDATES_PER_DIRECTION = 8

SHAPES: dict[str, Shape] = {
    "wave": lambda t, rng: np.sin(2 * np.pi * (rng.uniform(0.5, 2.5) * t + rng.random())),
    "ramp": lambda t, rng: np.maximum(t - rng.uniform(0, 0.7), 0),
    "bump": lambda t, rng: np.exp(
        -(((t - rng.uniform(0.15, 0.85)) / rng.uniform(0.03, 0.1)) ** 2) / 2
    ),
    "box": lambda t, rng: 1.0 * (np.abs(t - rng.uniform(0.2, 0.8)) < rng.uniform(0.06, 0.15)),
    "step": lambda t, rng: 1.0 * (t > rng.uniform(0.3, 0.8)),
}

# The number of indices of each link, and its function.
LINKS: dict[str, tuple[int, Link]] = {
    "linear": (1, lambda u: u),
    "square": (1, np.square),
    "cosine": (1, lambda u: np.cos(2 * u)),
    "hinge": (1, lambda u: np.maximum(u, 0)),
    "additive": (2, lambda u: u[:, 0] + u[:, 1] ** 2),
    "product": (2, lambda u: u[:, 0] * u[:, 1]),
    "ratio": (2, lambda u: u[:, 0] / (0.5 + (u[:, 1] + 1.5) ** 2)),
}


def simulate_from_curves(
    shape: str,
    curves: CurvesLike,
    link: str | Link | None,
    n_directions: int | None,
    noise_to_signal_ratio: float | None,
    rng: np.random.Generator,
) -> Bunch:
    """Simulate ``y = link(u) + e``, where u are the indices whitened by Gram-Schmidt."""
    n_directions, link_function = _resolve_link("linear" if link is None else link, n_directions)
    if noise_to_signal_ratio is None:
        noise_to_signal_ratio = DEFAULT_NOISE_TO_SIGNAL_RATIO
    completed = complete_curves(as_curves(curves))
    if not isinstance(completed.space, CurveSpace):
        raise ValueError("curves must have one curve a subject to simulate a response from.")
    space = completed.space.as_grid()
    values = completed.space.evaluate(np.array(completed.values, dtype=float))
    centered = values - values.mean(axis=0)
    unit_grid = (space.points - space.points[0]) / (np.ptp(space.points) or 1)

    weight_functions = np.empty((0, len(unit_grid)))
    indices = np.empty((len(values), 0))
    for direction in range(n_directions):
        candidate_count = CANDIDATES_PER_DIRECTION if direction else 1
        candidates = [SHAPES[shape](unit_grid, rng) for _ in range(candidate_count)]
        # The trapezoid rule: Simpson's weights would make the effect alternate between points.
        candidate_indices = [centered @ (weight * space.trapezoid_weights) for weight in candidates]
        best = np.argmax([_compute_tolerance(index, indices) for index in candidate_indices])
        weight_functions = np.vstack([weight_functions, candidates[best]])
        indices = np.column_stack([indices, candidate_indices[best]])

    orthonormalizer = compute_orthonormalizer(indices.T @ indices / len(indices))
    if orthonormalizer.shape[1] < n_directions:
        raise ValueError(
            f"The curves do not vary along {n_directions} weight function(s) of the shape "
            f"{shape!r}. Try another shape or random_state."
        )
    if n_directions == 1:
        signal = np.asarray(link_function(indices[:, 0] / indices[:, 0].std()))
    else:
        signal = np.asarray(link_function(indices @ orthonormalizer))
    if signal.shape != (len(values),):
        raise ValueError(f"link must return the shape {(len(values),)}, not {signal.shape}.")
    require_finite(signal, "The result of link")
    noise_deviation = np.sqrt(noise_to_signal_ratio) * signal.std()
    norms = space.compute_norms(weight_functions)
    return Bunch(
        data=space.to_fdata(values),
        target=signal + noise_deviation * rng.standard_normal(len(signal)),
        directions=space.to_fdata(weight_functions / norms[:, None]),
        indices=indices / norms,
    )


def _resolve_link(link: str | Link, n_directions: int | None) -> tuple[int, Link]:
    if n_directions is not None:
        require_integer(n_directions, "n_directions")
    if callable(link):
        return n_directions or 1, link
    if not isinstance(link, str) or link not in LINKS:
        raise ValueError(f"link must be a function or one of {list(LINKS)}, not {link!r}.")
    index_count, function = LINKS[link]
    if n_directions not in (None, index_count):
        raise ValueError(
            f"link={link!r} has {index_count} direction(s), but n_directions={n_directions}."
        )
    return index_count, function


def _compute_tolerance(index: Array, other_indices: Array) -> float:
    """Compute 1 - R^2 for the regression of a centered `index` on `other_indices`."""
    if not index.any():
        return 0.0
    basis = np.linalg.qr(other_indices)[0]
    return float(1 - np.sum((basis.T @ index) ** 2) / (index @ index))
