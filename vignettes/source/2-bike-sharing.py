# %% [markdown]
# # Bike sharing
#
# *How does the temperature through a Saturday affect the number of bikes rented?*
#
# This is the real example of Tian, Yu and Chen. The data (Fanaee-T and Gama, 2014) come from
# Capital Bikeshare in Washington DC, for 2011 and 2012. There are 102 Saturdays with all 24 hours.
# The curve is the hourly temperature, scaled to at most 1, and the response is the logarithm of the
# day's mean hourly rentals. First, their Figure 2:

# %% Hourly rentals and hourly temperature on 102 Saturdays
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fsfir
from fsfir.datasets import load_bike_sharing, make_model

bike = load_bike_sharing()
X, y = bike.data, bike.target
hourly_rentals = load_bike_sharing(response="counts").target

fig = plt.figure(figsize=(10, 3.2), layout="constrained")
for subfigure, curves in zip(fig.subfigures(1, 2), (hourly_rentals, X), strict=True):
    fsfir.plot_curves(curves, y, fig=subfigure)

# %% [markdown]
# The temperature curves are nearly parallel: days differ much in level and little in shape. The
# coldest days have the fewest rentals, but the hottest do not have the most.
#
# ## Fit
#
# The system grew between the two years, so the year is a covariate. In a formula, a column that
# holds FData is a functional predictor.

# %% The weight on each hour's temperature with its bands and region, and the link
data = bike.table.assign(log_rentals=y)
data["temperature"] = X

fit = fsfir.fit_formula("log_rentals ~ temperature + C(year)", data)
print(fit.summary())
fit.plot()

# %% [markdown]
# - **Sampling.** Successive Saturdays are alike, and the fit has detected it. Every p-value and
#   band allows for autocorrelated errors.
# - **The link** rises with the index, peaks on warm days and falls on the hottest. A linear model
#   would miss that.
# - **The direction** weights the middle of the day. Its simultaneous band contains zero at every
#   hour, since a warm afternoon comes with a warm morning, but the mean weight over the marked
#   region is positive.
#
# The effects are on the log scale, so their exponentials are ratios of rentals:

# %%
effects = pd.concat([fit.index_effects_.rename("index {}".format), fit.covariate_effects_])
ratios = np.exp(effects[["estimate", "lower", "upper"]])
print(ratios.round(2))

# %% [markdown]
# A day at the third quartile of the index has about twice the rentals of one at the first. At the
# same temperature, 2012 has about half as many again as 2011.
#
# ## Diagnostics

# %% Quantile residuals against the fitted values and the index, a quantile plot, autocorrelations
fit.plot_diagnostics()

# %% [markdown]
# No trend or autocorrelation is left. But the residuals are skewed to the left: a few days have far
# fewer rentals than their temperature predicts. Rain would do that, and is not in the model.
#
# ## Humidity and wind
#
# A day can have several curves. `compare_fits` sets three single-index models side by side.

# %%
for name in ("humidity", "windspeed"):
    data[name] = load_bike_sharing(curves=name).data

terms = ["temperature", "temperature + C(year)", "temperature + humidity + windspeed + C(year)"]
fits = [fsfir.fit_formula(f"log_rentals ~ {term}", data, fsfir.FSFIR(1)) for term in terms]
comparison = fsfir.compare_fits(*fits)
print(comparison.round(2).to_string(index=False))

# %% [markdown]
# The year, and then the other two curves, raise both the log evidence and the out-of-sample $R^2$.
#
# ## Which hours matter?
#
# `region_test` asks whether a subinterval adds anything, given the rest of the curve. Choose the
# subintervals before looking at the fit; we take the four quarters of the day.

# %%
pvalues = {start: fit.region_test(start, start + 5).pvalue for start in (0, 6, 12, 18)}
for start, pvalue in pvalues.items():
    print(f"hours {start:2} to {start + 5:2}: p = {pvalue:.2g}")

