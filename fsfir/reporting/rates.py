"""Convergence-rate diagnostics: the theoretical rate beside that of subsamples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from fsfir.reporting.style import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    Report,
    create_panels,
    wrap_paragraph,
)
from fsfir.selection.decay import Decay, compute_truncation_exponent, compute_truncation_window

MIN_SIZES_FOR_SLOPE = 3
FAILURE_DESCRIPTIONS = {
    "too_few_values": "too few {values} are distinguishable from noise",
    "exponential": "the decay of the {values} is not polynomial: it is closer to exponential",
    "no_decay": "the {values} show no polynomial decay",
    "no_dependence": "no dependence was found",
    None: "",
}


@dataclass(eq=False, repr=False)
class Rates(Report):
    """The exponents of Tian, Yu and Chen's Assumption 4, and the rate of their Theorem 3.

    An exponent that the data do not identify is None. Exponents of n are for the squared error,
    with gamma tending to 0.
    """

    eigenvalues: Decay
    coefficients: Decay
    forecast: pd.DataFrame  # the expected subspace error with 1, 2, 4 and 10 times the curves
    subsamples: pd.DataFrame
    effective_sample_size: float
    truncation: int

    @property
    def alpha1(self) -> float | None:
        """The covariance's eigenvalues decay as ``j**-alpha1``."""
        return self.eigenvalues.exponent

    @property
    def alpha2(self) -> float | None:
        """The directions' coefficients decay as ``j**-alpha2``."""
        return self.coefficients.exponent

    @property
    def _alphas(self) -> tuple[float, float] | None:
        """Both exponents, if they satisfy Assumption 4."""
        if self.alpha1 is None or self.alpha2 is None or self.alpha2 <= 0.5:
            return None
        return self.alpha1, self.alpha2

    @property
    def gamma_max(self) -> float | None:
        """Theorem 3 holds for any gamma between 0 and ``5 / (4 (alpha1 + alpha2 + 3))``."""
        if self._alphas is None:
            return None
        return 5 / (4 * (sum(self._alphas) + 3))

    @property
    def exponent(self) -> float | None:
        """Theorem 3 bounds the mean squared error by a constant times ``n**-exponent``.

        It is ``(2 alpha2 - 1) / (2 alpha1 + 2 alpha2 + 1)``.
        """
        if self._alphas is None:
            return None
        alpha1, alpha2 = self._alphas
        return (2 * alpha2 - 1) * compute_truncation_exponent(alpha1, alpha2)

    @property
    def window(self) -> tuple[int, int] | None:
        """The range of m that Tian, Yu and Chen recommend."""
        if self._alphas is None:
            return None
        exponent = compute_truncation_exponent(*self._alphas)
        return compute_truncation_window(exponent, self.effective_sample_size)

    @property
    def observed_exponent(self) -> float | None:
        """The counterpart of `exponent` from subsamples: the log-log slope of the squared error."""
        errors = self.subsamples["error"]
        if len(errors) < MIN_SIZES_FOR_SLOPE or errors.min() < 1e-8:
            return None
        exponent = float(-2 * np.polyfit(np.log(errors.index), np.log(errors), 1)[0])
        return exponent if exponent > 0 else None

    def to_frame(self) -> pd.DataFrame:
        """Return each quantity, with its 95% interval or its range where it has one."""
        no_range = (None, None)
        gamma_range = no_range if self.gamma_max is None else (0, self.gamma_max)
        rows = {
            "alpha1": _tabulate_decay(self.eigenvalues, "eigenvalues"),
            "alpha2": _tabulate_decay(self.coefficients, "coefficients"),
            "gamma": (None, *gamma_range, ""),
            "exponent": (self.exponent, *no_range, ""),
            "observed exponent": (self.observed_exponent, *no_range, ""),
            "truncation": (self.truncation, *(self.window or no_range), ""),
        }
        for factor, error in self.forecast["error"].items():
            rows[f"error at {factor}n"] = (error, *no_range, "")
        frame = pd.DataFrame(rows.values(), list(rows), ["estimate", "lower", "upper", "note"])
        return frame.astype(dict.fromkeys(["estimate", "lower", "upper"], float))

    def __str__(self) -> str:
        paragraphs = [
            self._describe_forecast(),
            _describe_decay("alpha1", self.eigenvalues, "eigenvalues"),
            _describe_decay("alpha2", self.coefficients, "directions' coefficients"),
            self._describe_theorem(),
            self._describe_subsamples(),
            "Theorem 3 is proved for Algorithm 1 (whiten=False, response_transform=None).",
        ]
        return "\n\n".join(map(wrap_paragraph, paragraphs))

    def _describe_forecast(self) -> str:
        if self.forecast["error"].isna().any():
            return "With no dependence found, the error cannot be forecast."
        errors = [f"{row.error:.2f} with {row.n:,}" for row in self.forecast.itertuples()]
        return (
            f"Under shrinkage, the expected subspace error is {errors[0]} curves like these, "
            f"{errors[1]}, {errors[2]} and {errors[3]}."
        )

    def _describe_theorem(self) -> str:
        if self.window is None:
            return "Theorem 3 gives no rate here: it needs both exponents, with alpha2 above 1/2."
        lower, upper = self.window
        position = "inside" if lower <= self.truncation <= upper else "outside"
        return (
            f"Theorem 3 admits gamma between 0 and {self.gamma_max:.3f}. As gamma tends to 0 it "
            f"bounds the squared subspace error by a multiple of n^-{self.exponent:.2f}. Its "
            f"window for m is {lower} to {upper}, and m = {self.truncation} lies {position}."
        )

    def _describe_subsamples(self) -> str:
        if self.observed_exponent is None:
            return (
                "Subsamples give no rate: that needs 160 independent curves or clusters, and an "
                "error that decreases with n."
            )
        sizes = self.subsamples.index
        return (
            f"In truncated fits to disjoint subsamples of {sizes[0]:,} to {sizes[-1]:,} curves, "
            f"the squared error scales as n^{-self.observed_exponent:.2f}."
        )

    def plot(self, *, fig: Figure | None = None) -> Figure:
        """Draw both decays, the subsamples' errors and the forecast, on logarithmic axes.

        Parameters
        ----------
        fig : Figure, optional
            An empty figure to draw on.
        """
        fig, axes = create_panels(1, 3, fig)
        _draw_decay(axes[0, 0], self.eigenvalues, "eigenvalue", "alpha1")
        _draw_decay(axes[0, 1], self.coefficients, "coefficient magnitude", "alpha2")
        self._draw_errors(axes[0, 2])
        return fig

    def _draw_errors(self, ax: Axes) -> None:
        ax.set(xlabel="curves", ylabel="subspace error", title="Error against n")
        errors = self.subsamples["error"]
        sizes = errors.index
        forecast = self.forecast.dropna()
        if len(forecast):
            ax.loglog(forecast["n"], forecast["error"], "s-", color="black", ms=4, label="forecast")
        if len(errors) and errors.min() > 0:
            ax.loglog(sizes, errors, "o-", color=PRIMARY_COLOR, label="truncated, on subsamples")
            if self.exponent is not None:
                bound = errors.iloc[0] * (sizes / sizes[0]) ** (-self.exponent / 2)
                ax.loglog(sizes, bound, "--", color=ACCENT_COLOR, label="Theorem 3's slope")
        if ax.lines:
            ax.legend(frameon=False, fontsize="small")
            _set_decimal_ticks(ax, [*sizes[::-3], *forecast["n"].iloc[1::2]])


