"""Read long tables, which have a row for each point of each curve."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fsfir.files import times
from fsfir.files.grid_labels import find_grid
from fsfir.files.non_curves import find_summary_labels, is_summary_label
from fsfir.files.options import ReadOptions
from fsfir.files.record import Columns, CurveFile, Measurements, build_irregular_measurements
from fsfir.files.sheet import Sheet
from fsfir.files.text import MISSING, Floats, Indices, Mask, Strings, format_list

LONG_ADVICE = "For a long table, set identifier, argument and value to its columns."

_Axis = tuple[Floats, str, pd.Timestamp | None]  # each row's point, the axis name, day 0


def read_long(sheet: Sheet, options: ReadOptions) -> CurveFile:
    """Read a long table. Curves are in order of first appearance."""
    if not (options.identifier and options.argument and options.value):
        raise ValueError("For a long table, set all of identifier, argument and value.")
    key, axis, *value_columns = used = list(map(sheet.find_column, options.required_columns))
    if len(set(used)) < len(used):
        raise ValueError("identifier, argument and value must name different columns.")
    curve, names = _drop_text_and_summaries(sheet, key, [axis, *value_columns])
    curve, names, values = _drop_empty_curves(sheet, curve, names, key, value_columns)
    data = arrange_measurements(sheet, curve, values, axis, value_columns, options)
    other_columns = [i for i in range(len(sheet.labels)) if i not in used]
    columns = sheet.extract_columns(other_columns, pd.RangeIndex(len(curve)))
    _check_single_quantity(data, columns, curve)
    index = pd.Index(names, name=sheet.labels[key] or "id", dtype=object)
    columns = _collapse_to_curves(columns, curve, index, sheet)
    return CurveFile(data, columns, "long table", sheet.notes)


def arrange_measurements(
    sheet: Sheet,
    curve: Indices,
    values: Floats,
    axis: int,
    value_columns: Sequence[int],
    options: ReadOptions,
) -> Measurements:
    """Arrange the rows' `values` by their `curve` index and their point in the column `axis`."""
    points, name, origin = _parse_axis(sheet, axis, curve, options)
    is_measured = ~np.isnan(values).all(axis=1)
    _check_filled(sheet, np.isnan(points) & is_measured, axis)
    if not is_measured.any():
        raise ValueError(f"{sheet.name}: every cell of the curves is empty.")
    rows = slice(None) if is_measured.all() else is_measured
    points = points[rows]
    if options.time_origin == "curve":
        elapsed = points - pd.Series(points).groupby(curve[rows]).transform("min").to_numpy()
        points = elapsed.round(9)  # Equal intervals must give equal points.
        name = f"{name if origin is None else 'days'} from each curve's start"
        origin = None
    elif origin is not None and options.time_origin is None:
        _check_common_period(points, curve[rows], sheet.name)
    data = build_irregular_measurements(curve[rows], points, values[rows], curve.max() + 1)
    value_names = tuple(sheet.labels[i] for i in value_columns)
    return replace(data, argument_name=name, value_names=value_names, origin=origin)


def _check_common_period(days: Floats, curve: Indices, source: str) -> None:
    """Raise ValueError unless one date lies within the periods of more than half of the curves."""
    periods = pd.Series(days).groupby(curve).agg(["min", "max"])
    starts, ends = np.sort(periods[periods["max"] > periods["min"]].to_numpy(), axis=0).T
    overlaps = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)
    if len(starts) and 2 * overlaps.max() <= len(starts):
        raise ValueError(
            f"{source}: the curves share no period; at most {overlaps.max()} of {len(starts)} span "
            "the same date. Set time_origin (--time-origin, or in read_curves) to curve to time "
            "each from its first measurement, or to calendar to keep the dates."
        )


def _check_filled(sheet: Sheet, is_empty: Mask, column: int) -> None:
    if is_empty.any():
        location = sheet.format_location(int(is_empty.argmax()), column)
        raise ValueError(f"{location}: the cell is empty; fill it, or delete the row.")


def _drop_text_and_summaries(sheet: Sheet, key: int, columns: list[int]) -> tuple[Indices, Strings]:
    """Drop a row of units and rows of totals. Return each row's curve index, and the names."""
    first_row, invalid = sheet.number_format.parse(sheet.cells.iloc[0, columns])
    digit = r"(?<!-)\d" if invalid[1:].any() else r"\d"  # The digit in cm-1 is no time.
    is_time = re.search(digit, str(sheet.cells.iat[0, columns[0]]))
    if invalid.any() and np.isnan(first_row).all() and not is_time:
        sheet.drop_rows(np.arange(len(sheet.cells)) == 0, "of units or other text")
    if sheet.cells.empty:
        raise ValueError(f"{sheet.name} has no rows of numbers below its header.")
    curve, names = sheet.factorize_column(key)
    is_summary = find_summary_labels(names)
    dropped = is_summary[curve]
    dropped[-1] |= names[curve[-1]] == "" and is_summary_label(str(sheet.cells.iat[-1, 0]))
    sheet.drop_rows(dropped, f"marked {format_list(names[is_summary]) or 'as a total'}")
    return sheet.factorize_column(key) if dropped.any() else (curve, names)


