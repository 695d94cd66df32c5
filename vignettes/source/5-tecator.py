# %% [markdown]
# # Tecator spectra: a calibration
#
# *Can a near-infrared spectrum stand in for the chemical analysis of meat, and how does a model get
# from a file to next month's samples?*
#
# Each of 215 samples of minced meat has an absorbance spectrum from a Tecator Infratec analyzer,
# and its water, fat and protein content in percent. We omit the 22 duplicates, which would leak
# between training and test data.

# %% The spectra, raw and preprocessed, colored by fat
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV

import fsfir

tecator = fsfir.datasets.load_tecator(response=["fat", "water", "protein"])
rows = np.flatnonzero(~tecator.table["duplicate"])
X = tecator.data[rows]
contents = tecator.target.iloc[rows].reset_index(drop=True)
prepared = fsfir.SpectralPreparation(derivative=2, snv=True).fit_transform(X)

fig = plt.figure(figsize=(10, 3.2), layout="constrained")
for subfigure, curves in zip(fig.subfigures(1, 2), (X, prepared), strict=True):
    fsfir.plot_curves(curves, contents["fat"], fig=subfigure)

# %% [markdown]
# The raw spectra differ mostly in their baseline, which comes from scattered light. A second
# derivative and SNV remove it. The colors are then ordered, most clearly near 930 nm, where fat
# absorbs.
#
# ## Which wavelengths carry the fat content?

# %% The direction with its regions, and the fat content along its index
fit = fsfir.FSFIR(1).fit(prepared, contents["fat"])
print(f"Out-of-sample R2 {fit.r2_:.3f}; expected error {fit.expected_error_:.2f}")
fit.plot()

# %% [markdown]
# One index explains nearly all of the variance, and a negative region covers the fat band. It is
# tempting to read the direction's other peaks as absorption bands. But neighboring wavelengths are
# so correlated that very different directions give almost the same index, as the large expected
# error says.
#
# The response can also be a vector. Its columns share the directions, and each has its own link.

# %%
joint = fsfir.FSFIR().fit(prepared, contents)
print(f"{list(contents)}: d = {joint.n_directions_}, out-of-sample R2 {joint.r2_:.3f}")

# %% [markdown]
# ## Calibrate from a file
#
# We write the spectra as an instrument would. The first 150 samples are for the calibration, and
# the rest arrive next month.

# %%
original_directory = Path.cwd()
work_directory = tempfile.TemporaryDirectory()
os.chdir(work_directory.name)

samples = pd.DataFrame(X.data_matrix[..., 0], columns=[f"{t:.2f} nm" for t in X.grid_points[0]])
samples = samples.assign(fat=contents["fat"]).rename(index="S{:03}".format).rename_axis("sample")
samples[:150].to_csv("meat.csv")
samples[150:].to_csv("march.csv")

# %% [markdown]
# `read_curves` separates the spectrum from the other columns. When prediction is the aim, use
# `SDRRegressor`, which stacks the index model with kernel regressions. It gets the raw spectra.

# %% The response along the indices, held-out predictions, and the importance of each wavelength
meat = fsfir.read_curves("meat.csv")
model = fsfir.SDRRegressor().fit(meat.curves, meat.table["fat"])
fsfir.save(model, "fat.fsfir")
print(model.summary())
model.plot()

# %% [markdown]
# The model chose derivatives by itself, and its predictions rest on the fat band. The saved file
# holds no code, but it does [reveal the training data](../docs/saving.md#what-a-file-reveals).
#
# ## Next month
#
# We compare the saved model with partial least squares, the standard tool here. PLS gets its number
# of components by cross-validation, on the raw and on the preprocessed spectra.

# %% Errors on the new samples for PLS, and for SDRRegressor with its 90% intervals
loaded = fsfir.load("fat.fsfir")
march = fsfir.read_curves("march.csv")
measured = march.table["fat"].to_numpy()

predictions = {}
for name, curves in {"PLS, raw": X, "PLS, preprocessed": prepared}.items():
    values = curves.data_matrix[..., 0]
    pls = GridSearchCV(PLSRegression(scale=False), {"n_components": range(2, 21)})
    predictions[name] = pls.fit(values[:150], meat.table["fat"]).predict(values[150:])
predictions["SDRRegressor"] = loaded.predict(march.curves)

fig, axes = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
rmse = {}
for ax, (name, predicted) in zip(axes, predictions.items(), strict=True):
    rmse[name] = root_mean_squared_error(measured, predicted)
    ax.axhline(0, color="gray", linewidth=0.8)
    ax.plot(measured, predicted - measured, ".")
    ax.set(title=f"{name}: RMSE {rmse[name]:.2f}", xlabel="fat (%)")
axes[0].set(ylabel="predicted minus measured")

lower, upper = loaded.predict_interval(march.curves, level=0.9).T
axes[2].vlines(measured, lower - measured, upper - measured, alpha=0.3)
is_covered = (lower <= measured) & (measured <= upper)
print(f"{is_covered.sum()} of {len(measured)} 90% intervals cover the measured value")

# %% [markdown]
# On raw spectra, PLS fits a straight line to a nonlinear relation. Preprocessing reduces its error,
# and `SDRRegressor` has the lowest with none. This is one split; [accuracy](../docs/accuracy.md)
# has the full comparison.
#
# ## When the instrument fails
#
# We blank one new spectrum from 890 nm on, and add a small spike to another. Each is listed after
# its intact version.

# %%
faulty = march.curves[[0, 0, 1, 1]].copy(sample_names=["first", "blanked", "second", "spiked"])
faulty.data_matrix[1, 20:] = np.nan
faulty.data_matrix[3, 40] += 0.02

faults = loaded.novelty(faulty)[["unusual"]]
faults["measured"] = measured[[0, 0, 1, 1]]
faults["predicted"] = loaded.predict(faulty)
faults[["lower", "upper"]] = loaded.predict_interval(faulty, level=0.9)
print(faults.round(1))

# %% [markdown]
# The blanked spectrum has lost the wavelengths that matter, and its interval is several times as
# wide. The spike is too small to see in a plot. Both are marked as unusual: measure them again.
#
# ## From the command line
#
# `fsfir fit meat.csv --response fat --save --output calibration` fits the same model, and writes it
# with an HTML report. `fsfir predict` applies a model, and validates it against any reference
# values in the new file.

# %%
command = [sys.executable, "-m", "fsfir", "predict", "fat.fsfir", "march.csv", "--response", "fat"]
output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
print(*output.splitlines()[:18], "...", sep="\n")

os.chdir(original_directory)
work_directory.cleanup()

# %% [markdown]
# [The command line](../docs/command-line.md) has the options, and [files](../docs/files.md) the
# layouts that it reads.

# %% tags=["claims"]
assert fit.r2_ > 0.99 and fit.expected_error_ > 0.4 and joint.r2_ > 0.95
assert len(fit.regions().query("sign < 0 and start < 928 < stop")) == 1
assert 900 < X.grid_points[0][model.importance_.data_matrix.argmax()] < 950
assert "derivative" in str(model.summary())
assert rmse["PLS, raw"] > rmse["PLS, preprocessed"] > rmse["SDRRegressor"]
assert f"{rmse['SDRRegressor']:.4g}" in output and is_covered.mean() > 0.75
assert list(faults["unusual"]) == [False, True, False, True]
widths = faults["upper"] - faults["lower"]
assert widths["blanked"] > 3 * widths["first"]
