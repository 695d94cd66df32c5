"""The accuracy of directions, bands and regions where the true directions are known.

python benchmarks/planted.py [STUDY ...] --data DIRECTORY [--baseline CHECKOUT]

Responses are simulated from up to 300 curves of each data set that has at least 100. The error is
the subspace distance, which is 1 for a wrong d. Targets for "/ baseline" refer to commit dcba7e2.
"""

from itertools import product

import numpy as np
from harness import (
    SHAPES,
    add_targets,
    compute_band_coverage,
    compute_baseline_errors,
    compute_error,
    make_rng,
    run_studies,
    simulate_response,
    tabulate_means,
)
from p_splines import fit_linear_model

from fsfir import FSFIR, subspace_distance
from fsfir.datasets import MODELS, make_model

MONOTONE_LINKS = {
    "linear": "linear",
    "exponential": lambda u: np.exp(u / 2),
    "tanh": np.tanh,
    "cubic": lambda u: u + u**3 / 4,
}


def compare_with_baseline(options, cases):
    """Fit FSFIR() to each (label, model), and tabulate the results by label."""
    baseline_errors = compute_baseline_errors(options, [model for _, model in cases])
    rows = []
    for (label, model), baseline_error in zip(cases, baseline_errors, strict=True):
        fit = FSFIR().fit(model.data, model.target)
        rows.append(
            {
                "case": label,
                "error": compute_error(fit, model),
                "baseline": baseline_error,
                "d right": fit.n_directions_ == len(model.directions),
                "d too large": fit.n_directions_ > len(model.directions),
                "coverage": compute_band_coverage(fit, model.directions),
                "pointwise": compute_band_coverage(fit, model.directions, simultaneous=False),
                "expected": fit.expected_error_,
            }
        )
    table = tabulate_means(rows, "case")
    table.insert(2, "/ baseline", table["error"] / table["baseline"])
    table["expected"] /= table["error"]
    return table.rename(columns={"expected": "expected / error"})


def measure_nonlinear_links(options):
    """Non-monotone and two-index links in real curves, with noise of 0.25 of the signal."""
    links = ("square", "cosine", "additive", "product", "ratio")
    cases = [
        (link, simulate_response(options.sample_curves(seed), make_rng(seed, link), link))
        for link, seed in product(links, options.get_seeds(46))
    ]
    targets = {
        "/ baseline": "<= 0.52",
        "d right": ">= 0.93",
        "coverage": ">= 0.88",
        "pointwise": ">= 0.90",
        "expected / error": "0.8 to 1.25",
    }
    return add_targets(compare_with_baseline(options, cases), targets)


def measure_monotone_links(options):
    """Monotone single-index links in real curves, with noise of 0.25 of the signal."""
    cases = [
        (name, simulate_response(options.sample_curves(seed), make_rng(seed, name), link))
        for (name, link), seed in product(MONOTONE_LINKS.items(), options.get_seeds(46))
    ]
    targets = {"/ baseline": "<= 1.05", "d too large": "<= 0.05", "pointwise": ">= 0.90"}
    return add_targets(compare_with_baseline(options, cases), targets)


def measure_built_in_models(options):
    """Every built-in model at automatic d. The ratio for "all" is the mean of the ratios."""
    cases = [
        (f"{name}, n = {n}", make_model(name, n, random_state=make_rng(seed, name)))
        for name, n, seed in product(MODELS, (300, 2000), options.get_seeds(8))
    ]
    table = compare_with_baseline(options, cases)
    table.loc["all", "/ baseline"] = table["/ baseline"].drop("all").mean()
    return add_targets(table, {"/ baseline": "<= 1.25; all <= 1.05"})


def measure_noise_columns(options):
    """The error with added response columns of noise, relative to that without them."""
    rows = []
    for source, seed in product(("M1", "real, linear", "real, square"), options.get_seeds(15)):
        rng = make_rng(seed, source)
        if source == "M1":
            model = make_model("M1", 300, random_state=rng)
        else:
            model = simulate_response(options.sample_curves(seed), rng, source.split()[1])
        noise = rng.normal(0, model.target.std(), (len(model.target), 17))
        row = {"case": source}
        for count in (0, 2, 17):
            fit = FSFIR().fit(model.data, np.column_stack([model.target, noise[:, :count]]))
            row[f"{count} added"] = compute_error(fit, model)
        rows.append(row)
    table = tabulate_means(rows, "case").rename(columns={"0 added": "error alone"})
    for column in ("2 added", "17 added"):
        table[column] /= table["error alone"]
    return add_targets(table, {"2 added": "<= 1.25", "17 added": "<= 1.25"})


