"""The forms in which users hold a sample, and inputs that must not be misread."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from naive import assert_close
from skfda import FDataGrid

from fsfir.curves.containers import get_parts
from fsfir.curves.conversion import as_aligned_curves, as_curves
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.curves.leakage import require_response_not_in_curves

RNG = np.random.default_rng(0)
PANEL = RNG.normal(size=(30, 3, 8))
VALUES = PANEL[:, 0]
Y = RNG.normal(size=30)
GRID = np.array([1.0, 2, 3, 5, 8, 13, 21, 34])
FUNCTIONS = FDataGrid(VALUES, GRID)


def get_panel(curves):
    return np.stack([part.values for part in get_parts(curves)], axis=1)


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        (PANEL, PANEL),
        (list(PANEL), PANEL),
        (list(PANEL.transpose(1, 0, 2)), PANEL),
        (xr.DataArray(PANEL, dims=["id", "sensor", "time"]), PANEL),
        (xr.DataArray(PANEL.mT, dims=["id", "time", "sensor"]), PANEL),
        (PANEL[:, :1], PANEL[:, :1]),
        (list(PANEL[:, :1]), PANEL[:, :1]),
        (VALUES[:, :, None], PANEL[:, :1]),
        (pd.Series(FUNCTIONS), PANEL[:, :1]),
        (pd.DataFrame({"signal": FUNCTIONS}), PANEL[:, :1]),
        (list(FUNCTIONS), PANEL[:, :1]),
        (pd.Series(list(VALUES)), PANEL[:, :1]),
        (pd.DataFrame({"signal": [pd.Series(row, GRID) for row in VALUES]}), PANEL[:, :1]),
    ],
)
def test_panel_forms_are_read_identically_in_fit_and_transform(X, expected):
    curves, _ = as_aligned_curves(X, {"y": Y})
    assert_close(get_panel(curves), expected)
    assert_close(get_panel(as_aligned_curves(X, {}, fitted_space=curves.space)[0]), expected)


def test_one_new_subject_of_a_list_of_parts():
    space = as_curves([VALUES, VALUES]).space
    assert len(as_aligned_curves([VALUES[:1], VALUES[:1]], {}, fitted_space=space)[0]) == 1


@pytest.mark.parametrize("wrap", [list, pd.Series, lambda rows: [row[None] for row in rows]])
def test_unequal_lengths_get_a_conversion(wrap):
    rows = [row[: 5 + k % 3] for k, row in enumerate(VALUES)]
    with pytest.raises(ValueError, match=r"unequal length.*pandas.DataFrame\("):
        as_aligned_curves(wrap(rows), {"y": Y})


def test_polars_column_labels_are_the_grid():
    frame = pl.DataFrame(VALUES[:, ::-1], [f"{point:g}" for point in GRID[::-1]], orient="row")
    for X in (frame, frame.lazy()):
        curves = as_curves(X)
        assert_close(curves.space.points, GRID)
        assert_close(curves.values, VALUES)


NAMED = pd.DataFrame(VALUES, columns=list("abcdefgh")).assign(fat=Y)
LONG = pd.DataFrame(
    {"id": np.arange(30).repeat(8), "t": np.tile(GRID, 30), "v": VALUES.ravel(), "fat": Y.repeat(8)}
)


@pytest.mark.parametrize(
    ("X", "y"),
    [(NAMED, Y), (NAMED, np.exp(NAMED["fat"])), (pl.from_pandas(NAMED), list(Y)), (LONG, Y)],
)
def test_the_response_is_not_a_point_of_the_curve(X, y):
    with pytest.raises(ValueError, match="'fat' of X is the response"):
        require_response_not_in_curves(X, as_curves(X), y)
    require_response_not_in_curves(X, as_curves(X), Y + 1)


def permute_partitions(frame):
    """Mimic a shuffle, whose row order differs between computations."""
    return frame.map_partitions(lambda rows: rows.sample(frac=1), meta=frame._meta)


@pytest.mark.parametrize("reorder", ["permute", "merge"])
def test_dask_rows_keep_their_labels_and_responses(reorder):
    columns = [f"{point:g}" for point in GRID]
    table = pd.DataFrame(VALUES, np.arange(100, 130), columns)
    if reorder == "permute":
        lazy = permute_partitions(dd.from_pandas(table.assign(y=Y), npartitions=3))
    else:
        responses = dd.from_pandas(pd.DataFrame({"id": table.index, "y": Y})[::-1], 2, sort=False)
        lazy = dd.from_pandas(table.assign(id=table.index), npartitions=3)
        lazy = lazy.merge(responses, on="id", broadcast=False)
    with dask.config.set(scheduler="threads"):
        curves, companions = as_aligned_curves(lazy[columns], {"y": lazy["y"], "groups": None})
        rows = pd.Index(Y).get_indexer(companions["y"])
        scores = FPCAPipeline.fit(curves, 3)[0].transform(curves)
    expected = FPCAPipeline.fit(as_curves(table), 3)[0].transform(as_curves(table))
    assert_close(scores, expected[rows], 1e-8)
    assert curves.labels is None if reorder == "merge" else curves.labels.equals(table.index[rows])


def test_dask_partitions_that_change_are_refused():
    lazy = dd.from_pandas(pd.DataFrame(VALUES, columns=GRID), npartitions=2)
    unstable = lazy.map_partitions(lambda rows: rows.sample(frac=1, replace=True), meta=lazy._meta)
    with pytest.raises(ValueError, match="persist"):
        np.asarray(as_curves(unstable).values)


def test_numbered_columns_are_matched_by_number_only_if_the_fit_had_them():
    numbered = pd.DataFrame(VALUES, columns=[f"x{k + 5}" for k in range(8)])
    alphabetical = numbered.sort_index(axis=1)
    pipeline = FPCAPipeline.fit(as_curves(alphabetical), 3)[0]
    expected = FPCAPipeline.fit(as_curves(VALUES), 3)[0].transform(as_curves(VALUES))
    for X in (numbered, alphabetical, alphabetical.to_numpy()):
        assert_close(pipeline.transform(as_curves(X)), expected)
    positional = FPCAPipeline.fit(as_curves(alphabetical.to_numpy()), 3)[0]
    assert_close(np.abs(positional.transform(as_curves(alphabetical))), np.abs(expected))


def test_a_shuffled_dask_frame_is_not_matched_by_position():
    lazy = dd.from_pandas(pd.DataFrame(VALUES, columns=GRID.astype(str)), npartitions=2)
    shuffled = lazy.shuffle("1.0")
    with pytest.raises(ValueError, match="row order is undefined, so y"):
        as_aligned_curves(shuffled, {"y": Y})
    for X in (lazy, shuffled.persist()):
        assert_close(np.asarray(as_aligned_curves(X, {"y": Y})[0].values), X.compute().to_numpy())
