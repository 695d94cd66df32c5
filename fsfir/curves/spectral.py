"""Preprocessing of spectra: range selection, Savitzky-Golay derivatives and SNV."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from skfda import FDataIrregular
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fsfir.curves.containers import Curves, CurvesLike, IrregularCurves, Part, get_parts
from fsfir.curves.conversion import as_curves
from fsfir.curves.fdata import build_imputation_grid
from fsfir.curves.multivariate import match_parts
from fsfir.curves.regridding import align_to_fitted_grid, project_onto_space, shares_coordinates
from fsfir.curves.spaces import CurveSpace, Functions, GridSpace, JointSpace, Space, replace_parts
from fsfir.curves.spectral_filters import (
    build_savitzky_golay_filter,
    concatenate_columns,
    split_at_excluded_bands,
)
from fsfir.curves.surfaces import SurfaceSpace
from fsfir.files.record import find_empty_points
from fsfir.utils.arrays import Array, format_row_names
from fsfir.utils.blocks import map_blocks
from fsfir.utils.validation import is_positive_integer, require_integer

DEFAULT_WINDOW = 11  # points; a common choice for near-infrared spectra


class SpectralPreparation(TransformerMixin, BaseEstimator):
    """Keep a range of the domain, take a Savitzky-Golay derivative, then standardize each curve.

    Each curve is transformed separately, so only the grid is fitted. The result is an `FDataGrid`.
    Points that no curve has are dropped, and the ranges beside an excluded band are filtered
    separately. Irregular curves take only `domain`, and are returned as `FDataIrregular`.

    Parameters
    ----------
    domain : (float, float), optional
        The range to keep, ends included.
    derivative : int, default 0
        The order of the derivative, which is in the units of the grid. An uneven grid is first
        interpolated to an even one with as many points.
    window : int, optional
        The odd number of points in each local fit: 11 by default for a derivative. Given without
        a derivative, it smooths.
    degree : int, optional
        The degree of the local polynomials: 2 by default, or the derivative's order if higher.
    snv : bool, default False
        The standard normal variate: subtract each curve's mean and divide by its standard
        deviation, which removes offsets and differences in path length.

    Attributes
    ----------
    grid_ : array
        The grid of the output, for the first curve of a subject.
    n_features_in_ : int
        The number of grid points or basis coefficients of the input.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from fsfir import FSFIR, SpectralPreparation, datasets
    >>> X, y = datasets.load_tecator(return_X_y=True)
    >>> prepare = SpectralPreparation(domain=(900, 1000), derivative=2, snv=True)
    >>> prepare.fit_transform(X).data_matrix.shape
    (215, 50, 1)
    >>> make_pipeline(prepare, FSFIR(1, truncation=8)).fit_transform(X, y).shape
    (215, 1)
    """

    def __init__(
        self,
        *,
        domain: tuple[float, float] | None = None,
        derivative: int = 0,
        window: int | None = None,
        degree: int | None = None,
        snv: bool = False,
    ) -> None:
        self.domain = domain
        self.derivative = derivative
        self.window = window
        self.degree = degree
        self.snv = snv

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self._needs_complete_curves
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _needs_complete_curves(self) -> bool:
        return bool(self.derivative or self.window or self.snv)

    def fit(self, X: CurvesLike, y: object = None) -> Self:
        """Validate the parameters against the grid of the curves `X`, and store that grid.

        `y` is ignored; scikit-learn pipelines pass it.
        """
        if self.derivative != 0 and not is_positive_integer(self.derivative):
            raise ValueError(f"derivative must be 0, 1, 2, ..., not {self.derivative!r}.")
        curves = as_curves(X)
        observed_points = []
        output_spaces = []
        for part in map(self._restrict_domain, get_parts(curves)):
            points = part.space.points
            if isinstance(part, Curves):
                points = points[~find_empty_points(part.values)]
            observed_points.append(points)
            output_spaces.append(self._build_output_space(part.space, points))
        self.__dict__.pop("feature_names_in_", None)
        if _has_unlabeled_columns(X, curves.space):
            validate_data(self, X, skip_check_array=True)
        output_space = replace_parts(curves.space, output_spaces)
        return self._set_fitted_attributes(curves.space, observed_points, output_space)

    def _set_fitted_attributes(
        self, input_space: Space, observed_points: list[Array], output_space: Space
    ) -> Self:
        self.input_space_ = input_space
        self.n_features_in_ = input_space.width
        self.grid_ = output_space.parts[0].points
        self._measured = observed_points  # of each part, within `domain`
        self._space = output_space
        return self

    def transform(self, X: CurvesLike) -> Functions:
        """Return the preprocessed curves `X`, on the fitted grid."""
        check_is_fitted(self)
        curves = as_curves(X)
        if _has_unlabeled_columns(X, curves.space) and self.input_space_.has_default_grid:
            validate_data(self, X, reset=False, skip_check_array=True)
        parts = match_parts(curves, self.input_space_)
        if any(isinstance(part, IrregularCurves) for part in parts):
            return self._transform_irregular(parts, curves.labels)
        values = [self._transform_part(k, part) for k, part in enumerate(parts)]
        output = self._space.to_fdata(concatenate_columns(values))
        functions = output.values() if isinstance(output, dict) else output
        for function in [output] if hasattr(output, "sample_names") else functions:
            function.sample_names = curves.labels
        return output

    def set_output(self, *, transform: str | None = None) -> Self:
        """Ignore `transform`: the output is FData, whatever a pipeline requests of its steps."""
        return self

    def _transform_irregular(self, parts: list[Part], labels: Any) -> Functions:
        functions = []
        for part, space in zip(parts, self._space.parts, strict=True):
            visits = IrregularCurves.from_curves(self._restrict_domain(part))
            _raise_for_rows(visits.counts == 0, "no visits in the domain", labels)
            functions.append(
                FDataIrregular(
                    np.cumsum(visits.counts) - visits.counts,
                    visits.times,
                    visits.values,
                    domain_range=None if self.domain is None else visits.space.domain,
                    sample_names=None if labels is None else labels.tolist(),
                    **space.names.to_fdata_keywords(),
                )
            )
        if not isinstance(self._space, JointSpace):
            return functions[0]
        keys = self._space.keys
        return functions if None in keys else dict(zip(keys, functions, strict=True))

    def _build_output_space(self, restricted: CurveSpace, observed_points: Array) -> CurveSpace:
        ranges = [observed_points[indices] for indices in split_at_excluded_bands(observed_points)]
        if self._get_filter_settings(min(ranges, key=len)):
            ranges = [np.linspace(points[0], points[-1], len(points)) for points in ranges]
        domain = restricted.domain
        if len(observed_points) < restricted.width:
            domain = (observed_points[0], observed_points[-1])
        name_parts = [restricted.part_names[0]]
        if self.derivative:
            name_parts.append(f"derivative {self.derivative}")
        if self.snv:
            name_parts.append("SNV")
        names = replace(restricted.names, curve=", ".join(name_parts))
        return GridSpace(np.concatenate(ranges), domain, names)

    def _transform_part(self, index: int, part: Part) -> Array:
        assert isinstance(part, Curves)
        observed_points = self._measured[index]
        space = self._space.parts[index]
        curves = self._restrict_domain(align_to_fitted_grid(part, self.input_space_.parts[index]))
        assert isinstance(curves, Curves)
        if len(observed_points) < curves.space.width:  # columns that were empty in `fit` may be so
            is_empty = np.isnan(curves.values).all(axis=0)
            curves = _select_columns(
                curves, ~is_empty | np.isin(curves.space.points, observed_points)
            )
        needs_complete_curves = self._needs_complete_curves or not shares_coordinates(curves, space)
        ranges = split_at_excluded_bands(observed_points)
        filters = [self._build_filter(space.points[indices], len(ranges) > 1) for indices in ranges]

        def transform_block(block: Array, is_invalid: Array, is_constant: Array) -> Array:
            """Flags invalid rows, so that one error can name those of every block."""
            is_invalid[:] = (~np.isfinite(block) if needs_complete_curves else np.isinf(block)).any(
                1
            )
            if is_invalid.any():
                return np.zeros((len(block), space.width))
            block_curves = Curves(block, curves.space)
            values = concatenate_columns([apply_filter(block_curves) for apply_filter in filters])
            if self.snv:
                values, is_constant[:] = self._apply_snv(values, block, np.diff(space.points)[0])
            return values

        is_invalid, is_constant = np.zeros((2, len(curves)), dtype=bool)
        values = map_blocks(
            transform_block, curves.values, is_invalid, is_constant, width=space.width
        )
        _raise_for_rows(is_invalid, "missing (NaN) or infinite values", curves.labels)
        _raise_for_rows(is_constant, "no variation for SNV to scale", curves.labels)
        return values

    def _build_filter(
        self, points: Array, has_bands: bool
    ) -> Callable[[Curves[CurveSpace]], Array]:
        """Build a function from curves to their filtered values on one range of `points`."""
        space = GridSpace(points, (points[0], points[-1]))
        settings = self._get_filter_settings(points)
        smooth = settings and build_savitzky_golay_filter(points, *settings, self.derivative)

        def apply_filter(curves: Curves[CurveSpace]) -> Array:
            curves = _select_range(curves, points) if has_bands else curves
            values = project_onto_space(curves, space).values
            return smooth(values) if smooth else values

        return apply_filter

    def _restrict_domain(self, curves: Part) -> Part:
        space = curves.space
        if isinstance(space, SurfaceSpace):
            raise ValueError("SpectralPreparation applies to curves, not to surfaces.")
        if self.domain is not None and np.shape(self.domain) != (2,):
            raise ValueError(f"domain must be a pair of numbers, not {self.domain!r}.")
        low, high = space.domain if self.domain is None else sorted(self.domain)
        tolerance = 1e-9 * np.ptp(space.points)
        arguments = curves.times if isinstance(curves, IrregularCurves) else space.points
        is_kept = (arguments >= low - tolerance) & (arguments <= high + tolerance)
        if is_kept.sum() < 2:
            raise ValueError(
                f"The domain from {low:g} to {high:g} keeps fewer than two points of the curves, "
                f"which run from {space.points[0]:g} to {space.points[-1]:g} "
                f"(n_features={space.width})."
            )
        if isinstance(curves, IrregularCurves):
            if self._needs_complete_curves:
                raise ValueError(
                    "derivative, window and snv need curves on a shared grid, not irregular times."
                )
            times = curves.times[is_kept]
            counts = np.bincount(curves.curve_indices[is_kept], minlength=len(curves))
            grid = build_imputation_grid((times.min(), times.max()), space.names)
            return IrregularCurves(counts, times, curves.values[is_kept], grid, curves.labels)
        first, last = np.flatnonzero(is_kept)[[0, -1]]
        points = space.points[first : last + 1]
        domain = space.domain if is_kept.all() else (points[0], points[-1])
        values = space.evaluate(np.asarray(curves.values))[:, first : last + 1]
        return Curves(values, GridSpace(points, domain, space.names), curves.labels)

    def _get_filter_settings(self, points: Array) -> tuple[int, int] | None:
        """Return the window and the degree, or None if there is no filter."""
        if not self.derivative and self.window is None:
            return None
        window = DEFAULT_WINDOW if self.window is None else self.window
        degree = max(2, self.derivative) if self.degree is None else self.degree
        require_integer(degree, "degree", self.derivative)
        if not (is_positive_integer(window) and window % 2 and degree < window <= len(points)):
            raise ValueError(
                f"window must be an odd number above the degree ({degree}), and at most the "
                f"number of points ({len(points)}) from {points[0]:g} to {points[-1]:g}; "
                f"it is {window!r}."
            )
        return window, degree

    def _apply_snv(self, values: Array, raw_values: Array, step: float) -> tuple[Array, Array]:
        """Return (x - mean(x)) / sd(x) for each row x, and a mask of the constant rows."""
        values = values - values.mean(axis=1, keepdims=True)
        deviations = np.sqrt(np.einsum("ij,ij->i", values, values) / (values.shape[1] - 1))
        # The derivative of a constant curve is rounding error, which scaling would amplify.
        is_constant = deviations <= 1e-13 * np.abs(raw_values).max(axis=1) / step**self.derivative
        values /= np.where(is_constant, 1, deviations)[:, None]
        return values, is_constant


def _has_unlabeled_columns(X: CurvesLike, space: Space) -> bool:
    """Whether `X` is a matrix without a grid, whose columns scikit-learn's validation checks."""
    return space.has_default_grid and len(getattr(X, "shape", ())) == 2


def _select_columns(curves: Curves[CurveSpace], is_kept: Array) -> Curves[CurveSpace]:
    space = GridSpace(curves.space.points[is_kept], curves.space.domain, curves.space.names)
    return Curves(curves.values[:, is_kept], space, curves.labels)


def _select_range(curves: Curves[CurveSpace], points: Array) -> Curves[CurveSpace]:
    """Select the columns within a step of `points`, so that no spline crosses an excluded band."""
    margins = 0.99 * np.diff(points)[[0, -1]]
    arguments = curves.space.points
    is_kept = (arguments >= points[0] - margins[0]) & (arguments <= points[-1] + margins[1])
    if is_kept.sum() < 2:
        raise ValueError(f"The new curves do not cover the range {points[0]:g} to {points[-1]:g}.")
    return _select_columns(curves, is_kept)


def _raise_for_rows(is_invalid: Array, fault: str, labels: Any) -> None:
    if is_invalid.any():
        raise ValueError(
            f"The curves have {fault} in {format_row_names(np.flatnonzero(is_invalid), labels)}. "
            "Correct them, leave them out, or choose another domain."
        )
