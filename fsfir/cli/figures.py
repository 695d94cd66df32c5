"""Rendering of figures to bytes."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 130


def render_figure(figure: Figure, file_format: str = "png") -> bytes:
    """Render `figure` in `file_format`, and close it."""
    import matplotlib.pyplot as plt  # slow to import

    buffer = io.BytesIO()
    try:
        figure.savefig(buffer, format=file_format, dpi=_DOTS_PER_INCH)
    finally:
        plt.close(figure)
    return buffer.getvalue()