def evaluate_single_index_fit(model, shape):
    """Return the figures of FSFIR(1), its bands, regions and tests, and those of P-splines."""
    points = model.data.grid_points[0]
    truth = model.directions.data_matrix[0, :, 0]
    fit = FSFIR(1).fit(model.data, model.target)
    bands = fit.confidence_bands()
    lower = bands.lower.data_matrix[0, :, 0]
    upper = bands.upper.data_matrix[0, :, 0]
    regions = [
        (region.sign, (points >= region.start) & (points <= region.stop))
        for region in bands.regions.itertuples()
    ]
    spline_estimate, spline_lower, spline_upper = fit_linear_model(model.data, model.target)
    figures = {
        "error": compute_error(fit, model),
        "P-splines": subspace_distance(spline_estimate, model.directions),
        "expected": fit.expected_error_,
        "coverage": ((lower <= truth) & (truth <= upper)).all(),
        "P-spline coverage": ((spline_lower <= truth) & (truth <= spline_upper)).all(),
        "half-width": np.mean(upper - lower) / 2 * np.sqrt(np.ptp(points)),
        "false band": ((lower > 0) & (truth <= 0) | (upper < 0) & (truth >= 0)).any(),
        "false region": any(
            sign * truth[mask].mean() <= 0.01 * truth.std() for sign, mask in regions
        ),
    }
    if shape in ("bump", "box", "step"):
        is_peak = truth > truth.max() / 2
        support = np.flatnonzero(truth > 1e-3 * truth.max())
        null_points = max(points[: support[0]], points[support[-1] + 1 :], key=len)
        figures["peak found"] = any(sign > 0 and (mask & is_peak).any() for sign, mask in regions)
        figures["test size"] = fit.region_test(*null_points[[0, -1]]).pvalue <= 0.05
        figures["test power"] = fit.region_test(*points[is_peak][[0, -1]]).pvalue <= 0.05
    return figures


REGION_TARGETS = {"false band": "<= 0.05", "false region": "<= 0.05", "test size": "<= 0.05"}


def measure_regions(options):
    """FSFIR(1) against P-splines, with monotone links, in data sets of any size. The null region
    of region_test is the longer side of the true support, up to its edge."""
    rows = []
    for shape, seed in product(SHAPES, options.get_seeds(30)):
        rng = make_rng(seed, shape)
        link = list(MONOTONE_LINKS.values())[rng.integers(len(MONOTONE_LINKS))]
        noise = rng.choice([0.1, 0.3])
        curves = options.sample_curves(seed, min_curve_count=0)
        model = simulate_response(curves, rng, link, shape, noise)
        figures = evaluate_single_index_fit(model, shape)
        rows.append({"shape": shape, "noise": f"noise {noise}", **figures})
    return add_targets(tabulate_means(rows, "shape", "noise"), REGION_TARGETS)


def measure_floored_responses(options):
    """The figures of `regions`, where the response has a point mass at its minimum."""
    rows = []
    for proportion, seed in product((0.7, 0.85), options.get_seeds(23)):
        rng = make_rng(seed, proportion)
        shape = SHAPES[seed % len(SHAPES)]
        model = simulate_response(options.sample_curves(seed), rng, shape=shape, noise=0.3)
        model.target = model.target.clip(min=np.quantile(model.target, proportion))
        figures = evaluate_single_index_fit(model, shape)
        rows.append({"case": f"{proportion:.0%} at the minimum", **figures})
    return add_targets(tabulate_means(rows, "case"), REGION_TARGETS)


def measure_forecast(options):
    """The error that rates() forecasts from a quarter of the curves, and that with all of them."""
    rows = []
    for seed in options.get_seeds(36):
        curves = options.sample_curves(seed, count=None, min_curve_count=160)
        model = simulate_response(curves, make_rng(seed, "forecast"), noise=0.3)
        n = len(curves) // 4
        forecast = FSFIR(1).fit(model.data[:n], model.target[:n]).rates().forecast["error"][4]
        if np.isfinite(forecast):
            error = compute_error(FSFIR(1).fit(model.data, model.target), model)
            rows.append({"forecast": forecast, "error": error})
    return tabulate_means(rows)


if __name__ == "__main__":
    run_studies(
        {
            "nonlinear": measure_nonlinear_links,
            "monotone": measure_monotone_links,
            "models": measure_built_in_models,
            "columns": measure_noise_columns,
            "regions": measure_regions,
            "floored": measure_floored_responses,
            "forecast": measure_forecast,
        }
    )
