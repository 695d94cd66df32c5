"""Principal components of complete curves, computed in float64."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import eigh

from fsfir.curves.containers import Curves
from fsfir.curves.spaces import Space
from fsfir.utils.arrays import (
    Array,
    apply_sqrt_weights,
    apply_weights,
    compute_peak_signs,
    sum_weights,
)
from fsfir.utils.blocks import (
    Rows,
    compute_mean_row,
    compute_moments,
    is_dask,
    map_blocks,
    sum_blocks,
    sum_columns,
)

MAX_DENSE_EIGENPROBLEM_SIZE = 2048  # Speed: block Lanczos takes over from a dense decomposition.
RANK_TOLERANCE = 1e-14  # Numerical: a covariance's eigenvalues have this error over the largest.
MAX_LANCZOS_ITERATIONS = 16  # Each is one pass over the curves.
MAX_LANCZOS_COMPONENTS = 200  # Memory: the Krylov basis has 16 times as many columns.
LANCZOS_OVERSAMPLING = 10  # Extra vectors speed up the convergence of the last components.


@dataclass(eq=False)
class Components:
    """Scores are ``(values - mean) @ projector``: uncorrelated, with the given `variances`."""

    space: Space
    mean: Array
    projector: Array  # (coordinates, components)
    functions: Array  # (components, coordinates)
    variances: Array
    total_variance: float
    scales: Array  # each coordinate's divisor, which standardizes the parts of a subject
    near_origin: bool = False  # the mean is small enough to be subtracted after the product

    def __len__(self) -> int:
        return len(self.variances)

    def replace_projector(self, functions: Array) -> "Components":
        """Return a copy whose `project_curves` gives the inner products with `functions`."""
        weighted = self.space.apply_gram_sqrt(self.space.apply_gram_sqrt(functions), transpose=True)
        return replace(self, projector=weighted.T)

    def truncate_components(self, count: int) -> "Components":
        return replace(
            self,
            projector=np.ascontiguousarray(self.projector[:, :count]),
            functions=self.functions[:count],
            variances=self.variances[:count],
        )

    def project_curves(
        self, values: Rows, coefficients: Array | None = None, dtype: DTypeLike = float
    ) -> Array:
        """Return the scores, or the leading scores times `coefficients`."""
        # Local names keep `self` out of the closure, which Dask sends to its workers.
        mean = self.mean
        near_origin = self.near_origin
        projector = self.projector
        if coefficients is not None:
            projector = projector[:, : len(coefficients)] @ coefficients
        offset = mean @ projector

        def project_block(block: Array) -> Array:
            with np.errstate(invalid="ignore"):  # callers detect missing values by NaN scores
                if not near_origin:
                    return (block - mean) @ projector
                scores = block @ projector
                scores -= offset
                return scores

        return map_blocks(project_block, values, width=projector.shape[1], dtype=dtype)

    def compute_weight_functions(self, coefficients: Array) -> Array:
        """Return the coordinates of functions with the inner products ``scores @ coefficients``."""
        return self.space.compute_representers(
            (self.projector[:, : len(coefficients)] @ coefficients).T
        )


class IncompleteCurvesError(ValueError):
    """The curves hold NaN or infinity. Detecting that in the mean saves a pass over them."""


class ConstantCurvesError(ValueError):
    """No direction varies by more than rounding error."""


def compute_principal_components(
    curves: Curves[Space], weights: Array | None, count: int
) -> Components:
    """Compute at most `count` components; those beyond the numerical rank are dropped.

    With the Gram matrix G = R R' of the space and the coordinates' covariance C, the axes are the
    eigenvectors of R' C R. They come from that matrix, from the n x n matrix of the curves' inner
    products if n is the smaller size, or from block Lanczos if both are large.

    References
    ----------
    Ramsay, J. O. and Silverman, B. W. (2005). Functional Data Analysis, chapter 8. Springer.
    """
    values = curves.values
    space = curves.space
    row_count, width = values.shape
    total_weight = sum_weights(row_count, weights)
    covariance = None
    near_origin = False
    if width <= MAX_DENSE_EIGENPROBLEM_SIZE and (width <= row_count or is_dask(values)):
        mean, covariance, near_origin = compute_moments(values, weights)
    else:
        mean = compute_mean_row(values, weights)
    if not np.isfinite(mean).all():
        raise IncompleteCurvesError

    def compute_column_variances() -> Array:
        squares = sum_blocks(lambda x, w: sum_columns((x - mean) ** 2, w), values, weights)
        return squares / total_weight

    scales = np.ones(width)
    if len(space.parts) > 1:
        scales = _compute_part_scales(space, mean, compute_column_variances())

    def to_euclidean(rows: Array) -> Array:
        return space.apply_gram_sqrt(rows / scales)

    def multiply_by_covariance(axes: Array) -> Array:
        projector = _convert_to_projector(axes, space, scales)

        def multiply_block(block: Array, block_weights: Array | None) -> Array:
            block = block - mean
            return apply_weights(block @ projector, block_weights).T @ block

        return to_euclidean(sum_blocks(multiply_block, values, weights)).T / total_weight

    if covariance is not None:
        covariance = to_euclidean(to_euclidean(covariance).T)
        total_variance = np.trace(covariance)
        variances, axes = _compute_leading_eigenpairs(covariance, count)
    elif row_count <= MAX_DENSE_EIGENPROBLEM_SIZE and not is_dask(values):
        variances, axes, total_variance = _decompose_inner_products(
            apply_sqrt_weights(to_euclidean(values - mean), weights), total_weight, count
        )
    else:
        total_variance = np.sum(to_euclidean(np.sqrt(compute_column_variances())[None]) ** 2)
        count = min(count, row_count, MAX_LANCZOS_COMPONENTS)
        variances, axes = _run_block_lanczos(multiply_by_covariance, width, count)

    squared_mean_norm = np.sum(to_euclidean(mean[None]) ** 2)
    rank = compute_numerical_rank(variances, squared_mean_norm, total_variance, curves)
    axes = axes[:, :rank]
    axes *= compute_peak_signs(axes)
    projector = np.ascontiguousarray(_convert_to_projector(axes, space, scales))
    functions = space.apply_gram_sqrt(axes.T, -1)
    functions *= scales
    return Components(
        space, mean, projector, functions, variances[:rank], total_variance, scales, near_origin
    )


def _convert_to_projector(axes: Array, space: Space, scales: Array) -> Array:
    return (space.apply_gram_sqrt(axes.T, transpose=True) / scales).T


def _compute_part_scales(space: Space, mean: Array, column_variances: Array) -> Array:
    """Return for each coordinate the L2 norm of its part's standard deviations."""
    scales = np.empty(space.width)
    for name, part, columns in zip(space.part_names, space.parts, space.slices, strict=True):
        scale, mean_norm = part.compute_norms(
            np.stack([np.sqrt(column_variances[columns]), mean[columns]])
        )
        if scale <= RANK_TOLERANCE * mean_norm:
            raise ConstantCurvesError(f"The curves are constant in {name!r}. Leave that part out.")
        scales[columns] = scale
    return scales


