"""Several fits to the same rows, side by side."""

import numpy as np
import pandas as pd

from fsfir.estimators.base import Reducer
from fsfir.inference.fit_statistics import compute_total_edf
from fsfir.inference.reduction import Reduction
from fsfir.utils.parallel import limit_threads


def compare_fits(*fits: Reducer) -> pd.DataFrame:
    """Tabulate the size, the evidence and the out-of-sample score of fits to the same rows.

    The fits may differ in their curves, covariates, d and method. The evidence and the degrees of
    freedom are those of the index model with each fit's data and d; the scores are the fit's own.

    Parameters
    ----------
    *fits : fitted reducers
        Two or more, with the same response, weights and row order.

    Returns
    -------
    DataFrame
        A row for each fit, indexed by its position: ``model``, its formula or its parameters;
        ``d``; ``edf``, the effective degrees of freedom; ``log_evidence``, whose differences are
        log Bayes factors; the out-of-sample ``r2``; and ``accuracy`` or ``concordance`` for classes
        or survival.

    Examples
    --------
    >>> import fsfir
    >>> X, y = fsfir.datasets.make_model("M1", 200, return_X_y=True)
    >>> table = fsfir.compare_fits(fsfir.FSFIR(1).fit(X, y), fsfir.FSFIR(2).fit(X, y))
    >>> table["d"].tolist()
    [1, 2]
    """
    for position, fit in enumerate(fits):
        if not isinstance(fit, Reducer):
            raise TypeError(
                "compare_fits takes fitted reducers as separate arguments, but the argument at "
                f"position {position} is of type {type(fit).__name__}."
            )
    if len(fits) < 2:
        raise ValueError(f"compare_fits needs at least two fits, not {len(fits)}.")
    for position, fit in enumerate(fits[1:], 1):
        if difference := _describe_difference(fits[0]._fit, fit._fit):
            raise ValueError(
                f"The fits at positions 0 and {position} cannot be compared: {difference}."
            )
    table = pd.DataFrame(map(_collect_statistics, fits)).rename_axis("fit")
    return table.dropna(axis=1, how="all")


def _describe_difference(first: Reduction, second: Reduction) -> str | None:
    """Return why the two likelihoods are not of the same data, or None if they are."""
    if len(first.scores) != len(second.scores):
        return (
            f"they used {len(first.scores):,} and {len(second.scores):,} rows. Fit both to the "
            "same rows, with outliers='keep' if one excluded some"
        )
    responses = [fit.observations.response for fit in (first, second)]
    if responses[0].kind != "classes" and responses[0].family != responses[1].family:
        return f"their families are {responses[0].family!r} and {responses[1].family!r}"
    values = [
        response.values if response.classes is None else response.classes[response.codes]
        for response in responses
    ]
    if not np.array_equal(values[0], values[1]):
        return "their responses differ. Give both the same y, in the same units and row order"
    weights = [fit.scores.row_weights / fit.scores.row_weights.sum() for fit in (first, second)]
    if not np.allclose(weights[0], weights[1], atol=0):
        return (
            "their rows have different weights. Give both the same sample_weight, with "
            "outliers='keep' if one downweighted some curves"
        )
    sizes = [len(fit.index_inputs.merge_replicates()) for fit in (first, second)]
    if sizes[0] != sizes[1]:
        return "they averaged different technical replicates. Give both the same groups"
    return None


def _collect_statistics(reducer: Reducer) -> dict[str, object]:
    fit = reducer._fit
    scores = reducer._out_of_sample_scores
    formula = getattr(reducer, "formula_", None)
    with limit_threads(reducer.n_jobs):
        return {
            "model": repr(reducer) if formula is None else str(formula),
            "d": reducer.n_directions_,
            "edf": compute_total_edf(fit),
            "log_evidence": fit.search.log_evidence,
            "r2": scores.r2,
            "accuracy": scores.accuracy,
            "concordance": scores.concordance,
        }
