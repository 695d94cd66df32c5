"""The validated inputs of a fit, aligned row by row."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fsfir.curves.containers import AnyCurves, CurvesLike
from fsfir.curves.conversion import as_aligned_curves
from fsfir.curves.covariate_adjustment import CovariateAdjustment, Knots
from fsfir.curves.leakage import require_response_not_in_curves
from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.covariates import (
    CovariateCoding,
    CovariatesLike,
    code_covariates,
)
from fsfir.inputs.families import as_response
from fsfir.inputs.responses import Response, ResponseLike, compute_outer_fences
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.inputs.survival import compute_martingale_residuals
from fsfir.utils.arrays import Array, compute_quantiles, sum_weights
from fsfir.utils.validation import as_real_vector, as_weights, require_each

SAMPLING_OPTIONS = ("auto", "independent", "serial")
MIN_CURVE_COUNT = 5  # beyond the covariates; the U-centered MDD needs at least 4
MAX_WINSORIZING_STEPS = 8  # each step divides an outlier's effect on other rows by about n
MAX_LOG_SCALE_OFFSET = 100  # exp(100) = 3e43 is no exposure, and its square is still finite
PERFECT_FIT_TOLERANCE = 1e-10  # Numerical: the range of the residuals / that of the response.


@dataclass(eq=False)
class Sample:
    curves: AnyCurves
    response: Response
    weights: Array | None
    covariates: Array | None  # encoded by `coding`
    coding: CovariateCoding | None
    alignment: RowAlignment
    sampling_design: SamplingDesign
    sampling: str | None = None  # one of SAMPLING_OPTIONS, until the design has been inferred
    knots: Knots = field(default_factory=dict)
    offset: Array | None = None  # (n,), added to the linear predictor

    def __len__(self) -> int:
        return len(self.curves)

    @property
    def effective_sample_size(self) -> float:
        return self.sampling_design.compute_effective_sample_size(self.weights)

    def select_rows(self, rows: Array) -> "Sample":
        curves = self.curves.select_rows(rows)
        return Sample(
            curves,
            self.response.select_rows(rows),
            None if self.weights is None else self.weights[rows],
            None if self.covariates is None else self.covariates[rows],
            self.coding,
            RowAlignment(len(curves), curves.labels),
            self.sampling_design.select_rows(rows),
            knots=self.knots,
            offset=None if self.offset is None else self.offset[rows],
        )

    def restrict_to_rows(self, rows: Array) -> "Sample":
        """Exclude the other rows, as if their weights were zero, and keep the original labels."""
        kept_rows = rows if self.alignment.kept_rows is None else self.alignment.kept_rows[rows]
        return replace(
            self.select_rows(rows),
            alignment=replace(self.alignment, kept_rows=kept_rows),
            sampling=self.sampling,
        )

    def compute_adjusted_response(self) -> Response:
        """Remove the offset and the covariates' effect from the response; classes are unchanged.

        Survival times become martingale residuals, and counts with an offset become rates.
        The regression is iterated on residuals that are winsorized at their outer fences, so that
        an outlier does not shift the other rows. See "Covariates" in docs/methods.md.
        """
        response = self._remove_offset_and_censoring()
        if self.covariates is None or response.kind == "classes":
            return response
        residuals = response.values
        for _ in range(MAX_WINSORIZING_STEPS):
            fences = compute_outer_fences(*compute_quantiles(residuals, (0.05, 0.95), self.weights))
            winsorized = residuals.clip(*fences)
            excess = residuals - winsorized
            adjustment = CovariateAdjustment.fit(
                winsorized, self.covariates, self.knots, self.weights
            )
            residuals = adjustment.remove_effects(winsorized, self.covariates) + excess
            if not excess.any():
                break
        ranges = np.ptp(response.values, axis=0)
        is_determined = np.ptp(residuals, axis=0) <= PERFECT_FIT_TOLERANCE * ranges
        is_determined |= ranges == 0
        residuals[:, is_determined] = 0  # standardization would amplify their rounding error
        if is_determined.all():
            raise ValueError("The covariates determine the response. Is it among them?")
        return replace(response, values=residuals, family="gaussian")

    def _remove_offset_and_censoring(self) -> Response:
        response = self.response
        if response.kind == "survival":
            residuals = compute_martingale_residuals(response.values, self.weights, self.offset)
            name = f"martingale residual of {response.names[0]}"
            return Response("numeric", residuals[:, None], [name])
        if self.offset is None or response.kind == "classes":
            return response
        if response.family == "poisson":
            values = response.values / np.exp(self.offset)[:, None]
        else:
            values = response.values - self.offset[:, None]
        return replace(response, values=values, family="gaussian")


def as_sample(
    X: CurvesLike,
    y: ResponseLike | None,
    sample_weight: ArrayLike | None = None,
    covariates: CovariatesLike = None,
    groups: ArrayLike | None = None,
    *,
    grid: ArrayLike | None = None,
    classes: bool = False,
    sampling: str = "auto",
    family: str = "auto",
    offset: ArrayLike | None = None,
    period: float | None = None,
) -> Sample:
    """Validate and align the inputs of a fit, and exclude the rows of weight zero.

    `classes` treats a numeric `y` as classes. The other parameters are those of the estimators.
    """
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sampling not in SAMPLING_OPTIONS:
        raise ValueError(f"sampling must be one of {SAMPLING_OPTIONS}, not {sampling!r}.")
    row_inputs: dict[str, Any] = {
        "y": y,
        "sample_weight": sample_weight,
        "covariates": covariates,
        "groups": groups,
        "offset": offset,
    }
    curves, row_inputs = as_aligned_curves(X, row_inputs, grid, period)
    alignment = RowAlignment(len(curves), curves.labels)
    y = alignment.align_rows(row_inputs["y"], "y")
    response = as_response(y, alignment.labels, classes, family, has_offset=offset is not None)
    require_response_not_in_curves(X, curves, y)
    weights = as_weights(
        alignment.align_vector(row_inputs["sample_weight"], "sample_weight"), len(curves)
    )
    coded = None
    if covariates is not None:
        coded = code_covariates(row_inputs["covariates"], alignment, weights)
    sample = Sample(
        curves,
        response,
        weights,
        None if coded is None else coded.design,
        None if coded is None else coded.coding,
        alignment,
        SamplingDesign(len(curves)),
        sampling,
        offset=align_offset(row_inputs["offset"], alignment),
    )
    if weights is not None and not weights.all():
        sample = sample.restrict_to_rows(np.flatnonzero(weights))
    if sample.weights is not None and (sample.weights % 1).any():
        sample.weights = sample.weights / sample.weights.mean()
    sample.sampling_design = sample.alignment.build_sampling_design(row_inputs["groups"])
    min_count = MIN_CURVE_COUNT + (0 if coded is None else coded.design.shape[1])
    if round(sum_weights(len(sample), sample.weights), 6) < min_count or len(sample) < 2:
        raise ValueError(
            f"Too few curves: found {len(sample)} sample(s), and at least {min_count} are needed."
        )
    sample.response.require_variation()
    if sample.offset is not None:
        _require_plausible_offset(sample.offset, sample)
    return sample


def _require_plausible_offset(offset: Array, sample: Sample) -> None:
    response = sample.response
    if response.family != "gaussian":
        require_each(
            np.abs(offset) <= MAX_LOG_SCALE_OFFSET,
            offset,
            f"offset is on the log scale for family={response.family!r}, so its magnitude must be "
            f"at most {MAX_LOG_SCALE_OFFSET}",
            sample.alignment.get_row_names(),
            remedy="Pass np.log(exposure), not the exposure.",
        )
    elif np.ptp(response.values[:, 0] - offset) <= PERFECT_FIT_TOLERANCE * np.ptp(response.values):
        raise ValueError("The response minus offset is constant, so no direction can affect it.")


def align_offset(offset: ArrayLike | None, alignment: RowAlignment) -> Array | None:
    if offset is None:
        return None
    return as_real_vector(alignment.align_vector(offset, "offset"), "offset", alignment.labels)
