"""Fits with covariates: the index, the covariates' intervals and false dependence.

python benchmarks/covariates.py [STUDY ...] --data DIRECTORY
"""

from itertools import product

import numpy as np
from harness import (
    add_targets,
    make_rng,
    run_studies,
    simulate_response,
    standardize,
    tabulate_means,
)
from sampling_designs import (
    BURN_IN,
    GRID,
    N_POINTS,
    compute_index,
    draw_curves,
    filter_autoregressive,
)

from fsfir import FSFIR

CURVE_SHIFT = 1 + np.sin(4 * GRID) + 2 * GRID**3  # per unit of a covariate's effect
TRUE_EFFECT = 0.5


def measure_shifting_covariate(options):
    """A covariate shifts real curves by their pointwise standard deviation, and has no direct
    effect. The correlation is that of the first index with the true one."""
    links = {"hinge": lambda u: np.maximum(u, 0), "square": np.square}
    rows = []
    for (name, link), seed in product(links.items(), options.get_seeds(23)):
        rng = make_rng(seed, name)
        curves = options.sample_curves(seed)
        covariate = rng.normal(size=len(curves))
        shifts = covariate[:, None, None] * curves.data_matrix.std(axis=0)
        model = simulate_response(curves.copy(data_matrix=curves.data_matrix + shifts), rng, link)
        true_index = standardize(model.indices[:, 0])
        true_r2 = 1 - np.mean((model.target - link(true_index)) ** 2) / model.target.var()
        fit = FSFIR().fit(model.data, model.target, covariates={"shift": covariate})
        rows.append(
            {
                "link": name,
                "correlation": abs(np.corrcoef(fit.transform(model.data)[:, 0], true_index)[0, 1]),
                "r2_": fit.r2_,
                "true R2": true_r2,
                "absolute difference": abs(fit.r2_ - true_r2),
            }
        )
    targets = {"correlation": ">= 0.98", "absolute difference": "<= 0.05"}
    return add_targets(tabulate_means(rows, "link"), targets)


def estimate_age_effect(
    rng, n=200, shift=1, link=None, is_binary=False, group_count=None, rho=0, visit_count=N_POINTS
):
    """Simulate a sample in which age shifts the curves, and return its row of the effects."""
    X = filter_autoregressive(draw_curves(rng, n + BURN_IN), rho)
    age, noise = filter_autoregressive(rng.normal(size=(n + BURN_IN, 2)), rho).T
    groups = None
    if group_count:
        groups = np.arange(n) % group_count
        age = age[groups]
        noise = (noise[groups] + rng.normal(size=n)) / np.sqrt(2)
    X = X + shift * np.outer(age, CURVE_SHIFT)
    index = compute_index(X)
    predictor = (link(index) if link else index) + TRUE_EFFECT * age
    y = rng.logistic(size=n) < predictor if is_binary else predictor + 0.5 * noise
    X[rng.random(X.shape).argsort(axis=1) >= visit_count] = np.nan
    return FSFIR().fit(X, y, covariates={"age": age}, groups=groups).covariate_effects_.loc["age"]


def measure_effect_coverage(options):
    """The coverage of the 95% interval for a covariate's effect of 0.5, by default at n = 200."""
    cases = {
        "unrelated to the curves": {"shift": 0},
        "shifts the curves": {},
        "n = 60": {"n": 60},
        "tanh link": {"link": lambda u: 2 * np.tanh(u)},
        "two classes, n = 400": {"is_binary": True, "n": 400},
        "20 groups": {"group_count": 20},
        "AR(0.7)": {"rho": 0.7},
        "a fifth missing": {"visit_count": 0.8 * N_POINTS},
        "six visits": {"visit_count": 6},
        "three visits": {"visit_count": 3},
    }
    rows = []
    for (name, arguments), seed in product(cases.items(), options.get_seeds(50)):
        effect = estimate_age_effect(make_rng(seed, name), **arguments)
        rows.append(
            {
                "case": name,
                "coverage": effect["lower"] <= TRUE_EFFECT <= effect["upper"],
                "estimate": effect["estimate"],
                "std_error": effect["std_error"],
            }
        )
    return add_targets(tabulate_means(rows, "case"), {"coverage": ">= 0.90", "estimate": "0.5"})


def draw_sites(rng, site_count, n):
    codes = rng.integers(site_count, size=n)
    return codes, rng.normal(size=site_count)[codes]


def draw_smooth_effect(rng, function):
    covariate = rng.normal(size=300)
    return covariate, function(covariate)


def measure_confounding(options):
    """False dependence where a numeric covariate alone moves the curves and the response."""
    generators = {
        "4 integer-coded sites": lambda rng: draw_sites(rng, 4, 300),
        "20 integer-coded sites": lambda rng: draw_sites(rng, 20, 300),
        "80 integer-coded sites": lambda rng: draw_sites(rng, 80, 800),
        "square": lambda rng: draw_smooth_effect(rng, np.square),
        "weak square": lambda rng: draw_smooth_effect(rng, lambda x: 0.15 * x**2),
        "sine": lambda rng: draw_smooth_effect(rng, lambda x: 2 * np.sin(3 * x)),
    }
    rows = []
    for (name, draw_covariate), seed in product(generators.items(), options.get_seeds(40)):
        rng = make_rng(seed, name)
        covariate, effect = draw_covariate(rng)
        X = draw_curves(rng, len(effect)) + np.outer(effect, CURVE_SHIFT)
        y = effect + rng.normal(size=len(effect))
        fit = FSFIR().fit(X, y, covariates={"covariate": covariate})
        rows.append({"case": name, "dependence": fit.dependence_found_})
    return add_targets(tabulate_means(rows, "case"), {"dependence": "<= 0.05"})


if __name__ == "__main__":
    run_studies(
        {
            "shift": measure_shifting_covariate,
            "effects": measure_effect_coverage,
            "confounding": measure_confounding,
        }
    )
