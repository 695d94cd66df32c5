"""Imputation of curves with missing values, or observed at irregular times."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.ndimage import map_coordinates

from fsfir.curves.components import Components
from fsfir.curves.containers import Curves, IrregularCurves, Part
from fsfir.curves.covariate_adjustment import CovariateAdjustment, Knots
from fsfir.curves.factor_model import GaussianFactorModel
from fsfir.curves.gridded_factor_model import fit_gridded_model
from fsfir.curves.irregular_factor_model import fit_irregular_model
from fsfir.curves.regridding import project_onto_space, require_same_domain, shares_coordinates
from fsfir.curves.spaces import CurveSpace, GridSpace
from fsfir.curves.surfaces import SurfaceSpace
from fsfir.utils.arrays import Array, compute_quantiles, format_row_names, subsample_systematically
from fsfir.utils.blocks import is_dask, sum_columns
from fsfir.utils.validation import require_finite, require_memory

MAX_IMPUTATION_TRAINING_ROWS = 3000  # Speed: enough for a covariance of at most 32 factors.
MIN_GRIDDED_DENSITY = 0.5  # Below this observed proportion, PCA would fit mostly imputed values.
# A curve is excluded from training if its largest deviation from the median exceeds this multiple
# of the 90th percentile of those deviations: only gross errors, such as -9999, do.
MAX_DEVIATION_RATIO = 20.0
# After smoothing, or in a basis, the residual variance no longer shows the measurement noise of new
# curves. This proportion of the variance is assumed.
MIN_NOISE_PROPORTION = 1e-3
COVARIATE_EM_ITERATIONS = 3  # Each multiplies the slopes' bias by the missing information fraction.


@dataclass(eq=False)
class CurveImputer:
    """Replaces sparse curves by their conditional expectation. Others keep their observed values.

    The expectation is also conditional on the covariates, through `adjustment`. Otherwise they
    would predict the imputation error, and absorb that part of the curve's effect.
    """

    space: GridSpace  # with one argument: a surface is imputed as a flattened image
    model: GaussianFactorModel  # of the curves minus the covariates' effects
    is_sparse: bool
    description: str = ""
    adjustment: CovariateAdjustment | None = None
    marginal_model: GaussianFactorModel | None = None  # for new curves without their covariates

    @classmethod
    def fit(
        cls, curves: Part, weights: Array | None, covariates: Array | None, knots: Knots
    ) -> "CurveImputer":
        observed_counts = count_observed_points(curves)
        is_surface = isinstance(curves.space, SurfaceSpace)
        curves = _flatten_surfaces(curves)
        space = curves.space
        assert isinstance(space, GridSpace)
        density = np.average(observed_counts, weights=weights) / space.width
        is_sparse = isinstance(curves, IrregularCurves) or bool(
            density < MIN_GRIDDED_DENSITY and space.width > 3 and not is_surface
        )
        description = _describe_imputation(observed_counts, space.width, density, is_sparse)
        rows = _select_training_rows(curves, weights)
        curves = curves.select_rows(rows)
        weights = None if weights is None else weights[rows]
        imputer = cls(space, _fit_model(curves, weights, is_sparse), is_sparse, description)
        if covariates is not None:
            imputer._fit_covariate_effects(curves, weights, covariates[rows], knots)
        return imputer

    def _fit_covariate_effects(
        self, curves: Part, weights: Array | None, covariates: Array, knots: Knots
    ) -> None:
        imputed = self.impute_curves(curves, None).values
        self.adjustment = CovariateAdjustment.fit(imputed, covariates, knots, weights)
        # Only this first imputation is independent of the slopes, so it gives their shrinkage.
        shrinkage_factors = self.adjustment.compute_shrinkage_factors(imputed, covariates, weights)
        for _ in range(COVARIATE_EM_ITERATIONS):
            imputed = self.impute_curves(curves, covariates).values
            self.adjustment = CovariateAdjustment.fit(imputed, covariates, knots, weights)
        self.adjustment.slopes *= shrinkage_factors[:, None]
        residuals = _subtract_effects(
            curves, self.compute_covariate_effects(covariates), self.space
        )
        self.marginal_model = self.model
        self.model = _fit_model(residuals, weights, self.is_sparse)

    @classmethod
    def from_components(
        cls,
        components: Components,
        part_index: int,
        adjustment: CovariateAdjustment | None = None,
        is_smoothed: bool = False,
    ) -> "CurveImputer":
        """Build an imputer for incomplete new curves from the `components` of complete ones."""
        space = components.space.parts[part_index]
        columns = components.space.slices[part_index]
        mean = space.evaluate(components.mean[None, columns])[0]
        deviations = np.sqrt(components.variances)[:, None]
        loadings = space.evaluate(components.functions[:, columns] * deviations)
        noise_ratio = max(components.total_variance / components.variances.sum() - 1, 1e-10)
        if is_smoothed or not isinstance(space, GridSpace):
            noise_ratio = max(noise_ratio, MIN_NOISE_PROPORTION)
        noise = noise_ratio * np.mean(loadings**2) * len(components)
        grid = space.as_flat_grid()
        if adjustment is not None:
            adjustment = replace(adjustment, slopes=space.evaluate(adjustment.slopes[:, columns]))
        model = GaussianFactorModel(grid.points, mean, loadings.T, noise)
        return cls(grid, model, is_sparse=False, adjustment=adjustment)

    def compute_covariate_effects(self, covariates: Array) -> Array:
        assert self.adjustment is not None
        return self.adjustment.build_design(covariates) @ self.adjustment.slopes

    def impute_curves(
        self, curves: Part, covariates: Array | None, target: CurveSpace | None = None
    ) -> Curves[CurveSpace]:
        """Return complete curves in `target`, or by default on the imputer's grid."""
        count_observed_points(curves)
        if isinstance(curves.space, SurfaceSpace):
            if target is not None and not shares_coordinates(curves, target):
                raise ValueError(
                    "Surfaces with missing values must be on the fitted grid: "
                    f"{target.describe()}. Interpolate them to it, or impute them first."
                )
            imputed = self.impute_curves(_flatten_surfaces(curves), covariates)
            return Curves(imputed.values, target or curves.space, curves.labels)
        if shares_coordinates(curves, self.space):
            curves = Curves(np.asarray(curves.values, dtype=float), self.space, curves.labels)
        if self.is_sparse or curves.space is not self.space:
            curves = IrregularCurves.from_curves(curves)
            require_same_domain(curves, self.space)
        if self.adjustment is None or covariates is None:
            values = self._apply_model(self.marginal_model or self.model, curves)
        else:
            effects = self.compute_covariate_effects(covariates)
            residuals = _subtract_effects(curves, effects, self.space)
            values = self._apply_model(self.model, residuals) + effects
        return project_onto_space(Curves(values, self.space, curves.labels), target or self.space)

    def _apply_model(self, model: GaussianFactorModel, curves: Part) -> Array:
        if isinstance(curves, IrregularCurves):
            return model.compute_conditional_means(curves, not self.is_sparse)
        return model.impute_values(curves.values)


