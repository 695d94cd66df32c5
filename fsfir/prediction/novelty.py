"""Comparisons with training curves: distances from them, imputation errors, and importance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from typing import Self

import numpy as np
import pandas as pd

from fsfir.curves.components import Components, compute_principal_components
from fsfir.curves.containers import AnyCurves, Curves, IrregularCurves, Part, get_parts
from fsfir.curves.domains import Axis
from fsfir.curves.factor_model import GaussianFactorModel
from fsfir.curves.imputation import CurveImputer
from fsfir.curves.multivariate import match_parts
from fsfir.curves.regridding import align_to_fitted_grid, project_onto_space, shares_coordinates
from fsfir.curves.spaces import CurveSpace, Space
from fsfir.inputs.sampling_design import Split
from fsfir.prediction.ensemble import Ensemble, LearnerInputs
from fsfir.utils.arrays import Array, subsample_systematically
from fsfir.utils.blocks import map_blocks, sum_columns

NOVELTY_LEVEL = 0.01  # A row is marked unusual if any of its p-values is at most this.
_MAX_REFERENCE_CURVES = 32  # A standard deviation over them has a relative error of an eighth.
_MAX_IMPUTATION_MODEL_ROWS = 1000
_MAX_IMPORTANCE_WINDOWS = 60  # for one part
_IMPORTANCE_WINDOW_BUDGET = 240  # for all the parts, since each window costs a prediction
_MAX_REFERENCE_VALUES = 2**21  # bounds the memory and the time of predictions on wide grids
_INTERPOLATION_POWER = 4  # A point takes its importance mostly from the nearest windows.
_PERTURBATION_SCALE = 0.1  # small enough that a perturbed curve is like the training curves


def compute_distances(components: Components, coordinates: Array) -> Array:
    """Return two columns: Hotelling's T2 on `components`, and the squared norm of the residual."""

    def compute_block(block: Array) -> Array:
        centered = block - components.mean
        scores = centered @ components.projector
        centered -= scores @ components.functions
        centered /= components.scales
        squared_norms = components.space.compute_norms(centered) ** 2
        squared_norms[squared_norms < 1e-14 * components.total_variance] = 0  # rounding error
        return np.column_stack([scores**2 @ (1 / components.variances), squared_norms])

    return map_blocks(compute_block, coordinates, width=2)


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """`reference` holds the distances of held-out curves. Those of the training curves would be
    too small, since the components were fitted to them."""

    truncation: int
    reference: Array

    def compute_scores(self, distances: Array) -> Array:
        """Return the mean of the distances over their reference medians: about 1 if typical."""
        medians = np.median(self.reference, axis=0)
        is_used = medians > 0
        return (distances[:, is_used] / medians[is_used]).sum(axis=1) / max(1, is_used.sum())

    def tabulate(self, distances: Array, labels: pd.Index | None) -> pd.DataFrame:
        """A p-value is (1 + the count of reference distances at least as large) / (n + 1)."""
        n_rows = len(self.reference)
        table = pd.DataFrame(distances, labels, ["t2", "residual"])
        references = np.sort(self.reference, axis=0).T
        for name, column, reference in zip(table.columns, distances.T, references, strict=True):
            ranks = np.searchsorted(reference, column)
            table[f"{name}_pvalue"] = (1 + n_rows - ranks) / (n_rows + 1)
        table["unusual"] = table.iloc[:, 2:].min(axis=1) <= max(NOVELTY_LEVEL, 1 / (n_rows + 1))
        return table


