"""A fixed row order for Dask frames.

After a merge or a shuffle, a partition's rows arrive in another order each time it is computed.
The first pass records the labels, the columns that go with the curves, and a hash of each row.
Every later pass puts the rows in the order of those hashes.
"""

from typing import Any

import numpy as np
import pandas as pd

from fsfir.utils.arrays import Array


def is_dask_frame(container: Any) -> bool:
    """Whether `container` is a Dask DataFrame or Series."""
    return hasattr(container, "__dask_graph__") and hasattr(container, "to_dask_array")


def load_in_fixed_order(
    frame: Any, companions: dict[str, Any], loads_values: bool
) -> tuple[Any, pd.Index | None, dict[str, Any]]:
    """Return the values of `frame`, its row labels and `companions`, all in one row order.

    The values are a pandas frame if `loads_values`, and otherwise a lazy Dask array. Companions
    that are derived row by row from the same collection as `frame` are returned as pandas objects.
    """
    import dask
    import dask.array as da
    import dask.dataframe as dd
    from dask.dataframe.dask_expr._expr import are_co_aligned

    aligned = {
        name: companion
        for name, companion in companions.items()
        if is_dask_frame(companion) and are_co_aligned(frame.expr, companion.expr)
    }
    # One graph serves every pass: the optimizer would plan each selection of columns differently.
    partitions = dd.map_partitions(
        _bundle_partitions,
        frame,
        *aligned.values(),
        meta=(None, object),
        enforce_metadata=False,
        align_dataframes=False,
    ).to_delayed()
    first_pass = dask.compute(*(dask.delayed(_scan_bundle)(p, loads_values) for p in partitions))
    rows, *columns = (pd.concat(pieces) for pieces in zip(*first_pass, strict=True))
    # Each partition of a frame that was read from files, or merged, numbers its rows from 0.
    labels = rows.index
    has_labels = labels.dtype.kind != "i" or labels.name is not None or labels.is_unique
    if _has_shuffle(frame) and not (frame.known_divisions and labels.is_unique):
        for name, companion in companions.items():
            is_labeled = labels.is_unique and hasattr(companion, "loc")
            if companion is not None and name not in aligned and not is_labeled:
                raise ValueError(
                    "X is a merged or shuffled Dask frame, whose row order is undefined, so "
                    f"{name} cannot be matched to it by position. Pass {name} as columns of the "
                    "same Dask frame, give both a unique index, or call persist() on it first."
                )
    if not has_labels:
        rows, *columns = (table.reset_index(drop=True) for table in (rows, *columns))
    companions = companions | dict(zip(aligned, columns, strict=True))
    if loads_values:
        return rows, rows.index, companions
    blocks = [
        da.from_delayed(
            dask.delayed(_restore_row_order)(partition, hashes.to_numpy()),
            (len(hashes), len(frame.columns)),
            float,
        )
        for partition, (hashes, *_) in zip(partitions, first_pass, strict=True)
        if len(hashes)
    ]
    if not blocks:
        raise ValueError("X holds no curves.")
    return da.concatenate(blocks), labels if has_labels else None, companions


def _has_shuffle(frame: Any) -> bool:
    """Whether the query plan moves rows between partitions, by any of Dask's methods."""
    operations = (type(step).__name__ for step in frame.expr.lower_completely().walk())
    return any("Shuffle" in operation or "P2P" in operation for operation in operations)


def _bundle_partitions(*partitions: Any) -> pd.Series:
    return pd.Series([partitions], dtype=object)


def _scan_bundle(bundle: pd.Series, loads_values: bool) -> tuple[Any, ...]:
    frame, *companions = bundle.iloc[0]
    return frame if loads_values else pd.util.hash_pandas_object(frame, index=False), *companions


def _restore_row_order(bundle: pd.Series, expected_hashes: Array) -> Array:
    frame = bundle.iloc[0][0]
    values = frame.to_numpy(dtype=float, na_value=np.nan)
    hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    if np.array_equal(hashes, expected_hashes):
        return values
    order = np.argsort(hashes)
    expected_order = np.argsort(expected_hashes)
    if not np.array_equal(hashes[order], expected_hashes[expected_order]):
        raise ValueError(
            "A partition of X holds other rows each time it is computed, so they cannot be matched "
            "to their labels. Call persist() on the frame before selecting X from it."
        )
    return values[order[np.argsort(expected_order)]]
