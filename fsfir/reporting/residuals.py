"""The diagnostic figure of a reducer."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri
from statsmodels.nonparametric.smoothers_lowess import lowess

from fsfir.inference.reduction import Reduction
from fsfir.inference.residuals import compute_quantile_residuals
from fsfir.inputs.responses import Response
from fsfir.reporting.functions import MAX_LINE_POINTS
from fsfir.reporting.responses import MAX_RESPONSE_COLUMNS_PLOTTED
from fsfir.reporting.style import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    create_panels,
    draw_scatter,
    select_plotted_rows,
    set_integer_ticks,
    wrap_axis_label,
)
from fsfir.utils.arrays import Array

MAX_PLOTTED_INDICES = 3
MAX_LAG = 30
MIN_SMOOTHED_VALUES = 10  # distinct values of the horizontal axis
FITTED_VALUE_LABELS = {
    "gaussian": "fitted value",
    "ordinal": "linear predictor",
    "poisson": "log fitted mean",
    "cox": "log relative hazard",
}


def plot_residuals(fit: Reduction, fig: Figure | None) -> Figure:
    """Draw a row of panels for each of the first response columns; one column fills two rows."""
    residuals = compute_quantile_residuals(fit)
    response = fit.observations.response
    is_serial = fit.scores.sampling_design.is_serial
    names = _list_column_names(response, residuals.values.shape[1])[:MAX_RESPONSE_COLUMNS_PLOTTED]
    indices = residuals.indices[:, :MAX_PLOTTED_INDICES]
    panel_count = 2 + indices.shape[1] + int(is_serial)
    is_wrapped = len(names) == 1 and panel_count > 3
    shape = (2, -(-panel_count // 2)) if is_wrapped else (len(names), panel_count)
    fig, axes = create_panels(*shape, fig)
    panels = iter(axes.flat)
    for column, name in enumerate(names):
        values = residuals.values[:, column]
        label = wrap_axis_label("residual" if len(names) == 1 else f"residual of {name}")
        ax = next(panels)
        _draw_against(ax, residuals.fitted[:, column], values)
        ax.set(xlabel=_get_fitted_label(response), ylabel=label, title="Against fitted values")
        for number, index in enumerate(indices.T, 1):
            ax = next(panels)
            _draw_against(ax, index, values)
            ax.set(xlabel=f"index {number}", ylabel=label, title=f"Against index {number}")
        _draw_quantiles(next(panels), values, label)
        if is_serial:
            correlated = residuals.correlated_values
            _draw_autocorrelations(
                next(panels), values, None if correlated is None else correlated[:, column]
            )
    for ax in panels:
        ax.remove()
    kind = "Quantile" if response.family == "gaussian" else "Randomized quantile"
    fig.suptitle(f"{kind} residuals: independent and standard normal under the model")
    return fig


def _list_column_names(response: Response, column_count: int) -> list[str]:
    if response.kind != "curve" and len(response.names) == column_count:
        return list(response.names)
    return [f"component {number}" for number in range(1, column_count + 1)]


def _get_fitted_label(response: Response) -> str:
    if response.family in FITTED_VALUE_LABELS:
        return FITTED_VALUE_LABELS[response.family]
    is_binary = len(np.unique(response.codes)) == 2
    return "fitted probability" if is_binary else "largest fitted probability"


def _draw_against(ax: Axes, x: Array, residuals: Array) -> None:
    rows = select_plotted_rows(len(x))
    x = x[rows]
    residuals = residuals[rows]
    ax.axhline(0, color=MUTED_COLOR, linewidth=0.8)
    draw_scatter(ax, x, residuals)
    if len(np.unique(x)) >= MIN_SMOOTHED_VALUES:
        with np.errstate(invalid="ignore", divide="ignore"):  # where most values are tied
            smooth = lowess(residuals, x, it=0, delta=np.ptp(x) / 50)
        ax.plot(*smooth.T, color=ACCENT_COLOR)
    ax.locator_params("x", nbins=5)


def _draw_quantiles(ax: Axes, residuals: Array, label: str) -> None:
    """Of many residuals, the ranks that are drawn are densest in the tails."""
    count = len(residuals)
    quantiles = ndtri((np.arange(count) + 0.5) / count)
    ranks = np.arange(count)
    if count > MAX_LINE_POINTS:
        targets = np.linspace(quantiles[0], quantiles[-1], MAX_LINE_POINTS)
        ranks = np.unique(np.searchsorted(quantiles, targets))
    ax.axline((0, 0), slope=1, color=ACCENT_COLOR, linewidth=1)
    draw_scatter(ax, quantiles[ranks], np.sort(residuals)[ranks], alpha=0.75)
    ax.set(xlabel="normal quantile", ylabel=label, title="Quantile plot")


def _compute_autocorrelations(values: Array, lags: Array) -> Array:
    centered = values - values.mean()
    products = np.array([centered[lag:] @ centered[:-lag] for lag in lags])
    return products / max(centered @ centered, 1e-300)


def _draw_autocorrelations(ax: Axes, residuals: Array, correlated: Array | None) -> None:
    """The gray band holds 95% of the autocorrelations of white noise."""
    lags = np.arange(1, min(MAX_LAG, max(len(residuals) // 4, 1)) + 1)
    limit = ndtri(0.975) / np.sqrt(len(residuals))
    ax.axhspan(-limit, limit, color=MUTED_COLOR, alpha=0.25, lw=0)
    autocorrelations = _compute_autocorrelations(residuals, lags)
    ax.bar(lags, autocorrelations, 0.5, color=PRIMARY_COLOR, label="residuals")
    if correlated is not None:
        autocorrelations = _compute_autocorrelations(correlated, lags)
        ax.plot(lags, autocorrelations, ".", color=ACCENT_COLOR, label="before the AR(1) filter")
        ax.legend(frameon=False, fontsize="x-small")
    ax.set(xlabel="lag", ylabel="autocorrelation", title="Autocorrelations")
    set_integer_ticks(ax)
