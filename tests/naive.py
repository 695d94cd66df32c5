"""Direct reference implementations of the formulas, and R's reference values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

DATA = Path(__file__).parent / "data"
SAMPLE = pd.read_csv(DATA / "sample.csv")
Z = SAMPLE[["z1", "z2", "z3", "z4"]].to_numpy()
R = json.loads((DATA / "expected.json").read_text())


def distances(y):
    y = np.asarray(y, dtype=float).reshape(len(y), -1)
    return cdist(y, y)


def mddm(scores, y):
    centered = scores - scores.mean(axis=0)
    return -centered.T @ distances(y) @ centered / len(scores) ** 2


def u_center(matrix):
    n = len(matrix)
    sums = matrix.sum(axis=0)
    centered = matrix - (sums + sums[:, None]) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))
    return centered - np.diag(np.diag(centered))


def assert_close(actual, expected, tolerance=1e-10):
    """Within `tolerance` of the largest expected value."""
    atol = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)
