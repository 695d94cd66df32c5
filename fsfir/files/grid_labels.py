"""Parse grid values (``850``, ``X850``, ``850 nm``, ``08:30``, ``2021-03-01``) from labels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np
import pandas as pd

from fsfir.files import times
from fsfir.files.text import Floats, Indices, is_time_label, normalize_name

MIN_POINTS = 3

_PLAIN_NUMBER = re.compile(r"-?(?:[1-9]\d{0,6}|0)(?:\.\d+)?")
# The unit may contain a digit (cm-1), but may not continue the number, as in a date.
_LABEL = re.compile(
    r"(\D*?)([-+]?(?:\d+(?:[.,]\d+)?|(?<![^-+])\.\d+)(?:[eE][+-]?\d+)?)(?![-:/.,_]?\d)(.*)",
    re.DOTALL,
)
_THOUSANDS = re.compile(r"(?<=\d)(?:[ ']|,(?=\d{3}\.\d)|\.(?=\d{3},\d))(?=\d{3}(?!\d))")
_MAYBE_THOUSANDS = re.compile(r"(?<!\d)([1-9]\d{0,2})([.,])(\d{3})(?!\d)")
_MAYBE_CLOCK = re.compile(r"([01]?\d|2[0-4])[.,]?([0-5]\d)")
_MONTH_NUMBER = {name[:size]: i + 1 for i, name in enumerate(times.MONTHS) for size in (3, 4, None)}

_LabelParts = tuple[str, str, str, str]  # kind, prefix, number as typed, unit


@dataclass(frozen=True)
class GridLabels:
    """Labels that differ only in their number: their `indices`, and the numbers as `points`.

    `error` states why the numbers are unreliable. It is raised only if the labels are the curve's.
    """

    prefix: str
    unit: str
    indices: Indices
    points: Floats
    origin: pd.Timestamp | None = None
    error: str | None = None

    @property
    def is_ordered(self) -> bool:
        """Whether the points are strictly monotone."""
        return is_monotone(self.points)

    @property
    def is_nearly_ordered(self) -> bool:
        """Whether the points are monotone except for repeats, or an overlap of two detectors."""
        steps = np.diff(self.points)
        steps = steps * np.sign(steps.sum())
        return bool((steps > 0).mean() >= 0.75 and -steps[steps < 0].sum() < steps.sum() / 2)

    @property
    def is_numbering(self) -> bool:
        """Whether the points only count from 0 or 1, as the names of samples do."""
        points = np.sort(self.points)
        return bool(not self.unit and points[0] in (0, 1) and (np.diff(points) == 1).all())

    @property
    def name(self) -> str | None:
        """The axis name that the labels imply."""
        return self.unit or (self.prefix.strip(" _.") if len(self.prefix) > 2 else None)


def is_monotone(points: Floats) -> bool:
    """Whether `points` strictly increase or strictly decrease."""
    steps = np.diff(points)
    return bool((steps > 0).all() or (steps < 0).all())


def is_equispaced(points: Floats) -> bool:
    """Whether the steps of `points` are within 5% of their mean, which allows for rounding."""
    steps = np.diff(points)
    return len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps.mean(), 0.05, 0)


def find_grid(
    labels: Sequence[str], dates: str | None = None, min_proportion: float = 0
) -> GridLabels | None:
    """Return the largest grid in `labels`, if it has all of them or more than `min_proportion`."""
    grid = next(iter(list_grids(tuple(labels), dates)), None)
    min_size = min(min_proportion * len(labels), len(labels) - 1)
    return grid if grid and len(grid.points) > min_size else None


@lru_cache(maxsize=2)  # Several steps parse the same header, which may have 20,000 labels.
def list_grids(labels: tuple[str, ...], dates: str | None = None) -> list[GridLabels]:
    """Return each subset of `labels` that could be a grid, the largest first."""
    is_plain = list(map(bool, map(_PLAIN_NUMBER.fullmatch, labels)))
    numbers = list(compress(labels, is_plain))
    other_labels = compress(labels, np.logical_not(is_plain).tolist())
    if len(numbers) >= MIN_POINTS and not any(map(_split_label, other_labels)):  # fast path
        grid = GridLabels("", "", np.flatnonzero(is_plain), np.array(numbers, dtype=float))
        return [_convert_disguised_clock_times(grid, numbers)]
    if any(label[:1] == "X" and label[1:2].isdigit() for label in labels):
        labels = tuple(re.sub(r"^X\.(?=\d)", "X-", label) for label in labels)  # R's -8 is X.8
    has_h_minutes = any(map(re.compile(r"\dh\d\d$").search, labels))  # then 8h goes with 8h30
    groups = defaultdict(list)
    normalize = lru_cache(maxsize=None)(normalize_name)
    for index, label in enumerate(labels):
        if parts := _split_label(label, has_h_minutes):
            kind, prefix, _, unit = parts
            key = (kind, normalize(prefix), normalize(unit) if kind == "number" else "")
            groups[key].append((index, parts))
    grids = [_build_grid(group, dates) for group in groups.values() if len(group) >= MIN_POINTS]
    return sorted(grids, key=lambda grid: -len(grid.points))


def select_grid(
    labels: Sequence[str], prefix: str | None, dates: str | None, source: str, thousands: str | None
) -> GridLabels:
    """Select the curve's labels. Raise ValueError if two grids have a similar size."""
    grids = list_grids(tuple(labels), dates)
    if prefix is not None:
        key = normalize_name(prefix).rstrip(".-")
        grids = [grid for grid in grids if normalize_name(grid.prefix).rstrip(".-") == key]
    if not grids:
        example = f"{prefix}1" if prefix else "850, X850 or 850 nm"
        raise ValueError(f"{source}: under {MIN_POINTS} labels are grid values like {example}.")
    grid, *alternatives = grids
    if alternatives and 2 * len(alternatives[0].points) > len(grid.points):
        raise ValueError(
            f"{source}: the labels like {labels[grid.indices[0]]!r} and those like "
            f"{labels[alternatives[0].indices[0]]!r} could each be the curve; set prefix to the "
            "text before the number."
        )
    if grid.error:
        raise ValueError(f"{source}: {grid.error}.")
    # 998, 999, 1,000 is ordered once the comma marks thousands. 1,000, 1,100 is so either way.
    marks = (_MAYBE_THOUSANDS.search(labels[i]) for i in grid.indices)
    if not grid.is_ordered or all(match and match[2] == thousands for match in marks):
        ungrouped = tuple(_MAYBE_THOUSANDS.sub(r"\1\3", label) for label in labels)
        for candidate in list_grids(ungrouped, dates):
            if candidate.is_ordered and np.array_equal(candidate.indices, grid.indices):
                return candidate
    return grid


