"""Random tables, written in each layout and form, are read back as they were."""

import csv

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fsfir import read_curves

LONG = {"identifier": "id", "argument": "time", "value": "x"}
LABELS = {
    "plain": lambda grid: grid,
    "unit": lambda grid: [f"{point} nm" for point in grid],
    "dates": lambda grid: pd.Timestamp("2020-02-20") + pd.to_timedelta(grid - grid[0], "D"),
    "durations": lambda grid: pd.to_timedelta(grid, "h"),
}


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32 - 1),
    form=st.sampled_from([",.", ";,", "\t.", "\t,", "|.", " .", "xlsx", "frame"]),
    layout=st.sampled_from(["rows", "columns", "long"]),
    labels=st.sampled_from(list(LABELS)),
    names=st.lists(st.text("aé,;\"'=<$\n0", max_size=4), min_size=2, max_size=8),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC]),
    title=st.sampled_from(["", "Export\n\n"]),
)
def test_what_is_written_is_read_back(
    tmp_path_factory, seed, form, layout, labels, names, quoting, title
):
    random = np.random.default_rng(seed)
    names = [f"{'abcdefgh'[i]}{name}z" for i, name in enumerate(names)]
    grid = np.cumsum(random.integers(1, 9, size=random.integers(4, 30))) / 4 + 30
    values = random.normal(size=(len(names), len(grid))) * 10.0 ** random.integers(-8, 8)
    values[0, random.integers(len(grid))] = np.nan
    y = random.normal(size=len(names))
    axis = pd.Index(LABELS[labels](grid), name="time", dtype=object)
    wide = pd.DataFrame(values, pd.Index(names, name="id"), axis)
    if layout == "long":
        table = wide.melt(value_name="x", ignore_index=False).join(pd.Series(y, names, name="y"))
        table = table.rename_axis("id").sample(frac=1, random_state=seed)
    else:
        table = wide.iloc[:, :: random.choice([1, -1])].assign(y=y)
        table = table if layout == "rows" else table.T

    source = tmp_path_factory.mktemp("round") / f"trip.{'xlsx' if form == 'xlsx' else 'txt'}"
    if form == "frame":
        source = table
    elif form == "xlsx":
        table.map(lambda c: str(c) if isinstance(c, pd.Timedelta) else c).rename(
            index=str, columns=str
        ).to_excel(source)
    else:
        quoting = csv.QUOTE_NONNUMERIC if form[0] == " " else quoting  # as R writes such files
        text = table.to_csv(sep=form[0], decimal=form[1], quoting=quoting, na_rep="NA")
        source.write_text(title + text, encoding="utf-8")
    data = read_curves(source, **(LONG if layout == "long" else {}))

    order = data.table.index.get_indexer(names)
    assert sorted(order) == list(range(len(data.table)))
    assert_array_equal(data.curves.grid_points[0], grid - grid[0] * (labels == "dates"))
    assert_allclose(data.curves.data_matrix[order, :, 0], values, rtol=1e-9)
    assert_allclose(data.table["y"].iloc[order], y, rtol=1e-9)
