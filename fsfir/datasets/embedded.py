"""The two real data sets that ship with the package."""

from collections.abc import Collection, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from skfda import FDataGrid
from sklearn.utils import Bunch

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
WEATHER_LABELS = {
    "temperature": "normalised temperature",
    "humidity": "humidity",
    "windspeed": "normalised wind speed",
}
TECATOR_RESPONSES = ("water", "fat", "protein")


def load_bike_sharing(
    *,
    weekdays: str | Sequence[str] = "Saturday",
    curves: str | Sequence[str] = "temperature",
    response: str = "log_mean_count",
    return_X_y: bool = False,
) -> Any:
    """Daily weather curves and bike rentals in Washington DC, 2011 and 2012.

    Only days with all 24 hours are kept. The defaults give the problem of Tian, Yu and Chen.
    The data are those of Fanaee-T and Gama (2014); ``DESCR`` has the credit and terms.

    Parameters
    ----------
    weekdays : str or list of str, default "Saturday"
        Names of days, or ``"all"``.
    curves : str or list of str, default "temperature"
        Any of ``"temperature"``, ``"humidity"`` and ``"windspeed"``. Several give
        vector-valued curves.
    response : {"log_mean_count", "counts"}
        The log of the day's mean hourly count, or the hourly counts as a curve.
    return_X_y : bool, default False
        Return ``(data, target)`` instead of the Bunch.

    Returns
    -------
    Bunch
        ``data`` (FDataGrid), ``target`` (Series or FDataGrid), ``table`` (each day's date, year,
        weekday and holiday) and ``DESCR``.

    Examples
    --------
    >>> from fsfir.datasets import load_bike_sharing
    >>> X, y = load_bike_sharing(return_X_y=True)
    >>> len(X), round(float(y.var(ddof=0)), 4)
    (102, 0.3605)
    """
    weekdays = _validate_choices(WEEKDAYS if weekdays == "all" else weekdays, WEEKDAYS, "weekdays")
    curves = _validate_choices(curves, WEATHER_LABELS, "curves")
    _validate_choices([response], ("log_mean_count", "counts"), "response")
    hours = _read_table("bike_sharing")
    hours["date"] = pd.to_datetime(hours["date"])
    is_complete = hours.groupby("date")["hour"].transform("size") == 24
    hours = hours[is_complete & hours["date"].dt.day_name().isin(weekdays)]
    days = hours.iloc[::24].reset_index(drop=True)

    def build_daily_curves(columns: list[str], names: list[str]) -> FDataGrid:
        return FDataGrid(
            hours[columns].to_numpy(float, copy=True).reshape(len(days), 24, -1),
            np.arange(24.0),
            dataset_name="Bike sharing",
            argument_names=["hour"],
            coordinate_names=names,
        )

    target = build_daily_curves(["count"], ["rentals"])
    if response == "log_mean_count":
        target = pd.Series(np.log(target.data_matrix.mean(axis=(1, 2))), name="log mean rentals")
    dates = days["date"].dt
    table = days[["date", "holiday"]].assign(year=dates.year, weekday=dates.day_name())
    data = build_daily_curves(curves, [WEATHER_LABELS[name] for name in curves])
    return _build_dataset("bike_sharing", data, target, table, return_X_y)


def load_tecator(*, response: str | Sequence[str] = "fat", return_X_y: bool = False) -> Any:
    """Near-infrared spectra of 215 meat samples, from a Tecator Infratec analyzer.

    22 spectra are duplicates. Exclude them before cross-validating: ``table`` marks
    them as ``duplicate``. ``DESCR`` has Tecator's permission note.

    Parameters
    ----------
    response : str or list of str, default "fat"
        Any of ``"water"``, ``"fat"`` and ``"protein"``, in percent.
    return_X_y : bool, default False
        Return ``(data, target)`` instead of the Bunch.

    Returns
    -------
    Bunch
        ``data`` (FDataGrid), ``target`` (Series, or DataFrame for a list), ``table`` and
        ``DESCR``.

    Examples
    --------
    >>> from fsfir.datasets import load_tecator
    >>> X, y = load_tecator(response=["water", "fat"], return_X_y=True)
    >>> X.data_matrix.shape, y.shape
    ((215, 100, 1), (215, 2))
    """
    columns = _validate_choices(response, TECATOR_RESPONSES, "response")
    samples = _read_table("tecator")
    spectra = samples.drop(columns=list(TECATOR_RESPONSES))
    data = FDataGrid(
        spectra.to_numpy().copy(order="C"),
        np.linspace(850, 1050, 100),
        dataset_name="Tecator",
        argument_names=["wavelength (nm)"],
        coordinate_names=["absorbance"],
    )
    table = samples[list(TECATOR_RESPONSES)].assign(duplicate=spectra.duplicated())
    target = table[response if isinstance(response, str) else columns].copy()
    return _build_dataset("tecator", data, target, table, return_X_y)


def _validate_choices(
    value: str | Sequence[str], choices: Collection[str], parameter: str
) -> list[str]:
    names = list(value) if np.iterable(value) and not isinstance(value, str) else [str(value)]
    if not names or not set(names) <= set(choices):
        raise ValueError(f"{parameter} must be among {list(choices)}, not {value!r}.")
    return names


def _read_table(name: str) -> pd.DataFrame:
    with (files(__package__) / "data" / f"{name}.csv.gz").open("rb") as stream:
        return pd.read_csv(stream, compression="gzip")


def _build_dataset(
    name: str, data: FDataGrid, target: Any, table: pd.DataFrame, return_X_y: bool
) -> Any:
    if return_X_y:
        return data, target
    notes = (files(__package__) / "data" / "NOTES.md").read_text(encoding="utf-8")
    description = next(section for section in notes.split("\n## ") if section.startswith(name))
    return Bunch(data=data, target=target, table=table, DESCR=description)
