"""Functional principal component analysis: scikit-fda's FPCA, or a subclass for other samples."""

import numpy as np
from skfda.preprocessing.dim_reduction import FPCA
from sklearn.base import clone

from fsfir.curves.components import (
    Components,
    IncompleteCurvesError,
    compute_numerical_rank,
    compute_principal_components,
    require_finite_squares,
)
from fsfir.curves.containers import Curves, CurvesLike
from fsfir.curves.conversion import as_curves
from fsfir.curves.regridding import complete_curves
from fsfir.curves.spaces import BasisSpace, CurveSpace, Functions, GridSpace, Space
from fsfir.curves.surfaces import SurfaceSpace
from fsfir.utils.arrays import Array, compute_peak_signs, sum_weights
from fsfir.utils.blocks import is_dask, sum_columns
from fsfir.utils.validation import require_memory

# Speed: scikit-fda's FPCA on a grid solves p x p systems, copies the curves several times and
# computes every component. Within these limits that takes milliseconds.
MAX_SCIKIT_FDA_POINTS = 128
MAX_SCIKIT_FDA_VALUES = 2**16


class BlockFPCA(FPCA):
    """scikit-fda's FPCA with a blockwise, deterministic solver.

    It also takes sample weights, several curves a subject, surfaces, and large or wide samples.

    Parameters
    ----------
    n_components : int, default 3
        The maximum number of components. Those beyond the numerical rank are dropped.
    """

    n_components: int

    def __init__(self, n_components: int = 3) -> None:
        super().__init__(n_components)

    def fit(
        self, X: CurvesLike, y: object = None, sample_weight: Array | None = None
    ) -> "BlockFPCA":
        """Compute the components of the complete curves `X`, whose rows have `sample_weight`."""
        curves = X if isinstance(X, Curves) else complete_curves(as_curves(X))
        components = compute_principal_components(curves, sample_weight, self.n_components)
        return self._set_fitted_attributes(components, sum_weights(len(curves), sample_weight))

    def _set_fitted_attributes(self, components: Components, n_samples: float) -> "BlockFPCA":
        self._components = components
        self.n_components = len(components)
        self.n_samples_ = n_samples
        self.mean_ = components.space.to_fdata(components.mean[None].copy())
        self.components_ = components.space.to_fdata(components.functions.copy())
        bessel_correction = n_samples / (n_samples - 1) if n_samples > 1 else 1
        self.explained_variance_ = components.variances * bessel_correction
        self.explained_variance_ratio_ = components.variances / components.total_variance
        self.singular_values_ = np.sqrt(components.variances * n_samples)
        return self

    def transform(self, X: CurvesLike, y: object = None) -> Array:
        """Return the scores of the complete curves `X`."""
        curves = complete_curves(as_curves(X), self._components.space)
        return self._components.truncate_components(self.n_components).project_curves(curves.values)


def fit_fpca(
    prototype: FPCA | None, curves: Curves[Space], weights: Array | None, count: int
) -> tuple[Components, FPCA]:
    """Return the components and the fitted FPCA that computed them.

    `prototype` is the user's FPCA, which sets their number. Without it, there are at most `count`.
    """
    score_bytes = 8 * len(curves) * min(count, curves.space.width)
    require_memory(3 * score_bytes, "The scores", "Give a smaller truncation, or fit a subsample.")
    if prototype is None and weights is None and _can_use_scikit_fda(curves):
        prototype = FPCA(count)
    if prototype is not None:
        return _fit_scikit_fda(prototype, curves, weights)
    fpca = BlockFPCA(count).fit(curves, sample_weight=weights)
    return fpca._components, fpca


def _can_use_scikit_fda(curves: Curves[Space]) -> bool:
    space = curves.space
    if not isinstance(space, CurveSpace) or isinstance(space, SurfaceSpace):
        return False
    return isinstance(space, BasisSpace) or (
        1 < space.width <= MAX_SCIKIT_FDA_POINTS
        and len(curves) * space.width <= MAX_SCIKIT_FDA_VALUES
        and not is_dask(curves.values)
    )


def truncate_fpca(fpca: FPCA, count: int) -> FPCA:
    """Keep the leading `count` components of a fitted `fpca`, in place."""

    def truncate_functions(functions: Functions) -> Functions:
        if isinstance(functions, dict):
            return {name: part[:count] for name, part in functions.items()}
        if isinstance(functions, list):
            return [part[:count] for part in functions]
        return functions[:count]

    fpca.n_components = count
    fpca.components_ = truncate_functions(fpca.components_)
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
        setattr(fpca, name, getattr(fpca, name)[:count])
    return fpca


