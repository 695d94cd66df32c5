"""SDRRegressor and SDRClassifier at their defaults, on held-out curves.

python benchmarks/prediction.py tasks DIRECTORY    # real regression tasks, against baselines
python benchmarks/prediction.py classes DIRECTORY  # real classification tasks, on their test sets
python benchmarks/prediction.py drift DIRECTORY    # corn spectra after a shift, rounding or gain
python benchmarks/prediction.py tecator            # fat, water and protein, beside tuned PLS
python benchmarks/prediction.py bike               # Tian, Yu and Chen's 90/12 splits
python benchmarks/prediction.py coverage           # coverage, and the stated error over the true
python benchmarks/prediction.py missing            # new Tecator spectra with missing values
python benchmarks/prediction.py outliers           # errors, spikes and high standards
python benchmarks/prediction.py timing
python benchmarks/prediction.py wide               # time and peak memory at 50 x 200,000

DIRECTORY has a .npz file for each task, with X, grid, y and perhaps groups. A regression task has
each row's fold, and a line of RMSEs in peers.csv. A file named cls_* has a mask, test.
"""

import argparse
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter
from scipy.stats import gmean
from skfda import FDataGrid
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, cross_val_predict

from fsfir import SDRClassifier, SDRRegressor, SpectralPreparation
from fsfir.datasets import load_bike_sharing, load_tecator

FIRST_SEED = 500
BASELINES = ["pls", "expert_pls", "kernel_ridge", "extra_trees", "minirocket"]
TEST_SIZE = 1000  # simulated curves


def list_seeds(options):
    return range(FIRST_SEED, FIRST_SEED + options.repeats)


def print_table(table):
    print(pd.DataFrame(table).round(3).to_string(), flush=True)


def measure_cpu_seconds(function, *arguments, **keywords):
    start = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - start


def is_covered(model, X, y, **keywords):
    lower, upper = np.moveaxis(model.predict_interval(X, **keywords), -1, 0)
    return (lower <= y) & (y <= upper)


def get_stated_rmse(model):
    return model.held_out_error_["RMSE"].item()


def make_tuned_pls(max_components=25):
    folds = KFold(5, shuffle=True, random_state=0)
    grid = {"n_components": range(1, max_components + 1)}
    return GridSearchCV(
        PLSRegression(scale=False), grid, scoring="neg_mean_squared_error", cv=folds
    )


def run_tasks(options):
    rows = {}
    for name, baseline in pd.read_csv(options.directory / "peers.csv", index_col=0).iterrows():
        data = np.load(options.directory / f"{name}.npz")
        X = data["X"].astype(float)
        y = data["y"]
        folds = []
        for fold_id in np.unique(data["fold"]):
            test = data["fold"] == fold_id
            model = SDRRegressor(grid=data["grid"])
            groups = data["groups"][~test] if "groups" in data else None
            seconds = measure_cpu_seconds(model.fit, X[~test], y[~test], groups=groups)
            if not folds:
                search = GridSearchCV(PLSRegression(), {"n_components": range(1, 26)})
                time_ratio = seconds / measure_cpu_seconds(search.fit, X[~test], y[~test])
            folds.append(
                {
                    "n": np.sum(~test),
                    "squared error": np.sum((model.predict(X[test]) - y[test]) ** 2),
                    "stated": get_stated_rmse(model) ** 2 * test.sum(),
                    "covered": is_covered(model, X[test], y[test]).sum(),
                    "seconds": seconds,
                }
            )
        sums = pd.DataFrame(folds).sum()
        rmse = np.sqrt(sums["squared error"] / len(y))
        rows[name] = {
            "n": sums["n"] / len(folds),
            "RMSE": rmse,
            "over expert PLS": rmse / baseline["expert_pls"],
            "over best baseline": rmse / baseline[BASELINES].min(),
            "stated over true": np.sqrt(sums["stated"] / sums["squared error"]),
            "coverage": sums["covered"] / len(y),
            "seconds": sums["seconds"] / len(folds),
            "time over PLS": time_ratio,
        }
    table = pd.DataFrame(rows).T
    print_table(table)
    ratios = table.iloc[:, 2:]
    print_table({"geometric mean": ratios.apply(gmean), "largest": ratios.max()})
    timed = table.query("100 <= n <= 500")["time over PLS"]
    print(f"100 to 500 curves, time over PLS: {gmean(timed):.2f}, at most {timed.max():.2f}")


