"""The predictors use the reducers' own fit."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from skfda import FDataGrid

from fsfir import FSFIR, FourierSDR, SDRRegressor, subspace_distance
from fsfir.core.method import Solution
from fsfir.datasets import make_model
from fsfir.estimators.base import Reducer

MODEL = make_model("M1", 600, n_points=32)
X, Y = MODEL.data, MODEL.target


class LeastSquares(Reducer):
    """The example in docs/architecture.md."""

    def solve(self, scores, settings, start=None):
        y = scores.response.values[:, :1]
        slopes = scores.values.T @ (y * scores.row_weights[:, None]) / scores.variances[:, None]
        return [Solution(slopes[: s.truncation], np.ones(1)) for s in settings]

    def most_directions(self, scores):
        return 1


def test_a_new_method_needs_only_solve():
    fit = LeastSquares().fit(X, Y)
    assert subspace_distance(fit.directions_, MODEL.directions) < 0.35
    assert "Truncation m" in str(fit.summary())
    assert fit.check().to_frame().loc["stability", "passed"]
    model = SDRRegressor(LeastSquares()).fit(X[:300], Y[:300])
    assert model.score(X[300:], Y[300:]) > 0.5
    assert isinstance(model.reducer_, LeastSquares)


def test_reducer_has_the_indices_that_predict():
    data, rng = make_model("ratio", 300, n_points=32), np.random.default_rng(0)
    age = pd.DataFrame({"age": data.indices[:, 0] + rng.normal(size=300)})
    model = SDRRegressor(FourierSDR(2, truncation=8), "gp").fit(
        data.data, data.target + age["age"], covariates=age
    )
    # A change of curve that leaves the reducer's indices alone leaves the predictions alone.
    axes = np.linalg.qr(model.reducer_.directions_.data_matrix[..., 0].T)[0]
    change = rng.normal(size=(300, 32)) @ (np.eye(32) - axes @ axes.T)
    moved = data.data.copy(data_matrix=data.data.data_matrix + change[..., None])
    np.testing.assert_allclose(model.predict(moved, age), model.predict(data.data, age), atol=1e-6)


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
def test_reducer_records_the_selection_rule_and_the_groups():
    rng, subject = np.random.default_rng(1), np.arange(100).repeat(2)
    noise = SDRRegressor(FSFIR(), "linear").fit(X[:200], rng.normal(size=200)).reducer_
    assert not noise.dependence_found_
    assert "given" not in str(noise.summary())
    grouped = SDRRegressor(FSFIR(), "linear").fit(X[:200], Y[:200], groups=subject).reducer_
    assert grouped.dimension_tests().equals(grouped.dimension_tests(groups=subject))
    assert grouped.reduction_.scores.sampling_design.n_clusters == 100


def test_the_plotted_index_is_the_reducers():
    grid = np.linspace(0, 1, 10)
    y = FDataGrid(np.outer(Y, 4 * grid - 1), grid)  # it falls at first, and rises on the whole
    model = SDRRegressor(FSFIR(1, truncation=4), "linear").fit(X, y)
    ax = next(ax for ax in model.plot(fig=Figure()).axes if ax.get_xlabel() == "index 1")
    np.testing.assert_allclose(
        ax.collections[0].get_offsets()[:, 0], model.reducer_.transform(X)[:, 0]
    )
