"""What a fit's posterior says of its directions.

See "Bands and regions" in docs/methods.md.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fsfir.curves.domains import Window
from fsfir.inference.bands import compute_band_limits, select_regions, tabulate_regions
from fsfir.inference.reduction import Reduction
from fsfir.inference.region_test import compute_region_score
from fsfir.model.posterior import Posterior
from fsfir.utils.arrays import Array, subsample_systematically
from fsfir.utils.caching import cached_attribute
from fsfir.utils.validation import is_proportion, require_integer, require_memory

DEFAULT_PAIR_COUNT = 499  # about 1,000 draws, for a stable 95% quantile
# No sign is claimed where fewer curves were observed: its weight would act on imputed values.
MIN_OBSERVED_COUNT = 10
MIN_OBSERVED_PROPORTION = 0.1
FORECAST_SIMULATIONS = 6
FORECAST_PAIR_COUNT = 32


@dataclass(frozen=True, eq=False)
class BandLimits:
    """(d, grid points) arrays. Each band also contains the fitted directions."""

    simultaneous: tuple[Array, Array]
    pointwise: tuple[Array, Array]
    regions: pd.DataFrame


class PosteriorSummary:
    """Distances and lengths are taken with each curve of a subject scaled to a variance of 1."""

    def __init__(self, fit: Reduction) -> None:
        self.fit = fit

    @cached_attribute
    def _projected_directions(self) -> tuple[Array, Array]:
        """The fitted directions' inner products with the basis (d, basis), and with each other."""
        fit = self.fit
        basis = self.fit.posterior.basis
        fitted = fit.to_euclidean(fit.directions)
        weighted = (
            fit.space.apply_gram_sqrt(fitted, transpose=True) * fit.fpca_pipeline.components.scales
        )
        return np.hstack(
            [(basis.hats @ weighted.T).T, weighted @ basis.functions.T]
        ), fitted @ fitted.T

    @cached_attribute
    def distances(self) -> Array:
        """The subspace distance from the fitted span to each draw of the true one."""
        posterior = self.fit.posterior
        return _compute_distances(posterior, posterior.draws, *self._projected_directions)

    @property
    def expected_error(self) -> float:
        return float(self.distances.mean()) if self.fit.dependence_found else 1.0

    def forecast_error(self, factor: float) -> float:
        """Return the error that the index model can expect with `factor` times as many curves."""
        posterior = self.fit.posterior
        if factor == 1:
            return _compute_own_error(posterior, posterior.draws)
        rng = np.random.default_rng(3)
        draws = posterior.draws[
            subsample_systematically(len(posterior.draws), FORECAST_SIMULATIONS)
        ]
        futures = (
            posterior.simulate_future(factor, truth, rng)
            for truth in posterior.compute_score_coefficients(draws)
        )
        errors = [_compute_own_error(f, f.draw_directions(FORECAST_PAIR_COUNT)) for f in futures]
        return float(np.mean(errors))

    @property
    def index_correlation(self) -> float:
        """The posterior median of the least canonical correlation of fitted and true indices."""
        fit = self.fit
        drawn = np.linalg.qr(fit.posterior.compute_score_coefficients(fit.posterior.draws))[0]
        fitted = np.linalg.qr(fit.model_inputs.convert_functions(fit.directions))[0]
        return float(np.median(np.linalg.svd(fitted.T @ drawn, compute_uv=False)[:, -1]))

    @property
    def effective_components(self) -> float:
        """The degrees of freedom of one direction."""
        fit = self.fit
        if fit.is_model_estimate:
            return fit.search.direction_edf / len(fit.directions)
        variances = fit.scores.variances[: len(fit.coefficients)]
        return float(np.sum(variances / (variances + fit.choice.setting.ridge)))

    def align_draws(self, draws: Array) -> Array:
        """Project the fitted functions on each drawn span, and restore their norms."""
        products, fitted_gram = self._projected_directions
        grams = self.fit.posterior.basis.apply_gram(draws) @ draws.mT
        cross = draws @ products.T
        if len(products) == 1:  # One direction has a sign, which is that of its link.
            mixing = np.full(cross.shape, np.sign(np.mean(cross / grams**0.5)) or 1.0)
        else:
            mixing = (np.linalg.pinv(grams, 1e-12, hermitian=True) @ cross).mT
        squared_norms = np.maximum(np.einsum("nab,nbc,nac->na", mixing, grams, mixing), 1e-300)
        return (mixing * np.sqrt(np.diag(fitted_gram) / squared_norms)[..., None]) @ draws

    def compute_bands(self, level: float, pair_count: int = DEFAULT_PAIR_COUNT) -> BandLimits:
        if not is_proportion(level):
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        require_integer(pair_count, "n_resamples", int(np.ceil(round(1 / (1 - level), 6))) - 1)
        fit = self.fit
        posterior = self.fit.posterior
        byte_count = 96 * pair_count * len(fit.directions) * posterior.basis.width
        require_memory(byte_count, "The draws", "Lower n_resamples.")
        draws = self.align_draws(posterior.draw_directions(pair_count, is_diffuse=True)).swapaxes(
            0, 1
        )

        centers, *half_widths = np.stack(
            [compute_band_limits(rows, posterior.basis, fit.space, level) for rows in draws], axis=1
        )
        fitted = fit.space.evaluate(fit.directions)
        bands = []
        is_signed = np.concatenate(self._observed_points) & fit.dependence_found
        for half_width in half_widths:
            lower = np.minimum(centers - half_width, fitted)
            upper = np.maximum(centers + half_width, fitted)
            half_width = np.maximum(-lower, upper)
            lower = np.where(is_signed, lower, -half_width)
            upper = np.where(is_signed, upper, half_width)
            bands.append((lower, upper))
        regions = []
        if fit.dependence_found:
            windows, window_means = self._average_basis()
            norms = np.sqrt(np.diag(self._projected_directions[1]))
            regions = [
                select_regions(windows, rows @ window_means / norm, level)
                for rows, norm in zip(draws, norms, strict=True)
            ]
        return BandLimits(bands[0], bands[1], tabulate_regions(regions, fit.space.as_grid()))

    @cached_attribute
    def _observed_points(self) -> list[Array]:
        """For each part, the grid points at which enough curves were observed to claim a sign."""
        fit = self.fit
        threshold = min(
            max(MIN_OBSERVED_COUNT, MIN_OBSERVED_PROPORTION * len(fit.scores)), len(fit.scores) / 2
        )
        return [
            np.ones(len(part.trapezoid_weights), bool)
            if pattern is None
            else pattern.counts >= threshold
            for part, pattern in zip(
                fit.space.parts, fit.fpca_pipeline.observation_patterns, strict=True
            )
        ]

    def _average_basis(self) -> tuple[list[tuple[int, Window]], Array]:
        """Return the candidate windows, and each basis function's mean in each of them, in units
        of the root mean square of a function of unit norm."""
        fit = self.fit
        basis = self.fit.posterior.basis
        scales = fit.fpca_pipeline.components.scales
        windows: list[tuple[int, Window]] = []
        blocks = [np.empty((basis.width, 0))]
        for k, (part, columns) in enumerate(zip(fit.space.parts, fit.space.slices, strict=True)):
            is_observed = self._observed_points[k]
            part_windows = part.geometry.list_windows()
            if not is_observed.all():
                part_windows = [
                    window for window in part_windows if is_observed[window.indices].all()
                ]
            if not part_windows:
                continue
            windows += [(k, window) for window in part_windows]
            weights = part.trapezoid_weights
            points = [window.indices for window in part_windows]
            starts = np.cumsum([0, *map(len, points)])
            entries = np.concatenate(
                [weights[indices] / weights[indices].sum() for indices in points]
            )
            averages = csr_array(
                (entries, np.concatenate(points), starts), (len(points), len(weights))
            )
            averages *= scales[columns.start] * weights.sum() ** 0.5
            if part.width != len(weights):  # coefficients in a basis
                averages = csr_array(averages @ part.evaluate(np.eye(part.width)).T)
            on_hats = (basis.hats[:, columns] @ averages.T).toarray()
            blocks.append(np.vstack([on_hats, (averages @ basis.functions[:, columns].T).T]))
        return windows, np.hstack(blocks)

    def test_region(self, part_index: int, start: Any, stop: Any) -> tuple[float, float]:
        """Return the statistic and its p-value, which is never below that of any dependence."""
        part = self.fit.space.parts[part_index]
        return self._test_points(part_index, part.geometry.select_points(start, stop))

    def test_part(self, part_index: int) -> tuple[float, float]:
        """Test whether one of a subject's curves matters, given the others."""
        point_count = len(self.fit.space.parts[part_index].trapezoid_weights)
        return self._test_points(part_index, np.ones(point_count, dtype=bool))

    def _test_points(self, part_index: int, is_selected: Array) -> tuple[float, float]:
        part = self.fit.space.parts[part_index]
        statistic, pvalue = compute_region_score(self.fit.posterior, part_index, part, is_selected)
        return statistic, max(pvalue, self.fit.pvalue)


def get_posterior_summary(fit: Reduction) -> PosteriorSummary:
    """Return the fit's one instance, which keeps its distances."""
    return fit.get_report(PosteriorSummary, lambda: PosteriorSummary(fit))


def _compute_own_error(posterior: Posterior, draws: Array) -> float:
    products = posterior.basis.apply_gram(posterior.estimate)
    return float(
        _compute_distances(posterior, draws, products, products @ posterior.estimate.T).mean()
    )


def _compute_distances(posterior: Posterior, draws: Array, products: Array, gram: Array) -> Array:
    """Return the sine of the largest angle between each draw's span and that of some functions,
    which have these inner `products` with the basis and this `gram` matrix."""
    cross = draws @ np.linalg.solve(np.linalg.cholesky(gram), products).T
    inverses = np.linalg.pinv(posterior.basis.apply_gram(draws) @ draws.mT, 1e-14, hermitian=True)
    return np.sqrt(np.clip(1 - np.linalg.eigvalsh(cross.mT @ inverses @ cross)[:, 0], 0, 1))
