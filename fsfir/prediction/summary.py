"""A predictor's summary: the selected learners, the held-out error, and the rows to inspect."""

import numpy as np
import pandas as pd

from fsfir.prediction.cross_validation import CandidateLabel
from fsfir.prediction.drift import REFERENCE_GAIN, REFERENCE_SHIFT
from fsfir.prediction.index_model_learner import INDEX_MODEL_LINK
from fsfir.prediction.model import MAX_FITTED_ROWS, StackedModel, TrainingRows
from fsfir.prediction.random_feature_learners import RANDOM_FEATURES
from fsfir.reporting.effect_tables import tabulate_covariate_effects
from fsfir.reporting.summary import describe_data
from fsfir.reporting.tables import FitSummary
from fsfir.utils.arrays import compute_column_means

_MAX_SUMMARIZED_COLUMNS = 10
_MIN_REPORTED_RMSE_INCREASE = 0.03
_LINK_NAMES = {"matern": "Matern 3/2"}


def describe_excluded_responses(training: TrainingRows) -> str:
    return (
        f"The response in {training.format_names(training.excluded_responses)} is far beyond all "
        "others, the curves do not predict it, and it looks like a sentinel or a unit error. It "
        "was excluded from the fit and from the stated error. Correct it, or set outliers='keep'."
    )


def describe_lack_of_skill(model: StackedModel) -> str:
    baseline = "the mean" if model.held_out.response.classes is None else "the class proportions"
    return f"the model does not predict held-out rows clearly better than {baseline}"


def summarize_predictor(title: str, model: StackedModel, training: TrainingRows) -> FitSummary:
    held_out = model.held_out
    facts = {}
    if not held_out.is_estimable:
        facts["Result"] = "the accuracy cannot be estimated, since most classes have one curve"
    elif not model.is_interpretable:
        facts["Result"] = f"{describe_lack_of_skill(model)}, so there is nothing to interpret"
    facts |= describe_data(model.reduction)
    tables = []
    if held_out.is_estimable:
        splits = "1 split" if held_out.n_splits == 1 else f"{held_out.n_splits} splits"
        facts["Held out"] = f"{len(held_out.weights):,} rows in {splits}"
        tables.append(("Held-out error (standard error)", _tabulate_metrics(model)))
    n_learners = len(model.ensemble.learners)
    facts["Candidates"] = f"{len(model.search.labels)} evaluated, {n_learners} in the model"
    notes = []
    if held_out.is_estimable and model.is_interpretable:
        if model.search.is_nonlinear is not None:
            facts["Selected"] = _describe_selection(model)
            facts["RMSE ratio"] = _describe_rmse_ratio(model)
        tables.append(("Base learners", _tabulate_learners(model)))
        if model.reduction.coding is not None:
            tables.append(tabulate_covariate_effects(model.reduction))
        notes = _list_model_notes(model)
    return FitSummary(title, facts, tables, notes + _list_row_notes(model, training))


def _list_model_notes(model: StackedModel) -> list[str]:
    labels = [model.search.labels[index] for index in model.ensemble.stacking.selected]
    notes = [
        "Each fold is predicted with stacking weights fitted to the other folds, so the held-out "
        "error has no selection bias. The base learners' losses have some."
    ]
    if any(label.has_feature_weights for label in labels):
        notes.append("A base learner marked * has learned feature weights.")
    if _ignores_curves(labels[0]):
        notes.append("The leading base learner ignores the curves: they predict little.")
    return notes + _describe_sensitivity(model)


def _describe_sensitivity(model: StackedModel) -> list[str]:
    sensitivity = model.sensitivity
    if sensitivity is None:
        return []
    held_out = model.held_out
    errors = held_out.to_columns(held_out.response.values - held_out.predictions)
    mse = compute_column_means(errors**2, held_out.weights) + 1e-300
    changes = {
        f"a gain of {REFERENCE_GAIN:.0%}": sensitivity.gain * REFERENCE_GAIN,
        f"a shift of {REFERENCE_SHIFT:g} grid steps": sensitivity.shift * REFERENCE_SHIFT,
    }
    clauses = []
    for cause, change in changes.items():
        if held_out.response.space is None:
            ratio = np.max(change / np.sqrt(mse))
        else:
            ratio = np.sqrt(np.sum(change**2) / mse.sum())
        if ratio > 1:
            clauses.append(f"{cause} would change the predictions by {ratio:.2g} times the RMSE")
    if not clauses:
        return []
    return [
        f"The model is sensitive to instrument drift: {', and '.join(clauses)}. So little drift "
        "may not show in novelty(). Check reference samples before relying on the stated error."
    ]


