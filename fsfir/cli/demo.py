"""``fsfir demo``: the bike-sharing example of Tian, Yu and Chen."""

from __future__ import annotations

from argparse import Namespace

import fsfir
from fsfir.cli.figures import render_figure
from fsfir.files.output import check_targets, write_files

_INTERPRETATION = """
Adjusted for the growth from 2011 to 2012, rentals rise with the temperature in
the middle of the day, and fall again on the hottest days. The regions list the
hours over which the mean weight has a known sign.

The data cannot identify a single hour, or show that an hour has no effect: the
hours of one day are highly correlated, and successive Saturdays are serially
dependent. Nor do they show causation, since temperature is confounded with
the season."""


def run_command(options: Namespace) -> None:
    """Fit the example, print the summary and save the figure."""
    path = options.output
    file_format = path.suffix.lower().lstrip(".")
    if file_format not in ("png", "pdf", "svg"):
        raise ValueError(f"--output must end in .png, .pdf or .svg, not {path}.")
    check_targets([path], inputs=[])

    print("How do bike rentals in Washington DC depend on a Saturday's temperature curve?\n")
    bike = fsfir.datasets.load_bike_sharing()
    data = bike.table.assign(log_rentals=bike.target)
    data["temperature"] = bike.data
    fit = fsfir.fit_formula("log_rentals ~ temperature + C(year)", data)
    print(fit.summary())
    print(_INTERPRETATION)
    write_files(path.parent, {path.name: render_figure(fit.plot(), file_format)})
    print(f"\nSaved the figure to {path.resolve()}")
