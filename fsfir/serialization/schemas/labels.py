"""Schemas of row, column and class labels, and of small pandas objects."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from fsfir.serialization.schema import RecordSchema
from fsfir.utils.arrays import Array

_INDEX_TYPES = (
    *(pd.Index, pd.RangeIndex, pd.MultiIndex, pd.CategoricalIndex, pd.IntervalIndex),
    *(pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex),
)


def _derive_index_values(index: pd.Index) -> dict[str, object]:
    """An extension dtype is stored as a list, from which pandas infers it again."""
    return {"values": index.to_numpy() if isinstance(index.dtype, np.dtype) else index.tolist()}


def _build_index(values: Array | list[object], names: list[object]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(list(values), names=names)
    return pd.Index(values, getattr(values, "dtype", None), name=names[0], tupleize_cols=False)


def _derive_timestamp_fields(time: datetime | np.datetime64) -> dict[str, object]:
    """`iso` includes the UTC offset. `zone` is zoneinfo's ``key`` or pytz's ``zone``."""
    timestamp = pd.Timestamp(time)
    zone = getattr(timestamp.tz, "key", None) or getattr(timestamp.tz, "zone", None)
    return {"iso": timestamp.isoformat(), "zone": zone}


def _build_timestamp(iso: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(iso).tz_convert(ZoneInfo(zone)) if zone else pd.Timestamp(iso)


SCHEMAS = [
    RecordSchema(
        "labels",
        _INDEX_TYPES,
        {"values": "any", "names": ["any"]},
        build=_build_index,
        derive=_derive_index_values,
    ),
    RecordSchema(
        "column",
        pd.Series,
        {"labels:index": "labels", "values:data": "any"},
        derive=lambda column: {"data": column.to_numpy()},
    ),
    RecordSchema(
        "table",
        pd.DataFrame,
        {"rows:index": "labels", "columns": "labels", "values:data": "reals[_,_]"},
        derive=lambda table: {"data": table.to_numpy(float)},
    ),
    RecordSchema(
        "time",
        (pd.Timestamp, datetime, np.datetime64),
        {"iso": "text", "zone": ("text", None)},
        build=_build_timestamp,
        derive=_derive_timestamp_fields,
    ),
    RecordSchema(
        "date",
        date,
        {"iso": "text"},
        build=lambda iso: date.fromisoformat(iso),
        derive=lambda day: {"iso": day.isoformat()},
    ),
    RecordSchema(
        "duration",
        (pd.Timedelta, timedelta, np.timedelta64),
        {"nanoseconds:value": "number"},
        derive=lambda duration: {"value": pd.Timedelta(duration).value},
    ),
    RecordSchema(
        "period",
        pd.Period,
        {"start:value": "time", "frequency:freq": "text"},
        derive=lambda period: {"value": period.start_time, "freq": period.freqstr},
    ),
    RecordSchema("interval", pd.Interval, {"left": "any", "right": "any", "closed": "text"}),
    RecordSchema("missing", (type(pd.NA), type(pd.NaT)), {}, build=lambda: pd.NA),
    RecordSchema(
        "bytes",
        bytes,
        {"hex": "text"},
        build=lambda hex: bytes.fromhex(hex),
        derive=lambda content: {"hex": content.hex()},
    ),
]
