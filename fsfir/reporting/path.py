"""The criterion by which m or the ridge was selected."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsfir.core.method import Choice
from fsfir.reporting.style import (
    ACCENT_COLOR,
    PRIMARY_COLOR,
    Report,
    create_panels,
    set_integer_ticks,
)


@dataclass(eq=False, repr=False)
class TuningPath(Report):
    """The criterion at each candidate value, and the value that was `chosen`."""

    table: pd.DataFrame
    chosen: float

    @classmethod
    def from_choice(cls, choice: Choice) -> "TuningPath | None":
        if choice.path is None:
            return None
        path = choice.path
        if "criterion" in path:  # The criterion of truncation="auto" is this error.
            path = path.assign(**{"expected subspace error": path["criterion"]})
        is_ridge = choice.path.index.name == "ridge"
        return cls(path, choice.setting.ridge if is_ridge else choice.setting.truncation)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each candidate: the criterion first, and ``chosen`` last."""
        return self.table.assign(chosen=self.table.index == self.chosen)

    def __str__(self) -> str:
        return self.to_frame().to_string(float_format="{:.4g}".format)

    def plot(self, *, fig: Figure | None = None) -> Figure:
        """Draw the criterion against the candidate values.

        Parameters
        ----------
        fig : Figure, optional
            An empty figure to draw on.
        """
        fig, axes = create_panels(1, 1, fig)
        self.draw(axes[0, 0])
        return fig

    def draw(self, ax: Axes) -> None:
        criterion = self.table.iloc[:, 0]
        ax.plot(criterion.index, criterion, ".-", color=PRIMARY_COLOR, linewidth=0.8)
        ax.plot(self.chosen, criterion[self.chosen], "o", color=ACCENT_COLOR, markersize=5)
        ax.set(xlabel=criterion.index.name, ylabel=criterion.name)
        if criterion.index.name == "ridge":
            ax.set(xscale="log", title=f"Selected ridge: {self.chosen:.3g}")
        else:
            ax.set_title(f"Selected truncation level: m = {self.chosen}")
            set_integer_ticks(ax)
