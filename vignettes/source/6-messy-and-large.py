# %% [markdown]
# # Messy and large data
#
# *Real curves are measured with error, have missing values, contain gross errors, replicate one
# another, or do not fit in memory. What does each of those cost?*
#
# We take one simulated sample, whose true direction is known, and degrade it in three ways.

# %% One curve with noise, with missing values, and at five visits
import tempfile
import textwrap
import tracemalloc
import warnings
from pathlib import Path

import dask.array
import matplotlib.pyplot as plt
import numpy as np
from skfda import FDataIrregular

import fsfir

model = fsfir.datasets.make_model("M3", n_samples=1000, n_points=64)
clean, y = model.data, model.target
grid, values = clean.grid_points[0], clean.data_matrix[..., 0]
rng = np.random.default_rng(0)

noisy = clean.copy(data_matrix=values + rng.normal(scale=0.5, size=values.shape))

start = rng.uniform(0, 0.7, size=(len(y), 1))  # each curve loses 30% of its domain
is_missing = (grid > start) & (grid < start + 0.3)
incomplete = clean.copy(data_matrix=np.where(is_missing, np.nan, values))

visits = np.sort(rng.random(values.shape).argsort()[:, :5])  # five times for each subject
observed = np.take_along_axis(values, visits, axis=1) + rng.normal(scale=0.1, size=visits.shape)
sparse = FDataIrregular(
    5 * np.arange(len(y)), grid[visits].ravel(), observed.ravel(), domain_range=(0, 1)
)

fig, axes = plt.subplots(1, 3, figsize=(10, 2.6), sharey=True, layout="constrained")
for ax, title in zip(axes, ["Noisy", "Incomplete", "Sparse"], strict=True):
    ax.plot(grid, values[0], color="gray", alpha=0.5)
    ax.set(title=title, xlabel="t")
axes[0].plot(grid, noisy.data_matrix[0], ".")
axes[1].plot(grid, incomplete.data_matrix[0], ".")
axes[2].plot(grid[visits[0]], observed[0], "o")

# %% [markdown]
# The gray line is the first subject's true curve, and the dots are what each version keeps of it.
#
# ## Fit each as it is
#
# Missing values and sparse visits need no option: each curve is imputed by its conditional
# expectation, given its own points and the covariance of all the curves. For noise there is
# `smoother="auto"`.

# %% The estimated directions, and the estimated indices against the true ones
cases = {
    "clean": (clean, fsfir.FSFIR()),
    "noisy": (noisy, fsfir.FSFIR()),
    "noisy, smoothed": (noisy, fsfir.FSFIR(smoother="auto")),
    "incomplete": (incomplete, fsfir.FSFIR()),
    "sparse": (sparse, fsfir.FSFIR()),
}
fig, axes = plt.subplots(2, 5, figsize=(11, 4.2), sharey="row", layout="constrained")
errors = {}
correlations = {}
for (top, bottom), (name, (X, fit)) in zip(axes.T, cases.items(), strict=True):
    index = fit.fit_transform(X, y)[:, 0]
    errors[name] = fsfir.subspace_distance(fit.directions_, model.directions)
    correlations[name] = np.corrcoef(index, model.indices[:, 0])[0, 1]
    print(f"{name:16} error {errors[name]:.3f}, correlation of the index {correlations[name]:.3f}")
    top.plot(grid, model.directions.data_matrix[0], "k", linewidth=4, alpha=0.2)
    top.plot(fit.directions_.grid_points[0], fit.directions_.data_matrix[0])
    top.set(title=name, xlabel="t")
    bottom.plot(model.indices[:400, 0], index[:400], ".", markersize=3)
    bottom.set(xlabel="true index")
axes[0, 0].set(ylabel="direction")
axes[1, 0].set(ylabel="estimated index")

# %% [markdown]
# In the top row every estimate (blue) lies close to the true direction (gray). A direction is
# estimated from all 1,000 subjects together, so even five points from each suffice.
#
# The bottom row shows where the loss falls. A subject's index rests on that subject's own points,
# and it scatters more as they get worse, most of all with five visits. Smoothing does not help
# there, since an index is an integral and already averages the noise.
#
# The summary says what was imputed:

# %%
print(*str(cases["sparse"][1].summary()).splitlines()[2:6], sep="\n")

# %% [markdown]
# ## Outliers
#
# An instrument writes -9999 for a failed reading, and one curve is in the wrong unit.

