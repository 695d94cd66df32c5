"""The time that ``read_curves`` takes, against ``pandas.read_csv`` on the same file.

python benchmarks/reading.py
"""

import csv
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fsfir import read_curves

LONG = {"identifier": "id", "argument": "nm", "value": "absorbance"}


def simulate_spectra(n_curves: int, n_points: int) -> pd.DataFrame:
    values = np.random.default_rng(0).uniform(size=(n_curves, n_points)).round(6)
    names = pd.Index([f"s{i}" for i in range(n_curves)], name="id")
    return pd.DataFrame(values, names, pd.Index(400 + np.arange(n_points) / 2, name="nm"))


def generate_tables() -> Iterator[tuple[str, pd.DataFrame, dict, dict]]:
    """Yield a title, a table, and the options for writing and for reading it."""
    yield "rows, 5,000 x 500", simulate_spectra(5000, 500), {}, {}
    yield "rows, 100,000 x 24", simulate_spectra(100_000, 24), {}, {}
    wide = simulate_spectra(100, 20_000)
    yield "rows, 100 x 20,000", wide, {}, {}
    yield "the same, with remarks", wide.assign(remark="dried, milled; twice"), {}, {}
    yield "the same, with missing values", wide.mask(wide < 0.01), {"na_rep": "NA"}, {}
    yield "columns, 20,000 x 100", wide.T, {}, {}
    long = simulate_spectra(10_000, 100).stack().rename("absorbance").reset_index("nm")
    long["fat"] = long.groupby("id")["absorbance"].transform("first")
    yield "long, 1,000,000 rows", long, {}, LONG
    yield "the same, quoted as by R", long, {"quoting": csv.QUOTE_NONNUMERIC}, LONG
    yield "the same, shuffled", long.sample(frac=1, random_state=0), {}, LONG
    yield "rows, 1,000,000 x 65", simulate_spectra(1_000_000, 65), {}, {}


def measure_best_time(read: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        start = time.process_time()
        read()
        seconds.append(time.process_time() - start)
    return min(seconds)


def main() -> None:
    print("| table | `read_csv` | `read_curves` | ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for title, table, writing, reading in generate_tables():
            table.to_csv(path, **writing)
            pandas_time = measure_best_time(partial(pd.read_csv, path))
            fsfir_time = measure_best_time(partial(read_curves, path, **reading))
            times = f"{pandas_time:.2f} s | {fsfir_time:.2f} s"
            print(f"| {title} | {times} | {fsfir_time / pandas_time:.1f} |", flush=True)


if __name__ == "__main__":
    main()
