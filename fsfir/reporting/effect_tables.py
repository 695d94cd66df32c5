"""Summary tables of the effects of the indices and of the covariates."""

from typing import Any

import numpy as np
import pandas as pd

from fsfir.inference.effects import get_effects
from fsfir.inference.reduction import Reduction
from fsfir.reporting.tables import Table

MAX_EFFECT_ROWS = 60
MAX_LISTED_LEVELS = 12  # A term with more columns shows only its joint test.
RATIO_NAMES = {
    "binomial": "odds ratio",
    "multinomial": "odds ratio",
    "ordinal": "odds ratio",
    "poisson": "rate ratio",
    "cox": "hazard ratio",
}
MAX_LOG_RATIO = 700.0  # Numerical: exp overflows beyond it.


def tabulate_index_effects(fit: Reduction, table: pd.DataFrame) -> Table:
    directions = table.index.get_level_values("direction")
    rows = [
        row
        for direction in directions.unique()
        for row in _format_effects(fit, table[directions == direction])
    ]
    title = "Index effects, from the first quartile to the third"
    return title, _add_header(fit, "index", rows, "index_effects_")


def tabulate_covariate_effects(fit: Reduction) -> Table:
    """List each term's effects, after its joint test if it has several."""
    assert fit.coding is not None
    effects = get_effects(fit)
    table = effects.estimate_covariate_effects()
    tests = effects.test_covariate_terms()
    positions = np.arange(len(table)).reshape(len(effects.output_names), -1)
    formatted = _format_effects(fit, table)
    rows: list[list[str]] = []
    for name, columns in fit.coding.term_columns.items():
        term_positions = positions[:, columns]
        _, df, pvalue = tests.loc[name]
        if term_positions.size > 1 and df:
            rows.append([name, "joint test", f"{df:.0f} df", "", "", _format_pvalue(pvalue)])
        if term_positions.shape[1] <= MAX_LISTED_LEVELS:
            rows += [formatted[position] for position in term_positions.T.ravel()]
    title = "Covariate effects, with the curves held fixed"
    return title, _add_header(fit, "covariate", rows, "covariate_effects_")


def _format_pvalue(pvalue: float) -> str:
    return "< 0.0001" if pvalue < 1e-4 else f"{pvalue:.2g}"


def _format_effects(fit: Reduction, table: pd.DataFrame) -> list[list[str]]:
    """Return the label, estimate, standard error, ratio, limits and p-value of each effect."""
    has_ratios = fit.observations.response.family in RATIO_NAMES
    rows = []
    effect: Any
    for effect in table.itertuples():
        label = effect.Index
        label = f"{label[1]} ({label[0]})" if isinstance(label, tuple) else str(label)
        if np.isnan(effect.estimate):
            rows.append([label, "constant or redundant", "", "", "", ""])
            continue
        values = np.array([effect.estimate, effect.lower, effect.upper])
        center, lower, upper = np.exp(values.clip(max=MAX_LOG_RATIO)) if has_ratios else values
        rows.append(
            [
                label,
                f"{effect.estimate:.4g}",
                f"{effect.std_error:.3g}",
                f"{center:.4g}",
                f"{lower:.4g} to {upper:.4g}",
                _format_pvalue(effect.pvalue),
            ]
        )
    return rows


def _add_header(
    fit: Reduction, label: str, rows: list[list[str]], attribute: str
) -> list[list[str]]:
    """Prepend the header, omit the rows past the limit, and drop the ratios if there are none."""
    ratio_name = RATIO_NAMES.get(fit.observations.response.family)
    if len(rows) > MAX_EFFECT_ROWS:
        remainder = [f"{len(rows) - MAX_EFFECT_ROWS:,} more in {attribute}", "", "", "", "", ""]
        rows = [*rows[:MAX_EFFECT_ROWS], remainder]
    if ratio_name is not None:
        return [[label, "log ratio", "std. error", ratio_name, "95% limits", "p"], *rows]
    return [[label, "estimate", "std. error", "95% limits", "p"]] + [
        row[:3] + row[4:] for row in rows
    ]
