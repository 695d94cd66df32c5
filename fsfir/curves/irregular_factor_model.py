"""Estimation of a Gaussian factor model from curves observed at irregular times.

The procedure is specific to fsfir; see "Missing values and sparse visits" in docs/inputs.md.
"""

from dataclasses import dataclass
from operator import methodcaller

import numpy as np
from scipy.interpolate import BSpline

from fsfir.curves.containers import IrregularCurves
from fsfir.curves.factor_model import GaussianFactorModel, batch_by_visit_count
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import map_in_threads

SPLINE_COUNTS = (4, 6, 9, 14, 21, 32)  # from one cubic polynomial, in ratios near 1.5
# Early stopping also regularizes the covariance toward its smooth initial value.
MAX_EM_ITERATIONS = 60
DEVIANCE_TOLERANCE_PER_CURVE = 5e-4
INITIAL_NOISE_PROPORTION = 0.2  # of the values' variance
# Speed: padding the visit counts to these sizes gives a small number of large batches.
PADDED_VISIT_COUNTS = np.array([3, 5, 8, 12, 16, 24, SPLINE_COUNTS[-1]])
VALUES_PER_TASK = 2**16


def fit_irregular_model(curves: IrregularCurves, weights: Array | None) -> GaussianFactorModel:
    """Fit mixed models with K random B-spline coefficients, and select K by AIC.

    AIC = deviance + K (K + 3), for K means and K (K + 1) / 2 covariances. The search stops at the
    first increase.
    """
    if curves.counts.max() < 2 or not np.ptp(curves.values) or not np.ptp(curves.times):
        raise ValueError(
            "The curves' covariance cannot be estimated: that needs values that vary, and "
            "subjects with two or more visits."
        )
    best_model = None
    best_criterion = np.inf
    for spline_count in SPLINE_COUNTS:
        model, deviance = _fit_spline_model(curves, weights, spline_count)
        criterion = deviance + spline_count * (spline_count + 3)
        if criterion > best_criterion:
            break
        best_model = model
        best_criterion = criterion
    assert best_model is not None
    return best_model


