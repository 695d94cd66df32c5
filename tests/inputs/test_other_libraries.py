"""Polars, PyArrow and xarray inputs keep their labels and names."""

from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore

from fsfir.inputs.new_data import encode_new_covariates
from fsfir.inputs.sample import as_sample
from fsfir.utils.frames import to_pandas

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
xr = pytest.importorskip("xarray")

COLUMNS = {"age": [31.0, 45.0], "site": ["a", "b"]}


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_frames_convert_with_column_names(make_frame):
    assert to_pandas(make_frame(COLUMNS)).to_dict("list") == COLUMNS


def test_series_convert_with_names():
    assert to_pandas(pl.Series("dose", [1, 2])).name == "dose"
    for unnamed in (pl.Series([1, 2]), pa.array([1, 2]), pa.chunked_array([[1], [2]])):
        pd.testing.assert_series_equal(to_pandas(unnamed), pd.Series([1, 2]))


def test_xarray_coordinates_become_labels():
    matrix = xr.DataArray(np.eye(2), {"id": ["p", "q"], "t": [0.5, 2.0]}, name="signal")
    assert to_pandas(matrix).to_dict() == {0.5: {"p": 1, "q": 0}, 2.0: {"p": 0, "q": 1}}
    assert to_pandas(matrix[:, 0]).name == "signal"
    assert to_pandas(matrix[:, 0].to_dataset()).to_dict() == {"signal": {"p": 1, "q": 0}}
    with pytest.raises(ValueError, match="one dimension"):
        to_pandas(matrix.to_dataset())


def test_lazy_and_plain_objects_are_unchanged():
    dd = pytest.importorskip("dask.dataframe")
    lazy_matrix = xr.DataArray(np.eye(2)).chunk(1)
    for container in (dd.from_pandas(pd.DataFrame(COLUMNS)), lazy_matrix, [1], COLUMNS, None):
        assert to_pandas(container) is container


RNG = np.random.default_rng(0)
LABELS = [f"s{row}" for row in range(12)]
CURVES = pd.DataFrame(RNG.normal(size=(12, 5)), LABELS)
TABLE = pd.DataFrame(
    {
        "dose": RNG.normal(size=12),
        "age": RNG.normal(50, 9, size=12),
        "weight": np.arange(1.0, 13),
        "site": list("aabbccaabbcc"),
    },
    LABELS,
)


def build_sample(table):
    covariates = (
        table.select(["age", "site"]) if hasattr(table, "select") else table[["age", "site"]]
    )
    return as_sample(
        CURVES, table["dose"], table["weight"], covariates, table["site"], offset=table["age"]
    )


@pytest.mark.parametrize(
    "table",
    [pl.from_pandas(TABLE), pa.table(TABLE.to_dict("list")), TABLE[::-1].to_xarray()],
    ids=["polars", "pyarrow", "xarray in another order"],
)
def test_sample_is_the_same_as_from_pandas(table):
    actual = build_sample(table)
    expected = build_sample(TABLE)
    assert actual.coding.list_terms()[0] == ["age", "site[b]", "site[c]"]
    for attribute in ("covariates", "weights", "offset", "response.values"):
        np.testing.assert_array_equal(*map(attrgetter(attribute), (actual, expected)))
    assert actual.sampling_design.cluster_ids.tolist() == [0, 0, 1, 1, 2, 2] * 2
    if not isinstance(table, pa.Table):  # its columns have no names of their own
        assert actual.response.names == ["dose"]


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda frame: xr.DataArray(frame[::-1])], ids=["polars", "xarray"]
)
def test_new_covariates_are_matched_by_name(convert):
    sample = as_sample(CURVES, TABLE["dose"], covariates=convert(TABLE[["age", "weight"]]))
    reordered = convert(TABLE[["weight", "dose", "age"]])
    actual = encode_new_covariates(reordered, sample.coding, sample.alignment)
    np.testing.assert_allclose(actual, zscore(TABLE[["age", "weight"]]))
