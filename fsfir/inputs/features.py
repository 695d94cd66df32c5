"""scikit-learn's record of the columns that an estimator was fitted on."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fsfir.curves.containers import AnyCurves
from fsfir.curves.spaces import Space


def check_features(
    estimator: BaseEstimator,
    X: Any,
    curves: AnyCurves,
    *,
    reset: bool,
    fitted_space: Space | None = None,
) -> None:
    """Record the feature names if `reset`, else validate them.

    Curves with an explicit grid are matched by that grid, and numbered columns such as x1, x2 by
    their numbers, so their order is free.
    """
    if reset:
        vars(estimator).pop("formula_", None)  # fit_formula sets it after the fit
        vars(estimator).pop("feature_names_in_", None)
        if curves.space.has_default_grid:
            validate_data(estimator, X, reset=True, skip_check_array=True)
        estimator.n_features_in_ = curves.space.width
        return
    if not curves.space.has_default_grid:
        return
    has_feature_names = hasattr(estimator, "feature_names_in_")
    if hasattr(X, "columns"):
        if not has_feature_names:
            return
        spaces = (curves.space, fitted_space)
        are_numbered = all(getattr(space, "column_order", None) is not None for space in spaces)
        if are_numbered and set(getattr(X, "column_names", X.columns)) == set(
            estimator.feature_names_in_
        ):
            return
    elif curves.space.width == estimator.n_features_in_ and not has_feature_names:
        return  # scikit-learn would count axis 1, which is not the width of a 3-D array
    validate_data(estimator, X, reset=False, skip_check_array=True)
