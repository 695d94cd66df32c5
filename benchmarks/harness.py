"""What the studies share: the command line, seeds, real curves, band coverage and tables."""

import argparse
import inspect
import os
import pickle
import subprocess
import sys
import traceback
import warnings
from functools import cache
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd
from skfda import FDataGrid

from fsfir import subspace_distance
from fsfir.datasets import make_model
from fsfir.utils.parallel import map_in_threads

FIRST_SEED = 20_000  # of run_trials; the selection rules were developed on other seeds
SHAPES = ("wave", "ramp", "bump", "box", "step")
MIN_CURVE_COUNT = 100
MAX_CURVE_COUNT = 300
NOISE_TO_SIGNAL_RATIO = 0.25  # of standard deviations


class Options(argparse.Namespace):
    """The command line. A study that has a parameter receives it."""

    def get_seeds(self, default_count):
        return range(self.seed, self.seed + (self.runs or ceil(self.scale * default_count)))

    def run_trials(self, run_trial, default_count):
        """Return ``run_trial(seed)`` for each of the seeds, one row each."""
        return np.array([run_trial(seed) for seed in self.get_seeds(default_count)], dtype=float)

    def get_data_directory(self):
        if self.data is None:
            raise ValueError("This study needs real curves: pass --data DIRECTORY.")
        return self.data

    def load_data_sets(self, min_curve_count=MIN_CURVE_COUNT):
        """Return (curves, y) for each distinct set of complete curves; y may be None."""
        data_sets = _load_data_sets(self.get_data_directory())
        return [(curves, y) for curves, y in data_sets if len(curves) >= min_curve_count]

    def sample_curves(self, seed, count=MAX_CURVE_COUNT, min_curve_count=MIN_CURVE_COUNT):
        """Return up to `count` shuffled curves. Consecutive seeds cycle through the data sets."""
        data_sets = self.load_data_sets(min_curve_count)
        curves, _ = data_sets[seed % len(data_sets)]
        return curves[make_rng(seed, "rows").permutation(len(curves))[:count]]


@cache
def _load_data_sets(directory):
    data_sets = {}
    for path in sorted(directory.glob("*.npz")):
        arrays = np.load(path)
        order = np.argsort(arrays["grid"])
        values = arrays["X"][:, order].astype(float)
        if np.isfinite(values).all():
            curves = FDataGrid(values, arrays["grid"][order].astype(float), dataset_name=path.stem)
            data_sets.setdefault((values.shape, values.sum()), (curves, arrays.get("y")))
    return list(data_sets.values())


def make_rng(seed, label):
    """Return a generator that is independent of those with another `seed` or `label`."""
    return np.random.default_rng([seed, *str(label).encode()])


def simulate_response(curves, rng, link="linear", shape=None, noise=NOISE_TO_SIGNAL_RATIO):
    """Simulate a response from `curves`, with weight functions of `shape`, by default random."""
    shape = shape or SHAPES[rng.integers(len(SHAPES))]
    return make_model(shape, curves=curves, link=link, noise_variance=noise**2, random_state=rng)


def standardize(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def compute_error(fit, model):
    """Compute the subspace distance from the true directions, which is 1 for a wrong d."""
    return subspace_distance(fit.directions_, model.directions)


def compute_band_coverage(fit, true_directions, simultaneous=True):
    """Return the proportion of 95% bands, or of their points, that cover the truth.

    Each band is for the unit function of the true span that is nearest to its fitted direction.
    """
    bands = fit.confidence_bands(simultaneous=simultaneous)
    fitted, lower, upper, span = (
        functions.data_matrix.reshape(len(functions), -1)
        for functions in (fit.directions_, bands.lower, bands.upper, true_directions)
    )
    axes = np.meshgrid(*map(np.gradient, true_directions.grid_points), indexing="ij")
    weights = np.prod(axes, axis=0).ravel()
    nearest = np.linalg.solve(span * weights @ span.T, span * weights @ fitted.T).T @ span
    nearest *= np.sqrt((fitted**2 @ weights) / (nearest**2 @ weights))[:, None]
    is_covered = (lower <= nearest) & (nearest <= upper)
    return is_covered.all(axis=1).mean() if simultaneous else is_covered.mean()


def compute_baseline_errors(options, models):
    """Return the errors of FSFIR() in the checkout --baseline on `models`; without it, NaN."""
    if options.baseline is None:
        return np.full(len(models), np.nan)
    checkout = str(options.baseline.resolve())
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("baseline_fit.py"), checkout],
        input=pickle.dumps([(model.data, model.target) for model in models]),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": checkout},
        check=True,
    )
    pairs = zip(pickle.loads(process.stdout), models, strict=True)
    return np.array([subspace_distance(fitted, model.directions) for fitted, model in pairs])


def tabulate_means(rows, *keys, pooled=True):
    """Average a dict for each run by each column in `keys`, and over all runs if `pooled`."""
    runs = pd.DataFrame(rows)
    figures = runs.drop(columns=list(keys)).astype(float)
    labels = [runs[key] for key in keys]
    if pooled:
        labels.append(pd.Series("all", runs.index))
    groups = [figures.groupby(label.rename(None), sort=False) for label in labels]
    return pd.concat([group.mean().assign(runs=group.size()) for group in groups])


def add_targets(table, targets):
    """Return `table` as text, with a last row that has the target of each column in `targets`."""
    text = table.map(lambda value: f"{value:.3f}" if isinstance(value, float) else str(value))
    return pd.concat([text, pd.DataFrame(targets, ["target"])]).fillna("").replace("nan", "")


def run_trials(run_trial, n_repeats):
    """Return ``run_trial(seed)`` for `n_repeats` seeds, one row each."""
    seeds = range(FIRST_SEED, FIRST_SEED + n_repeats)
    return np.array(map_in_threads(run_trial, seeds), dtype=float)


def run_studies(studies):
    """Run the entries of `studies` that the command line names, and print their tables.

    A study that raises an exception does not stop the others, but the exit status is 1.
    """
    parser = argparse.ArgumentParser(
        description=sys.modules["__main__"].__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(studies)}; by default all")
    parser.add_argument("--data", type=Path, help="a directory of .npz files with X, grid and y")
    parser.add_argument("--baseline", type=Path, help="a built checkout of an earlier version")
    parser.add_argument("--runs", type=int, help="runs for each case, instead of a study's default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the default run counts")
    parser.add_argument("--seed", type=int, default=270_100, help="the first seed")
    parser.add_argument("--cpu", action="store_true", help="time by the process's CPU clock")
    options = parser.parse_intermixed_args(namespace=Options())
    if unknown := set(options.studies) - set(studies):
        parser.error(f"Unknown studies {sorted(unknown)}. Choose from {list(studies)}.")
    warnings.simplefilter("ignore")
    failed_studies = []
    for name in options.studies or studies:
        study = studies[name]
        print(f"\n{name}: {inspect.getdoc(study)}", flush=True)
        start = sum(os.times()[:4])
        try:
            table = study(options) if inspect.signature(study).parameters else study()
        except Exception:
            traceback.print_exc()
            failed_studies.append(name)
            continue
        if table is not None:
            print(table.to_string(float_format="{:.3f}".format))
        print(f"({sum(os.times()[:4]) - start:.1f} s of CPU)", flush=True)
    if failed_studies:
        sys.exit(f"Failed studies: {failed_studies}")
