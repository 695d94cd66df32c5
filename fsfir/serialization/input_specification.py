"""The options with which ``fsfir fit`` read its input, which ``fsfir predict`` reuses."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class InputSpecification:
    """A field without a comment holds the ``fsfir fit`` option of the same name."""

    files: Sequence[str] = ("curve",)  # the name of the curve in each input file
    response: Sequence[str] = ()  # followed by ``--event``, for survival
    covariates: Sequence[str] = ()
    layout: str = "auto"
    identifier: str | None = None
    argument: str | None = None
    value: Sequence[str] = ()
    prefix: Sequence[str] = ()
    variable: Sequence[str] = ()
    exclude: Sequence[str] = ()
    header: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str = "utf-8-sig"
    responses_identifier: str | None = None
    offset: str | None = None
    time_origin: str | None = None
    text_columns: Sequence[str] = ()  # labels, which are not parsed as numbers
    # Without a header, "column 1" of the responses file is not "column 1" of the curves' file.
    has_separate_column_numbers: bool = False

    @property
    def explanatory_columns(self) -> list[str]:
        """The columns that a prediction requires beside the curves."""
        return [*self.covariates, self.offset] if self.offset else list(self.covariates)
