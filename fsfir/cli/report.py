"""Sections of the results, rendered for the terminal and as one self-contained HTML page."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.resources import files
from typing import TYPE_CHECKING

import pandas as pd
from jinja2 import Template

from fsfir.cli.figures import render_figure
from fsfir.cli.output_directory import REPORT_FILE
from fsfir.exceptions import NoDependenceWarning
from fsfir.files.output import encode_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_DISPLAYED_ROWS = 30
_DEFAULT_DECIMALS = 4


@dataclass(frozen=True)
class Section:
    """One section of the results. `draw_figure` is called only if the HTML report is written."""

    title: str
    notes: Sequence[str] = ()
    text: str = ""
    draw_figure: Callable[[], Figure] | None = None
    caption: str = ""
    csv_files: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    table: pd.DataFrame | None = None
    decimals: Mapping[str, int] = field(default_factory=dict)  # by column of `table`

    def format_rows(self, max_rows: int | None) -> pd.DataFrame:
        """Format the first `max_rows` rows of `table` as strings."""
        assert self.table is not None
        return self.table.iloc[:max_rows].apply(self._format_column)

    def _format_column(self, column: pd.Series) -> pd.Series:
        decimals = self.decimals.get(column.name, _DEFAULT_DECIMALS)
        formatter = f"{{:z.{decimals}f}}".format if column.dtype.kind == "f" else str
        return column.map(formatter, na_action="ignore").fillna("")


def print_sections(sections: Iterable[Section]) -> list[Section]:
    """Print each section's notes and text as soon as it is computed, and return the sections."""
    printed_sections = []
    for section in sections:
        for paragraph in ("\n".join(section.notes), section.text):
            if paragraph:
                print(paragraph, end="\n\n", flush=True)
        printed_sections.append(section)
    return printed_sections


def format_first_table(sections: Sequence[Section], max_rows: int | None = None) -> str:
    """Format the table of results for the new curves, for the terminal."""
    section, table = next((item, item.table) for item in sections if item.table is not None)
    rows = section.format_rows(max_rows)
    text = rows.to_string()
    if len(rows) < len(table):
        text += f"\nThe first {max_rows} of {len(table):,} rows; --output DIRECTORY writes all."
    return text


def encode_result_files(
    title: str, command_line: str, sections: Sequence[Section]
) -> dict[str, bytes]:
    """Return the content of the CSV files and of the HTML report, by file name."""
    result_files = {
        name: encode_csv(table) for section in sections for name, table in section.csv_files.items()
    }
    result_files[REPORT_FILE] = _render_html(title, command_line, sections)
    return result_files


def _render_html(title: str, command_line: str, sections: Sequence[Section]) -> bytes:
    """Render the report, with the figures embedded and all text escaped."""
    source = (files("fsfir.cli") / "report.html").read_text(encoding="utf-8")
    page = Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        command_line=command_line,
        version=version("fsfir"),
        sections=sections,
        encode_figure=lambda figure: b64encode(render_figure(figure)).decode(),
        max_rows=MAX_DISPLAYED_ROWS,
    )
    return page.encode("utf-8", errors="replace")  # a file name may contain surrogates


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Collect warnings as notes, except `NoDependenceWarning`, which the summary repeats."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore", NoDependenceWarning)
        yield notes
    notes += dict.fromkeys(f"Warning: {warning.message}" for warning in caught)
