"""The report sections on the fitted reducer."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from fsfir.cli import output_directory
from fsfir.cli.dataset import Dataset
from fsfir.cli.report import Section
from fsfir.cli.tables import (
    tabulate_directions,
    tabulate_effects,
    tabulate_fitted_values,
    tabulate_indices,
    tabulate_link,
)
from fsfir.estimators.base import Reducer


def build_reduction_section(reducer: Reducer, dataset: Dataset, notes: list[str]) -> Section:
    indices = pd.concat([tabulate_indices(reducer, dataset), dataset.response], axis=1)
    if (kept_rows := reducer.reduction_.alignment.kept_rows) is not None:
        is_excluded = ~np.isin(np.arange(len(indices)), kept_rows)
        indices.insert(indices.shape[1], "set aside", is_excluded, allow_duplicates=True)
    bands = reducer.confidence_bands()
    pointwise_bands = reducer.confidence_bands(simultaneous=False)
    return Section(
        "Reduction",
        notes,
        text=str(reducer.summary()),
        draw_figure=partial(reducer.plot, bands=bands),
        caption="A direction is a weight function. The shading is its 95% band, and a bar marks a "
        "region whose mean weight differs from zero. An index is the inner product of a curve "
        "with a direction, and the link relates the indices to the response.",
        csv_files={
            output_directory.DIRECTIONS_FILE: tabulate_directions(bands, pointwise_bands),
            output_directory.INDICES_FILE: indices,
            output_directory.LINK_FILE: tabulate_link(reducer),
            output_directory.EFFECTS_FILE: tabulate_effects(reducer),
        },
    )


def build_residual_section(reducer: Reducer, dataset: Dataset) -> Section:
    return Section(
        "Residuals",
        draw_figure=reducer.plot_diagnostics,
        caption="The residuals of the fitted link. A trend against the fitted values or an index "
        "indicates lack of fit.",
        csv_files={output_directory.FITTED_FILE: tabulate_fitted_values(reducer, dataset)},
    )


def build_check_section(reducer: Reducer) -> Section:
    check = reducer.check()
    caption = "One panel for each diagnostic below. A colored title marks a warning."
    return Section("Diagnostics", text=str(check), draw_figure=check.plot, caption=caption)
