"""The validated response: numbers, classes, curves or censored survival times."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from skfda.representation import FData

from fsfir.curves.spaces import Space
from fsfir.utils.arrays import Array, compute_quantiles

ResponseLike: TypeAlias = ArrayLike | pd.Series | pd.DataFrame | FData

FAMILIES_BY_KIND = {
    "numeric": ("gaussian", "poisson"),
    "classes": ("binomial", "multinomial", "ordinal"),
    "curve": ("gaussian",),
    "survival": ("cox",),
}
FAMILIES = ("gaussian", "binomial", "multinomial", "ordinal", "poisson", "cox")

# Numerical: a range below this proportion of the magnitude is rounding error, as in the sum of a
# few hundred proportions.
ROUNDING_TOLERANCE = 64 * np.finfo(float).eps
FENCE_RANGE_MULTIPLE = 2  # puts the fences of a normal response at 8.2 standard deviations


@dataclass(eq=False)
class Response:
    """A response, as an (n, q) array of `values` whose meaning depends on `kind`.

    ========  =====================================================================================
    numeric   the numbers as given
    classes   one column of indices into `classes`, which is in order for the ordinal family
    curve     coordinates in which Euclidean distance is L2 distance; they are mapped back to the
              grid by ``space.apply_gram_sqrt(values, -1)``
    survival  the columns (time, event), where event is 1 if observed and 0 if censored
    ========  =====================================================================================

    `family` is one of `FAMILIES`. If it is not given, it is the default for `kind`.
    """

    kind: Literal["numeric", "classes", "curve", "survival"]
    values: Array
    names: list[str]
    classes: Array | None = None
    space: Space | None = None
    family: str = "auto"

    def __post_init__(self) -> None:
        if self.family != "auto":
            return
        if self.classes is not None and len(self.classes) > 2:
            self.family = "multinomial"
        else:
            self.family = FAMILIES_BY_KIND[self.kind][0]

    @property
    def codes(self) -> Array:
        return self.values[:, 0].astype(np.intp)

    @property
    def canonical_codes(self) -> Array:
        """Class codes that do not depend on the names of the classes.

        Classes are numbered by decreasing count, and ties by their first row, so the codes of the
        classes that occur are consecutive from 0. Ordinal classes keep their order.
        """
        if self.family == "ordinal":
            return self.codes
        _, first_rows, inverse, counts = np.unique(
            self.codes, return_index=True, return_inverse=True, return_counts=True
        )
        return np.argsort(np.lexsort((first_rows, -counts)))[inverse]

    @property
    def is_scalar(self) -> bool:
        return self.kind == "numeric" and self.values.shape[1] == 1

    @property
    def is_variable(self) -> bool:
        """Whether the response varies by more than rounding error, and has an event if censored."""
        if self.kind == "survival" and not self.values[:, 1].any():
            return False
        return not find_constant_columns(self.values, ROUNDING_TOLERANCE).all()

    def require_variation(self) -> None:
        if self.is_variable:
            return
        if self.kind == "survival" and not self.values[:, 1].any():
            raise ValueError(
                f"The survival response y has no events: {self.names[1]!r} is 0 in every row. "
                "Use 1 or True for an event, and 0 or False for a censored time."
            )
        if self.kind == "classes":
            raise ValueError("The response is constant: it has only one class. Give two or more.")
        raise ValueError(
            "The response is constant, up to rounding error, so no direction can affect it."
        )

    def select_rows(self, rows: Array) -> "Response":
        return replace(self, values=self.values[rows])

    def transform_robustly(self, weights: Array | None) -> "Response":
        """Apply ``asinh((y - median) / (2 IQR))`` to each numeric column.

        The transform is nearly linear in the center, logarithmic in the tails, and invariant to
        the units. It is specific to fsfir; see "Departures from Algorithm 1" in docs/methods.md.
        """
        if self.kind != "numeric":
            return self
        columns = [_transform_column_robustly(column, weights) for column in self.values.T]
        return replace(self, values=np.column_stack(columns))


def find_constant_columns(values: Array, relative_tolerance: float) -> Array:
    """Return a mask of the columns whose range is negligible relative to their magnitude."""
    minima = values.min(axis=0)
    maxima = values.max(axis=0)
    return maxima - minima <= relative_tolerance * np.maximum(np.abs(minima), np.abs(maxima))


def compute_outer_fences(percentile_5: Array, percentile_95: Array) -> tuple[Array, Array]:
    """Compute the limits outside which a response is an outlier.

    They are ``q_5 - 2 (q_95 - q_5)`` and ``q_95 + 2 (q_95 - q_5)``, or infinite if the percentiles
    are equal. This variant of Tukey's fences is specific to fsfir.
    """
    central_range = percentile_95 - percentile_5
    margin = np.where(central_range > 0, FENCE_RANGE_MULTIPLE * central_range, np.inf)
    return percentile_5 - margin, percentile_95 + margin


def _transform_column_robustly(column: Array, weights: Array | None) -> Array:
    lower_quartile, median, upper_quartile = compute_quantiles(column, (0.25, 0.5, 0.75), weights)
    centered = column - median
    scale = upper_quartile - lower_quartile
    if not scale:  # most values are tied, so use the median absolute deviation of the others
        is_nonzero = centered != 0
        if not is_nonzero.any():
            return centered
        nonzero_weights = None if weights is None else weights[is_nonzero]
        (scale,) = compute_quantiles(np.abs(centered[is_nonzero]), (0.5,), nonzero_weights)
    return np.arcsinh(centered / (2 * scale))