def _list_row_notes(model: StackedModel, training: TrainingRows) -> list[str]:
    notes = []
    if len(training.fitted_values) > MAX_FITTED_ROWS:
        notes.append(f"The model was fitted to a random {MAX_FITTED_ROWS:,} of the curves.")
    if len(training.excluded_responses):
        notes.append(describe_excluded_responses(training))
    if len(spikes := np.array(training.winsorized_responses, int)):
        notes.append(
            f"The response in {training.format_names(spikes)} is far beyond all others, and the "
            "curves do not predict it. The base learners were fitted with it clipped to the range "
            "of the others. The stated error and the intervals include it in full."
        )
    if len(rows := np.setdiff1d(training.fitted_rows[model.find_outlying_rows()], spikes)):
        notes.append(
            f"The response in {training.format_names(rows)} is far from its held-out prediction. "
            "Check for a data entry error, or for swapped samples."
        )
    return notes


def _tabulate_metrics(model: StackedModel) -> list[list[str]]:
    metrics = model.held_out.tabulate_metrics().head(_MAX_SUMMARIZED_COLUMNS)
    names = list(metrics.columns[: metrics.shape[1] // 2])
    table = [["response", *names]]
    for column, row in metrics.iterrows():
        cells = [_format_estimate(row[name], row[f"{name} std error"]) for name in names]
        table.append([str(column)[:20], *cells])
    return table


def _tabulate_learners(model: StackedModel) -> list[list[str]]:
    stacking = model.ensemble.stacking
    table = [["features", "link", "weight", "loss"]]
    for index in stacking.selected:
        label = model.search.labels[index]
        link = _LINK_NAMES.get(label.link, label.link)
        table.append(
            [
                _describe_features(label)[:42],
                f"{link} *" if label.has_feature_weights else link,
                f"{stacking.weights[index]:.2f}",
                f"{model.search.losses[index]:.3g}",
            ]
        )
    return table


def _format_estimate(value: float, std_error: float) -> str:
    """Round to the second digit of the standard error."""
    if not std_error > 1e-9 * abs(value):
        return f"{value:.3g} (0)" if np.isfinite(value) else ""
    decimals = max(0, 1 - int(np.floor(np.log10(std_error))))
    if decimals >= 7:
        return f"{value:.3g} ({std_error:.1g})"
    return f"{value:.{decimals}f} ({std_error:.{decimals}f})"


def _ignores_curves(label: CandidateLabel) -> bool:
    return label.setting is not None and label.setting.n_directions == 0


def _describe_features(label: CandidateLabel, with_setting: bool = True) -> str:
    setting = label.setting
    if setting is None:
        return label.features
    if _ignores_curves(label):
        return "no curves"
    if not with_setting:
        return f"{label.reducer}'s indices"
    if label.link == INDEX_MODEL_LINK:
        return f"{label.reducer}, d = {setting.n_directions}"
    ridge = f", ridge {setting.ridge:.2g}" if setting.ridge else ""
    return f"{label.reducer}, m = {setting.truncation}, d = {setting.n_directions}{ridge}"


def _describe_selection(model: StackedModel) -> str:
    labels = model.search.labels
    weights = pd.Series(model.ensemble.stacking.weights)
    names = [_describe_features(label, with_setting=False) for label in labels]
    leading = weights.groupby(names).sum().nlargest(4)
    listed = "; ".join(f"{name} ({w:.0%})" for name, w in leading.items() if w >= 0.1)
    linear_weight = weights[[label.link == "linear" for label in labels]].sum()
    # Their link is linear, but the random features themselves are not.
    random_weight = weights[[label.reducer == RANDOM_FEATURES for label in labels]].sum()
    is_nonlinear = random_weight > 0.5 or (model.search.is_nonlinear and linear_weight < 0.75)
    return f"{listed or leading.index[0]}; {'nonlinear' if is_nonlinear else 'nearly linear'}"


def _describe_rmse_ratio(model: StackedModel) -> str:
    ratio, std_error = model.search.rmse_ratio
    if ratio > 1 + _MIN_REPORTED_RMSE_INCREASE and np.log(ratio) > 2 * std_error / ratio:
        conclusion = "the reduction loses information"
    else:
        conclusion = "no sign that the reduction loses information"
    n_directions = model.reduction.coefficients.shape[1]
    return (
        f"{ratio:.3g} (standard error {std_error:.1g}), reduction with d = {n_directions} to "
        f"ensemble: {conclusion}"
    )
