# %% [markdown]
# # The operator, and the choice of m and d
#
# *Does the response depend on the curves at all? If so, on how much of them, and how fast does
# the answer improve with more data?*
#
# Inverse regression turns the regression around, and asks how the mean curve moves as the response
# changes. Sliced methods answer by cutting the response into slices. FSFIR weighs every pair of
# centered curves by the distance between their responses:
#
# $$M(s, t) = -\frac{1}{n^2} \sum_{j,k} X_j(s) X_k(t) \, |y_j - y_k| .$$
#
# This is the martingale difference divergence operator. In the population it is zero exactly when
# the mean curve does not depend on the response, and its range is the part that does. The
# default fit takes its starts from it.

# %% The operator's kernel, eigenvalues and eigenfunctions
import matplotlib.pyplot as plt
import numpy as np
from skfda.misc import inner_product_matrix

import fsfir

model = fsfir.datasets.make_model("M1", n_samples=2000)  # one index, and a linear link
X, y = model.data, model.target
operator = fsfir.mddo(X, y)
print(operator)
operator.plot()

# %% [markdown]
# One eigenvalue holds nearly all of the trace, and the rest trail off as sampling noise. So the
# kernel is close to a product $e(s) e(t)$ of the first eigenfunction with itself. That function is
# smooth, and the next two are ragged, as noise is.
#
# ## Test for dependence
#
# The test's statistic estimates the trace without bias. Flipping the signs of curves at random
# gives its null distribution. As a control, we also test a shuffled response.

# %% The test on the real response and on a shuffled one
shuffled = np.random.default_rng(0).permutation(y)
tests = [fsfir.mean_independence_test(X, response) for response in (y, shuffled)]

fig = plt.figure(figsize=(8, 3), layout="constrained")
for subfigure, test, title in zip(fig.subfigures(1, 2), tests, ["Real", "Shuffled"], strict=True):
    test.plot(fig=subfigure).suptitle(f"{title} response")

# %% [markdown]
# On the left the observed statistic lies so far out that the null values shrink to a spike, and
# p is the smallest that 999 replicates allow. On the right it falls among them.
#
# ## The part of the curves that does not move with the response
#
# Split each curve into its projection on the first eigenfunction and the remainder. The remainder
# should be mean-independent of the response. An eigenfunction fitted to the curves that we test
# would bias the test, so it is estimated from other curves.

# %% Mean curves for thirds of the response: the whole, the projection and the remainder
large = fsfir.datasets.make_model("M1", n_samples=20_000, random_state=1)
leading = fsfir.mddo(large.data, large.target).eigenfunctions[0]
coordinates = inner_product_matrix(X, leading)
projection = X.copy(data_matrix=coordinates[..., None] * leading.data_matrix)
remainder = X - projection

third = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
fig, axes = plt.subplots(1, 3, figsize=(10, 2.9), sharey=True, layout="constrained")
parts = {"Whole curves": X, "Projection": projection, "Remainder": remainder}
for ax, (title, curves) in zip(axes, parts.items(), strict=True):
    for k, label in enumerate(["low y", "middle y", "high y"]):
        ax.plot(X.grid_points[0], curves.data_matrix[third == k].mean(axis=0), label=label)
    ax.set(title=title, xlabel="t")
axes[0].set(ylabel="mean curve")
axes[2].legend(frameon=False)

remainder_test = fsfir.mean_independence_test(remainder, y)
proportion = remainder.data_matrix.var(axis=0).sum() / X.data_matrix.var(axis=0).sum()
print(f"The remainder holds {proportion:.0%} of the variance; p = {remainder_test.pvalue:.2f}")

# %% [markdown]
# The three mean curves differ, and the projection alone carries that difference. In the remainder
# they coincide and the test finds nothing, although it holds most of the curves' variance.
#
# The eigenfunction is not yet the direction. It is the direction multiplied by the curves'
# covariance, and undoing that product is the hard step.
#
# ## Truncate at m, or shrink
#
# The covariance has ever smaller eigenvalues, and dividing by them magnifies noise. Tian, Yu and
# Chen therefore keep only $m$ principal components: a spectral cut-off. The default instead keeps
# them all, under [priors](../docs/methods.md#the-priors) that favor smooth or local directions.
# Here we can set the error that the fit expects of each, from the data alone, against the true one.


