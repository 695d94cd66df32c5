"""A statsmodels summary that escapes user-supplied text in HTML and LaTeX."""

import re
import textwrap
from collections.abc import Sequence
from html import escape

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from fsfir.reporting.style import LINE_WIDTH, wrap_paragraph

Table = tuple[str, list[list[str]]]  # a title and rows of text, the first being the header

LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
LATEX_ESCAPES |= {"[": "{[}", "*": "{*}"}  # else parsed as arguments of the preceding line break
LATEX_ESCAPES |= {character: "\\" + character for character in "&%$#_{}"}


def _escape_latex(text: str) -> str:
    return re.sub(r"[\\~^<>|&%$#_{}\[*]", lambda match: LATEX_ESCAPES[match.group()], text)


class FitSummary(Summary):
    """A table of key-value `facts`, numeric tables, and notes."""

    def __init__(
        self,
        title: str,
        facts: dict[str, str],
        figures: Sequence[Table] = (),
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._title = title
        self._facts = facts
        self._numeric_tables = figures
        self._notes = notes
        width = LINE_WIDTH - 3 - max(map(len, facts))
        wrapped_rows = [
            [f"{name}: " if not k else "", line.ljust(width)]
            for name, value in facts.items()
            for k, line in enumerate(textwrap.wrap(value, width) or [""])
        ]
        self.tables = [SimpleTable(wrapped_rows, title=title, txt_fmt={"data_aligns": "l"})]
        self.tables += [
            SimpleTable(rows[1:], rows[0], title=name, txt_fmt={"colsep": "   "})
            for name, rows in figures
        ]
        self.extra_txt = "\n\n".join(map(wrap_paragraph, notes)) or None

    def as_text(self) -> str:
        parts = [table.as_text() for table in self.tables]
        if self._notes:
            parts.append(self.extra_txt)
        return "\n\n".join(parts)

    def as_html(self) -> str:
        def format_row(cells: Sequence[str], tags: Sequence[str], align: str) -> str:
            elements = (
                f'<{tag} style="text-align: {align}">{escape(cell)}</{tag}>'
                for cell, tag in zip(cells, tags, strict=True)
            )
            return f"<tr>{''.join(elements)}</tr>"

        def format_table(title: str, rows: list[str]) -> str:
            caption = f"<caption>{escape(title)}</caption>"
            return "\n".join(['<table class="simpletable">', caption, *rows, "</table>"])

        parts = [
            format_table(
                self._title, [format_row(f, ["th", "td"], "left") for f in self._facts.items()]
            )
        ]
        for name, rows in self._numeric_tables:
            elements = [
                format_row(r, ["td" if k else "th"] * len(r), "right") for k, r in enumerate(rows)
            ]
            parts.append(format_table(name, elements))
        return "\n".join(parts + [f"<p>{escape(note)}</p>" for note in self._notes])

    def as_latex(self) -> str:
        def format_table(title: str, columns: str, rows: Sequence[Sequence[str]]) -> str:
            lines = [" & ".join(map(_escape_latex, cells)) + r" \\" for cells in rows]
            caption = _escape_latex(title)
            start = rf"\begin{{center}}\textbf{{{caption}}}\\ \begin{{tabular}}{{{columns}}}"
            return "\n".join([start, r"\hline", *lines, r"\hline", r"\end{tabular}\end{center}"])

        parts = [format_table(self._title, r"lp{0.6\linewidth}", list(self._facts.items()))]
        parts += [
            format_table(name, "r" * len(rows[0]), rows) for name, rows in self._numeric_tables
        ]
        return "\n\n".join(parts + [_escape_latex(note) for note in self._notes])