def _fit_spline_model(
    curves: IrregularCurves, weights: Array | None, spline_count: int
) -> tuple[GaussianFactorModel, float]:
    """Return the model with `spline_count` cubic B-splines, and its deviance."""
    knots = np.pad(np.linspace(*curves.space.domain, spline_count - 2), 3, mode="edge")
    splines = BSpline(knots, np.eye(spline_count), 3)
    weights = np.ones(len(curves)) if weights is None else weights
    visit_weights = weights[curves.curve_indices]
    center = np.average(curves.values, weights=visit_weights)
    scale = np.sqrt(np.average((curves.values - center) ** 2, weights=visit_weights))
    tables, residual_squares = _compress_visits(curves, (curves.values - center) / scale, splines)

    size_indices = np.searchsorted(PADDED_VISIT_COUNTS, curves.counts.clip(max=spline_count))
    padded_counts = np.minimum(PADDED_VISIT_COUNTS[size_indices], spline_count)
    batches = []
    for count in np.unique(padded_counts):
        group = np.flatnonzero(padded_counts == count)
        for rows in np.array_split(group, 1 + len(group) * count * spline_count // VALUES_PER_TASK):
            batches.append(
                _Batch(tables[rows, :count, :-1], tables[rows, :count, -1], weights[rows])
            )
    # A padding row adds a pure-noise observation, and compression removes some.
    residual_count = float(weights @ (curves.counts - padded_counts))
    residual_sum = float(weights @ residual_squares)
    mean, covariance, noise, deviance = _run_em(
        batches, residual_sum, residual_count, weights.sum(), visit_weights.sum()
    )

    points = curves.space.points
    spline_values = scale * splines(points)
    loadings = spline_values @ np.linalg.cholesky(covariance)
    model = GaussianFactorModel(points, center + spline_values @ mean, loadings, noise * scale**2)
    return model, deviance


def _run_em(
    batches: list["_Batch"],
    residual_squares: float,
    residual_count: float,
    curve_count: float,
    visit_count: float,
) -> tuple[Array, Array, float, float]:
    r"""Return the mean, covariance, noise variance and deviance of x_i = B_i c_i + e_i.

    With c_i ~ N(m, S), e_i ~ N(0, s I), V_i = B_i S B_i' + s I and u_i = V_i^{-1} (x_i - B_i m),
    an EM iteration for n curves and N visits is

    .. math::
        \Delta m = S \sum_i B_i' u_i / n, \quad
        \Delta S = S \sum_i B_i' (u_i u_i' - V_i^{-1}) B_i S / n - \Delta m \Delta m', \quad
        \Delta s = s^2 \sum_i tr(u_i u_i' - V_i^{-1}) / N.

    `residual_squares` and `residual_count` describe the pure-noise observations not in `batches`.
    """
    spline_count = batches[0].design.shape[2]
    identity = np.eye(spline_count)
    positions = np.linspace(0, 1, spline_count)
    correlation = np.exp(-2 * np.abs(positions - positions[:, None]))
    covariance = (1 - INITIAL_NOISE_PROPORTION) * correlation
    noise = INITIAL_NOISE_PROPORTION
    equations = np.sum([batch.compute_normal_equations() for batch in batches], axis=0)
    mean = np.linalg.solve(equations[:, :-1] + 0.01 * identity, equations[:, -1])
    deviance = np.inf
    for _ in range(MAX_EM_ITERATIONS):
        terms = map_in_threads(methodcaller("compute_em_terms", mean, covariance, noise), batches)
        batch_deviance, mean_gradient, covariance_gradient, noise_gradient = map(
            sum, zip(*terms, strict=True)
        )
        previous_deviance = deviance
        deviance = batch_deviance + residual_squares / noise + residual_count * np.log(noise)
        if previous_deviance - deviance < DEVIANCE_TOLERANCE_PER_CURVE * curve_count:
            break
        noise += (
            noise**2 * noise_gradient + residual_squares - residual_count * noise
        ) / visit_count
        noise = max(noise, 1e-8)
        mean_step = covariance @ mean_gradient / curve_count
        covariance_step = covariance @ covariance_gradient @ covariance / curve_count
        covariance_step -= np.outer(mean_step, mean_step)
        mean = mean + mean_step
        covariance = covariance + (covariance_step + covariance_step.T) / 2 + 1e-9 * identity
    return mean, covariance, noise, deviance


def _compress_visits(
    curves: IrregularCurves, values: Array, splines: BSpline
) -> tuple[Array, Array]:
    """Return each curve's table [B_i, x_i], zero-padded to K rows, and its residual sum of squares.

    A QR decomposition reduces a table of more than K visits to K rows and that sum.
    """
    spline_count = len(splines.c)
    tables = np.zeros((len(curves), spline_count + 1, spline_count + 1))
    for rows, visit_indices in batch_by_visit_count(curves, spline_count):
        batch_tables = np.dstack([splines(curves.times[visit_indices]), values[visit_indices]])
        if visit_indices.shape[1] > spline_count:
            batch_tables = np.asarray(np.linalg.qr(batch_tables, "r"))
        tables[rows, : batch_tables.shape[1]] = batch_tables
    return tables[:, :-1], tables[:, -1, -1] ** 2


@dataclass(eq=False)
class _Batch:
    """Curves with equal visit counts. An iteration costs the cube of that count for each."""

    design: Array  # (curves, visits, splines)
    values: Array  # (curves, visits)
    weights: Array

    def compute_normal_equations(self) -> Array:
        """Return [B'B, B'x] for one curve through all the values."""
        return self._multiply_by_design(np.dstack([self.design, self.values]))

    def compute_em_terms(self, mean: Array, covariance: Array, noise: float) -> tuple[Array, ...]:
        """Return the deviance, and the three sums over curves in the formulas of `_run_em`."""
        design = self.design
        _, visit_count, spline_count = design.shape
        stacked_design = design.reshape(-1, spline_count)
        covariances = (stacked_design @ covariance).reshape(design.shape) @ design.mT
        covariances += noise * np.eye(visit_count)
        precisions = np.linalg.inv(covariances)
        centered = self.values - (stacked_design @ mean).reshape(-1, visit_count)
        solutions = np.einsum("ivw,iw->iv", precisions, centered)
        gradients = solutions[:, :, None] * solutions[:, None] - precisions
        deviances = np.linalg.slogdet(covariances)[1] + np.einsum("iv,iv->i", solutions, centered)
        return (
            self.weights @ deviances,
            (self.weights[:, None] * solutions).ravel() @ stacked_design,
            self._multiply_by_design(gradients @ design),
            self.weights @ np.einsum("ivv->i", gradients),
        )

    def _multiply_by_design(self, columns: Array) -> Array:
        """Return the weighted sum over curves of B_i' columns_i."""
        return np.tensordot(self.design, self.weights[:, None, None] * columns, ((0, 1), (0, 1)))
