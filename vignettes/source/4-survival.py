# %% [markdown]
# # A survival outcome
#
# *Does a curve measured at the start predict the time to an event, when many times are censored?*
#
# The curves are real: the hourly humidity on 655 days, from the bike-sharing data. The outcome is
# simulated. Each day one panel is painted, and dries under that day's humidity. We follow it for
# one to four years, until its coating fails.
#
# The log hazard is flat on dry days and rises on humid ones, through one index. A primer halves the
# hazard, and the coat's thickness has no effect.

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from statsmodels.duration.survfunc import SurvfuncRight

import fsfir

humidity = fsfir.datasets.load_bike_sharing(weekdays="all", curves="humidity").data
truth = fsfir.datasets.make_model("bump", curves=humidity, link="hinge", noise_variance=0)

rng = np.random.default_rng(0)
n = len(humidity)
data = pd.DataFrame({"primer": rng.choice(["no", "yes"], n), "thickness": rng.normal(100, 10, n)})
data["humidity"] = humidity

log_hazard = 1.5 * truth.target + np.log(0.5) * (data["primer"] == "yes")
failure_time = rng.exponential(36 * np.exp(-log_hazard))
censoring_time = rng.uniform(12, 48, n)
data["months"] = np.minimum(failure_time, censoring_time)
data["failed"] = failure_time <= censoring_time

is_test = rng.random(n) < 0.3
train, test = data[~is_test], data[is_test]

# %% [markdown]
# ## Fit
#
# `Surv(time, event)` on the left selects Cox's partial likelihood. Without a formula, pass
# `fsfir.make_survival_response(time, event)` as `y`.

# %% The direction, and the log relative hazard along its index
fit = fsfir.fit_formula("Surv(months, failed) ~ humidity + primer + thickness", train)
print(fit.summary())
fit.plot()

# %% [markdown]
# The summary gives hazard ratios. The primer's interval covers the true 0.5, and the thickness's
# covers 1. The index's ratio compares its third quartile with its first, and its interval allows
# for the direction having been estimated from the same events. A second Cox model on
# `fit.transform(train)` would not, and would overstate the evidence.
#
# The link is the log hazard, up to a constant, and the points are the observed events in bins of
# the index. It is flat and then rises, as the true one does, with the corner rounded off. The
# direction finds the hours that matter:

# %%
error = fsfir.subspace_distance(fit.directions_, truth.directions)
correlation = np.corrcoef(fit.transform(test)[:, 0], truth.indices[is_test, 0])[0, 1]
peak = truth.directions.data_matrix.argmax()
print(f"Subspace error {error:.2f}; the true direction peaks at hour {peak}")
print(f"On the held-out panels, the index correlates {correlation:.3f} with the true one")

# %% [markdown]
# ## Predict survival
#
# `predict` gives the log relative hazard, and `predict_survival` the survival curve. To check the
# calibration, we divide the held-out panels into thirds by predicted risk, and compare each third's
# mean predicted curve with its Kaplan-Meier estimate.

# %% Predicted survival and Kaplan-Meier estimates, for three risk groups of held-out panels
months = np.arange(37)
survival = fit.predict_survival(test, months)
risk_group = pd.qcut(fit.predict(test), 3, labels=["low", "medium", "high"])

fig, ax = plt.subplots(figsize=(6, 3.6))
calibration_errors = []
for group, color in zip(risk_group.categories, ("C0", "C2", "C3"), strict=True):
    rows = risk_group == group
    estimate = SurvfuncRight(test["months"][rows], test["failed"][rows])
    observed = np.r_[1, estimate.surv_prob][np.searchsorted(estimate.surv_times, months, "right")]
    predicted = survival[rows].mean(axis=0)
    ax.plot(months, predicted, color, label=f"{group} risk")
    ax.step(months, observed, color, where="post", linestyle=":")
    calibration_errors.append(np.abs(predicted - observed).mean())
ax.set(xlabel="months", ylabel="survival (dotted: Kaplan-Meier)", ylim=(0, 1))
ax.legend(frameon=False)

# %% [markdown]
# The predicted curves separate the groups, and follow the observed ones.
#
# ## Censoring that depends on the curves
#
# Suppose that humidity has no effect on failure, but that panels painted on humid days are
# withdrawn sooner. A regression of the observed time mistakes that for an effect. The partial
# likelihood does not.

# %%
failure_time = rng.exponential(36, n)
censoring_time = rng.exponential(36 * np.exp(-1.5 * truth.target))
null_data = data.assign(
    months=np.minimum(failure_time, censoring_time), failed=failure_time <= censoring_time
)

pvalues = {}
for formula in ("months ~ humidity", "Surv(months, failed) ~ humidity"):
    with warnings.catch_warnings(action="ignore", category=fsfir.NoDependenceWarning):
        pvalues[formula] = fsfir.fit_formula(formula, null_data).pvalue_
    print(f"{formula:32} p = {pvalues[formula]:.2g}")

# %% [markdown]
# ## Curves that end at the event
#
# Here every curve was complete before the follow-up began. A patient's repeated measurements stop
# at death, so their length reveals the outcome. Analyze those at a
# [landmark](../docs/inputs.md#curves-that-end-early).

# %% tags=["claims"]
primer, thickness = np.exp(fit.covariate_effects_[["lower", "upper"]].to_numpy())
assert primer[0] < 0.5 < primer[1] < 1 and thickness[0] < 1 < thickness[1]
assert fit.n_directions_ == 1 and correlation > 0.95 and max(calibration_errors) < 0.07
link = fit.evaluate_link(np.quantile(fit.transform(train), [0.05, 0.5, 0.95]))["estimate"]
assert link[2] - link[1] > 3 * abs(link[1] - link[0])
assert len(fit.regions().query("sign > 0 and start <= @peak <= stop")) == 1
naive_pvalue, cox_pvalue = pvalues.values()
assert naive_pvalue < 0.001 and cox_pvalue > 0.05
