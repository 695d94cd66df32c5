"""The arguments and results of a method. `reporting.descriptions` renders their fields as text."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, Protocol

import pandas as pd

from fsfir.core.scores import Scores
from fsfir.utils.arrays import Array

SelectionRule = Literal[
    "given",
    "variance_proportion",
    "all_components",
    "expected_error",
    "cross_validation",
    "held_out_error",
    "prediction_error",
    "penalized_likelihood",
    "penalized_eigenvalues",
    "marginal_likelihood",
    "nearest_truncated_fit",
    "no_dependence",
    "no_dependence_up_to_truncation",
]
MethodOptions = dict[str, bool | int | str | None]


@dataclass(frozen=True)
class Setting:
    """The hyperparameters of one solution: m, d, and the ridge added to the covariance."""

    truncation: int
    n_directions: int
    ridge: float = 0.0


@dataclass(eq=False)
class Choice:
    """A selected `Setting`, and the rule that selected each of its values."""

    setting: Setting
    dependence_found: bool
    truncation_rule: SelectionRule = "given"
    dimension_rule: SelectionRule = "given"
    _: KW_ONLY
    path: pd.DataFrame | None = None  # indexed by "m" or "ridge"; column 0 is the criterion
    pvalue: float | None = None  # for the null of no dependence, if the selection tested it
    ridge_rule: SelectionRule | None = None  # None for a method without a ridge
    variance_proportion: float | None = None  # for the rule "variance_proportion"
    # For the rule "cross_validation": the lowest m, the highest m, and the initial highest m.
    search_window: tuple[int, int, int] | None = None
    is_truncation_at_limit: bool = False  # m is the largest candidate, and is below the rank
    # Files of formats 1 and 2 store rendered text in place of the rules.
    legacy_lines: dict[str, str] = field(default_factory=dict)
    legacy_notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Solution:
    """The directions that a method estimates at one setting.

    Parameters
    ----------
    coefficients : ndarray of shape (m, d)
        The coefficients of each index on the first m scores.
    eigenvalues : ndarray
        The importance of each direction, in descending order.
    method_name : str, optional
        Shown by the summary.
    method_options : dict, optional
        The options of the method that the summary shows.
    link : callable, optional
        Maps scores to a predicted response, if the method fits a link.
    converged : bool, default True
    symmetric : bool, default False
        Whether the method detects a symmetric link, which has no linear trend.
    """

    coefficients: Array
    eigenvalues: Array
    _: KW_ONLY
    method_name: str | None = None
    method_options: MethodOptions = field(default_factory=dict)
    link: Callable[[Array], Array] | None = None
    converged: bool = True
    symmetric: bool = False
    # Files of formats 1 and 2 store rendered text in place of the name and the options.
    legacy_lines: dict[str, str] = field(default_factory=dict)


class Method(Protocol):
    def solve(
        self, scores: Scores, settings: Sequence[Setting], start: Array | None = None
    ) -> list[Solution]: ...
