"""Fitting by a formula, as in R."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from formulaic.utils.context import capture_context
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from fsfir.estimators.slicing_free import FSFIR
from fsfir.inputs.formulas import build_fit_arguments


def fit_formula(
    formula: str,
    data: pd.DataFrame | Mapping[str, Any],
    estimator: BaseEstimator | None = None,
    groups: str | ArrayLike | None = None,
    *,
    sample_weight: str | ArrayLike | None = None,
) -> Any:
    """Fit a reducer or a predictor to the columns that a formula names.

    Parameters
    ----------
    formula : str
        Such as ``"np.log(demand) ~ temperature + C(weekday) * price"``. Columns that hold curves
        are the functional predictors, ``offset(...)`` is an offset, and the other terms are
        covariates. ``Surv(time, event) ~ ...`` has a survival response. See :doc:`formulas`.
        A formula can call the caller's functions, so treat it as code.
    data : DataFrame or dict
        Curves are columns that hold FData. In a dict they may also be matrices or wide frames.
    estimator : reducer or predictor, optional
        It is cloned before the fit. The default is ``FSFIR()``.
    groups : str or array of shape (n,), optional
        The cluster of each row, or the name of the column that holds it.
    sample_weight : str or array of shape (n,), optional
        Relative weights, or the name of the column that holds them.

    Returns
    -------
    estimator
        The fitted clone, with the formula as ``formula_``. Its ``transform``, ``predict`` and
        similar methods take a table like `data`, which does not need the response.

    Examples
    --------
    >>> import fsfir
    >>> bike = fsfir.datasets.load_bike_sharing()
    >>> data = bike.table.assign(rentals=bike.target)
    >>> data["temperature"] = bike.data
    >>> fit = fsfir.fit_formula("rentals ~ temperature + C(year)", data, fsfir.FSFIR(1))
    >>> fit.transform(data.head(3)).shape
    (3, 1)
    """
    namespace = capture_context(1) or {}
    estimator = FSFIR() if estimator is None else estimator
    if not isinstance(estimator, BaseEstimator) or not has_fit_parameter(estimator, "covariates"):
        raise TypeError(
            f"estimator must be an instance of a reducer or predictor of fsfir, not {estimator!r}."
        )
    model_formula, arguments = build_fit_arguments(formula, data, groups, sample_weight, namespace)
    if "offset" in arguments and not has_fit_parameter(estimator, "offset"):
        raise ValueError(
            f"{type(estimator).__name__} takes no offset, but formula has the terms "
            f"{list(model_formula.offsets)}. Enter them as covariates."
        )
    fitted = clone(estimator).fit(arguments.pop("X"), arguments.pop("y"), **arguments)
    fitted.formula_ = model_formula
    if hasattr(fitted, "reducer_"):
        fitted.reducer_.formula_ = model_formula
    return fitted