def run_classes(options):
    table = {}
    for path in sorted(options.directory.glob("cls_*.npz")):
        data = np.load(path)
        X = data["X"].astype(float)
        y = data["y"]
        test = data["test"]
        accuracies = [
            SDRClassifier(random_state=seed).fit(X[~test], y[~test]).score(X[test], y[test])
            for seed in [0, *list_seeds(options)]
        ]
        table[path.stem] = {"default": accuracies[0], "other seeds": np.mean(accuracies[1:])}
    print_table(pd.DataFrame(table).T)


def run_drift(options):
    rows = []
    for name in ("corn_oil", "corn_protein"):
        data = np.load(options.directory / f"{name}.npz")
        X = data["X"].astype(float)
        y = data["y"]
        points = np.arange(X.shape[1])
        for fold_id in np.unique(data["fold"]):
            test = data["fold"] == fold_id
            model = SDRRegressor().fit(X[~test], y[~test])
            cases = {
                "none": X[test],
                "shift of 0.25 steps": CubicSpline(points, X[test], axis=1)(points + 0.25),
                "four decimals": X[test].round(4),
                "gain of 1%": 1.01 * X[test],
            }
            for drift, curves in cases.items():
                metrics = {
                    "RMSE": (model.predict(curves) - y[test]) ** 2,
                    "coverage": is_covered(model, curves, y[test]),
                    "marked": model.novelty(curves)["unusual"].to_numpy(),
                }
                rows.append(pd.DataFrame(metrics).assign(task=name, drift=drift))
    table = pd.concat(rows).groupby(["task", "drift"], sort=False).mean()
    print(table.assign(RMSE=np.sqrt(table["RMSE"])).round(4).to_string())


def load_distinct_tecator(response):
    X, y = load_tecator(response=response, return_X_y=True)
    rows = np.sort(np.unique(X.data_matrix, axis=0, return_index=True)[1])
    return X[rows], np.asarray(y)[rows]


def run_tecator(options):
    table = {}
    splitters = [KFold(5, shuffle=True, random_state=seed) for seed in list_seeds(options)]
    for response in ("fat", "water", "protein"):
        X, y = load_distinct_tecator(response)
        prepared = SpectralPreparation(derivative=2, snv=True).fit_transform(X)
        runs = {
            "SDRRegressor": (SDRRegressor(), X),
            "PLS": (make_tuned_pls(), X.data_matrix[..., 0]),
            "PLS, prepared": (make_tuned_pls(), prepared.data_matrix[..., 0]),
        }
        table[response] = {
            name: np.mean(
                [root_mean_squared_error(y, cross_val_predict(*run, y, cv=cv)) for cv in splitters]
            )
            for name, run in runs.items()
        }
    print_table(table)


def run_bike(options):
    data = load_bike_sharing()
    X = data.data
    y = np.asarray(data.target)
    year = data.table[["year"]].to_numpy()
    values = X.data_matrix[..., 0]
    errors = []
    splitter = ShuffleSplit(options.repeats, test_size=12, random_state=FIRST_SEED)
    for train, test in splitter.split(y):
        with_year = SDRRegressor().fit(X[train], y[train], covariates=year[train])
        predictions = {
            "SDRRegressor": SDRRegressor().fit(X[train], y[train]).predict(X[test]),
            "with the year": with_year.predict(X[test], year[test]),
            "PLS": make_tuned_pls(11).fit(values[train], y[train]).predict(values[test]),
        }
        errors.append({name: np.mean((p - y[test]) ** 2) for name, p in predictions.items()})
    print_table(pd.DataFrame(errors).agg(["mean", "sem"]))


def simulate_random_walks(rng, n, width=60):
    return rng.standard_normal((n, width)).cumsum(axis=1) / width**0.5


def compute_index(X):
    contrast = X[:, 20:30].mean(axis=1) - X[:, 40:50].mean(axis=1)
    return contrast / contrast.std()


