"""False positives, power, coverage and error with correlated, ordered, weighted or outlying rows.

python benchmarks/sampling.py [STUDY ...] [--runs 200] [--data DIRECTORY] [--cases TEXT] [--plain]

Each study's heading states its target. Reducers are FSFIR() with its defaults, or with --plain
FSFIR(shrinkage=None).
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sampling_designs as designs
from sampling_designs import N_POINTS, TRUE_DIRECTION, Draw, compute_index, draw_curves

import fsfir

# For each: the generator, and whether its groups are passed to `fit`.
CORRELATED_DESIGNS = {
    "replicates, declared": (designs.draw_replicates, True),
    "ten groups of 10, declared": (
        partial(designs.draw_replicates, n_subjects=10, n_replicates=10, noise=0.5),
        True,
    ),
    "visits, declared": (designs.draw_visits, True),
    "shuffled replicates": (partial(designs.draw_replicates, shuffle=True), False),
    "shuffled noisy replicates": (partial(designs.draw_replicates, noise=0.6, shuffle=True), False),
    "adjacent visits": (designs.draw_visits, False),
    "AR(0.7)": (partial(designs.draw_series, rho=0.7), False),
    "AR(0.9)": (partial(designs.draw_series, rho=0.9), False),
}


def make_reducer(options, **parameters):
    return fsfir.FSFIR(shrinkage=None if options.plain else "auto", **parameters)


def load_task(options, name):
    with np.load(options.data / f"{name}.npz") as task:
        groups = np.unique(task["groups"], return_inverse=True)[1] if "groups" in task else None
        return Draw(task["X"].astype(float), task["y"], groups)


def compute_error(fit, truth=TRUE_DIRECTION):
    return fsfir.subspace_distance(fit.directions_.data_matrix[:, :, 0].T, truth)


def is_covered(fit, truth=TRUE_DIRECTION):
    band = fit.confidence_bands().to_frame().loc[1]
    return ((band["lower"] <= truth) & (band["upper"] >= truth)).all()


def count_excluded(fit, X):
    return len(X) - len(fit.reduction_.scores)


def make_fit_arguments(generator, is_declared, rng):
    X, y, groups = generator(rng)
    return {"X": X, "y": y, "groups": groups if is_declared else None}


def list_null_designs(options):
    """Return functions from a Generator to arguments of `fit`, with no dependence in the mean."""

    def draw_independent(rng, n=200, **arguments):
        return {"X": draw_curves(rng, n), "y": rng.normal(size=n)} | arguments

    def draw_class_weights(rng):
        y = rng.random(300) < 0.08
        weights = np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
        return draw_independent(rng, 300, y=y, sample_weight=weights)

    def dichotomize(generator, rng):
        X, y, _ = generator(rng)
        return {"X": X, "y": y > np.median(y)}

    generators = CORRELATED_DESIGNS | {
        "seasonal noise": (designs.draw_seasonal_series, False),
        "random slopes in time, declared": (designs.draw_random_trends, True),
        "random slopes in time": (designs.draw_random_trends, False),
        "random slopes on the index, declared": (designs.draw_random_slopes, True),
    }
    if options.data:
        dti = load_task(options, "dti_pasat")
        temperatures = load_task(options, "adelaide_demand").X

        def draw_dti_noise(rng):
            intercepts = rng.normal(size=dti.groups.max() + 1)[dti.groups]
            return dti._replace(y=intercepts + 0.5 * rng.normal(size=len(intercepts)))

        def draw_adelaide_noise(rng):
            noise = designs.draw_autoregressive_noise(rng, len(temperatures), 0.9)
            return Draw(temperatures, noise)

        generators["DTI, declared"] = (draw_dti_noise, True)
        generators["DTI"] = (draw_dti_noise, False)
        generators["Adelaide, AR(0.9)"] = (draw_adelaide_noise, False)
    cases = {name: partial(make_fit_arguments, *design) for name, design in generators.items()}
    for name in ("shuffled replicates", "adjacent visits", "AR(0.9)"):
        cases[f"{name}, classes"] = partial(dichotomize, generators[name][0])
    return cases | {
        "survey weights": lambda rng: draw_independent(rng, sample_weight=rng.lognormal(size=200)),
        "class weights": draw_class_weights,
        "one positive case": partial(draw_independent, y=np.arange(200) == 7),
        "one non-zero response": partial(draw_independent, y=3.7 * (np.arange(200) == 7)),
        "30 covariates, n = 100": lambda rng: draw_independent(
            rng, 100, covariates=rng.normal(size=(100, 30))
        ),
        "independent": draw_independent,
        "independent, n = 25": partial(draw_independent, n=25),
    }


def make_null_study(options):
    """Rejection rates at 5% under the null. Target: 7% with groups or weights, 10% without."""

    def run_trial(draw_arguments, rng):
        arguments = draw_arguments(rng)
        fit = make_reducer(options).fit(**arguments)
        truncated_fit = fsfir.FSFIR(1, truncation=5).fit(**arguments)
        result = {
            "dependence found": fit.dependence_found_,
            "dimension_tests": truncated_fit.dimension_tests(1, n_resamples=199).pvalue[0] <= 0.05,
            "effective sample size": fit.reduction_.scores.effective_sample_size,
        }
        if "sample_weight" not in arguments:
            test = fsfir.mean_independence_test(**arguments, n_resamples=199)
            result["mean_independence_test"] = test.pvalue <= 0.05
        return result

    return {name: partial(run_trial, draw) for name, draw in list_null_designs(options).items()}


def make_power_study(options):
    """Detection of a true effect, in the given order and shuffled. Target: 95%."""

    def run_trial(generator, rng):
        draw = generator(rng)
        fit = make_reducer(options).fit(draw.X, draw.y)
        shuffled = draw.select_rows(rng.permutation(len(draw.y)))
        shuffled_fit = make_reducer(options).fit(shuffled.X, shuffled.y)
        design = fit.reduction_.scores.sampling_design
        return {
            "found": fit.dependence_found_,
            "found, shuffled": shuffled_fit.dependence_found_,
            "taken as a series": design.is_serial,
            "effective size / n": fit.reduction_.scores.effective_sample_size / len(draw.y),
        }

    generators = {
        "twofold dilution": designs.draw_dilution_series,
        "linear dilution": partial(designs.draw_dilution_series, ratio=1),
        "dilution in three passes": partial(designs.draw_dilution_series, in_passes=True),
        "dilution, 3% pipetting error": partial(
            designs.draw_dilution_series, ratio=1, pipetting_error=0.03
        ),
        "3^3 factorial, twice": designs.draw_factorial,
        "2^5 factorial": partial(designs.draw_factorial, levels=(2,) * 5, n_replicates=1),
        "4 x 4 x 3 factorial": partial(designs.draw_factorial, levels=(4, 4, 3), n_replicates=1),
        "12 to 20 classes of 8": designs.draw_separated_classes,
        "12 to 20 classes of 4": partial(designs.draw_separated_classes, class_size=4),
        "triplicates sorted by class": designs.draw_sorted_triplicates,
    }
    return {name: partial(run_trial, generator) for name, generator in generators.items()}


def make_real_study(options):
    """Real samples with a known effect, in their own order. Target: a p-value far below 0.05."""

    def run_trial(draw, _):
        fit = make_reducer(options).fit(draw.X, draw.y).reduction_
        return {
            "-log10(p)": -np.log10(max(fit.pvalue, 1e-300)),
            "n": len(draw.y),
            "downweighted": fit.outlier_report.n_downweighted,
            "effective sample size": fit.scores.effective_sample_size,
        }

    draws = {"bike rentals": Draw(*fsfir.datasets.load_bike_sharing(return_X_y=True))}
    if options.data:
        for name in ("adelaide_demand", "canada_precip", "flood1", "mash_glucose"):
            draws[name] = load_task(options, name)
        oils = load_task(options, "mayonnaise_oil")
        draws["mayonnaise_oil"] = oils._replace(y=oils.y.astype(str))
    return {name: partial(run_trial, draw) for name, draw in draws.items()}


def make_bands_study(options):
    """Coverage of 95% bands, and the error. Targets: coverage 88%; within ten groups, power 42%."""

    def summarize_fit(fit, truth=TRUE_DIRECTION):
        return {
            "covers": is_covered(fit, truth),
            "dependence found": fit.dependence_found_,
            "d correct": fit.n_directions_ == 1,
            "error": compute_error(fit, truth),
            "expected error": fit.expected_error_,
        }

    def run_trial(generator, is_declared, rng):
        X, noise, groups = generator(rng)
        # Technical replicates share their noise, and so their whole response.
        index = pd.Series(compute_index(X)).groupby(noise).transform("mean").to_numpy()
        groups = groups if is_declared else None
        return summarize_fit(make_reducer(options).fit(X, index + 0.4 * noise, groups=groups))

    def run_within_group_trial(rng):
        groups = np.arange(10).repeat(15)
        X = 0.8 * draw_curves(rng, 10)[groups] + 0.6 * draw_curves(rng, 150)
        y = 0.5 * compute_index(X) + rng.normal(size=10)[groups] + 0.5 * rng.normal(size=150)
        return summarize_fit(make_reducer(options).fit(X, y, groups=groups))

    def run_real_series_trial(X, rng):
        grid = (np.arange(X.shape[1]) + 0.5) / X.shape[1]
        truth = np.exp(-(((grid - rng.uniform(0.2, 0.8)) / 0.15) ** 2) / 2)
        truth /= np.sqrt(np.mean(truth**2))
        index = X @ truth
        noise = designs.draw_autoregressive_noise(rng, len(X), 0.85)
        return summarize_fit(make_reducer(options).fit(X, index / index.std() + 0.5 * noise), truth)

    cases = {name: partial(run_trial, *design) for name, design in CORRELATED_DESIGNS.items()}
    cases["effect within ten groups"] = run_within_group_trial
    bike_curves, _ = fsfir.datasets.load_bike_sharing(return_X_y=True)
    real_curves = {"bike": bike_curves.data_matrix[:, :, 0]}
    if options.data:
        real_curves["Adelaide"] = load_task(options, "adelaide_demand").X
    for name, X in real_curves.items():
        cases[f"{name} curves, AR(0.85)"] = partial(run_real_series_trial, X)
    return cases


def make_prediction_study(_):
    """Coverage of 90% intervals on new subjects or later rows, and the stated R2, on noise."""

    def run_trial(draw_training_and_test, rng):
        training, test = draw_training_and_test(rng)
        model = fsfir.SDRRegressor().fit(training.X, training.y)
        lower, upper = model.predict_interval(test.X).T
        return {
            "covers": np.mean((lower <= test.y) & (test.y <= upper)),
            "stated R2": model.held_out_error_["R2"].item(),
        }

    generators = {
        "replicates": lambda rng: (
            designs.draw_replicates(rng, shuffle=True),
            designs.draw_replicates(rng, 200, 1),
        ),
        "adjacent visits": lambda rng: (designs.draw_visits(rng, 40), designs.draw_visits(rng)),
        "AR(0.7)": lambda rng: split_in_half(designs.draw_series(rng, 0.7, 300)),
        "AR(0.9)": lambda rng: split_in_half(designs.draw_series(rng, 0.9, 300)),
    }
    return {name: partial(run_trial, generator) for name, generator in generators.items()}


def split_in_half(draw):
    half = len(draw.y) // 2
    return draw.select_rows(slice(half)), draw.select_rows(slice(half, None))


def make_predictors_study(_):
    """The predictors on genuine extremes and on ordered classes. Target: correct in 95% of runs."""

    def run_standards_trial(rng):
        training, test = split_in_half(designs.draw_high_standards(rng))
        predicted = fsfir.SDRRegressor().fit(training.X, training.y).predict(test.X[-5:])
        ratio = np.mean(predicted / test.y[-5:])
        return {"correct": abs(ratio - 1) < 0.05, "predicted / true": ratio}

    def run_rare_class_trial(rng):
        training, test = split_in_half(designs.draw_rare_large_class(rng))
        model = fsfir.SDRClassifier().fit(training.X, training.y)
        recall = np.mean(model.predict(test.X[test.y == "rare"]) == "rare")
        return {"correct": recall > 0.75, "recall": recall}

    def run_spikes_trial(rng):
        training, test = split_in_half(designs.draw_response_spikes(rng))
        model = fsfir.SDRRegressor().fit(training.X, training.y)
        true_rmse = np.sqrt(np.mean((model.predict(test.X) - test.y) ** 2))
        ratio = model.held_out_error_["RMSE"].item() / true_rmse
        return {"correct": 2 / 3 < ratio < 3 / 2, "stated / true": ratio}

    def run_classes_trial(generator, test_rows, rng):
        draw = generator(rng)
        is_test = test_rows(len(draw.y))
        training, test = draw.select_rows(~is_test), draw.select_rows(is_test)
        model = fsfir.SDRClassifier().fit(training.X, training.y)
        accuracy = model.score(test.X, test.y)
        stated_accuracy = model.held_out_error_["accuracy"].item()
        return {"correct": abs(stated_accuracy - accuracy) < 0.2, "accuracy": accuracy}

    return {
        "high standards": run_standards_trial,
        "rare class, large amplitudes": run_rare_class_trial,
        "spikes in 3% of responses": run_spikes_trial,
        "12 to 20 classes": partial(
            run_classes_trial, designs.draw_separated_classes, lambda n: np.arange(n) % 4 == 0
        ),
        "triplicates sorted by class": partial(
            run_classes_trial, designs.draw_sorted_triplicates, lambda n: np.arange(n) >= 126
        ),
    }


def make_extremes_study(options):
    """Genuine extreme curves. Target: none is excluded in 95% of runs."""

    def run_trial(generator, rng):
        X, y, _ = generator(rng)
        fit = make_reducer(options).fit(X, y)
        return {"all retained": count_excluded(fit, X) == 0, "found": fit.dependence_found_}

    lognormal = designs.draw_lognormal_concentrations
    generators = {
        "high standards": lambda rng: split_in_half(designs.draw_high_standards(rng))[0],
        "rare class": lambda rng: split_in_half(designs.draw_rare_large_class(rng))[0],
        "lognormal, one analyte": partial(lognormal, n_analytes=1),
        "lognormal, three analytes": lognormal,
        "lognormal, one analyte, log y": partial(lognormal, n_analytes=1, log_response=True),
        "lognormal, three analytes, log y": partial(lognormal, log_response=True),
    }
    return {name: partial(run_trial, generator) for name, generator in generators.items()}


def make_outliers_study(options):
    """Heavy tails, or errors in 1% of 300 curves. Target: 1.25 times the clean error; d correct."""

    def insert_sentinels(X, rng):
        X[rng.choice(len(X), 3, replace=False), rng.integers(N_POINTS, size=3)] = -9999

    def insert_overflow(X, _):
        X[5, 9] = 1e20

    def insert_unit_errors(factor, X, rng):
        X[rng.choice(len(X), 3, replace=False)] *= factor

    def run_trial(distribution, n, contaminate, rng):
        X = draw_curves(rng, n)
        if distribution == "t3":
            X /= np.sqrt(rng.chisquare(3, (n, 1)))
        elif distribution == "lognormal":
            X = np.exp(rng.normal(size=(n, N_POINTS)).cumsum(axis=1) / N_POINTS**0.5)
        y = compute_index(X) + 0.5 * rng.normal(size=n)
        if contaminate:
            contaminate(X, rng)
        fit = make_reducer(options).fit(X, y)
        return {
            "error": compute_error(fit),
            "d correct": fit.n_directions_ == 1,
            "excluded": count_excluded(fit, X),
            "error, outliers='keep'": compute_error(
                make_reducer(options, outliers="keep").fit(X, y)
            ),
        }

    contaminations = {"clean": None, "-9999": insert_sentinels, "one 1e20": insert_overflow}
    for factor in (4, 10, 100, 1000):
        contaminations[f"units x {factor}"] = partial(insert_unit_errors, factor)
    cases = {
        f"{distribution}, n = {n}": partial(run_trial, distribution, n, None)
        for distribution in ("t3", "lognormal")
        for n in (300, 1000, 5000)
    }
    return cases | {
        name: partial(run_trial, "normal", 300, contaminate)
        for name, contaminate in contaminations.items()
    }


def make_independent_study(options):
    """The cost of sampling="auto" for independent rows, at a weak signal. Target: at most 3%."""

    def run_trial(sampling, is_sorted, rng):
        X = draw_curves(rng, 200)
        noise = rng.normal(size=200)

        def fit_at(noise_scale):
            y = compute_index(X) + noise_scale * noise
            rows = np.argsort(y) if is_sorted else slice(None)
            return make_reducer(options, sampling=sampling).fit(X[rows], y[rows])

        return {"error": compute_error(fit_at(0.5)), "power": fit_at(2.2).dependence_found_}

    return {
        "declared": partial(run_trial, "independent", False),
        "auto": partial(run_trial, "auto", False),
        "auto, sorted by y": partial(run_trial, "auto", True),
    }


def make_speed_study(_):
    """CPU milliseconds of the searches for data errors and for the design, on independent rows."""
    # Imported here, so that the bands study also runs on releases with another internal layout.
    from fsfir.inputs.sample import as_sample
    from fsfir.preprocessing.clusters import infer_sampling_design
    from fsfir.preprocessing.outliers import find_data_errors
    from fsfir.preprocessing.projection import Projection, ProjectionSettings
    from fsfir.utils.parallel import limit_threads

    def run_trial(n, rng):
        X = draw_curves(rng, n)
        sample = as_sample(X, compute_index(X) + rng.normal(size=n))
        projection = Projection.fit(sample, ProjectionSettings("auto", 1, None, None, 50))
        with limit_threads(1):
            start = time.process_time()
            find_data_errors(projection)
            middle = time.process_time()
            infer_sampling_design(projection.build_scores(), sample)
            end = time.process_time()
        return {"errors": 1e3 * (middle - start), "design": 1e3 * (end - middle)}

    return {f"n = {n}": partial(run_trial, n) for n in (300, 200_000)}


STUDIES = {
    "null": make_null_study,
    "power": make_power_study,
    "real": make_real_study,
    "bands": make_bands_study,
    "prediction": make_prediction_study,
    "predictors": make_predictors_study,
    "extremes": make_extremes_study,
    "outliers": make_outliers_study,
    "independent": make_independent_study,
    "speed": make_speed_study,
}


def run_study(name, options):
    """Return the mean of each measure over the runs, with a row for each case."""
    seeds = range(options.first_seed, options.first_seed + (1 if name == "real" else options.runs))
    means = {}
    for case, run_trial in STUDIES[name](options).items():
        if options.cases in case:
            results = [run_trial(np.random.default_rng(seed)) for seed in seeds]
            means[case] = pd.DataFrame(results).mean()
    return pd.DataFrame.from_dict(means, orient="index").round(3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=71_000)
    parser.add_argument("--data", type=Path, help="a directory of real tasks, as .npz files")
    parser.add_argument("--cases", default="", help="run only the cases whose names contain this")
    parser.add_argument("--plain", action="store_true", help="plain inverse regression")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.studies:
        table = run_study(name, options)
        print(f"\n{STUDIES[name].__doc__}\n{table.to_string()}", flush=True)


if __name__ == "__main__":
    main()
