# %% [markdown]
# # Simulations: the estimators compared
#
# *Which estimator finds the true directions, and where does each fail?*
#
# ## Tian, Yu and Chen's study, in small
#
# They compare FSFIR with truncated and regularized sliced inverse regression on three
# models, over a range of each method's tuning parameter. We repeat that with their Algorithm 1, at
# a tenth of their sample size, with 4 repeats. [The studies](../docs/studies.md) have it at full
# size.

# %% Subspace error against m and against the ridge, for three models
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fsfir
from fsfir import FSAVE, FSFIR, FourierSDR, RegularizedFSIR, TruncatedFSIR
from fsfir.datasets import make_model


def compute_mean_error(estimator, samples):
    errors = []
    for sample in samples:
        with warnings.catch_warnings(action="ignore", category=fsfir.NoDependenceWarning):
            estimator.fit(sample.data, sample.target)
        errors.append(fsfir.subspace_distance(estimator.directions_, sample.directions))
    return np.mean(errors)


truncations = [2, 3, 4, 6, 8, 12, 20]
ridges = np.geomspace(0.001, 1, 7)
fig, axes = plt.subplots(2, 3, figsize=(10, 5), sharey=True, layout="constrained")
best_errors = {}
for (top, bottom), name in zip(axes.T, ["M1", "M2", "M3"], strict=True):
    samples = [make_model(name, 2000, random_state=seed) for seed in range(4)]
    d = len(samples[0].directions)
    candidates = {
        "Algorithm 1": [
            FSFIR(d, truncation=m, whiten=False, response_transform=None) for m in truncations
        ],
        "truncated": [TruncatedFSIR(d, truncation=m, whiten=False) for m in truncations],
        "regularized": [RegularizedFSIR(d, ridge=ridge) for ridge in ridges],
        "default FSFIR(d)": [FSFIR(d)],
    }
    errors = {
        method: [compute_mean_error(estimator, samples) for estimator in estimators]
        for method, estimators in candidates.items()
    }
    top.semilogy(truncations, errors["Algorithm 1"], "o-", truncations, errors["truncated"], ".--")
    top.set(title=name, xlabel="m", xticks=[2, 5, 10, 15, 20])
    bottom.loglog(ridges, errors["regularized"], "C2.-")
    bottom.set(xlabel="ridge")
    best_errors[name] = {method: min(values) for method, values in errors.items()}
axes[0, 0].legend(["Algorithm 1", "truncated"], frameon=False)
axes[1, 0].legend(["regularized"], frameon=False)
fig.supylabel("mean subspace error")
best_errors = pd.DataFrame(best_errors)
print(best_errors.round(3))

# %% [markdown]
# Every error curve has a best setting, and a poor one can cost several times that error. On M1 and
# M3, Algorithm 1 and the truncated method are nearly equal. On M2, whose second direction is weak,
# Algorithm 1 is well ahead. The ridge never reaches its best.
#
# The table's first three rows take the best setting, which needs the truth. The default, in the
# last row, has no such setting. It does clearly better on M1 and M2. M3's direction is a single
# component, which suits truncation.
#
# ## What slices cost
#
# Sliced methods have one more setting. With few curves, it matters.

# %% Subspace error against the number of slices
samples = [make_model("M1", 100, random_state=seed) for seed in range(20)]
slice_counts = [2, 3, 5, 10, 20, 33, 50]
sliced_errors = [
    compute_mean_error(TruncatedFSIR(1, truncation=5, n_slices=count), samples)
    for count in slice_counts
]
unsliced_error = compute_mean_error(FSFIR(1, truncation=5), samples)

fig, ax = plt.subplots(figsize=(5.5, 3.2))
ax.plot(slice_counts, sliced_errors, "C1.--", label="truncated")
ax.axhline(unsliced_error, label="FSFIR")
ax.set(xlabel="slices of 100 curves", ylabel="mean subspace error")
ax.legend(frameon=False)

# %% [markdown]
# Too few slices blur the response, and too many leave each slice's mean noisy. The usual ten are a
# good choice here, and the gap to FSFIR is then small: mind the scale of the axis. What FSFIR saves
# is the choice, and it carries over to responses of several columns, which cannot be sliced well.
#
# ## Where each method fails
#
# Last, six estimators on five models, at 500 curves and the true $d$. `symmetric` squares its
# index; `ratio` has two indices and little noise; in `variance` the second index sets only the
# spread of the response; `heavy_tails` has Cauchy noise.

# %%
table = {}
for name in ["M1", "symmetric", "ratio", "variance", "heavy_tails"]:
    samples = [make_model(name, 500, random_state=seed) for seed in range(3)]
    d = len(samples[0].directions)
    estimators = {
        "FSFIR": FSFIR(d),
        "shrinkage=None": FSFIR(d, shrinkage=None),
        "TruncatedFSIR": TruncatedFSIR(d),
        "RegularizedFSIR": RegularizedFSIR(d),
        "FSAVE": FSAVE(d),
        "FourierSDR": FourierSDR(d, truncation=8),
    }
    table[name] = {label: compute_mean_error(e, samples) for label, e in estimators.items()}
table = pd.DataFrame(table)
print(table.round(2))

# %% [markdown]
# - **The three forms of plain inverse regression** fail on `symmetric`. Curves with a large
#   response have a large index of either sign, so their mean does not move.
# - **`FSAVE`** compares the curves' covariance between slices. It finds the symmetric link, but
#   needs more curves for two directions.
# - **`FourierSDR`** models the mean alone, so it misses the second direction of `variance`.
# - **The default `FSFIR`** starts from both the mean and the covariance, and models the spread. It
#   is the best, or near it, on all five. These directions are smooth, which suits its priors.
#
# Three samples are too few to rank the close ones. [Accuracy](../docs/accuracy.md) has the larger
# studies, on real curves.

# %% tags=["claims"]
slicing_free, truncated, regularized, default = best_errors.to_numpy()
assert np.allclose(slicing_free[[0, 2]], truncated[[0, 2]], rtol=0.2)
assert truncated[1] > 2 * slicing_free[1] and (regularized > slicing_free).all()
assert (default[:2] < 0.8 * slicing_free[:2]).all() and (default < slicing_free + 0.02).all()
assert min(sliced_errors[0], sliced_errors[-1]) > sliced_errors[3]
assert abs(sliced_errors[3] / unsliced_error - 1) < 0.1
assert list(table["symmetric"] < 0.5) == [True, False, False, False, True, True]
assert table.loc["FSAVE", ["ratio", "variance"]].min() > 0.5
assert table.loc["FourierSDR", "variance"] > 0.5
assert (table.loc["FSFIR"] < table.min() + 0.05).all()
