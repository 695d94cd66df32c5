"""A reducer's tests, intervals, summary and plots, all from the index model."""

from collections.abc import Hashable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from fsfir.core.method import Method
from fsfir.estimators.predictions import PredictionMixin
from fsfir.inference.diagnostics import diagnose_fit
from fsfir.inference.effects import get_effects
from fsfir.inference.out_of_sample import OutOfSampleScores, get_out_of_sample_scores
from fsfir.inference.posterior_summary import (
    DEFAULT_PAIR_COUNT,
    BandLimits,
    get_posterior_summary,
)
from fsfir.inference.reduction import Reduction
from fsfir.model.search import CONCLUSIVE_GAIN
from fsfir.reporting.bands import Bands, PlottedDirections, RegionTest
from fsfir.reporting.check import Check
from fsfir.reporting.overview import DEFAULT_LEVEL, SPECTRUM_EIGENVALUE_COUNT, plot_overview
from fsfir.reporting.path import TuningPath
from fsfir.reporting.residuals import plot_residuals
from fsfir.reporting.summary import summarize_fit
from fsfir.reporting.tables import FitSummary
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import limit_threads
from fsfir.utils.validation import as_real_matrix, is_proportion, require_finite


class ReportMixin(PredictionMixin):
    title: ClassVar[str] = "Sufficient dimension reduction"

    @property
    def pvalue_(self) -> float:
        with limit_threads(self.n_jobs):
            return self._fit.pvalue

    @property
    def dependence_found_(self) -> bool:
        with limit_threads(self.n_jobs):
            return self._fit.dependence_found

    @property
    def _out_of_sample_scores(self) -> OutOfSampleScores:
        with limit_threads(self.n_jobs):
            return get_out_of_sample_scores(self._fit, cast(Method, self))

    @property
    def r2_(self) -> float:
        return self._out_of_sample_scores.r2

    @property
    def concordance_(self) -> float:
        if self._fit.observations.response.family != "cox":
            raise AttributeError("The response was not survival, so the fit has no concordance_.")
        return cast(float, self._out_of_sample_scores.concordance)

    @property
    def expected_error_(self) -> float:
        with limit_threads(self.n_jobs):
            return get_posterior_summary(self._fit).expected_error

    @property
    def index_effects_(self) -> pd.DataFrame:
        with limit_threads(self.n_jobs):
            return get_effects(self._fit).estimate_index_effects()

    @property
    def covariate_effects_(self) -> pd.DataFrame:
        if self._fit.coding is None:
            raise AttributeError("The fit had no covariates, so it has no covariate_effects_.")
        with limit_threads(self.n_jobs):
            return get_effects(self._fit).estimate_covariate_effects()

    @property
    def path_(self) -> TuningPath | None:
        return TuningPath.from_choice(self._fit.choice)

    def evaluate_link(self, indices: ArrayLike | None = None, level: float = 0.95) -> pd.DataFrame:
        """Return the link on the scale of the linear predictor, with the covariates at their means.

        Parameters
        ----------
        indices : array of shape (k, d), optional
            Values of the indices that `transform` gives. By default, a grid over their range.
        level : float, default 0.95
            Of the pointwise band, which includes the uncertainty of the directions.

        Returns
        -------
        DataFrame
            ``index_1``, ..., ``estimate``, ``lower`` and ``upper``. With several response columns
            or more than two classes, the rows are also indexed by ``response``.
        """
        d = len(self._fit.directions)
        with limit_threads(self.n_jobs):
            effects = get_effects(self._fit)
            if indices is None:
                return effects.evaluate_link(effects.make_link_grid(), level)
            values = as_real_matrix(
                np.atleast_1d(indices) if d == 1 else np.atleast_2d(indices), "indices"
            )
            require_finite(values, "indices")
            if values.shape[1] != d:
                raise ValueError(
                    f"indices needs a column for each of the {d} directions, not {values.shape[1]}."
                )
            return effects.evaluate_link(values, level)

    def summary(self) -> FitSummary:
        """Describe the data and the method, and what was learned: dependence, effects and regions.

        Returns a statsmodels ``Summary``: print it, or use ``as_html()`` or ``as_latex()``.
        """
        with limit_threads(self.n_jobs):
            regions = self.regions() if self._fit.dependence_found else None
            return summarize_fit(self.title, self._fit, self._out_of_sample_scores, regions)

    def plot(self, *, bands: Bands | bool = True, fig: Figure | None = None) -> Figure:
        """Plot each direction with its bands and regions, and the link with partial residuals.

        Along each index the other indices are at their medians, and the covariates at their means.
        Further panels show index 1 against index 2, nonlinear effects of covariates, the spectrum
        and the choice of m. Of a subject's many curves, the three most relevant are drawn.

        Parameters
        ----------
        bands : bool or Bands, default True
            Shade the pointwise and the simultaneous bands and mark the regions. A result of
            `confidence_bands` sets their level.
        fig : Figure, optional
            An empty figure to draw on.
        """
        if bands and bands is not True and not isinstance(bands, Bands):
            raise TypeError(f"bands must be True, False or from confidence_bands(), not {bands!r}.")
        with limit_threads(self.n_jobs):
            shaded = self.confidence_bands() if bands is True else bands or None
            return plot_overview(self.title, self._fit, shaded, self._compute_spectrum(), fig)

    @property
    def _has_own_link(self) -> bool:
        """Whether the method fits a link together with its directions."""
        return False

    def _compute_spectrum(self) -> Array:
        """Return the method's eigenvalues, on more than m components if m is too small to show a
        gap. A method that fits its own link is too slow to solve again."""
        fit = self._fit
        count = min(SPECTRUM_EIGENVALUE_COUNT, len(fit.scores.variances))
        if count <= fit.choice.setting.truncation or self._has_own_link:
            return fit.solution.eigenvalues
        setting = replace(fit.choice.setting, truncation=count)
        scores = fit.diagnostic_scores.truncate_components(count)
        return cast(Method, self).solve(scores, [setting])[0].eigenvalues

    def plot_diagnostics(self, *, fig: Figure | None = None) -> Figure:
        """Plot the residuals against the fitted values and the indices, their quantiles, and for a
        series their autocorrelations.

        They are quantile residuals: independent and standard normal if the family, the spread and
        the correlation of the model are right. For classes, counts and survival they are
        randomized, with a fixed seed.

        Parameters
        ----------
        fig : Figure, optional
            An empty figure to draw on.
        """
        with limit_threads(self.n_jobs):
            return plot_residuals(self._fit, fig)

    def confidence_bands(
        self,
        level: float = 0.95,
        *,
        simultaneous: bool = True,
        n_resamples: int = DEFAULT_PAIR_COUNT,
        groups: ArrayLike | None = None,
    ) -> Bands:
        """Return credible bands for the true directions, whatever m is.

        They come from the posterior of the index model, and also contain the fitted directions.
        With several directions they are for the unit functions of the true span that are nearest
        to those. With no dependence found they contain zero everywhere.

        Parameters
        ----------
        level : float, default 0.95
        simultaneous : bool, default True
            True covers the whole direction at once; False covers each point.
        n_resamples : int, default 499
            The number of antithetic pairs of posterior draws.
        groups : array of shape (n,), optional
            Cluster labels to use in place of the fit's sampling design.
        """
        with limit_threads(self.n_jobs):
            fit = self._fit.replace_groups(groups)
            compute_limits = partial(get_posterior_summary(fit).compute_bands, level, n_resamples)
            if (level, n_resamples) == (DEFAULT_LEVEL, DEFAULT_PAIR_COUNT):
                # The summary, the plot and the regions share these. Callers may modify a copy.
                limits = deepcopy(fit.get_report(BandLimits, compute_limits))
            else:
                limits = compute_limits()
            if len(limits.regions) and not self._has_predictive_value(fit):
                limits = replace(limits, regions=limits.regions[:0])
            directions = PlottedDirections.from_fit(fit)
            return Bands(directions, limits, level, bool(simultaneous), fit.dependence_found)

    def _has_predictive_value(self, fit: Reduction) -> bool:
        """A region needs curves that improve held-out predictions. Where the evidence is
        conclusive they do, for the mean or for the spread, and no cross-validation is needed."""
        if fit.search.log_evidences.max() > CONCLUSIVE_GAIN:
            return True
        scores = self._out_of_sample_scores
        return scores.r2 > max(scores.covariates_r2, 0)

    def regions(self, level: float = 0.95) -> pd.DataFrame:
        """Return subintervals over which a true direction's mean weight has a known sign.

        A mean can be known where the band contains zero at every point.

        Parameters
        ----------
        level : float, default 0.95
            The posterior probability that all of a direction's signs are right.

        Returns
        -------
        DataFrame
            ``direction``, ``start``, ``stop``, ``sign`` (1 or -1), each one's own ``probability``,
            and ``curve`` where a subject has several. A region of a periodic domain may wrap
            around, and one of a surface has a pair for each corner.
        """
        required = ceil(1 / (1 - level)) if is_proportion(level) else 0
        return self.confidence_bands(
            level, n_resamples=max(DEFAULT_PAIR_COUNT, required - 1)
        ).regions

    def region_test(self, start: Any, stop: Any, *, curve: Hashable = None) -> RegionTest:
        """Test whether the curve matters from `start` to `stop`, given the rest of it.

        Parameters
        ----------
        start, stop : float, or pair of floats
            Chosen before seeing the fit, or the p-value is too small. On a periodic domain,
            `start` > `stop` wraps around. For a surface, they are the corners of a rectangle.
        curve : name or position, optional
            Which curve, where a subject has several.
        """
        space = self._fit.space
        names = space.part_names
        parts = {str(k): k for k in range(len(names))} | {name: k for k, name in enumerate(names)}
        part = 0 if curve is None and len(names) == 1 else parts.get(str(curve))
        if part is None:
            raise ValueError(f"curve must be one of {names}, or its position, not {curve!r}.")
        with limit_threads(self.n_jobs):
            statistic, pvalue = get_posterior_summary(self._fit).test_region(part, start, stop)
        return RegionTest.from_region(space, part, start, stop, statistic, pvalue)

    def check(self, *, groups: ArrayLike | None = None) -> Check:
        """Check for remaining signal, a poorly determined subspace, influential curves and a
        further direction. Print the result for advice, or plot it.

        Parameters
        ----------
        groups : array of shape (n,), optional
            Cluster labels to use in place of the fit's sampling design.
        """
        fit = self._fit.replace_groups(groups)
        with limit_threads(self.n_jobs):
            findings = diagnose_fit(fit, cast(Method, self))
        labels = fit.alignment.get_row_names()[fit.diagnostic_rows]
        return Check(findings, labels, fit.is_model_estimate or fit.solution.symmetric)