# %% [markdown]
# The afternoon adds information. That the other tests do not reject shows only that the rest of the
# day can stand in for those hours.
#
# How fine a feature could these curves reveal? We simulate 12 responses from them, each with a
# known bump a few hours wide as its direction, and about as much noise as the real response has.

# %% Simulated bumps, and the positive regions that the fits report
models = [make_model("bump", curves=X, noise_variance=0.4, random_state=k) for k in range(12)]
models.sort(key=lambda model: model.directions.data_matrix.argmax())

fig, ax = plt.subplots(figsize=(6, 2.8))
region_tables = []
for row, model in enumerate(models):
    peak = model.directions.data_matrix.argmax()
    regions = fsfir.FSFIR().fit(model.data, model.target).regions().query("sign > 0")
    ax.hlines([row] * len(regions), regions["start"], regions["stop"], "C1", linewidth=4)
    ax.plot(peak, row, "k.")
    region_tables.append(regions.assign(peak=peak))
ax.set(xlabel="hour (dot: the bump's peak; bar: a region)", ylabel="simulation", yticks=[])

# %% [markdown]
# The regions follow the bumps across the day, but most are several hours long. So these curves can
# identify a part of the day, and not an hour.
#
# ## Tian, Yu and Chen's Table 1
#
# They judge a reduction by prediction: Algorithm 1, then a Gaussian process, trained on 90 days and
# tested on the other 12. Here is a part of their table, with 20 splits for their 100.
# [Accuracy](../docs/accuracy.md) has all of it.

# %%
splits = ShuffleSplit(20, train_size=90, random_state=0)
published = {(1, 1): 0.230, (3, 1): 0.259, (3, 3): 0.358, (13, 1): 0.320, (13, 3): 0.396}
measured = {}
for m, d in published:
    pipeline = make_pipeline(
        fsfir.FSFIR(d, truncation=m, whiten=False, response_transform=None),
        StandardScaler(),
        GaussianProcessRegressor(RBF() + WhiteKernel(), normalize_y=True),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        scores = cross_val_score(pipeline, X, y, cv=splits, scoring="neg_mean_squared_error")
    measured[m, d] = -scores.mean()
errors = pd.DataFrame({"published": published, "here": measured}).rename_axis(["m", "d"])
print(f"Mean squared error; the variance of the response is {y.var(ddof=0):.3f}")
print(errors.round(3))

# %% [markdown]
# As in their table, two further directions do not help. Our errors are lower throughout. They
# do not give their Gaussian process's settings; ours estimates the noise level. Random splits put
# neighboring weeks on both sides, so both columns are optimistic.
#
# ## What 102 days can show
#
# Rentals rise with temperature up to an optimum, and the afternoon's temperature is the most
# informative. The data do not determine the shape of the direction, or show that the night is
# irrelevant. Nor do they show a cause: temperature is confounded with the season, with its daylight
# and its tourists.

# %% tags=["claims"]
band = fit.confidence_bands().to_frame()
assert "AR(1)" in str(fit.summary()) and fit.n_directions_ == 1 and (band["lower"] < 0).all()
assert len(fit.regions().query("sign > 0 and start <= 14 <= stop")) == len(fit.regions()) == 1
link = fit.evaluate_link()["estimate"].to_numpy()
assert link[0] + 1 < link[-1] < link.max() - 0.1
assert 1.7 < ratios["estimate"].iloc[0] < 2.3 and 1.4 < ratios["estimate"].iloc[1] < 1.65
assert pd.Series(fit.residuals_).skew() < -1
assert (comparison[["log_evidence", "r2"]].diff().dropna() > 0).all(axis=None)
assert pvalues[12] < 0.05 < min(pvalues[0], pvalues[6], pvalues[18])
regions = pd.concat(region_tables)
assert (regions["stop"] - regions["start"]).median() >= 3
assert regions["peak"].corr(regions["start"] + regions["stop"]) > 0.6
assert (errors["here"] < errors["published"]).all()
assert all(measured[m, 1] < 1.02 * measured[m, 3] for m in (3, 13))
