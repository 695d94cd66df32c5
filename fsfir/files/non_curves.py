"""Detect the rows of a wide table that are not curves: units, headers, axes and summaries.

These rules are specific to fsfir; see "What is read without being asked" in docs/files.md.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fsfir.files import text
from fsfir.files.grid_labels import GridLabels, is_monotone
from fsfir.files.sheet import Sheet
from fsfir.files.text import Floats, Mask, Strings

_EDGE_ROWS = 20  # Second axes and summaries are within this many rows of either end.
_MIN_COUNTER_LENGTH = 10  # Shorter series of counts may rise in steps of 1 by chance.
_TEMPERATURE = re.compile(r"(?i)temp|t ?°|.*°c")
_AXIS_QUALIFIERS = {"", "raman", "chemical", "elapsed", "number", "length", "no", "in", "s"}
_SUMMARY = re.compile(
    r"(grand|overall|column|)(totals?|sum|mean|average|avg|median|stdev|stddev|standarddeviation|"
    r"standarderror|variance|minimum|maximum|mittelwert|summe|moyenne|promedio)"
    r"(spectrum|curve|values?|)"
)
_SUMMARY_STEMS = "total|sum|mean|average|avg|medi|dev|error|variance|imum|mittel|moyen"
# These are also names of people, states and countries.
_AMBIGUOUS_SUMMARY = re.compile(r"min|max|sd|std|se|sem|var|cv|rsd|n|count|range|media|25|50|75")


def drop_non_curves(sheet: Sheet, grid: GridLabels, name_columns: Sequence[int]) -> Floats:
    """Drop the rows of `sheet` that are not curves, and return the others' values on `grid`.

    A row's name is its first filled cell in `name_columns`.
    """
    values, invalid = sheet.parse_columns(grid.indices)
    names = np.full(len(values), "", dtype=object)
    for column in name_columns:
        if (unnamed := names == "").any():
            names[unnamed] = sheet.get_text(column)[unnamed]

    def drop_rows(dropped: Mask, reason: str) -> None:
        nonlocal values, invalid, names
        if dropped.any() and not dropped.all():
            sheet.drop_rows(dropped, reason.format(text.format_list(names[dropped])))
            values = values[~dropped]
            invalid = invalid[~dropped]
            names = names[~dropped]

    empty = _find_empty_rows(values)
    if empty.all() and not invalid.any():
        raise ValueError(f"{sheet.name}: every cell of the curves is empty.")
    if empty.all():
        raise ValueError(f"{sheet.name} has no rows of numbers below its header.")
    is_leading = np.arange(len(empty)) < empty.argmin()
    drop_rows(is_leading & invalid.any(axis=1), "of units or other text")
    corner = sheet.labels[name_columns[0]] if name_columns else ""
    headers = _find_repeated_headers(sheet, corner, names, values, grid.points)
    drop_rows(headers, "with the header once more")
    drop_rows(_find_summaries(names, values), "marked {}")
    drop_rows(_find_second_axes(names, values, grid.points), "with a counter or a second axis")
    sheet.check_cells(invalid, grid.indices)
    drop_rows(_find_empty_rows(values), "with no values of the curve")
    if sheet.is_transposed and (is_unusual := _find_unusual_names(names)).any():
        # Plate readers put the temperature among the wells.
        is_temperature = [bool(_TEMPERATURE.match(name)) for name in names]
        dropped = is_unusual & (_is_out_of_range(values, values[~is_unusual]) | is_temperature)
        if retained := text.format_list(names[is_unusual & ~dropped]):
            advice = "set exclude for any that are not"
            sheet.notes.append(f"Read as curves despite their unusual names: {retained}; {advice}.")
        drop_rows(dropped, "unlike the curves in name and in size")
    return values


def is_counter(values: Floats, min_length: int = _MIN_COUNTER_LENGTH) -> bool:
    """Whether `values` are at least `min_length` consecutive integers."""
    return bool(len(values) >= min_length and values[0] % 1 == 0 and (np.diff(values) == 1).all())


def is_summary_label(label: str) -> bool:
    """Whether `label` can only name a statistic of other rows: ``Mean``, ``Total (n = 24)``."""
    is_group_summary = re.search(r"(?i)^(mean|average|median) |\s(mean|average|median)$", label)
    stem = text.strip_punctuation(re.split(r"\(| of ", label)[0])
    return bool(is_group_summary or _SUMMARY.fullmatch(stem))


def find_summary_labels(names: Strings) -> Mask:
    """Apply `is_summary_label` to `names`, after a fast search for the stems."""
    is_summary = np.zeros(len(names), dtype=bool)
    for stem in filter(" ".join(names).lower().__contains__, _SUMMARY_STEMS.split("|")):
        is_summary |= [stem in name.lower() and is_summary_label(name) for name in names]
    return is_summary


def _find_empty_rows(values: Floats) -> Mask:
    empty = np.isnan(values[:, 0])
    empty[empty] = np.isnan(values[empty]).all(axis=1)
    return empty


def _list_edge_rows(count: int) -> list[int]:
    return sorted({*range(count)[:_EDGE_ROWS], *range(count)[-_EDGE_ROWS:]})


def _get_name_pattern(name: str) -> str:
    """Return what the wells A1 and H12, or the samples s1 and s20, have in common."""
    return re.sub(r"\d+", "0", re.sub(r"^[A-Z](?=\d)", "A", name))


def _find_unusual_names(names: Strings) -> Mask:
    """Mark the names that lack a pattern which three quarters of `names` share."""
    patterns = np.array(list(map(_get_name_pattern, names)))
    is_unusual = patterns != Counter(patterns).most_common(1)[0][0]
    return is_unusual & (is_unusual.sum() <= len(names) / 4)


def _is_out_of_range(rows: Floats, reference: Floats) -> Mask:
    """Mark the `rows` whose values all lie over one range away from the range of `reference`."""
    low = np.nanmin(reference)
    high = np.nanmax(reference)
    return np.count_nonzero(np.abs(rows - (low + high) / 2) <= 1.5 * (high - low), axis=1) == 0


def _find_repeated_headers(
    sheet: Sheet, corner: str, names: Strings, values: Floats, points: Floats
) -> Mask:
    """Mark the headers of concatenated files. Raise ValueError if one has another grid."""
    is_header = values[:, -1] == points[-1]
    is_header[is_header] = (values[is_header] == points).all(axis=1)
    for row in np.flatnonzero(names == corner) if corner and not sheet.is_transposed else ():
        if row and not is_header[row] and is_monotone(values[row]):
            raise ValueError(
                f"{sheet.name}, row {sheet.cells.index[row]}: a second header starts a table on "
                "another grid; save each table in a separate file."
            )
    key = text.strip_punctuation(corner)
    is_header[is_header] = [text.strip_punctuation(name) == key for name in names[is_header]]
    # Curves of small integers may equal the grid by chance.
    if is_header.any() and not is_header.all() and not corner:
        is_header &= np.isin(values[~is_header][:100], points).mean() <= 0.25
    return is_header & sheet.has_header


def _find_second_axes(names: Strings, values: Floats, points: Floats) -> Mask:
    """Mark the monotone rows that are named as an axis, or whose values set them apart.

    Such values count, equal the grid or its reciprocal, or lie far from all non-monotone rows.
    """
    edges = _list_edge_rows(len(names))
    pattern_counts = Counter(map(_get_name_pattern, names[edges]))
    monotone_rows = [row for row in edges if _is_weakly_monotone(values[row])]
    other_values = values[[row for row in edges if row not in monotone_rows]]
    are_rare = len(other_values) > 2 * len(monotone_rows) and np.isfinite(other_values).any()
    is_named = np.zeros(len(names), dtype=bool)
    is_derived = np.zeros(len(names), dtype=bool)
    for row in monotone_rows:
        name = names[row]
        curve = values[row]
        is_unique = pattern_counts[_get_name_pattern(name)] == 1
        is_axis = text.is_counter_label(name) or (
            _is_pure_axis_label(name) and (name[1:] or row == 0)
        )
        is_named[row] = is_unique and bool(is_axis)
        product_tolerance = 0.02 * np.ptp(curve) * np.abs(points).mean()
        is_derived[row] = (is_unique or len(points) >= _MIN_COUNTER_LENGTH) and (
            is_counter(curve, min_length=5)
            or (np.array_equal(curve, points) and not is_counter(curve, min_length=1))
            or (len(points) > 4 and np.ptp(curve * points) < product_tolerance)
            or (are_rare and len(points) > 4 and _is_out_of_range(curve[None], other_values)[0])
        )
    return is_named | (is_derived & (is_derived.sum() <= max(2, len(edges) / 4)))


def _is_weakly_monotone(values: Floats) -> bool:
    """Whether `values` are monotone, with ties from rounding but at least 2 nonzero steps."""
    steps = np.diff(values)
    return bool(((steps >= 0).all() or (steps <= 0).all()) and np.count_nonzero(steps) > 1)


def _is_pure_axis_label(label: str) -> bool:
    """Whether `label` is like ``Raman shift (cm-1)``, and not like ``Control 24 h``."""
    stem = re.split(r"(?<=.)[(\[]", label.casefold().replace("m/z", "nm"))[0]
    words = re.split(r"[\W\d_]+", stem)
    is_pure = all(text.is_axis_label(word) or word in _AXIS_QUALIFIERS for word in words)
    return is_pure and text.is_axis_label(label) and not re.search(r"[ _]\d+$", label)


def _is_ambiguous_summary_label(label: str) -> bool:
    return not label.isdecimal() and bool(
        _AMBIGUOUS_SUMMARY.fullmatch(text.strip_punctuation(label))
    )


def _find_summaries(names: Strings, values: Floats) -> Mask:
    """Mark rows named Mean or similar. An SD or a Max must adjoin one, or hold a statistic."""
    is_summary = find_summary_labels(names)
    if 2 * is_summary.sum() > len(names) + 2:  # a class called "average"
        is_summary[:] = False
    edges = _list_edge_rows(len(names))
    candidates = [row for row in edges if _is_ambiguous_summary_label(names[row])]
    # Among unnamed curves, one may well be the minimum or the median.
    are_named = 2 * np.count_nonzero(names[edges]) > len(edges)
    candidates += [row for row in (edges if are_named else edges[-1:]) if not names[row]]
    is_curve = ~is_summary
    is_curve[candidates] = False
    if candidates and is_curve.sum() > 2:
        matches = _match_statistics(values, candidates, is_curve)
        any_statistic = are_named or names[candidates] != ""
        is_summary[candidates] = np.where(any_statistic, matches.any(axis=0), matches[0])
    stack = np.flatnonzero(is_summary).tolist()
    while stack:
        summary = stack.pop()
        for row in range(len(names))[max(summary - 1, 0) : summary + 2]:
            if not is_summary[row] and _is_ambiguous_summary_label(names[row]):
                is_summary[row] = True
                stack.append(row)
    return is_summary


def _match_statistics(values: Floats, rows: list[int], is_curve: Mask) -> Mask:
    """Mark which statistics of the curves, the mean first, `rows` hold in about 20 columns."""
    matches = None
    for column in values.T[:: max(1, values.shape[1] // 20)]:
        sample = column[is_curve & np.isfinite(column)]
        if len(sample) > 1 and np.ptp(sample) > 0:
            std = sample.std(ddof=1)
            statistics = [f(sample) for f in (np.mean, np.median, np.sum, np.min, np.max, np.std)]
            statistics += [len(sample), std, std**2, std / np.sqrt(len(sample))]
            robust_scale = np.ptp(np.quantile(sample, [0.25, 0.75])) or sample.std()
            is_close = np.abs(np.subtract.outer(statistics, column[rows])) < 0.02 * robust_scale
            matches = is_close if matches is None else matches & is_close
            if not matches.any():
                break
    return np.zeros((1, len(rows)), dtype=bool) if matches is None else matches
