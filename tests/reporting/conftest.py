"""One simulated study with a response of every kind. Each fit is made once, on first use."""

import warnings
from functools import cache
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.signal import lfilter
from scipy.special import expit
from skfda import FDataGrid

import fsfir

ROW_COUNT = 240


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="package")
def study():
    rng = np.random.default_rng(0)
    hours = np.arange(24.0)
    values = gaussian_filter1d(rng.normal(size=(ROW_COUNT, 24)), 1.5, mode="wrap")
    index = values @ np.exp(-(np.minimum(hours, 24 - hours) ** 2) / 8)
    index /= index.std()
    second_index = values[:, 10:15].sum(axis=1) / values[:, 10:15].sum(axis=1).std()
    noise = rng.normal(size=ROW_COUNT)
    age = rng.uniform(30, 70, ROW_COUNT)
    covariates = pd.DataFrame({"age": age, "site": rng.choice(list("abc"), ROW_COUNT)})
    predictor = index + (age - 50) / 20
    y = index + noise / 2
    adjusted = {"covariates": covariates}
    groups = np.arange(ROW_COUNT) // 4
    times = rng.exponential(np.exp(-predictor))
    censoring_times = rng.exponential(2, ROW_COUNT)
    exposures = rng.uniform(1, 3, ROW_COUNT)
    counts = rng.poisson(exposures * np.exp(1 + predictor / 2) * rng.gamma(2, 0.5, ROW_COUNT))
    images = gaussian_filter(rng.normal(size=(ROW_COUNT, 10, 12)), (0, 1, 1))
    image_index = images[:, 1:4, 7:11].sum(axis=(1, 2))
    last_hours = np.clip(16 + 3 * y + rng.normal(size=ROW_COUNT), 6, 23)
    channels = {f"channel{k}": rng.normal(size=(ROW_COUNT, 8)) for k in range(7)}
    X = FDataGrid(values, hours, argument_names=["hour"])
    arguments_by_name = {
        "numeric": (X, y, {}),
        "periodic": (X, y, {}),
        "noise": (X, noise, {}),
        "covariates": (X, predictor + noise / 2, adjusted),
        "nonlinear": (X, y + 2 * np.sin(age / 5), adjusted),
        "heavy tails": (X, index + rng.standard_t(3, ROW_COUNT) / 3, {}),
        "spread": (X, index + np.exp(index / 2) * noise / 2, {}),
        "two directions": (X, index + second_index**2 + noise / 4, {}),
        "vector": (X, pd.DataFrame({"signal": y, "other": noise[::-1]}), {}),
        "curve": (X, FDataGrid(np.outer(y, hours / 24) + values[::-1] / 2, hours), {}),
        "binomial": (X, rng.random(ROW_COUNT) < expit(2 * predictor), adjusted),
        "multinomial": (X, np.array(list("cab"))[np.digitize(y, [-0.5, 0.5])], adjusted),
        "ordinal": (
            X,
            pd.cut(2 * index + rng.logistic(size=ROW_COUNT), 4, labels=list("wxyz")),
            {},
        ),
        "poisson": (X, counts, adjusted | {"offset": np.log(exposures)}),
        "cox": (
            X,
            fsfir.make_survival_response(
                np.minimum(times, censoring_times), times < censoring_times
            ),
            adjusted,
        ),
        "groups": (X, y + rng.normal(size=ROW_COUNT)[groups] / 2, {"groups": groups}),
        "series": (X, index + lfilter([0.4], [1, -0.7], noise), {}),
        "replicates": (
            values[groups] + rng.normal(size=values.shape) / 50,
            y[groups],
            {"groups": groups},
        ),
        "drop-out": (np.where(hours > last_hours[:, None], np.nan, values), y, {}),
        "surface": (
            FDataGrid(images, (np.arange(10), np.arange(12)), argument_names=["row", "column"]),
            image_index / image_index.std() + noise / 3,
            {},
        ),
        "channels": (channels | {"signal": values}, y, {}),
    }
    parameters_by_name = {
        "periodic": {"period": 24},
        "poisson": {"family": "poisson"},
        "series": {"sampling": "serial"},
    }

    @cache
    def get_fit(name):
        curves, response, keywords = arguments_by_name[name]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fsfir.NoDependenceWarning)
            reducer = fsfir.FSFIR(**parameters_by_name.get(name, {}))
            return reducer.fit(curves, response, **keywords)

    return SimpleNamespace(
        X=X, y=y, index=index, covariates=covariates, arguments=arguments_by_name, get_fit=get_fit
    )
