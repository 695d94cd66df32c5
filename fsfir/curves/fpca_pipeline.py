"""From input curves to FPCA scores: impute, smooth, adjust for covariates, project."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from skfda.preprocessing.dim_reduction import FPCA

from fsfir.curves.components import Components, IncompleteCurvesError
from fsfir.curves.containers import AnyCurves, Curves, Part, get_parts
from fsfir.curves.covariate_adjustment import CovariateAdjustment, Knots
from fsfir.curves.fpca import fit_fpca
from fsfir.curves.imputation import CurveImputer, fit_imputer
from fsfir.curves.multivariate import concatenate_parts, match_parts
from fsfir.curves.observation import ObservationPattern
from fsfir.curves.regridding import (
    align_to_fitted_grid,
    insert_missing_columns,
    project_onto_space,
    shares_coordinates,
)
from fsfir.curves.smoothing import Smoother, Smoothing
from fsfir.curves.spaces import CurveSpace, Space
from fsfir.utils.arrays import Array
from fsfir.utils.blocks import sum_columns


@dataclass(eq=False)
class FPCAPipeline:
    """The fitted preprocessing steps and the FPCA.

    The lists have an entry for each part of a subject, which is None if it needed no such step.
    """

    space: Space  # of the input
    imputers: list[CurveImputer | None]
    smoothings: list[Smoothing | None]
    adjustment: CovariateAdjustment | None
    components: Components
    fpca: FPCA  # the estimator that computed `components`, exposed as ``fpca_``
    observation_patterns: list[ObservationPattern | None]  # of the imputed training curves

    @classmethod
    def fit(
        cls,
        curves: AnyCurves,
        count: int,
        weights: Array | None = None,
        covariates: Array | None = None,
        smoother: Smoother = None,
        fpca: FPCA | None = None,
        knots: Knots | None = None,
        imputers: list[CurveImputer | None] | None = None,
    ) -> tuple["FPCAPipeline", Curves[Space]]:
        """Return a pipeline with at most `count` components, and the preprocessed curves.

        Imputation is the slowest step to fit, so `imputers` may come from an earlier fit.
        """
        if isinstance(curves, Curves) and smoother is None and covariates is None:
            with suppress(IncompleteCurvesError):  # saves a pass in search of missing values
                components, fitted_fpca = fit_fpca(fpca, curves, weights, count)
                pipeline = cls(curves.space, [None], [None], None, components, fitted_fpca, [None])
                return pipeline, curves
        knots = knots or {}
        parts = get_parts(curves)
        imputers = imputers or [fit_imputer(part, weights, covariates, knots) for part in parts]
        imputed_parts = [
            imputer.impute_curves(part, covariates) if imputer else cast(Curves[CurveSpace], part)
            for part, imputer in zip(parts, imputers, strict=True)
        ]
        smoothings = [Smoothing.fit(smoother, part, weights) for part in imputed_parts]
        preprocessed = _smooth_parts(imputed_parts, smoothings, curves)
        adjustment = None
        if covariates is not None:
            adjustment = CovariateAdjustment.fit(preprocessed.values, covariates, knots, weights)
            residuals = adjustment.remove_effects(preprocessed.values, covariates)
            preprocessed = replace(preprocessed, values=residuals)
        components, fitted_fpca = fit_fpca(fpca, preprocessed, weights, count)
        patterns = [
            ObservationPattern.from_curves(part, space, imputer.is_sparse) if imputer else None
            for part, space, imputer in zip(parts, components.space.parts, imputers, strict=True)
        ]
        pipeline = cls(
            curves.space, imputers, smoothings, adjustment, components, fitted_fpca, patterns
        )
        return pipeline, preprocessed

    def impute_and_smooth(self, curves: AnyCurves, covariates: Array | None) -> Curves[Space]:
        """Impute and smooth new curves. Imputation uses `covariates` if they are given."""
        parts = match_parts(insert_missing_columns(curves, self.space), self.space)
        imputed_parts = [self._impute_part(k, part, covariates) for k, part in enumerate(parts)]
        return _smooth_parts(
            imputed_parts, self.smoothings, Curves(None, self.space, curves.labels)
        )

    def preprocess_curves(
        self, curves: AnyCurves, covariates: Array | None = None
    ) -> Curves[Space]:
        """Apply every step before the FPCA to new curves."""
        smoothed = self.impute_and_smooth(curves, covariates)
        if self.adjustment is None:
            return smoothed
        assert covariates is not None
        return replace(smoothed, values=self.adjustment.remove_effects(smoothed.values, covariates))

    def transform(
        self, curves: AnyCurves, covariates: Array | None = None, coefficients: Array | None = None
    ) -> Array:
        """Return the scores of new curves, or the leading scores times `coefficients`."""
        space = self.space.parts[0]
        is_projection_only = self.imputers == self.smoothings == [None] and self.adjustment is None
        if is_projection_only and isinstance(curves, Curves) and shares_coordinates(curves, space):
            values = align_to_fitted_grid(curves, space).values
            scores = self.components.project_curves(values, coefficients)
            if np.isfinite(scores).all():  # saves a pass in search of missing values
                return scores
        values = self.preprocess_curves(curves, covariates).values
        return self.components.project_curves(values, coefficients)

    def compute_inner_products(
        self, curves: AnyCurves, covariates: Array | None, functions: Array
    ) -> Array:
        """Return the inner products of new curves, preprocessed and centered, with `functions`."""
        components = self.components.replace_projector(functions)
        return replace(self, components=components).transform(curves, covariates)

    def compute_imputation_reliability(self) -> float:
        """Return the variance of the imputed curves over that of the true ones under the imputer's
        model: the least such ratio among the sparse parts, or 1."""
        components = self.components
        ratios = [1.0]
        weighted = components.functions * np.sqrt(components.variances)[:, None]
        for imputer, part, columns in zip(
            self.imputers, components.space.parts, components.space.slices, strict=True
        ):
            if imputer is not None and imputer.is_sparse:
                imputed = np.sum(part.evaluate(weighted[:, columns]) ** 2, axis=0).mean()
                modeled = np.sum(imputer.model.loadings**2, axis=1).mean()
                ratios.append(float(imputed / (modeled + 1e-300)))
        return min(ratios)

    def _impute_part(
        self, index: int, curves: Part, covariates: Array | None
    ) -> Curves[CurveSpace]:
        space = self.space.parts[index]
        imputer = self.imputers[index]
        if isinstance(curves, Curves):
            curves = align_to_fitted_grid(curves, space)
            # Complete curves too, or a curve's scores would depend on the others in its batch.
            needs_imputer = (imputer is not None and imputer.is_sparse) or (
                curves.space.pooled and not shares_coordinates(curves, space)
            )
            if not needs_imputer and np.isfinite(sum_columns(curves.values)).all():
                return project_onto_space(curves, space)
        imputer = imputer or CurveImputer.from_components(
            self.components, index, self.adjustment, self.smoothings[index] is not None
        )
        return imputer.impute_curves(curves, covariates, space)


def _smooth_parts(
    parts: list[Curves[CurveSpace]],
    smoothings: list[Smoothing | None],
    template: AnyCurves | Curves[Space],
) -> Curves[Space]:
    smoothed_parts = [
        smoothing.smooth_curves(part) if smoothing else part
        for part, smoothing in zip(parts, smoothings, strict=True)
    ]
    return concatenate_parts(smoothed_parts, template)