@dataclass(frozen=True, eq=False)
class ReferenceCurves:
    """A few training curves, on which the fitted model is evaluated."""

    inputs: LearnerInputs
    # For each part. They are fitted without the reference curves, which they would overfit.
    imputation_models: tuple[GaussianFactorModel, ...]
    usual_missing: Array  # by part: the training curves' 95th percentile of the proportion missing

    @classmethod
    def fit(cls, curves: AnyCurves, inputs: LearnerInputs, split: Split, n_components: int) -> Self:
        train, test = split
        train = train[subsample_systematically(len(train), _MAX_IMPUTATION_MODEL_ROWS)]
        test = test[subsample_systematically(len(test), count_reference_curves(inputs))]
        coordinates = inputs.select_rows(train).coordinates
        if not np.ptp(coordinates, axis=0).any():
            coordinates = inputs.select_rows(slice(None)).coordinates
        components = compute_principal_components(
            Curves(coordinates, inputs.space),
            None,
            min(n_components, 2 * count_reference_curves(inputs)),
        )
        models = tuple(
            CurveImputer.from_components(components, part_index).model
            for part_index in range(len(inputs.space.parts))
        )
        usual_missing = [
            np.quantile(_compute_proportion_missing(part, part.space), 0.95)
            for part in get_parts(curves)
        ]
        return cls(inputs.select_rows(test), models, np.array(usual_missing))

    def sample_imputations(
        self, curves: AnyCurves, space: Space, imputed: LearnerInputs
    ) -> Iterator[tuple[int, LearnerInputs]]:
        """Yield multiple imputations of each row with more missing values than in training.

        Each is the imputed curve plus the error of imputing a reference curve from the same points.
        """
        is_incomplete = compute_proportions_missing(curves, space) > self.usual_missing
        parts = match_parts(curves, space)
        reference_parts = self.inputs.space.split_parts(self.inputs.coordinates)
        for row in np.flatnonzero(is_incomplete.any(axis=1)).tolist():
            inputs = imputed.select_rows(np.full(len(self.inputs), row))
            for index in np.flatnonzero(is_incomplete[row]):
                observed = parts[index].select_rows(np.array([row]))
                if isinstance(observed, Curves):
                    observed = align_to_fitted_grid(observed, space.parts[index])
                times = IrregularCurves.from_curves(observed).times
                part_space, coordinates = reference_parts[index]
                values = part_space.evaluate(coordinates)
                errors = values - self.imputation_models[index].impute_masked_values(values, times)
                errors = project_onto_space(Curves(errors, part_space.as_grid()), part_space).values
                inputs.coordinates[:, inputs.space.slices[index]] += errors
            yield row, inputs

    def compute_importance(self, ensemble: Ensemble) -> Array:
        """Return, at each grid point, the root mean square change in the prediction as a window
        around it is shrunk toward the mean curve, scaled to a maximum of one."""
        space = self.inputs.space
        baseline = ensemble.predict(self.inputs)
        profiles = []
        parts = space.split_parts(self.inputs.coordinates)
        n_windows = np.clip(_IMPORTANCE_WINDOW_BUDGET // len(parts), 4, _MAX_IMPORTANCE_WINDOWS)
        for (part_space, coordinates), columns in zip(parts, space.slices, strict=True):
            values = part_space.evaluate(coordinates)
            deviations = values - values.mean(axis=0)
            axes = part_space.geometry.axes
            count = int(np.ceil(n_windows ** (1 / len(axes))))
            weighted_sum = np.zeros(values.shape[1])
            total_weight = np.zeros(values.shape[1])
            for factors in product(*(_build_windows(axis, count) for axis in axes)):
                window = reduce(np.multiply.outer, factors).ravel()
                change = Curves(_PERTURBATION_SCALE * window * deviations, part_space.as_grid())
                perturbed = self.inputs.select_rows(np.arange(len(self.inputs)))
                perturbed.coordinates[:, columns] -= project_onto_space(change, part_space).values
                differences = (ensemble.predict(perturbed) - baseline) / ensemble.scaler.scale
                weighted_sum += np.sqrt(np.mean(differences**2)) * window**_INTERPOLATION_POWER
                total_weight += window**_INTERPOLATION_POWER
            n_part_windows = prod(min(count, len(axis.points)) for axis in axes)
            profiles.append(weighted_sum / total_weight * n_part_windows)
        importance = np.concatenate(profiles)
        return importance / (importance.max() or 1)


def count_reference_curves(inputs: LearnerInputs) -> int:
    return int(np.clip(_MAX_REFERENCE_VALUES // inputs.space.width, 8, _MAX_REFERENCE_CURVES))


def _build_windows(axis: Axis, count: int) -> list[Array]:
    """Return overlapping windows. They taper, since a derivative would react mostly to edges."""
    size = len(axis.points)
    count = min(count, size)
    windows = []
    for center in np.linspace(0, size - 1, count):
        distances = np.abs(np.arange(size) - center)
        if axis.period is not None:
            distances = np.minimum(distances, size - distances)
        windows.append(np.cos(np.pi / 2 * (distances / (1.5 * size / count)).clip(max=1)) ** 2)
    return windows


def compute_proportions_missing(curves: AnyCurves, space: Space) -> Array:
    """Return the proportion of each part's grid points that each row lacks."""
    pairs = zip(match_parts(curves, space), space.parts, strict=True)
    return np.column_stack([_compute_proportion_missing(*pair) for pair in pairs])


def _compute_proportion_missing(curves: Part, space: CurveSpace) -> Array:
    if isinstance(curves, IrregularCurves):
        return (1 - curves.counts / len(space.points)).clip(min=0)
    n_points = curves.values.shape[1]
    if np.isfinite(sum_columns(curves.values)).all():
        counts = np.full(len(curves), n_points)
    else:
        counts = (~np.isnan(curves.values)).sum(axis=1)
    if curves.space.pooled and not shares_coordinates(curves, space):
        n_points = len(space.points)
    return (1 - counts / n_points).clip(min=0)
