"""The results of ``check()``, as sentences and panels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fsfir.inference.diagnostics import Findings
from fsfir.reporting.model_descriptions import describe_expected_error
from fsfir.reporting.responses import MAX_LABEL_LENGTH
from fsfir.reporting.style import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    Report,
    create_panels,
    draw_scatter,
    escape_mathtext,
    format_pvalue,
    select_plotted_rows,
    set_integer_ticks,
    wrap_paragraph,
)
from fsfir.utils.arrays import Array

# These are specific to fsfir. The first three are subspace distances.
MAX_STABLE_ERROR = 0.4  # the sine of 24 degrees
MAX_NEGLIGIBLE_SHIFT = 0.1
MAX_ACCEPTABLE_SHIFT = 0.3
MIN_RELIABLE_INDEX_CORRELATION = 0.95
CURVATURE_TEST_LEVEL = 0.01  # below the usual level, as it is one of four diagnostics
MAX_LISTED_INFLUENTIAL_CLUSTERS = 3


class _Result(NamedTuple):
    passed: bool
    value: float
    message: str


@dataclass(eq=False, repr=False)
class Check(Report):
    """Four diagnostics of a fit, each with its result and advice."""

    findings: Findings
    row_labels: pd.Index
    detects_symmetric_links: bool

    def to_frame(self) -> pd.DataFrame:
        """Return whether each diagnostic ``passed``, its ``value`` and its ``message``.

        The rows are ``truncation`` (signal that remains in the components), ``stability``,
        ``influence`` and ``hidden dependence``.
        """
        results = {
            "truncation": self._assess_remaining_signal(),
            "stability": self._assess_stability(),
            "influence": self._assess_influence(),
            "hidden dependence": self._assess_curvature(),
        }
        return pd.DataFrame(results.values(), list(results), list(_Result._fields))

    def __str__(self) -> str:
        table = self.to_frame()
        if not self.findings.truncation:
            table = table.rename(index={"truncation": "remaining signal"})
        return "\n\n".join(
            f"{str(name).capitalize()}: {'ok' if passed else 'WARNING'}\n"
            + wrap_paragraph(message, "  ")
            for name, passed, _, message in table.itertuples()
        )

    @property
    def _dependence_found(self) -> bool:
        return self.findings.expected_error < 1

    def _assess_remaining_signal(self) -> _Result:
        m = self.findings.truncation
        z_scores = np.abs(self.findings.later_scores)
        if not z_scores.size:
            return _Result(True, np.nan, f"All {m} components are in use.")
        components = f"the {'next' if m else 'first'} {len(z_scores)} components"
        if not self.findings.later_signal:
            message = f"The residuals show no correlation with {components}."
            if m:
                message = f"m = {m} appears sufficient. {message}"
            return _Result(True, z_scores.max(), message)
        message = (
            f"The residuals correlate with {components}, most with number "
            f"{m + 1 + z_scores.argmax()}. "
        )
        if m:
            message += f"Set truncation above {m}, or use FSFIR(), which shrinks all components."
        else:
            message += "Raise n_directions, and compare the two fits with compare_fits()."
        return _Result(False, z_scores.max(), message)

    def _assess_stability(self) -> _Result:
        error = self.findings.expected_error
        correlation = self.findings.index_correlation
        if not self._dependence_found:
            return _Result(False, error, "No dependence was found, so the direction may be noise.")
        message = (
            f"The expected distance from the true subspace is {describe_expected_error(error)}. "
            f"The indices' expected correlation with the true ones is {correlation:.3f}."
        )
        if error <= MAX_STABLE_ERROR:
            return _Result(True, error, message)
        if correlation > MIN_RELIABLE_INDEX_CORRELATION:
            advice = "Interpret the indices and regions(), not the shapes of the directions."
        else:
            advice = "Collect more curves, or lower n_directions if it exceeds 1."
        return _Result(False, error, f"{message} {advice}")

    @property
    def _shift_limit(self) -> float:
        """One cluster should move the fit by less than half its error, and never by much."""
        half_error = self.findings.expected_error / 2
        return max(MAX_NEGLIGIBLE_SHIFT, min(half_error, MAX_ACCEPTABLE_SHIFT))

    def _format_cluster(self, rows: Array) -> str:
        first, last = self.row_labels[rows[[0, -1]]].tolist()
        if len(rows) == 1:
            return repr(first)
        if first != last and np.ptp(rows) < len(rows):
            return f"{first!r} to {last!r}"
        return f"{first!r} and {len(rows) - 1} more"

    def _assess_influence(self) -> _Result:
        shifts = self.findings.shifts
        clusters = self.findings.influential_clusters
        if not self._dependence_found:
            return _Result(True, shifts[0], "No dependence was found, so this does not apply.")
        unit = "group of curves" if max(map(len, clusters)) > 1 else "curve"
        message = f"Omitting one {unit} moves the subspace by up to {shifts[0]:.2f}"
        if shifts[0] <= MAX_NEGLIGIBLE_SHIFT:
            return _Result(True, shifts[0], f"{message}, which is negligible.")
        if shifts[0] <= self._shift_limit:
            return _Result(True, shifts[0], f"{message}, which is small beside the expected error.")
        count = min(int(np.sum(shifts > self._shift_limit)), MAX_LISTED_INFLUENTIAL_CLUSTERS)
        names = ", ".join(map(self._format_cluster, clusters[:count]))
        advice = f"Inspect these rows, and compare a fit without them: {names}."
        return _Result(False, shifts[0], f"{message}. {advice}")

    def _assess_curvature(self) -> _Result:
        pvalue = self.findings.hidden_pvalue
        if pvalue is None:
            return _Result(True, np.nan, "The directions span every component that can be tested.")
        if pvalue > CURVATURE_TEST_LEVEL:
            message = f"No sign of a symmetric link remains ({format_pvalue(pvalue)})."
            return _Result(True, pvalue, message)
        index = "another index" if self._dependence_found else "an index"
        message = f"The response depends on the square of {index} ({format_pvalue(pvalue)})."
        if self.detects_symmetric_links:
            advice = "Raise n_directions, and compare the two fits with compare_fits()."
        else:
            advice = (
                "Plain inverse regression cannot detect such a link: use FSFIR() with its default "
                "settings, FSAVE or FourierSDR."
            )
        return _Result(False, pvalue, f"{message} {advice}")

    def plot(self, *, fig: Figure | None = None) -> Figure:
        """Draw a panel for each diagnostic. The title of one that did not pass says WARNING.

        Parameters
        ----------
        fig : Figure, optional
            An empty figure to draw on.
        """
        findings = self.findings
        fig, axes = create_panels(2, 2, fig)
        signal, stability, influence, curvature = axes.flat
        numbers = findings.truncation + 1 + np.arange(len(findings.later_scores))
        signal.axhspan(-2, 2, color=MUTED_COLOR, alpha=0.25, lw=0)
        signal.bar(numbers, findings.later_scores, 0.6, color=PRIMARY_COLOR)
        signal.set(xlabel="component", ylabel="z-score against the residuals")
        set_integer_ticks(signal)

        stability.hist(findings.distances, np.linspace(0, 1, 41), color=PRIMARY_COLOR)
        stability.axvline(MAX_STABLE_ERROR, color=MUTED_COLOR, linestyle="--")
        stability.set(xlabel="distance to the true subspace", ylabel="posterior draws", xlim=(0, 1))

        names = [
            escape_mathtext(self._format_cluster(rows)[:MAX_LABEL_LENGTH])
            for rows in findings.influential_clusters
        ]
        positions = -np.arange(len(names))
        influence.barh(positions, findings.shifts, 0.6, color=PRIMARY_COLOR, tick_label=names)
        influence.axvline(self._shift_limit, color=MUTED_COLOR, linestyle="--")
        influence.set(xlabel="shift of the subspace", ylabel="omitted rows")

        rows = select_plotted_rows(len(findings.residual))
        draw_scatter(curvature, findings.hidden_index[rows], findings.residual[rows])
        curvature.set(xlabel="unused index of greatest curvature", ylabel="residual")

        titles = ["Remaining signal", "Stability", "Influence", "Hidden dependence"]
        for ax, title, passed in zip(axes.flat, titles, self.to_frame()["passed"], strict=True):
            if passed:
                ax.set_title(title)
            else:
                ax.set_title(f"{title}: WARNING", color=ACCENT_COLOR)
        return fig