def _tabulate_decay(decay: Decay, values: str) -> tuple[float | str | None, ...]:
    note = FAILURE_DESCRIPTIONS[decay.failure].format(values=values)
    return decay.exponent, *(decay.interval or (None, None)), note


def _describe_decay(name: str, decay: Decay, values: str) -> str:
    exponent, lower, upper, note = _tabulate_decay(decay, values)
    subject = f"{name}, the decay exponent of the {values}"
    if exponent is None:
        return f"{subject}: not estimated, because {note}."
    return f"{subject}: {exponent:.2f} (95% interval {lower:.2f} to {upper:.2f})."


def _draw_decay(ax: Axes, decay: Decay, ylabel: str, name: str) -> None:
    numbers = decay.component_numbers
    is_fitted = decay.is_fitted
    ax.loglog(numbers[~is_fitted], decay.values[~is_fitted], ".", color=MUTED_COLOR)
    ax.loglog(numbers[is_fitted], decay.values[is_fitted], "o", color=PRIMARY_COLOR, markersize=4)
    if decay.standard_errors is not None:
        ax.loglog(numbers, decay.standard_errors, ":", color="black", label="standard error")
        ax.legend(frameon=False, fontsize="small")
    title = f"{name}: not estimated"
    if decay.exponent is not None:
        fitted_values = np.exp(decay.intercept) * numbers[is_fitted] ** -decay.exponent
        ax.loglog(numbers[is_fitted], fitted_values, color=ACCENT_COLOR)
        title = f"{name} = {decay.exponent:.2f}"
    ax.set(xlabel="component (gray: not fitted)", ylabel=ylabel, title=title)
    _set_decimal_ticks(ax, [tick for tick in (1, 2, 5, 10, 20, 50) if tick <= len(numbers)])


def _set_decimal_ticks(ax: Axes, ticks: list[int]) -> None:
    ax.set_xticks(ticks)
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.xaxis.set_minor_formatter(NullFormatter())
