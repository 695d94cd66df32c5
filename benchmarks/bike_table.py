"""Table 1 of Tian, Yu and Chen: held-out MSE on the bike data, for each m and d.

Algorithm 1, then a Gaussian process, on 100 random splits into 90 and 12 Saturdays. Prints a
Markdown table of our mean (standard error), with the paper's mean in brackets.

    python benchmarks/bike_table.py
"""

import numpy as np
from sklearn.model_selection import ShuffleSplit

from fsfir import FSFIR, SDRRegressor
from fsfir.datasets import load_bike_sharing

TRUNCATIONS = (1, 3, 5, 7, 9, 11, 13)
PUBLISHED_ERRORS = {
    1: (0.230, 0.259, 0.265, 0.247, 0.280, 0.319, 0.320),
    2: (None, 0.356, 0.276, 0.372, 0.334, 0.396, 0.329),
    3: (None, 0.358, 0.461, 0.370, 0.420, 0.625, 0.396),
    4: (None, None, 0.699, 0.473, 0.726, 0.831, 0.460),
    5: (None, None, 1.052, 0.876, 1.131, 0.883, 0.936),
}


def compute_cell(X, y, m, d, published):
    if published is None:
        return ""
    reducer = FSFIR(d, truncation=m, whiten=False, response_transform=None)
    model = SDRRegressor(reducer, "gp", cv=2)  # one candidate, so the folds choose nothing
    errors = [
        np.mean((model.fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2)
        for train, test in ShuffleSplit(100, test_size=12, random_state=500).split(y)
    ]
    return f"{np.mean(errors):.3f} ({np.std(errors, ddof=1) / 10:.3f}) [{published:.3f}]"


if __name__ == "__main__":
    X, y = load_bike_sharing(return_X_y=True)
    print("| d |", " | ".join(f"m = {m}" for m in TRUNCATIONS), "|")
    print("| --- " * (len(TRUNCATIONS) + 1) + "|")
    for d, row in PUBLISHED_ERRORS.items():
        pairs = zip(TRUNCATIONS, row, strict=True)
        cells = [compute_cell(X, np.asarray(y), m, d, published) for m, published in pairs]
        print(f"| {d} |", " | ".join(cells), "|", flush=True)