def require_finite_squares(squares: Array | float) -> None:
    if not np.isfinite(squares).all():
        raise ValueError("The curves' values are too large to square. Rescale them.")


def _compute_leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    require_finite_squares(matrix)
    size = len(matrix)
    # Divide and conquer on the whole spectrum is faster, unless a small subset is needed.
    options = (
        {"subset_by_index": (size - count, size - 1)} if 6 * count < size else {"driver": "evd"}
    )
    values, vectors = eigh(matrix, check_finite=False, **options)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _decompose_inner_products(
    rows: Array, total_weight: float, count: int
) -> tuple[Array, Array, float]:
    """Return the leading eigenpairs and the trace of ``rows.T @ rows / total_weight``."""
    inner_products = rows @ rows.T / total_weight
    variances, left_vectors = _compute_leading_eigenpairs(inner_products, count)
    axes = rows.T @ left_vectors
    axes /= np.linalg.norm(axes, axis=0).clip(min=np.finfo(float).tiny)
    return variances, axes, np.trace(inner_products)


def _run_block_lanczos(
    multiply: Callable[[Array], Array], width: int, count: int
) -> tuple[Array, Array]:
    """Return the leading Ritz pairs of the symmetric operator `multiply`."""
    block = np.random.default_rng(0).standard_normal((width, count + LANCZOS_OVERSAMPLING))
    basis = np.empty((width, 0))
    products = np.empty((width, 0))
    for _ in range(min(MAX_LANCZOS_ITERATIONS, width // block.shape[1])):
        for _ in range(2):  # reorthogonalization
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis = np.hstack([basis, block])
        block = multiply(block)
        products = np.hstack([products, block])
        values, rotation = _compute_leading_eigenpairs(basis.T @ products, count)
        residuals = np.linalg.norm(products @ rotation - basis @ rotation * values, axis=0)
        if (residuals <= 1e-9 * values + 10 * RANK_TOLERANCE * values[0]).all():
            break
    return values, basis @ rotation


def compute_numerical_rank(
    variances: Array, squared_mean_norm: float, total_variance: float, curves: Curves[Space]
) -> int:
    """Count the `variances` above the rounding errors of the mean, the values and the solver."""
    dtype = curves.values.dtype
    storage_epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
    mean_error = (32 * np.finfo(float).eps) ** 2 * squared_mean_norm
    storage_error = storage_epsilon**2 * (squared_mean_norm + total_variance) / curves.space.width
    threshold = max(mean_error + storage_error, RANK_TOLERANCE * variances[0])
    rank = int(np.count_nonzero(variances > threshold))
    if not rank:
        raise ConstantCurvesError(
            "The curves are constant: they are all equal, so no direction exists."
        )
    return rank
