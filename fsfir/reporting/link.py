"""Panels of the link along one index, with the other indices at their medians.

A partial residual is the link on that line plus the row's residual, so the points show the effect
of the index after the covariates and the other indices have been accounted for.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from scipy.special import expit, logit

from fsfir.inference.effects import get_effects
from fsfir.inference.reduction import Reduction
from fsfir.inference.residuals import draw_probability_transforms
from fsfir.inputs.responses import compute_outer_fences
from fsfir.model.families.discrete import Ordinal
from fsfir.reporting.functions import draw_line
from fsfir.reporting.responses import (
    MAX_CLASSES_PLOTTED,
    MAX_RESPONSE_COLUMNS_PLOTTED,
    add_class_legend,
    format_class_label,
    get_class_color,
    get_color_values,
)
from fsfir.reporting.style import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    draw_scatter,
    wrap_axis_label,
)
from fsfir.utils.arrays import Array

Panel = Callable[[Axes], None]

LINK_POINT_COUNT = 80
LINK_RANGE_QUANTILES = (0.002, 0.998)
RESPONSE_CURVE_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
MAX_BIN_COUNT = 10
MIN_ROWS_PER_BIN = 15


class LinkPanels:
    """The panels of one `direction`, numbered from zero, with the points of `rows`."""

    def __init__(self, fit: Reduction, direction: int, rows: Array, level: float) -> None:
        self.fit = fit
        self.direction = direction
        self.model = fit.response_model
        self.data = fit.index_inputs.rows.select_rows(rows)
        self.response = fit.observations.response.select_rows(rows)
        self.index = self.data.scores[:, direction]
        start, stop = np.quantile(self.index, LINK_RANGE_QUANTILES)
        self.grid = np.linspace(start, stop, LINK_POINT_COUNT)
        table = get_effects(fit).evaluate_link(self._build_indices(self.grid), level)
        columns = table[["estimate", "lower", "upper"]].to_numpy().T
        self.bands = columns.reshape(3, -1, LINK_POINT_COUNT).swapaxes(0, 1)  # by output
        self.row_links = self._evaluate_link(self.index)
        linear_predictors = self.model.link.family.compute_linear_predictor(
            self.model.compute_predictors(self.data.scores, self.data.covariates)
        )
        self.linear_predictors = linear_predictors + self.data.offset[:, None]

    def _build_indices(self, values: Array) -> Array:
        indices = np.tile(np.median(self.data.scores, axis=0), (len(values), 1))
        indices[:, self.direction] = values
        return indices

    def _compute_predictors(self, indices: Array) -> list[Array]:
        columns = np.zeros((len(indices), self.data.covariates.shape[1]))
        return self.model.compute_predictors(indices, columns)

    def _evaluate_link(self, values: Array) -> Array:
        predictors = self._compute_predictors(self._build_indices(values))
        return self.model.link.family.compute_linear_predictor(predictors)

    def list_panels(self) -> list[Panel]:
        response = self.response
        if response.space is not None:
            return [self._draw_curve_mean, self._draw_response_curves]
        if response.family == "gaussian":
            deviations = response.values.std(axis=0)
            effects = self.row_links.std(axis=0) / np.where(deviations > 0, deviations, np.inf)
            columns = np.argsort(-effects, kind="stable")[:MAX_RESPONSE_COLUMNS_PLOTTED]
            return [partial(self._draw_numbers, column=column) for column in np.sort(columns)]
        panels_by_family = {
            "poisson": self._draw_counts,
            "cox": self._draw_hazards,
            "ordinal": self._draw_latent_response,
        }
        draw_classes = self._draw_probability if len(self.bands) == 1 else self._draw_probabilities
        return [panels_by_family.get(response.family, draw_classes)]

    def _draw_band(self, ax: Axes, band: Array, label: str) -> None:
        estimate, lower, upper = band
        ax.fill_between(self.grid, lower, upper, color=ACCENT_COLOR, alpha=0.22, lw=0)
        ax.plot(self.grid, estimate, color=ACCENT_COLOR)
        self._label_panel(ax, label)

    def _label_panel(self, ax: Axes, label: str) -> None:
        number = self.direction + 1
        ax.set(xlabel=f"index {number}", ylabel=wrap_axis_label(label))
        ax.set_title("Link" if self.data.scores.shape[1] == 1 else f"Link along index {number}")
        ax.locator_params("x", nbins=5)

    def _draw_partial_residuals(self, ax: Axes, values: Array, band: Array, name: str) -> None:
        """A point beyond the outer fences and the link is drawn as a triangle at that limit."""
        lower, upper = compute_outer_fences(*np.quantile(values, [0.05, 0.95]))
        margin = np.ptp(band[0]) / 2
        lower = min(lower, band[0].min() - margin)
        upper = max(upper, band[0].max() + margin)
        is_inside = (values >= lower) & (values <= upper)
        draw_scatter(ax, self.index[is_inside], values[is_inside])
        for is_outside, marker in ((values < lower, "v"), (values > upper, "^")):
            if is_outside.any():
                limits = values[is_outside].clip(lower, upper)
                draw_scatter(ax, self.index[is_outside], limits, marker=marker, s=30)
        is_adjusted = (
            self.data.covariates.size or self.data.offset.any() or self.data.scores.shape[1] > 1
        )
        self._draw_band(ax, band, f"{name}, adjusted" if is_adjusted else name)

    def _draw_numbers(self, ax: Axes, column: int) -> None:
        values = self.row_links + self.response.values - self.linear_predictors
        name = self.response.names[column]
        self._draw_partial_residuals(ax, values[:, column], self.bands[column], name)

    def _draw_curve_mean(self, ax: Axes) -> None:
        values = self.row_links + self.response.values - self.linear_predictors
        name, means = get_color_values(replace(self.response, values=values))
        self._draw_partial_residuals(ax, means, self.bands[0], name)

    def _draw_response_curves(self, ax: Axes) -> None:
        """Draw the fitted response curve at quantiles of the index; of several, the first."""
        space = self.response.space
        assert space is not None
        links = self._evaluate_link(np.quantile(self.index, RESPONSE_CURVE_QUANTILES))
        part, coordinates = space.split_parts(space.apply_gram_sqrt(links, -1))[0]
        curves = part.evaluate(coordinates)
        name = f"{space.part_names[0]}, scaled" if len(space.parts) > 1 else self.response.names[0]
        for level, curve in zip(RESPONSE_CURVE_QUANTILES, curves, strict=True):
            color = colormaps["viridis"](0.9 * level)
            draw_line(ax, part.geometry.axes[0], curve, color=color, label=f"{level:.0%}")
        ax.set(ylabel=wrap_axis_label(name), title=f"Mean curve along index {self.direction + 1}")
        ax.legend(title="quantile", frameon=False, fontsize="x-small", title_fontsize="x-small")

    def _draw_counts(self, ax: Axes) -> None:
        """Each count is rescaled by the ratio of the mean on the line to its own fitted mean."""
        values = self.response.values * np.exp(self.row_links - self.linear_predictors)
        name = self.response.names[0]
        label = f"rate of {name}" if self.data.offset.any() else name
        self._draw_partial_residuals(ax, values[:, 0], np.exp(self.bands[0]), label)

    def _average_in_bins(self, *columns: Array) -> Array:
        """Return the weighted means of the index and of `columns` in bins of equal counts."""
        bin_count = int(np.clip(len(self.index) // MIN_ROWS_PER_BIN, 2, MAX_BIN_COUNT))
        bins = np.array_split(np.argsort(self.index, kind="stable"), bin_count)
        table = np.column_stack([self.index, *columns])
        return np.array([np.average(table[rows], 0, self.data.weights[rows]) for rows in bins]).T

    def _draw_rug(self, ax: Axes, is_selected: Array, height: float, color: str) -> None:
        values = self.index[is_selected]
        heights = np.full(len(values), height)
        ax.plot(values, heights, "|", color=color, alpha=0.5, transform=ax.get_xaxis_transform())

    def _draw_probability(self, ax: Axes) -> None:
        """For two classes: the points are binned partial residuals, and the rugs are the rows."""
        classes = self.response.classes
        assert classes is not None
        positive_code = self.fit.observations.response.codes.max()
        is_positive = self.response.codes == positive_code
        offset = self.data.offset.mean()
        residuals = is_positive - expit(self.linear_predictors[:, 0])
        centers, proportions = self._average_in_bins(
            expit(self.row_links[:, 0] + offset) + residuals
        )
        ax.plot(centers, proportions.clip(0, 1), "o", color=PRIMARY_COLOR, markersize=4)
        self._draw_rug(ax, is_positive, 0.97, PRIMARY_COLOR)
        self._draw_rug(ax, ~is_positive, 0.03, PRIMARY_COLOR)
        label = f"probability that {self.response.names[0]} is {classes[positive_code]}"
        self._draw_band(ax, expit(self.bands[0] + offset), label)
        ax.set_ylim(-0.09, 1.09)

    def _draw_probabilities(self, ax: Axes) -> None:
        """For nominal classes: a line for each probability, above a rug for each class."""
        classes = self.response.classes
        assert classes is not None
        predictors = self._compute_predictors(self._build_indices(self.grid))
        probabilities = self.model.link.family.compute_mean(predictors, 0 * self.grid)
        for code, line in enumerate(probabilities.T):
            color = get_class_color(code)
            ax.plot(self.grid, line, color=color)
            self._draw_rug(
                ax, self.response.codes == code, 0.02 + 0.14 * code / len(classes), color
            )
        ax.set(ylim=(-0.25, 1.04), yticks=[0, 0.5, 1])
        if self.direction == 0:
            add_class_legend(ax, classes, fontsize="x-small", handlelength=1, loc="center right")
        self._label_panel(ax, f"probability of each {self.response.names[0]}")

    def _draw_latent_response(self, ax: Axes) -> None:
        """For ordinal classes: each point is the link plus a logistic error that is drawn given
        the row's class. The horizontal lines are the thresholds between the classes."""
        family = self.model.link.family
        classes = self.response.classes
        assert isinstance(family, Ordinal)
        assert classes is not None
        values = self.row_links[:, 0] + logit(draw_probability_transforms(self.model, self.data))
        colors = colormaps["viridis"](0.9 * self.response.codes / (len(classes) - 1))
        draw_scatter(ax, self.index, values, color=colors)
        self._draw_band(ax, self.bands[0], f"latent {self.response.names[0]} (log odds)")
        if len(classes) <= MAX_CLASSES_PLOTTED:
            thresholds = family.thresholds - self.data.offset.mean()
            for threshold in thresholds:
                ax.axhline(threshold, color=MUTED_COLOR, linewidth=0.6)
            edges = np.r_[ax.get_ylim()[0], thresholds, ax.get_ylim()[1]]
            class_axis = ax.secondary_yaxis("right")
            class_axis.set_ticks((edges[1:] + edges[:-1]) / 2, map(format_class_label, classes))
            class_axis.tick_params(length=0, labelsize="x-small")

    def _draw_hazards(self, ax: Axes) -> None:
        """For survival: each point is the link plus the log ratio of the observed to the expected
        events in a bin of the index. The rugs are the events (above) and the censored rows."""
        times, events = self.response.values.T
        expected = self.model.compute_baseline_hazard(times) * np.exp(self.linear_predictors[:, 0])
        centers, links, observed, expected = self._average_in_bins(
            self.row_links[:, 0], events, expected
        )
        has_events = observed > 0
        values = links[has_events] + np.log(observed[has_events] / expected[has_events])
        ax.axhline(0, color=MUTED_COLOR, linewidth=0.8)
        ax.plot(centers[has_events], values, "o", color=PRIMARY_COLOR, markersize=4)
        self._draw_rug(ax, events > 0, 0.97, PRIMARY_COLOR)
        self._draw_rug(ax, events == 0, 0.03, MUTED_COLOR)
        self._draw_band(ax, self.bands[0], "log relative hazard")
        ax.margins(y=0.1)
