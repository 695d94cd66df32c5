# %% [markdown]
# # Two indices and a nonlinear link
#
# *The response rises with one feature of the curves, and has an optimum in another. Can the fit
# find both, and would the diagnostics notice if it did not?*
#
# The curves are real: the hourly humidity on 655 days, from the bike-sharing data. The response is
# simulated, so that the truth is known. Think of a crop's quality, as $u - v^2$ for two
# standardized indices, plus 1 for the second of two varieties, plus noise with a standard deviation
# of 0.5. We fit 500 days in random order, and hold out the rest.

# %% The humidity curves, colored by the response
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fsfir

humidity = fsfir.datasets.load_bike_sharing(weekdays="all", curves="humidity").data
truth = fsfir.datasets.make_model(
    "bump", curves=humidity, link=lambda u: u[:, 0] - u[:, 1] ** 2, n_directions=2, noise_variance=0
)
rng = np.random.default_rng(0)
variety = rng.choice(["A", "B"], len(humidity))
quality = truth.target + (variety == "B") + rng.normal(0, 0.5, len(humidity))

data = pd.DataFrame({"quality": quality, "variety": variety})
data["humidity"] = humidity
train = data.sample(500, random_state=0)
test = data.drop(train.index)
fsfir.plot_curves(humidity, data["quality"])

# %% [markdown]
# ## Fit

# %% Both directions, the link along each index, and index 1 against index 2
formula = "quality ~ humidity + variety"
fit = fsfir.fit_formula(formula, train)
print(fit.summary())
fit.plot()

# %% [markdown]
# The evidence selects two directions. Along one index the link has a maximum, and along the other
# it rises. The interval for the variety's effect covers the true 1.
#
# The directions are not the two bumps that made the data. Any basis of the same span gives the same
# model, and the fit reports the one whose indices are uncorrelated. To compare with the truth,
# project each bump on the fitted span:

# %% The true directions, and their projections on the fitted span
hours = humidity.grid_points[0]
true_values = truth.directions.data_matrix[..., 0].T
fitted_values = fit.directions_.data_matrix[..., 0].T
projections = fitted_values @ np.linalg.lstsq(fitted_values, true_values)[0]

fig, ax = plt.subplots(figsize=(6, 3))
ax.plot(hours, true_values, "k", linewidth=4, alpha=0.2)
ax.plot(hours, projections)
ax.set(xlabel="hour", ylabel="weight (gray: true)")

error = fsfir.subspace_distance(fit.directions_, truth.directions)
print(f"Subspace error: {error:.2f}; the fit expected {fit.expected_error_:.2f}")

# %% [markdown]
# ## The link
#
# With two indices the link is a surface. `evaluate_link` gives it, with a pointwise band, at any
# values of the indices.

# %% The link's contours over the training indices
indices = fit.transform(train)
grid = np.meshgrid(*np.linspace(indices.min(axis=0), indices.max(axis=0), 40).T)
link = fit.evaluate_link(np.column_stack([axis.ravel() for axis in grid]))

fig, ax = plt.subplots(figsize=(5.5, 4))
ax.plot(*indices.T, ".", color="gray", markersize=3)
ax.clabel(ax.contour(*grid, link["estimate"].to_numpy().reshape(40, 40), levels=10))
ax.set(xlabel="index 1", ylabel="index 2")

print(fit.evaluate_link(np.quantile(indices, [0.1, 0.5, 0.9], axis=0)).round(2))

# %% [markdown]
# The contours are parabolas, as those of $u - v^2$ are. Away from the points they are an
# extrapolation.
#
# ## Diagnostics
#
# Quantile residuals are independent and standard normal if the model is right.

# %% Residuals of the two-index fit
fit.plot_diagnostics()

# %% [markdown]
# They show no pattern. Now force a single direction. Its residuals cannot be plotted against an
# index that it lacks, so `check()` searches the curves for one.

# %%
single = fsfir.fit_formula(formula, train, fsfir.FSFIR(1))
check = single.check()
print(check)

# %% [markdown]
# It finds the missing index, and advises a further direction.
#
# ## Compare and predict
#
# We add plain inverse regression, which sees only how the curves' mean moves with the response, and
# score all three on the 155 days that were held out.

# %%
inverse = fsfir.fit_formula(formula, train, fsfir.FSFIR(2, shrinkage=None))
fits = {"default": fit, "one direction": single, "inverse regression": inverse}

comparison = fsfir.compare_fits(*fits.values()).set_axis(list(fits))[["d", "r2"]]
comparison["test RMSE"] = [
    np.sqrt(np.mean((test["quality"] - model.predict(test)) ** 2)) for model in fits.values()
]
print(comparison.round(2))

# %% [markdown]
# The cross-validated `r2` and the new days agree that the default fit is the best. Its error is
# close to that of the noise alone.

# %% tags=["claims"]
effect = fit.covariate_effects_.iloc[0]
assert fit.n_directions_ == 2 and effect["lower"] < 1 < effect["upper"] and error < 0.4
assert not check.to_frame().loc["hidden dependence", "passed"]
assert comparison["r2"].idxmax() == comparison["test RMSE"].idxmin() == "default"
assert comparison.loc["default", "test RMSE"] < 0.6