def make_coverage_cases(rng):
    """Each case is (X, y, the number of training rows, their groups)."""
    X = simulate_random_walks(rng, 200 + TEST_SIZE)
    noise = rng.standard_normal(len(X))
    y = compute_index(X) + 0.5 * noise
    subjects = np.append(np.arange(50).repeat(3), range(50, 50 + TEST_SIZE))
    replicates = X[subjects] + 0.01 * rng.standard_normal((len(subjects), 60))
    visits = X[subjects] + 0.3 * simulate_random_walks(rng, len(subjects))
    visit_noise = 0.4 * noise[subjects] + 0.3 * rng.standard_normal(len(subjects))
    days, serial_noise = (lfilter([0.19**0.5], [1, -0.9], z, axis=0)[50:] for z in (X, noise))
    return {
        "noise, n = 40": (X, noise, 40, None),
        "noise, n = 150": (X, noise, 150, None),
        "linear, n = 40": (X, y, 40, None),
        "linear, n = 200": (X, y, 200, None),
        "counts, n = 200": (X, rng.poisson(np.exp(1 + compute_index(X))), 200, None),
        "noise, 50 x 3 replicates": (replicates, noise[subjects], 150, None),
        "50 x 3 replicates": (replicates, y[subjects], 150, None),
        "50 x 3 visits, groups": (visits, compute_index(visits) + visit_noise, 150, subjects[:150]),
        "noise, 200 days": (days, serial_noise, 200, None),
        "200 days": (days, compute_index(days) + 0.5 * serial_noise, 200, None),
    }


def run_coverage(options):
    rows = []
    other_rows = []
    for rng in map(np.random.default_rng, list_seeds(options)):
        for name, (X, y, n, groups) in make_coverage_cases(rng).items():
            model = SDRRegressor().fit(X[:n], y[:n], groups=groups)
            predicted = model.predict(X[n:])
            covered = is_covered(model, X[n:], y[n:])
            rmse = root_mean_squared_error(y[n:], predicted)
            rows.append(
                {
                    "case": name,
                    "coverage": covered.mean(),
                    "in the top tenth": covered[predicted >= np.quantile(predicted, 0.9)].mean(),
                    "stated over true": get_stated_rmse(model) / rmse,
                    "RMSE": rmse,
                    "beats the mean": model.model_.is_interpretable,
                }
            )
        X = simulate_random_walks(rng, 100 + TEST_SIZE)
        Y = np.outer(compute_index(X), np.sin(np.linspace(0, 3, 40)))
        Y += 0.3 * simulate_random_walks(rng, len(X), 40)
        model = SDRRegressor().fit(X[:100], FDataGrid(Y[:100]))
        pointwise, simultaneous = (
            is_covered(model, X[100:], Y[100:], simultaneous=flag).all(axis=1).mean()
            for flag in (False, True)
        )
        metrics = SDRClassifier().fit(X[:100], rng.permutation(100) % 2).held_out_error_
        other_rows.append(
            {
                "whole curves in pointwise intervals": pointwise,
                "in simultaneous intervals": simultaneous,
                "stated accuracy for 100 random labels": metrics["accuracy"].item(),
                "its standard error": metrics["accuracy std error"].item(),
            }
        )
    print_table(pd.DataFrame(rows).groupby("case", sort=False).mean())
    print_table({"mean": pd.DataFrame(other_rows).mean()})


def run_missing(options):
    X, y = load_distinct_tecator("fat")
    frame = pd.DataFrame(X.data_matrix[..., 0], columns=X.grid_points[0])
    rng = np.random.default_rng(FIRST_SEED)
    points = np.arange(100)
    rows = []
    for train, test in KFold(5, shuffle=True, random_state=FIRST_SEED).split(y):
        model = SDRRegressor().fit(frame.iloc[train], y[train])
        new = frame.iloc[test]
        cases = {
            "none": new,
            "20 columns absent": new.drop(columns=new.columns[30:50]),
            "the middle 80 NaN": new * np.where((points >= 10) & (points < 90), np.nan, 1),
            "the last 80 NaN": new * np.where(points >= 20, np.nan, 1),
            "90 NaN at random": new.mask(rng.random(new.shape).argsort(axis=1) < 90),
        }
        for name, curves in cases.items():
            lower, upper = model.predict_interval(curves).T
            metrics = {
                "RMSE": (model.predict(curves) - y[test]) ** 2,
                "coverage": (lower <= y[test]) & (y[test] <= upper),
                "half-width": (upper - lower) / 2,
                "marked": model.novelty(curves)["unusual"].to_numpy(),
            }
            rows.append(pd.DataFrame(metrics).assign(missing=name))
    table = pd.concat(rows).groupby("missing", sort=False).mean()
    print_table(table.assign(RMSE=np.sqrt(table["RMSE"])))