def _split_label(label: str, has_h_minutes: bool = False) -> _LabelParts | None:
    if _PLAIN_NUMBER.fullmatch(label):
        return "number", "", label, ""
    label = unicodedata.normalize("NFKC", label).replace("\u2212", "-")
    clock_label = re.sub(r"(?<=\d)h$", ":00", label) if has_h_minutes else label
    if clock := times.parse_clock_time(clock_label):
        return "clock", clock[0], repr(clock[1]), ""
    if date := times.DATE.fullmatch(label):
        return "date", date[1], date[2], ""
    if times.YEARLESS_DATE.fullmatch(label):
        return "day", "", label, ""
    if month := _MONTH_NUMBER.get(label.lower()):
        return "month", "", str(month), ""
    if match := _LABEL.fullmatch(_THOUSANDS.sub("", label)):
        is_duration = match[3] and times.parse_duration(match[2] + match[3]) is not None
        return "duration" if is_duration else "number", match[1], match[2], match[3]
    return None


def _build_grid(group: list[tuple[int, _LabelParts]], dates: str | None) -> GridLabels:
    indices, parts = zip(*group, strict=True)
    (kind, *_), prefixes, numbers, units = zip(*parts, strict=True)
    placeholder = np.arange(len(numbers), dtype=float)
    grid = GridLabels(prefixes[0], units[0].strip(" _.()[]"), np.array(indices), placeholder)
    if kind == "date":
        try:
            days = times.parse_dates(numbers, dates)
        except ValueError as error:
            return replace(grid, unit="days", error=str(error))
        origin = days.min()
        points = times.count_days(origin, days)
        return replace(grid, unit=times.format_day_axis(origin), points=points, origin=origin)
    if kind == "day":
        points = times.parse_yearless_dates(numbers)
        message = "a label is not a date; correct it" if np.isnan(points).any() else None
        return replace(grid, unit="days", points=points, error=message)

    points = np.array([number.replace(",", ".") for number in numbers], dtype=float)
    if kind == "month":
        return replace(grid, unit="month", points=times.unwrap_year(points, 12))
    if kind == "clock":
        return _unwrap_clock_times(replace(grid, unit="hour", points=points))
    if kind == "duration" and len({normalize_name(unit).rstrip("s") for unit in units}) > 1:
        points = np.array(list(map(times.parse_duration, map(str.__add__, numbers, units))))
        grid = replace(grid, unit="hour")
    if grid.prefix and all(number[0] == "-" for number in numbers):
        # day-1, day-2 has a hyphen, whereas day-2, day-1 counts down to an event.
        ends_near_zero = -points[-1] <= points[-1] - points[-2]
        if not ((np.diff(points) > 0).all() and (is_time_label(grid.prefix) or ends_near_zero)):
            points = -points
    return _convert_disguised_clock_times(replace(grid, points=points), numbers)


def _unwrap_clock_times(grid: GridLabels) -> GridLabels:
    for direction in (1, -1):
        if (hours := times.unwrap_midnight(grid.points[::direction])) is not None:
            return replace(grid, points=hours[::direction])
    are_durations = grid.points.min() < 0 or grid.points.max() > 24
    if grid.is_ordered or (grid.is_nearly_ordered and are_durations):
        return grid
    return replace(grid, error="the clock times are not in order; sort them, on a 24-hour clock")


def _convert_disguised_clock_times(grid: GridLabels, numbers: Sequence[str]) -> GridLabels:
    """``2300, 2330, 0000`` and ``22, 23, 0`` are equispaced only as times of day."""
    if is_equispaced(grid.points):
        return grid
    hours = grid.points
    if all(map(_MAYBE_CLOCK.fullmatch, numbers)):
        digits = np.array([re.sub(r"\D", "", number) for number in numbers], dtype=int)
        hours = digits // 100 + digits % 100 / 60
    unwrapped = times.unwrap_midnight(hours)
    if unwrapped is None or not np.allclose(np.diff(unwrapped), unwrapped[1] - unwrapped[0]):
        return grid
    has_evidence = len(hours) > MIN_POINTS or is_time_label(f"{grid.prefix} {grid.unit}")
    is_clock = has_evidence and is_equispaced(unwrapped)
    return replace(grid, unit="hour", points=unwrapped) if is_clock else grid
