"""CPU time to fit and apply the coding of plain covariates.

Run ``python benchmarks/covariate_coding.py``.
"""

import time
import timeit
from functools import partial

import numpy as np
import pandas as pd

from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.covariates import code_covariates

rng = np.random.default_rng(0)
FRAMES = {
    "2 numbers and a factor, n = 300": pd.DataFrame(
        {"age": rng.random(300), "dose": rng.random(300), "site": rng.choice(list("abc"), 300)}
    ),
    "500 levels, n = 5,000": pd.DataFrame({"site": rng.integers(500, size=5000).astype(str)}),
    "200 numbers, n = 5,000": pd.DataFrame(rng.random((5000, 200))),
}

for description, frame in FRAMES.items():
    run_coding = partial(code_covariates, frame, RowAlignment(len(frame), None), None)
    seconds = min(timeit.repeat(run_coding, timer=time.process_time, number=1, repeat=7))
    print(f"{description}: {1000 * seconds:.1f} ms")