# %%
contaminated = clean.copy(data_matrix=values.copy())
contaminated.data_matrix[7, 20] = -9999
contaminated.data_matrix[42] *= 1000

with warnings.catch_warnings(record=True) as caught:
    robust_fit = fsfir.FSFIR().fit(contaminated, y)
print(textwrap.fill(str(caught[0].message), 90))
errors["outliers"] = fsfir.subspace_distance(robust_fit.directions_, model.directions)
print(f"Error {errors['outliers']:.3f}, against {errors['clean']:.3f} for the clean curves")

# %% [markdown]
# Either curve would have become a principal component by itself. The fit excludes both, since
# their responses do not corroborate them, and says where to look.
#
# ## Technical replicates
#
# Fifty samples are each scanned three times, and the response is pure noise. Three scans that agree
# with each other look like evidence, if they are counted as three samples.

# %%
sample = np.repeat(np.arange(50), 3)
designs = {
    "taken as independent": ("independent", None),
    "groups given": ("auto", sample),
    "nothing declared": ("auto", None),
}
false_positives = dict.fromkeys(designs, 0)
for subjects in np.split(values, 20):
    scans = subjects[sample] + rng.normal(scale=0.02, size=(150, len(grid)))
    noise = rng.normal(size=50)[sample]
    for name, (sampling, groups) in designs.items():
        with warnings.catch_warnings(action="ignore", category=fsfir.NoDependenceWarning):
            fit = fsfir.FSFIR(sampling=sampling).fit(scans, noise, groups=groups)
        false_positives[name] += fit.dependence_found_
for name, count in false_positives.items():
    print(f"{name:21} dependence found in {count:2} of 20 studies")

# %% [markdown]
# With `groups`, the scans of a sample are one cluster, and false positives are about as rare as a
# 5% test allows. With nothing declared, the fit detects these replicates. Give `groups` when you
# know them, since replicates that are less alike can go undetected.
#
# ## More curves than memory
#
# A fit reads the curves in blocks, and keeps only their scores. So they can stay on disk, as a
# memory map. A bare array carries no grid, so we pass one. This file is small enough for a quick
# run; [speed](../docs/speed.md) has the measurements at scale.

# %%
work_directory = tempfile.TemporaryDirectory()
path = Path(work_directory.name, "curves.npy")
on_disk = np.lib.format.open_memmap(path, "w+", "float64", (50_000, 256))
responses = np.empty(len(on_disk))
for seed, rows in enumerate(np.split(np.arange(len(on_disk)), 5)):
    batch = fsfir.datasets.make_model("M1", len(rows), n_points=256, random_state=seed)
    on_disk[rows], responses[rows] = batch.data.data_matrix[..., 0], batch.target

estimator = fsfir.FSFIR(1, truncation=20, grid=batch.data.grid_points[0])
tracemalloc.start()
mapped = estimator.fit(on_disk, responses).directions_
allocated = tracemalloc.get_traced_memory()[1]
tracemalloc.stop()
print(f"The curves take {on_disk.nbytes / 1e6:.0f} MB; the fit allocated {allocated / 1e6:.0f} MB.")
print(f"Subspace error: {fsfir.subspace_distance(mapped, batch.directions):.3f}")

# %% [markdown]
# With the `dask` extra, the same call takes a Dask array, and so Zarr or Parquet. If a
# `distributed.Client` is open, its workers do the work.

# %%
lazy = dask.array.from_array(on_disk, chunks=(10_000, -1), name=False)
difference = fsfir.subspace_distance(estimator.fit(lazy, responses).directions_, mapped)
print(f"The two fits agree to 1e-8: {difference < 1e-8}")

del lazy, on_disk, estimator
work_directory.cleanup()

# %% [markdown]
# The $n \times m$ scores are still gathered in one process, which is the limit on $n$.

# %% tags=["claims"]
assert max(errors.values()) < 0.2
assert min(correlations, key=correlations.get) == "sparse"
assert abs(correlations["noisy"] - correlations["noisy, smoothed"]) < 0.01
assert "7 (-9999" in str(caught[0].message) and " 42" in str(caught[0].message)
assert errors["outliers"] < 1.25 * errors["clean"] + 0.01
naive_count, *clustered_counts = false_positives.values()
assert naive_count > 10 and max(clustered_counts) <= 3
assert allocated < 40e6 and difference < 1e-8