def _drop_empty_curves(
    sheet: Sheet, curve: Indices, names: Strings, key: int, value_columns: list[int]
) -> tuple[Indices, Strings, Floats]:
    """Drop the curves that lack a whole value column. Return curve indices, names and values."""
    values, invalid = sheet.parse_columns(value_columns)
    sheet.check_cells(invalid, value_columns)
    observed = ~np.isnan(values)
    if "" in names:
        _check_filled(sheet, (names == "")[curve] & observed.any(axis=1), key)
    # A row without a value may still hold the response, so it stays if its curve does.
    is_kept = np.ones(len(names), dtype=bool)
    for column, is_observed in zip(value_columns, observed.T, strict=True):
        if not is_observed.any():
            raise ValueError(f"{sheet.name}: the column {sheet.labels[column]!r} is empty.")
        is_empty = is_kept.copy()
        is_empty[curve if is_observed.all() else curve[is_observed]] = False
        if is_empty.any():
            detail = f"{sheet.labels[column]!r} ({format_list(names[is_empty])})"
            reason = f"of curves with no values of {detail}"
            sheet.drop_rows(is_empty[curve][is_kept[curve]], reason)
        is_kept &= ~is_empty
    if not is_kept.any():
        raise ValueError(f"{sheet.name}: no curve has values in every column that value names.")
    rows = slice(None) if is_kept.all() else is_kept[curve]
    return (np.cumsum(is_kept) - 1)[curve[rows]], names[is_kept], values[rows]


def _parse_axis(sheet: Sheet, axis: int, curve: Indices, options: ReadOptions) -> _Axis:
    cells = sheet.cells.iloc[:, axis]
    label = sheet.labels[axis]
    if cells.dtype.kind == "M":
        local = pd.DatetimeIndex(cells)
        utc = pd.to_datetime(local, utc=True).tz_localize(None)
        return _convert_dates(utc, local.tz_localize(None), curve, options)
    points, invalid = sheet.number_format.parse(cells)
    if not invalid.any() and not (points[:100] > 19_000_000).all():  # 20210301 may be a date.
        return points, label, None

    # The order of the texts shows where a year of months starts, so the longest curve goes first.
    codes, distinct = sheet.factorize_column(axis)
    order = pd.unique(np.append(codes[curve == np.bincount(curve).argmax()], range(len(distinct))))
    order = order[~np.isin(distinct[order], MISSING)]
    texts = distinct[order].tolist()
    codes = pd.Index(order).get_indexer(range(len(distinct)))[codes]  # -1 where missing
    if all(matches := list(map(times.DATE.fullmatch, texts))):
        zoned = [match[2] for match in matches if match]
        unzoned = list(map(times.strip_time_zone, zoned))
        try:
            utc = times.parse_dates(zoned, options.dates)
            local = utc if unzoned == zoned else times.parse_dates(unzoned, options.dates)
        except ValueError as error:
            raise ValueError(f"{sheet.name}, column {label!r}: {error}.") from None
        utc, local = (dates.take(codes, fill_value=pd.NaT) for dates in (utc, local))
        return _convert_dates(utc, local, curve, options)
    if all(clocks := list(map(times.parse_clock_time, texts))):
        hours = np.array([*(clock[1] for clock in clocks if clock), np.nan])[codes]
        rows = np.argsort(curve, kind="stable")
        rows = rows[~np.isnan(hours[rows])]
        if (unwrapped := times.unwrap_midnight(hours[rows], curve[rows])) is not None:
            hours[rows] = unwrapped
        return hours, label, None
    if grid := find_grid(texts, options.dates, min_proportion=1):  # 850 nm, or week 1
        return np.append(grid.points, np.nan)[codes], label, None
    sheet.check_cells(invalid[:, None], [axis])
    return points, label, None


def _convert_dates(
    utc: pd.DatetimeIndex, local: pd.DatetimeIndex, curve: Indices, options: ReadOptions
) -> _Axis:
    """Count days from the first date, or `local` hours if each curve lies within one day."""
    if options.time_origin is None:
        starts, ends = map(pd.Series(local).groupby(curve).agg, ("min", "max"))
        midnights = starts.dt.normalize()
        if (ends - midnights <= pd.Timedelta(days=1)).all() and (ends > starts).any():
            return 24 * times.count_days(pd.DatetimeIndex(midnights)[curve], local), "hour", None
    origin = utc.min()
    return times.count_days(origin, utc), times.format_day_axis(origin), origin


def _check_single_quantity(data: Measurements, columns: Columns, curve: Indices) -> None:
    """Raise ValueError if most points repeat beside a text column that varies within curves."""
    if data.starts is None or np.mean(np.diff(data.points) == 0) < 0.4:
        return
    for label, cells in columns.table.items():
        if cells.dtype.kind != "f" and (cells.groupby(curve).nunique() > 1).mean() > 0.5:
            raise ValueError(
                f"{columns.source}: most points are there several times, and {label!r} tells them "
                "apart; make it part of the identifier, or give each of its levels a value column."
            )


def _collapse_to_curves(columns: Columns, curve: Indices, index: pd.Index, sheet: Sheet) -> Columns:
    """Keep the columns that have one value for each curve, ignoring missing cells."""
    constant_columns = {}
    parse_errors = dict(columns.parse_errors)
    for label, cells in columns.table.items():
        values, levels = (cells.to_numpy(), None) if cells.dtype.kind == "f" else cells.factorize()
        observed = ~np.isnan(values) if levels is None else values >= 0
        rows = slice(None) if observed.all() else observed
        collapsed = np.full(len(index), np.nan if levels is None else -1)
        collapsed[curve[rows]] = values[rows]
        if (differs := observed & (collapsed[curve] != values)).any():
            cause = f"{label!r} has several values for {index[curve[differs.argmax()]]!r}"
            parse_errors.setdefault(str(label), f"{sheet.name}: {cause}; each curve needs one.")
        elif levels is None:
            constant_columns[label] = collapsed
        else:
            constant_columns[label] = levels.array.take(collapsed, allow_fill=True)
    if varying := [label for label in columns.table if label not in constant_columns]:
        sheet.notes.append(f"Left out, as they vary within a curve: {format_list(varying)}.")
    return Columns(columns.source, pd.DataFrame(constant_columns, index), parse_errors)