# %% Expected and true subspace error of truncation at each m, and of the index model
def compute_error(estimator):
    return fsfir.subspace_distance(estimator.fit(X, y).directions_, model.directions)


fit = fsfir.FSFIR()
model_error = compute_error(fit)
expected_errors = fit.path_.to_frame()["expected subspace error"].loc[:20]
true_errors = [compute_error(fsfir.FSFIR(1, truncation=m)) for m in expected_errors.index]

fig, ax = plt.subplots(figsize=(6, 3.2))
ax.plot(expected_errors, "C0", label="truncation: expected")
ax.plot(expected_errors.index, true_errors, "C0.", label="truncation: true")
ax.axhline(fit.expected_error_, color="C1", label="index model: expected")
ax.axhline(model_error, color="C1", linestyle=":", label="index model: true")
ax.set(xlabel="m", ylabel="subspace error", ylim=0, xticks=[1, 5, 10, 15, 20])
ax.legend(frameon=False)

errors = {}
for rule in ("auto", "cv", 0.95):
    truncated = fsfir.FSFIR(1, truncation=rule, shrinkage=None)
    errors[rule] = compute_error(truncated)
    print(f"truncation={rule!r:7} m = {truncated.truncation_:2}, error {errors[rule]:.3f}")
print(f"best in hindsight  m = {1 + np.argmin(true_errors):2}, error {min(true_errors):.3f}")
print(f"the index model            error {model_error:.3f}")

# %% [markdown]
# The error of truncation falls while components still add signal, and then rises as they add noise.
# The automatic $m$ lies near the minimum, and the index model below it. The habit of keeping 95% of
# the variance does far worse: it looks at the curves alone, and takes many components on which the
# response does not depend.
#
# ## Choose d
#
# `"auto"` adds directions while the log evidence rises. For inverse regression's p-values, read the
# sequential tests from the top, and stop at the first $d$ that is not rejected.

# %%
dimension_tests = fit.dimension_tests(max_directions=3)
print(f"auto: d = {fit.n_directions_}\n{dimension_tests.round(3)}")

# %% [markdown]
# Both give one direction, which is right.
#
# ## How fast does it converge?
#
# Their Theorem 3 gives a rate from two exponents: $\alpha_1$ for the decay of the
# covariance's eigenvalues, and $\alpha_2$ for that of the direction's coefficients. In this model
# they are 1.1 and 2. Estimating them takes many curves, so we use the 20,000.

# %% The two decays, the error seen in subsamples, and the forecast
rates = fsfir.FSFIR().fit(large.data, large.target).rates()
print(rates)
rates.plot()

# %% [markdown]
# On logarithmic axes both decays are straight lines, and their slopes come close to the true
# exponents. Only the first few coefficients stand above the noise, so $\alpha_2$ is the less sure.
# In the right panel, the error of truncated fits to ever larger subsamples falls faster than the
# dashed slope of the theorem, which is only an upper bound. To plan a study, use
# `rates.forecast`: the error falls much more slowly than $1 / \sqrt{n}$.

# %% tags=["claims"]
assert operator.eigenvalues[0] > 0.9 * operator.trace
assert tests[0].pvalue == 0.001 and tests[1].pvalue > 0.1
assert proportion > 0.5 and remainder_test.pvalue > 0.05
assert errors["auto"] < 1.4 * min(true_errors) and errors[0.95] > 2 * errors["auto"]
assert model_error < min(true_errors)
assert rates.forecast["error"].iloc[-1] > 0.4 * rates.forecast["error"].iloc[0]
assert fit.n_directions_ == 1 and list(dimension_tests["pvalue"][:2] < 0.05) == [True, False]
assert abs(rates.alpha1 - 1.1) < 0.1 and abs(rates.alpha2 - 2) < 0.5
