"""Conversion of scikit-fda's FData, and of parsed measurements, to curves."""

from typing import Any

import numpy as np
import pandas as pd
from skfda import FDataBasis, FDataGrid, FDataIrregular

from fsfir.curves.arrays import as_grid_points, as_real_values
from fsfir.curves.containers import AnyCurves, Curves, IrregularCurves, Part
from fsfir.curves.multivariate import combine_channels
from fsfir.curves.spaces import BasisSpace, GridSpace, Names
from fsfir.curves.surfaces import SurfaceSpace
from fsfir.files.record import Measurements, build_irregular_measurements

IMPUTATION_POINT_COUNT = 101  # Irregular curves are imputed at each percent of their domain.


def convert_fdata(X: Any) -> AnyCurves:
    _require_supported_domain(X)
    if not len(X):
        raise ValueError("X holds no curves.")
    labels = _get_sample_labels(X)
    names = [Names(name, X.argument_names[0], X.dataset_name) for name in X.coordinate_names]
    if isinstance(X, FDataIrregular):
        return _convert_irregular(X, names, labels)
    parts: list[Part] = []
    for k, part_names in enumerate(names):
        if isinstance(X, FDataBasis):
            channel = X.coordinates[k] if len(names) > 1 else X
            values = as_real_values(channel.coefficients)
            parts.append(Curves(values, BasisSpace(channel.basis, part_names), labels))
        else:
            values = as_real_values(X.data_matrix[..., k]).reshape(len(X), -1)
            parts.append(Curves(values, _build_grid_space(X, part_names), labels))
    return combine_channels(parts)


def _require_supported_domain(X: Any) -> None:
    if X.dim_domain > 2:
        raise ValueError(
            f"X holds functions of {X.dim_domain} arguments. Only curves and surfaces are "
            "supported. Average over an argument, or pass its slices as a dict of surfaces."
        )
    if X.dim_domain == 2 and not isinstance(X, FDataGrid):
        raise ValueError(
            f"X holds surfaces as {type(X).__name__}. Surfaces must be an FDataGrid: pass "
            "X.to_grid(), with a grid that resolves them."
        )


def _get_sample_labels(X: Any) -> pd.Index | None:
    if X.sample_names[0] is None or None in X.sample_names:
        return None
    labels = pd.Index(X.sample_names)
    return labels.map(str) if isinstance(labels[0], np.str_) else labels  # as after X[rows]


def _build_grid_space(X: FDataGrid, names: Names) -> GridSpace:
    if X.dim_domain == 1:
        return GridSpace(as_grid_points(X.grid_points[0]), X.domain_range[0], names)
    axes = zip(X.grid_points, X.domain_range, X.argument_names, strict=True)
    factors = [
        GridSpace(as_grid_points(points), domain, Names(argument=argument_name))
        for points, domain, argument_name in axes
    ]
    return SurfaceSpace(factors, Names(names.curve, dataset=names.dataset))


def _convert_irregular(X: FDataIrregular, names: list[Names], labels: pd.Index | None) -> AnyCurves:
    if not np.isfinite(X.points).all():
        raise ValueError("Some measurements have no finite argument. Correct or remove them.")
    curve_indices = np.repeat(np.arange(len(X)), np.diff(X.start_indices, append=len(X.points)))
    measurements = build_irregular_measurements(
        curve_indices, X.points[:, 0].astype(float), X.values.astype(float), len(X)
    )
    return convert_measurements(measurements, X.domain_range[0], names, labels)


def convert_measurements(
    measurements: Measurements,
    domain: tuple[float, float],
    names: list[Names],
    labels: pd.Index | None,
) -> AnyCurves:
    """Convert measurements on a pooled grid or at irregular times. `names` are the channels'."""
    points = measurements.points
    parts: list[Part] = []
    for values, part_names in zip(np.moveaxis(measurements.values, -1, 0), names, strict=True):
        if measurements.starts is None:
            parts.append(Curves(values, GridSpace(points, domain, part_names, pooled=True), labels))
            continue
        is_observed = ~np.isnan(values)
        offsets = np.append(measurements.starts, len(values))
        counts = np.diff(np.append(0, is_observed.cumsum())[offsets])
        space = build_imputation_grid(domain, part_names)
        parts.append(
            IrregularCurves(counts, points[is_observed], values[is_observed], space, labels)
        )
    return combine_channels(parts)


def build_imputation_grid(domain: tuple[float, float], names: Names) -> GridSpace:
    return GridSpace(np.linspace(domain[0], domain[1], IMPUTATION_POINT_COUNT), domain, names)