def run_outliers(options):
    """The RMSE on clean new rows, over that of a fit to clean rows."""
    n = 200
    rows = []
    for rng in map(np.random.default_rng, list_seeds(options)):
        X = simulate_random_walks(rng, n + TEST_SIZE)
        y = 5 + compute_index(X) + 0.5 * rng.standard_normal(len(X))
        noise_curves = 100 * rng.standard_normal((len(X), 40))
        contaminated = X[:n].copy()
        contaminated[0, 25] = -9999
        contaminated[1] *= 1000
        spikes = np.append(rng.uniform(30, 60, 6), np.zeros(n - 6))
        cases = {
            "clean": (X[:n], y[:n], X[n:]),
            "a second curve of noise": (
                [X[:n], noise_curves[:n]],
                y[:n],
                [X[n:], noise_curves[n:]],
            ),
            "a cell of -9999, and a curve times 1000": (contaminated, y[:n], X[n:]),
            "a response of -9999": (X[:n], np.append(-9999, y[1:n]), X[n:]),
            "a response times 100": (X[:n], np.append(100 * y[0], y[1:n]), X[n:]),
            "spikes in 3% of the responses": (X[:n], y[:n] + rng.permutation(spikes), X[n:]),
        }
        errors = {}
        for name, (curves, response, new_curves) in cases.items():
            model = SDRRegressor().fit(curves, response)
            errors[name] = root_mean_squared_error(y[n:], model.predict(new_curves))
            rows.append(
                {
                    "case": name,
                    "RMSE ratio": errors[name] / errors["clean"],
                    "responses excluded": len(model.training_.excluded_responses),
                    "stated RMSE": get_stated_rmse(model),
                }
            )
    print_table(pd.DataFrame(rows).groupby("case", sort=False).agg(["mean", "max"]))


def time_model(model, X, y):
    return {
        "fit": measure_cpu_seconds(model.fit, X, y),
        "predict": measure_cpu_seconds(model.predict, X),
    }


def run_timing(options):
    rng = np.random.default_rng(0)
    SDRClassifier().fit(simulate_random_walks(rng, 30), np.arange(30) % 2)  # lazy imports
    labels = rng.integers(4, size=400)
    offsets = np.linspace(0, 1, 1000) - rng.uniform(0.2, 0.8, (400, 1))
    peaks = np.exp(-((offsets / (0.02 + 0.005 * labels[:, None])) ** 2))
    peaks += 0.3 * rng.standard_normal(peaks.shape)
    table = {"SDRClassifier, 400 x 1,000": time_model(SDRClassifier(), peaks, labels)}
    channels = [simulate_random_walks(rng, 300, 100) for _ in range(64)]
    y = compute_index(channels[0]) + 0.5 * rng.standard_normal(300)
    table["SDRRegressor, 300 x 64 x 100"] = time_model(SDRRegressor(), channels, y)
    for n in (10_000, 1_000_000):
        X = rng.standard_normal((n, 64))
        y = X[:, 0] / (0.5 + (X[:, 2] + 1.5) ** 2) + 0.2 * rng.standard_normal(n)
        X /= np.arange(1, 65)
        for model, response in [(SDRRegressor(), y), (SDRClassifier(), y > 0.2)]:
            table[f"{type(model).__name__}, {n:,} x 64"] = time_model(model, X, response)
    print_table(pd.DataFrame(table).T)


def run_wide(options):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 200_000))
    X.cumsum(axis=1, out=X)
    y = X[:, 100_000] / 300 + 0.3 * rng.standard_normal(50)
    for model, response in [(SDRRegressor(), y), (SDRClassifier(), y > np.median(y))]:
        seconds = measure_cpu_seconds(model.fit, X, response)
        model.summary()
        model.predict(X)
        model.novelty(X)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(f"{type(model).__name__}: fit in {seconds:.1f} s; peak of the process {peak:.0f} MB")
        del model.model_, model.reducer_


STUDIES = {
    name.removeprefix("run_"): study for name, study in dict(globals()).items() if "run_" in name
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--repeats", type=int, default=3, help="seeds, shuffles or splits")
    arguments = parser.parse_args()
    if arguments.study in ("tasks", "classes", "drift") and arguments.directory is None:
        parser.error(f"{arguments.study} needs the DIRECTORY of its data.")
    warnings.simplefilter("ignore")
    STUDIES[arguments.study](arguments)
