# %% [markdown]
# # Getting started
#
# *Each subject gives a whole curve, and one number that we want to explain. Which features of the
# curve matter?*
#
# Sufficient dimension reduction looks for a few weight functions $\beta_1, \dots, \beta_d$, the
# **directions**, such that the response depends on a curve $X$ only through the **indices**
# $\int \beta_k(t) X(t) \, dt$. The shape of that dependence, the **link**, is not assumed.
#
# We begin with simulated data, so that the answer can be checked. The response is the square of one
# index, plus noise.

# %% The curves, colored by their response
import pandas as pd

import fsfir

model = fsfir.datasets.make_model("symmetric", n_samples=500)
X, y = model.data, model.target
fsfir.plot_curves(X, y)

# %% [markdown]
# The plot shows little, and a linear model would find nothing: a large response comes with a large
# index of either sign.
#
# ## Fit
#
# `FSFIR` needs no settings. It chooses the number of directions $d$, and estimates them together
# with the link.

# %%
fit = fsfir.FSFIR().fit(X, y)
print(fit.summary())

# %% [markdown]
# Read "Dependence" first, then the out-of-sample $R^2$, then the expected error, which is the fit's
# own estimate of its distance from the true directions. A **region** is a subinterval over which a
# direction's mean weight has a known sign.

# %% The direction with its bands and regions, the link, the spectrum and the choice of m
fit.plot()

# %% [markdown]
# - **The direction** has a pointwise 95% band (dark) and a simultaneous one (light). Orange bars
#   mark the regions: at the top if positive, at the bottom if negative.
# - **The link** is the parabola, with the partial residuals around it. Its two quartiles give about
#   the same response, which is why the summary's index effect is small.
# - **The small panels** concern inverse regression, which gives the fit its start.
#   [The operator](8-the-operator.md) explains them.
#
# ## Is it right?
#
# Only the span of the directions can be estimated. `subspace_distance` compares spans, from 0
# (equal) to 1 (orthogonal). Real data have no truth to compare with, and `check()` takes its place.

# %%
distance = fsfir.subspace_distance(fit.directions_, model.directions)
print(f"Distance from the true span: {distance:.2f}\n")
print(fit.check())

# %% [markdown]
# ## Predict
#
# A fit is a scikit-learn estimator. `transform` reduces each curve to its indices, and `predict`
# applies the link to them.

# %%
new = fsfir.datasets.make_model("symmetric", n_samples=2000, random_state=1)
r2 = 1 - ((new.target - fit.predict(new.data)) ** 2).mean() / new.target.var()
max_r2 = 1 - 0.25 / new.target.var()  # the noise has the variance 0.25
print(f"R2 on 2,000 new curves: {r2:.2f}; the noise allows {max_r2:.2f}")

# %% [markdown]
# ## Your own data
#
# Curves can be scikit-fda objects, arrays, or frames whose column labels are the grid. A response
# of strings is a set of classes.

# %%
frame = pd.DataFrame(X.data_matrix[..., 0], columns=X.grid_points[0])
classes = pd.Series(y > 1).map({True: "high", False: "low"})
classifier = fsfir.FSFIR().fit(frame, classes)
print(pd.DataFrame(classifier.predict_proba(frame.head(3)), columns=classifier.classes_).round(2))

# %% [markdown]
# [Bike sharing](2-bike-sharing.md) is a real analysis, by a formula. [Tecator](5-tecator.md) starts
# from a CSV file, and uses the command line too.

# %% tags=["claims"]
assert fit.n_directions_ == 1 and distance < 0.25 and not fit.regions().empty
assert abs(fit.index_effects_["estimate"].item()) < 0.3 * y.std()
assert r2 > max_r2 - 0.05 and classifier.dependence_found_
