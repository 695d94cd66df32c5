"""Least-squares regression of curves on covariates, with linear and natural spline terms."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.interpolate import CubicSpline

from fsfir.utils.arrays import Array, compute_column_means, compute_mean_product, sum_weights
from fsfir.utils.blocks import Rows, compute_mean_row, is_dask, map_blocks, sum_cross_products

Knots: TypeAlias = dict[int, Array]  # by column index, for the covariates with a nonlinear effect

# Numerical: the design's covariance has no rank below this multiple of its largest eigenvalue.
DESIGN_RANK_TOLERANCE = 1e-12


def build_natural_spline_basis(column: Array, knots: Array) -> Array:
    """Return the cardinal natural cubic splines of the interior `knots`, evaluated at `column`.

    With an intercept and a linear term they span all natural cubic splines on `knots`. With a knot
    at each distinct value of `column`, they are the indicators of the interior values.
    """
    splines = CubicSpline(knots, np.eye(len(knots))[:, 1:-1], bc_type="natural")
    clipped = column.clip(knots[0], knots[-1])
    return splines(clipped) + splines(clipped, 1) * (column - clipped)[:, None]


def append_spline_bases(covariates: Array, knots: Knots) -> Array:
    """Return `covariates` followed by the spline terms of each column in `knots`."""
    spline_bases = [
        build_natural_spline_basis(covariates[:, index], column_knots)
        for index, column_knots in knots.items()
    ]
    return np.hstack([covariates, *spline_bases])


@dataclass(eq=False)
class CovariateAdjustment:
    """The least-squares effect of covariates on each column of values. Its mean is zero."""

    knots: Knots
    center: Array  # the design's column means
    slopes: Array  # (design columns, value columns)
    rank: int  # of the centered design

    @classmethod
    def fit(
        cls, values: Rows, covariates: Array, knots: Knots, weights: Array | None
    ) -> "CovariateAdjustment":
        """Solve the normal equations Cov(Z) slopes = Cov(Z, values) for the design Z."""
        design = append_spline_bases(covariates, knots)
        center = compute_column_means(design, weights)
        design -= center
        cross_products = sum_cross_products(
            values, compute_mean_row(values, weights), design, weights
        )
        slopes, _, rank, _ = np.linalg.lstsq(
            compute_mean_product(design, design, weights),
            cross_products / sum_weights(len(design), weights),
            DESIGN_RANK_TOLERANCE,
        )
        return cls(knots, center, slopes, int(rank))

    def build_design(self, covariates: Array) -> Array:
        return append_spline_bases(covariates, self.knots) - self.center

    def compute_shrinkage_factors(
        self, values: Array, covariates: Array, weights: Array | None
    ) -> Array:
        r"""Compute a positive-part James-Stein factor for each row b_j of `slopes`.

        .. math:: \max(0, 1 - E\|\hat b_j - b_j\|^2 / \|\hat b_j\|^2)

        Its use is specific to fsfir; see "Missing values and sparse visits" in docs/inputs.md.
        """
        design = self.build_design(covariates)
        residuals = self.remove_effects(values, covariates)
        residuals = residuals - compute_column_means(residuals, weights)
        residual_variance = compute_column_means(residuals**2, weights).sum()
        degrees_of_freedom = max(sum_weights(len(design), weights) - self.rank - 1, 1)
        design_precision = np.linalg.pinv(
            compute_mean_product(design, design, weights), DESIGN_RANK_TOLERANCE
        )
        squared_errors = residual_variance / degrees_of_freedom * np.diag(design_precision)
        squared_norms = np.sum(self.slopes**2, axis=1).clip(min=1e-300)
        return (1 - squared_errors / squared_norms).clip(min=0)

    def remove_effects(self, values: Rows, covariates: Array) -> Rows:
        design = self.build_design(covariates)
        if is_dask(values):
            from dask.array import from_array

            return values - from_array(design, chunks=(values.chunks[0], -1)) @ self.slopes
        return map_blocks(
            lambda block, rows: block - rows @ self.slopes, values, design, width=values.shape[1]
        )