def fit_imputer(
    curves: Part, weights: Array | None, covariates: Array | None, knots: Knots
) -> CurveImputer | None:
    """Return a fitted imputer, or None if `curves` are complete."""
    if isinstance(curves, Curves) and np.isfinite(sum_columns(curves.values)).all():
        return None
    return CurveImputer.fit(curves, weights, covariates, knots)


def _flatten_surfaces(curves: Part) -> Part:
    if isinstance(curves.space, SurfaceSpace):
        return replace(curves, space=curves.space.as_flat_grid())
    return curves


def _fit_model(curves: Part, weights: Array | None, is_sparse: bool) -> GaussianFactorModel:
    if is_sparse:
        return fit_irregular_model(IrregularCurves.from_curves(curves), weights)
    return fit_gridded_model(curves.space.points, np.asarray(curves.values, dtype=float), weights)


def _describe_imputation(counts: Array, width: int, density: float, is_sparse: bool) -> str:
    """Render the text that saved models store."""
    if is_sparse:
        return f"all, by conditional expectation from {counts.min()} to {counts.max()} points each"
    missing_counts = width - counts
    return (
        f"{missing_counts.sum():,} missing values ({1 - density:.1%}) in "
        f"{np.count_nonzero(missing_counts):,} curves, by conditional expectation"
    )


def _subtract_effects(curves: Part, effects: Array, grid: GridSpace) -> Part:
    """Subtract from each curve its row of `effects`, which are values on `grid`."""
    if not isinstance(curves, IrregularCurves):
        return replace(curves, values=curves.values - effects)
    columns = np.interp(curves.times, grid.points, np.arange(grid.width))
    visit_effects = map_coordinates(
        effects, [curves.curve_indices, columns], order=1, mode="nearest"
    )
    return replace(curves, values=curves.values - visit_effects)


def count_observed_points(curves: Part) -> Array:
    """Count each curve's observed values. Raise a ValueError if the curves cannot be imputed."""
    if isinstance(curves, IrregularCurves):
        infinite_rows = np.unique(curves.curve_indices[np.isinf(curves.values)])
        counts = curves.counts
    else:
        if is_dask(curves.values):
            raise ValueError(
                "X has missing (NaN) or infinite values, which are not imputed in a Dask array. "
                "Impute them first, or load the curves into memory."
            )
        if not isinstance(curves.space, GridSpace):
            require_finite(curves.values, "X", curves.labels)
        require_memory(24 * curves.values.size, "Imputation", "Impute the curves first, in blocks.")
        infinite_rows = np.flatnonzero(np.isinf(curves.values).any(axis=1))
        counts = (~np.isnan(curves.values)).sum(axis=1)
    if len(infinite_rows):
        raise ValueError(
            f"X is infinite in {format_row_names(infinite_rows, curves.labels)}. Correct the "
            "values, or mark them as missing with NaN."
        )
    if not counts.all():
        empty_rows = format_row_names(np.flatnonzero(counts == 0), curves.labels)
        raise ValueError(
            f"The {curves.space.part_names[0]} has no points (all NaN) in {empty_rows}. "
            "Leave those rows out."
        )
    return counts


def _select_training_rows(curves: Part, weights: Array | None) -> Array:
    """Subsample the rows by their means, so that their order does not matter, without outliers.

    A gross error would contaminate the other curves' imputations, and so mask itself.
    """
    rows = np.arange(len(curves))
    if len(rows) > MAX_IMPUTATION_TRAINING_ROWS:
        if isinstance(curves, IrregularCurves):
            means = np.bincount(curves.curve_indices, curves.values) / curves.counts
        else:
            means = np.nanmean(curves.values, axis=1, dtype=float)
        ranks = subsample_systematically(len(rows), MAX_IMPUTATION_TRAINING_ROWS + 2)[1:-1]
        rows = np.argsort(means)[ranks]
    visits = IrregularCurves.from_curves(curves.select_rows(rows))
    values = pd.Series(visits.values)
    if isinstance(curves, IrregularCurves):
        medians = values.median()
    else:
        medians = values.groupby(visits.times).transform("median")
    max_deviations = (values - medians).abs().groupby(visits.curve_indices).max().to_numpy()
    row_weights = None if weights is None else weights[rows]
    (limit,) = MAX_DEVIATION_RATIO * compute_quantiles(max_deviations, [0.9], row_weights)
    return rows[max_deviations <= (limit or np.inf)]