def _fit_scikit_fda(
    prototype: FPCA, curves: Curves[Space], weights: Array | None
) -> tuple[Components, FPCA]:
    """Fit a clone of `prototype`, and extract the linear map that gives its scores."""
    if not isinstance(prototype, FPCA):
        raise TypeError(f"fpca must be a scikit-fda FPCA or None, not {type(prototype).__name__}.")
    space = curves.space
    if not isinstance(space, CurveSpace) or isinstance(space, SurfaceSpace):
        raise ValueError(
            "scikit-fda's FPCA takes one curve a subject, and no surfaces. Leave fpca=None."
        )
    values = np.asarray(curves.values, dtype=float)
    if weights is not None:
        if (weights % 1).any():
            raise ValueError("With fpca= given, sample_weight must hold integers.")
        values = np.repeat(values, weights.astype(int), axis=0)
    mean = sum_columns(values) / len(values)
    if not np.isfinite(mean).all():
        raise IncompleteCurvesError
    centered = values - mean
    with np.errstate(over="ignore"):
        total_variance = np.sum(space.apply_gram_sqrt(centered) ** 2) / len(values)
        squared_mean_norm = space.compute_norms(mean[None])[0] ** 2
    require_finite_squares(total_variance)
    # This raises for constant curves, on which scikit-fda would divide by zero.
    compute_numerical_rank(np.array([total_variance]), squared_mean_norm, total_variance, curves)

    # For fewer than all components, scikit-learn may use a randomized SVD without a seed.
    max_count = min(*values.shape, getattr(prototype.components_basis, "n_basis", space.width))
    fpca = clone(prototype).set_params(n_components=max_count)
    has_user_weights = isinstance(space, GridSpace) and fpca._weights is not None
    if isinstance(space, GridSpace):
        fpca._weights = _get_quadrature_weights(fpca, space)
    # scikit-fda passes a grid's values to PCA uncentered, which loses digits if the mean is large.
    fpca.fit(space.to_fdata(centered))
    fpca.mean_ = space.to_fdata(mean[None].copy())
    variances = fpca.explained_variance_ * (1 - 1 / len(values))
    if has_user_weights:
        total_variance = variances.sum()
    variances = variances[: prototype.n_components]
    rank = compute_numerical_rank(variances, squared_mean_norm, total_variance, curves)
    truncate_fpca(fpca, rank)
    is_ordinary = fpca.regularization is None and fpca.components_basis is None
    if is_ordinary and type(fpca) is FPCA and not has_user_weights:
        projector, functions = _extract_orthonormal_components(fpca, space)
    else:
        projector = _probe_projector(fpca, space, mean, np.abs(values).max())
        functions = (centered @ (projector / variances[:rank])).T @ centered / len(values)
    scales = np.ones(space.width)
    components = Components(
        space, mean, projector, functions, variances[:rank], total_variance, scales
    )
    return components, fpca


def _get_quadrature_weights(fpca: FPCA, space: GridSpace) -> Array:
    """Return the user's weights, or those of `space`: scikit-fda's default can be negative."""
    weights = fpca._weights
    if weights is None:
        return space.weights.copy()
    weights = weights(space.points) if callable(weights) else weights
    weights = np.asarray(getattr(weights, "data_matrix", weights), dtype=float).ravel()
    if len(weights) != space.width or not (weights > 0).all():
        raise ValueError(
            f"The _weights of fpca must be {space.width} positive numbers, one for each grid "
            "point. A fitted FPCA keeps those of its grid: pass a new one."
        )
    return weights


def _extract_orthonormal_components(fpca: FPCA, space: CurveSpace) -> tuple[Array, Array]:
    """Return the projector and the functions, signed as in `compute_principal_components`."""
    if isinstance(space, GridSpace):
        coordinates = fpca.components_.data_matrix[:, :, 0]
    else:
        coordinates = fpca.components_.coefficients
    coordinates *= compute_peak_signs(space.apply_gram_sqrt(coordinates).T)[
        :, None
    ]  # in `fpca` too
    projector = space.apply_gram_sqrt(space.apply_gram_sqrt(coordinates), transpose=True).T
    return np.ascontiguousarray(projector), coordinates.copy()


def _probe_projector(fpca: FPCA, space: CurveSpace, mean: Array, step: float) -> Array:
    """Return the Jacobian of the affine map ``fpca.transform``, by differences of size `step`."""
    scores = fpca.transform(space.to_fdata(mean + step * np.eye(space.width + 1, space.width, -1)))
    return (scores[1:] - scores[0]) / step
