"""scikit-fda's smoothers. They are linear, so each is extracted as matrices and run in blocks."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

import numpy as np
from scipy.linalg import eigh
from skfda.misc.operators import LinearDifferentialOperator
from skfda.misc.regularization import L2Regularization
from skfda.preprocessing.smoothing import BasisSmoother
from skfda.representation.basis import Basis, BSplineBasis, FourierBasis
from sklearn.base import BaseEstimator, clone

from fsfir.curves.containers import Curves
from fsfir.curves.conversion import as_curves
from fsfir.curves.spaces import CurveSpace, GridSpace
from fsfir.curves.surfaces import SurfaceSpace
from fsfir.utils.arrays import Array, compute_column_means, sum_weights
from fsfir.utils.blocks import is_dask, map_blocks, sum_blocks
from fsfir.utils.validation import require_memory

Smoother: TypeAlias = BaseEstimator | str | None

MAX_SMOOTHING_BASIS_SIZE = 80  # With a penalty, a larger basis seldom changes the fit.
MIN_SMOOTHING_POINTS = 6  # Four cubic B-splines, and two residual degrees of freedom.
# The Fourier basis is well conditioned if no step around the circle exceeds this multiple of the
# mean step, because the basis has at most 3/4 as many functions as there are points.
MAX_FOURIER_STEP_RATIO = 4 / 3


@dataclass(eq=False)
class Smoothing:
    factors: list[Array]  # their product smooths a row
    space: CurveSpace  # of the smoothed curves
    description: str
    smoother: BaseEstimator  # the estimator that gave `factors`, exposed as ``smoother_``

    @classmethod
    def fit(
        cls, smoother: Smoother, curves: Curves[CurveSpace], weights: Array | None
    ) -> "Smoothing | None":
        space = curves.space
        if smoother is None:
            return None
        if not isinstance(space, GridSpace):
            raise ValueError("Curves in a basis are smooth already. Leave smoother=None.")
        if isinstance(space, SurfaceSpace):
            raise ValueError("smoother applies to curves, not to surfaces. Leave smoother=None.")
        if isinstance(smoother, str) and smoother == "auto":
            return cls._fit_by_gcv(curves, weights)
        if not hasattr(smoother, "transform"):
            raise TypeError(
                f"smoother must be None, 'auto' or a scikit-fda smoother, not {smoother!r}."
            )
        require_memory(4 * 8 * space.width**2, "The smoother's hat matrix", "Use smoother='auto'.")
        # scikit-fda's smoothers depend only on the grid; a parameter search needs the curves too.
        values = np.asarray(curves.values[: 2 if hasattr(smoother, "hat_matrix") else None], float)
        fitted = clone(smoother).fit(space.to_fdata(values))
        probes = np.vstack([values[:1], np.eye(space.width)])
        smoothed = as_curves(fitted.transform(space.to_fdata(probes)))
        assert isinstance(smoothed, Curves)
        hat_matrix = smoothed.values[1:]
        tolerance = 1e-6 * np.abs(values[0]).max()
        if not np.allclose(values[0] @ hat_matrix, smoothed.values[0], atol=tolerance):
            raise ValueError("smoother must be linear. Put any other before this in a Pipeline.")
        smoothed_space = smoothed.space
        if isinstance(smoothed_space, GridSpace):
            smoothed_space = replace(smoothed_space, period=space.period)
        return cls([hat_matrix], smoothed_space, type(smoother).__name__, fitted)

    @classmethod
    def _fit_by_gcv(cls, curves: Curves[CurveSpace], weights: Array | None) -> "Smoothing":
        r"""Penalize the squared second derivative, with one parameter for all curves.

        For p points and the hat matrix H, the parameter minimizes generalized cross-validation:

        .. math:: GCV(\lambda) = \sum_i w_i \|x_i - H_\lambda x_i\|^2 / (1 - tr(H_\lambda) / p)^2

        References
        ----------
        Wahba, G. (1990). Spline Models for Observational Data, pp. 45-65. SIAM.
        """
        space = curves.space
        if space.width < MIN_SMOOTHING_POINTS:
            raise ValueError(
                f"smoother='auto' needs at least {MIN_SMOOTHING_POINTS} grid points. "
                "Leave smoother=None."
            )
        basis, basis_name, null_space_size = _build_smoothing_basis(space)
        roughness = L2Regularization(LinearDifferentialOperator(2))
        # H is diagonal in the penalty's eigenvectors, so each candidate parameter is cheap.
        basis_values = basis(space.points)[:, :, 0]
        orthogonal, triangular = np.linalg.qr(basis_values.T)
        eigenvalues, eigenvectors = eigh(roughness.penalty_matrix(basis), triangular.T @ triangular)
        eigenvalues[:null_space_size] = 0  # removes rounding error
        axes = orthogonal @ triangular @ eigenvectors
        penalties = np.geomspace(0.01 / eigenvalues[-1], 100 / eigenvalues[null_space_size], 100)
        shrinkage = 1 / (1 + np.outer(penalties, eigenvalues))

        def sum_squares(block: Array, block_weights: Array | None) -> Array:
            """Return the sum of squares along each axis, then that orthogonal to all of them."""
            coefficients = block @ axes
            residual_squares = np.sum((block - coefficients @ axes.T) ** 2, axis=1)
            squares = np.column_stack([coefficients**2, residual_squares])
            total_weight = sum_weights(len(block), block_weights)
            return compute_column_means(squares, block_weights) * total_weight

        squares = sum_blocks(sum_squares, curves.values, weights)
        residual_squares = (1 - shrinkage) ** 2 @ squares[:-1] + squares[-1]
        degrees_of_freedom = shrinkage.sum(axis=1)
        best = np.argmin(residual_squares / (1 - degrees_of_freedom / space.width) ** 2)
        smoother = BasisSmoother(
            basis, smoothing_parameter=penalties[best], regularization=roughness, return_basis=True
        )
        smoothed_axes = smoother.fit_transform(space.to_fdata(axes.T)).coefficients @ basis_values
        description = (
            f"penalized {basis_name}, {degrees_of_freedom[best]:.1f} degrees of freedom by GCV"
        )
        return cls([axes, smoothed_axes], space, description, smoother)

    def smooth_curves(self, curves: Curves[CurveSpace]) -> Curves[CurveSpace]:
        def smooth_block(block: Array) -> Array:
            return reduce(np.dot, self.factors, block)

        width = self.space.width
        if is_dask(curves.values):
            rows = curves.values.rechunk({1: -1}).astype(float)
            values = rows.map_blocks(smooth_block, chunks=(rows.chunks[0], width), meta=np.eye(0))
        else:
            values = map_blocks(smooth_block, curves.values, width=width)
        return Curves(values, self.space, curves.labels)


def _build_smoothing_basis(space: CurveSpace) -> tuple[Basis, str, int]:
    """Return the basis, its name, and the dimension of the roughness penalty's null space."""
    size = min(MAX_SMOOTHING_BASIS_SIZE, max(4, 3 * space.width // 4))
    if space.period is not None:
        start = space.points[0]
        steps = np.diff(space.points, append=start + space.period)
        if steps.max() <= MAX_FOURIER_STEP_RATIO * steps.mean():
            odd_size = size - 1 + size % 2
            return FourierBasis((start, start + space.period), odd_size), "Fourier series", 1
    knots = np.quantile(space.points, np.linspace(0, 1, size - 2))
    knots[[0, -1]] = space.domain
    return BSplineBasis(space.domain, knots=knots), "B-splines", 2
