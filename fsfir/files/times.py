"""Parse clock times and durations as hours, and dates as days."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from fsfir.files.text import Floats, Indices

MONTHS = pd.date_range("2001", periods=12, freq="MS").month_name().str.lower()
_MONTH = rf"(?:{'|'.join([*MONTHS, 'sept', *MONTHS.str[:3]])})\.?"
_DAY_AND_MONTH = re.compile(r"^(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
DATE = re.compile(
    rf"""(?ix)(\D*?)((?:
        \d{{4}}[-/._]\d\d?[-/._]\d\d? | \d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)
        | (?:19|20)\d\d(?:[-/](?:0[1-9]|1[0-2]) | (?:0[1-9]|1[0-2])[0-3]\d)
        | \d\d?[-\ ]?{_MONTH}[-\ ]?(?:\d{{4}}|\d\d) | {_MONTH}[-\ ](?:\d\d?,?\ )?\d{{4}}
    )(?:[T\ ]\d\d?:\d\d.*)?)"""
)
YEARLESS_DATE = re.compile(rf"(?i)\d\d?[-. ]?{_MONTH}|{_MONTH}[- ]?\d\d?")
_CLOCK = re.compile(
    r"""(?ix)(?P<prefix>\D*?)(?P<minus>(?<![a-z])-)?
    (?:(?P<days>\d+)(?:\ ?d(?:ays?,?)?\ ?\+?|\.(?=\d\d:\d\d:)))?
    (?P<hours>\d+)
    (?:(?::|h(?=\d\d$)|\.(?=\d\d(?:\.00$|\ ?[ap]\.?m|\ ?uhr)))(?P<minutes>[0-5]\d)
        (?:[:.](?P<seconds>[0-5]\d(?:[.,]\d+)?))? | (?=\ ?[ap]\.?m\b))
    \ ?(?:(?P<half>[ap])\.?m\.?|h|hrs?|uhr)?
    (?:\ ?(?:-|\u2013|to)\ ?\d\d?:\d\d(?::\d\d)?(?:\ ?[ap]m)?)?  # an interval counts by its start
    """
)
_ZONE = re.compile(r"(:\d\d(?:\.\d+)?) ?[+-]\d\d(?::?\d\d)?$")
_AMOUNT = re.compile(
    r"(?i)(\d+(?:[.,]\d+)?)[ _]?"
    r"(w(?:ks?|eeks?)?|d(?:ays?)?|h(?:rs?|ours?)?|m(?:ins?|inutes?)|s(?:ecs?|econds?)?|"
    r"(?<=h\d\d)m?|(?<=h \d\d)m?)(?![a-z]),? ?"
)
_UNIT_HOURS = {"w": 168, "d": 24, "h": 1, "m": 1 / 60, "": 1 / 60, "s": 1 / 3600}


def parse_clock_time(label: str) -> tuple[str, float] | None:
    """Return the prefix and the hours of a time like ``8:30``, ``8 pm`` or ``1 day, 3:00:00``."""
    if not (match := _CLOCK.fullmatch(label)):
        return None
    days, hours, minutes, seconds = (
        float((match[part] or "0").replace(",", "."))
        for part in ("days", "hours", "minutes", "seconds")
    )
    if match["half"]:
        hours = hours % 12 + 12 * (match["half"].lower() == "p")
    hours += minutes / 60 + seconds / 3600
    sign = -1 if match["minus"] else 1
    # Python writes half an hour ago as "-1 day, 23:30:00".
    return match["prefix"], sign * 24 * days + hours if days else sign * hours


def parse_duration(text: str) -> float | None:
    """Return the hours of a duration with units, like ``30 min``, ``8h30`` or ``-1 d 6 h``."""
    if _AMOUNT.sub("", text) not in ("", "-", "+") or not (amounts := _AMOUNT.findall(text)):
        return None
    hours = sum(float(n.replace(",", ".")) * _UNIT_HOURS[unit[:1].lower()] for n, unit in amounts)
    return -hours if text.startswith("-") else hours


def unwrap_midnight(hours: Floats, curve: Indices | None = None) -> Floats | None:
    """Continue times of day past 24. Return None unless each step forward is at most 12 hours.

    `curve` holds the sorted curve index of each row of a long table.
    """
    curve = np.zeros(len(hours), dtype=np.intp) if curve is None else curve
    steps = np.where(np.diff(curve) == 0, np.diff(hours), 0)
    if hours.min() < 0 or hours.max() > 24 or (steps[steps < 0] > -12).any():
        return None
    if (steps < 0).any() and steps.max() > 12:
        return None
    days = np.append(0, np.cumsum(steps < 0))
    first = np.searchsorted(curve, curve)
    start_hours = hours[first]
    # A curve that missed the evening's measurements starts on the second day.
    is_late = (start_hours < np.median(start_hours) - 12) & (steps < 0).any()
    return hours + 24 * (days - days[first] + is_late)


def strip_time_zone(date: str) -> str:
    """Remove the UTC offset from `date`, which leaves the local time."""
    return _ZONE.sub(r"\1", date)


def parse_dates(texts: Sequence[str], order: str | None) -> pd.DatetimeIndex:
    """Parse dates with one `order` of day and month. Raise ValueError if it is ambiguous."""
    numeric_dates = [match for text in texts if (match := _DAY_AND_MONTH.match(text))]
    if numeric_dates and not order:
        if any(int(match[1]) > 12 or match[2] == "." for match in numeric_dates):
            order = "dmy"
        elif any(int(match[3]) > 12 for match in numeric_dates):
            order = "mdy"
        else:
            raise ValueError(
                f"in dates like {numeric_dates[0][0]!r} the day or the month may come first; "
                "set dates to dmy or mdy"
            )

    def format_iso(match: re.Match[str]) -> str:
        day, month = match.group(1, 3) if order == "dmy" else match.group(3, 1)
        century = "" if len(match[4]) == 4 else "20" if int(match[4]) < 69 else "19"  # as POSIX
        return f"{century}{match[4]}-{month:0>2}-{day:0>2}"

    normalized = [_DAY_AND_MONTH.sub(format_iso, text.replace("_", "-")) for text in texts]
    dates = pd.to_datetime(normalized, format="mixed", utc=True, errors="coerce").tz_localize(None)
    # pandas would swap the fields of 2021-13-03, and so mix both orders in one grid.
    invalid = dates.isna() | [
        bool(re.match(r"\d{4}\D(1[3-9]|[2-9]\d)\D", text)) for text in normalized
    ]
    if invalid.any():
        raise ValueError(f"{texts[invalid.argmax()]!r} is not a date; correct it, or set dates")
    return dates


def parse_yearless_dates(labels: Sequence[str]) -> Floats:
    """Return the days since the first of dates like ``1 Mar``, continued past New Year."""
    months = [re.sub(r"[^a-z]", "", label.lower())[:3] for label in labels]
    days = [re.sub(r"\D", "", label) for label in labels]
    if labels[0][0].isalpha() and all(a != b for a, b in pairwise(months)):
        days = ["1" for _ in days]  # Dec-20, Jan-21: months and their years
    is_leap = ("feb", "29") in zip(months, days, strict=True)
    normalized = [f"{2001 - is_leap} {m} {d}" for m, d in zip(months, days, strict=True)]
    numbers = pd.to_datetime(normalized, format="%Y %b %d", errors="coerce").day_of_year
    unwrapped = unwrap_year(numbers.to_numpy(dtype=float), 365 + is_leap)
    return unwrapped - unwrapped.min()


def unwrap_year(numbers: Floats, period: int) -> Floats:
    """Continue months or days of the year past `period`, unless they are not in time order."""
    unwrapped = np.unwrap(numbers, period=period)
    steps = np.diff(unwrapped)
    is_unordered = (steps > 0).any() and (steps < 0).any() and np.ptp(unwrapped) >= period
    if is_unordered and len(set(numbers)) == len(numbers):  # sorted by name, as after a pivot
        return numbers
    return unwrapped + period * (unwrapped.min() < 1)


def count_days(origin: pd.Timestamp | pd.DatetimeIndex, dates: pd.DatetimeIndex) -> Floats:
    """Return the days from `origin` to each date."""
    return np.asarray((dates - origin) / pd.Timedelta(days=1), dtype=float)


def compute_day_offset(new: str | None, fitted: str | None, domain: tuple[float, float]) -> float:
    """Return the offset that makes new days count from the fit's first date.

    `new` and `fitted` are the axes' names. Dates that start outside the fitted `domain` are
    another season, which counts from its first date.
    """
    origins = [re.fullmatch(r"days from (\d{4}-[\d :.-]+)", name or "") for name in (new, fitted)]
    if not (origins[0] and origins[1]):
        return 0.0
    shift = (pd.Timestamp(origins[0][1]) - pd.Timestamp(origins[1][1])) / pd.Timedelta(days=1)
    return shift if domain[0] - (domain[1] - domain[0]) / 2 < shift <= domain[1] else 0.0


def format_day_axis(origin: pd.Timestamp) -> str:
    """Name an axis of days that starts at `origin`."""
    return f"days from {origin}".removesuffix(" 00:00:00")
