"""Robust distances of the curves from their median, and the weights that bound heavy tails."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtri

from fsfir.curves.components import Components
from fsfir.utils.arrays import Array, compute_quantiles, subsample_by_hash
from fsfir.utils.blocks import map_blocks

MAX_ROWS_FOR_ROBUST_SCALE = 2000  # Cost limit: the quantiles come from a subsample.
MAX_DISTANCE_COMPONENTS = 30  # bounds the cost of the robust distances
DISTINCT_ROWS_PER_COMPONENT = 4  # With fewer, a single curve determines a component.
# Tails are heavy if the Mahalanobis distance has this multiple of a Gaussian's kurtosis. Empirical:
# most real curves have 1.1 to 3.5. An automatic m or d is more sensitive than a given one.
MAX_KURTOSIS_RATIO_AUTOMATIC = 1.4
MAX_KURTOSIS_RATIO_GIVEN = 4.0
GAUSSIAN_DOWNWEIGHTED_PROPORTION = 0.02


@dataclass(eq=False)
class RobustDistances:
    squared_mahalanobis: Array  # (rows,), with each component scaled by a quantile
    n_components: int  # that it sums over
    squared_norms: Array  # (rows, variables): the L2 distance in each variable
    squared_norm_percentiles: Array  # (variables,): the 90th
    subsample_rows: Array  # from which the quantiles were computed
    n_distinct_rows: int  # in the subsample

    @classmethod
    def compute(
        cls, scores: Array, components: Components, weights: Array | None
    ) -> "RobustDistances":
        count = min(MAX_DISTANCE_COMPONENTS, scores.shape[1])
        first_scores = scores[:, 0] / np.sqrt(components.variances[0])
        rows = subsample_by_hash(first_scores, MAX_ROWS_FOR_ROBUST_SCALE)
        subsample = scores[rows, :count].astype(float)
        subsample_weights = None if weights is None else weights[rows]
        center = compute_quantiles(subsample, [0.5], subsample_weights)[0]
        scales = compute_quantiles(np.abs(subsample - center), [0.75], subsample_weights)[0]
        n_distinct = len(np.unique(first_scores[rows].astype(np.float32)))
        is_used = np.arange(count) < max(n_distinct // DISTINCT_ROWS_PER_COMPONENT, 1)
        is_used &= scales > 0
        variable_maps = _build_variable_maps(components, count)
        # Column 0 gives the Mahalanobis distance; column 1 the norm of univariate curves.
        metrics = np.ones((count, 1 if variable_maps else 2))
        metrics[:, 0] = is_used / np.where(is_used, scales, 1) ** 2

        def compute_squares(block: Array) -> Array:
            block = block - center
            norms = [np.sum((block @ matrix) ** 2, axis=1) for matrix in variable_maps]
            return np.column_stack([np.square(block, out=block) @ metrics, *norms])

        width = metrics.shape[1] + len(variable_maps)
        squares = map_blocks(compute_squares, scores[:, :count], width=width)
        percentiles = compute_quantiles(squares[rows, 1:], [0.9], subsample_weights)[0]
        return cls(squares[:, 0], int(is_used.sum()), squares[:, 1:], percentiles, rows, n_distinct)

    def compute_tail_weights(
        self, weights: Array | None, classes: Array | None, is_automatic: bool
    ) -> Array | None:
        r"""Return a factor for each row's weight, or None unless the tails are heavy.

        With e the squared Mahalanobis distance over a Gaussian's 98th percentile, the factor is

        .. math:: 1 / (\max(e, 1) \max(e / 4, 1)).

        It depends on the distance alone, so elliptical curves stay elliptical. A class that is
        distant as a whole is measured against its own median. This rule is specific to fsfir; see
        "Heavy tails" in docs/sampling.md.
        """
        rows = self.subsample_rows
        squares = self.squared_mahalanobis
        subsample_weights = None if weights is None else weights[rows]
        median = compute_quantiles(squares[rows, None], [0.5], subsample_weights).item()
        if median <= 0:
            return None
        k = self.n_components
        cutoff = chdtri(k, GAUSSIAN_DOWNWEIGHTED_PROPORTION) / chdtri(k, 0.5)
        ratios = squares / median
        if classes is not None:
            class_medians = pd.Series(ratios).groupby(classes).transform("median").to_numpy()
            ratios /= np.where(class_medians > cutoff, class_medians, 1)
        kurtosis = np.average(ratios**2, weights=weights) / np.average(ratios, weights=weights) ** 2
        max_ratio = MAX_KURTOSIS_RATIO_AUTOMATIC if is_automatic else MAX_KURTOSIS_RATIO_GIVEN
        if kurtosis <= max_ratio * (1 + 2 / k) * (1 + 1 / np.sqrt(self.n_distinct_rows)):
            return None
        excess = (ratios / cutoff).clip(min=1)
        return 1 / (excess * (excess / 4).clip(min=1))


def _build_variable_maps(components: Components, count: int) -> list[Array]:
    """Return matrices M such that the norm of ``scores @ M`` is the norm of one variable.

    Each variable is searched separately, since an error inflates the scale by which its variable
    is divided, and the other variables would then mask it.
    """
    space = components.space
    if len(space.parts) == 1:
        return []
    functions = space.apply_gram_sqrt(components.functions[:count] / components.scales)
    return [np.linalg.qr(functions[:, columns].T)[1].T for columns in space.slices]
