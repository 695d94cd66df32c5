import pickle
import weakref

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import SAMPLE, R, Z, assert_close
from scipy.integrate import simpson
from scipy.linalg import eigh
from skfda import FDataBasis, FDataGrid
from skfda.misc import inner_product_matrix
from skfda.misc.hat_matrix import NadarayaWatsonHatMatrix
from skfda.misc.operators import LinearDifferentialOperator
from skfda.misc.regularization import L2Regularization
from skfda.preprocessing.dim_reduction import FPCA
from skfda.preprocessing.smoothing import BasisSmoother, KernelSmoother
from skfda.representation.basis import BSplineBasis
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fsfir
from fsfir import FSFIR, RegularizedFSIR, TruncatedFSIR, subspace_distance
from fsfir.curves.fpca import BlockFPCA
from fsfir.datasets import make_model

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
REDUCERS = [FSFIR, TruncatedFSIR, RegularizedFSIR]
MODEL = make_model("M3", 400, n_points=40, noise_variance=0.01)


def get_direction_columns(fit):
    return fit.directions_.data_matrix[:, :, 0].T


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("reducer", REDUCERS)
def test_scikit_learn_conventions(reducer):
    results = check_estimator(reducer(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_algorithm_1_to_the_letter():
    X = MODEL.data.data_matrix[:, :, 0]
    y = MODEL.target
    centered = X - X.mean(axis=0)
    axes = np.linalg.svd(centered, full_matrices=False)[2][:5]
    truncated = centered @ axes.T @ axes
    leading = np.linalg.eigh(naive.mddm(truncated, y))[1][:, -2:]
    expected = np.linalg.pinv(truncated.T @ truncated, 1e-10) @ leading
    fit = FSFIR(2, truncation=5, whiten=False, response_transform=None).fit(X, y)
    assert subspace_distance(get_direction_columns(fit), expected) < 1e-8


def test_given_truncation_is_a_generalized_eigenproblem_on_the_transformed_response():
    y = SAMPLE[["y1", "y2"]].to_numpy()
    lower, median, upper = np.quantile(y, [0.25, 0.5, 0.75], axis=0, method="averaged_inverted_cdf")
    matrix = naive.mddm(Z, np.arcsinh((y - median) / (2 * (upper - lower))))
    values, vectors = eigh(matrix, np.cov(Z.T, bias=True))
    fit = FSFIR(2, truncation=4).fit(Z, y)
    assert_close(fit.eigenvalues_, values[::-1])
    assert subspace_distance(get_direction_columns(fit), vectors[:, -2:]) < 1e-9


def test_sliced_inverse_regression_matches_r():
    fit = TruncatedFSIR(2, truncation=4, n_slices=6).fit(Z, SAMPLE["y1"])
    assert_close(fit.eigenvalues_, R["sir_eigenvalues"])
    assert_close(np.abs(get_direction_columns(fit).T / 2), np.abs(R["sir_directions"]))
    tests = fit.dimension_tests(3)
    assert_close(tests["statistic"], R["sir_dimension_test_statistics"])
    assert tests["df"].tolist() == R["sir_dimension_test_df"]


def test_the_ridge_is_added_to_the_covariance():
    means = (Z - Z.mean(axis=0))[np.argsort(SAMPLE["y1"])].reshape(6, 10, 4).mean(axis=1)
    vectors = eigh(means.T @ means, np.cov(Z.T, bias=True) / 4 + 0.3 * np.eye(4))[1]
    fit = RegularizedFSIR(1, ridge=0.3, n_slices=6).fit(Z, SAMPLE["y1"])
    assert subspace_distance(get_direction_columns(fit), vectors[:, -1]) < 1e-9


@pytest.mark.parametrize("reducer", REDUCERS[1:])
def test_sliced_estimators_point_a_vector_response_to_fsfir(reducer):
    with pytest.raises(ValueError, match="FSFIR accepts vector"):
        reducer().fit(Z, SAMPLE[["y1", "y2"]])


@settings(max_examples=15)
@given(st.sampled_from(REDUCERS), st.integers(0, 999), st.integers(-8, 8), st.integers(-8, 8))
def test_order_units_and_offsets_change_nothing(reducer, seed, x_power, y_power):
    rng = np.random.default_rng(seed)
    name = "vector" if reducer is FSFIR and seed % 2 else "ratio"
    model = make_model(name, 200, n_points=30, random_state=seed)
    values = model.data.data_matrix
    y = model.target.round(1)
    grid = rng.random(30).cumsum()
    order = rng.permutation(200)
    units = 10.0**y_power * rng.uniform(1, 9, y.shape[1:])
    rescaled = FDataGrid((values[order] + 1e6) * 10.0**x_power, 50 * grid + 3)
    first = reducer().fit(FDataGrid(values, grid), y)
    second = reducer().fit(rescaled, (y[order] + 1e6) * units)
    assert subspace_distance(get_direction_columns(first), get_direction_columns(second)) < 1e-6


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize("name", ["ratio", "classes", "vector"])
def test_integer_weights_are_repeated_rows(reducer, name):
    X, y = make_model(name, 150, n_points=30, return_X_y=True)
    X = X.data_matrix[:, :, 0]
    y = y[:, 0] if y.ndim == 2 and reducer is not FSFIR else y
    counts = np.random.default_rng(0).integers(0, 4, 150)
    repeated = reducer().fit(X.repeat(counts, axis=0), y.repeat(counts, axis=0))
    assert_close(reducer().fit(X, y, counts).transform(X), repeated.transform(X), 1e-8)


def test_indices_are_inner_products_with_unit_directions():
    X = MODEL.data.to_basis(BSplineBasis((0, 1), 10))
    fit = FSFIR(2, truncation=5).fit(X, MODEL.target)
    assert isinstance(fit.directions_, FDataBasis)
    assert_close(np.diag(inner_product_matrix(fit.directions_)), [1, 1], 1e-8)
    assert_close(fit.transform(X), inner_product_matrix(X - fit.mean_, fit.directions_), 1e-8)
    assert np.corrcoef(fit.transform(X)[:, 0], MODEL.target)[0, 1] > 0.8
    assert isinstance(fit.fpca_, FPCA)
    assert fit.fpca_.transform(X).shape == (400, 5)


@pytest.mark.parametrize(
    "options",
    [
        {"smoother": BasisSmoother(BSplineBasis((0, 1), 10))},
        {"smoother": BasisSmoother(BSplineBasis((0, 1), 10), return_basis=True)},
        {"smoother": KernelSmoother(NadarayaWatsonHatMatrix(bandwidth=0.02))},
        {"fpca": FPCA(5)},
        {
            "fpca": FPCA(
                5,
                regularization=L2Regularization(
                    LinearDifferentialOperator(2), regularization_parameter=1e-6
                ),
            )
        },
    ],
)
def test_scikit_fdas_smoothers_and_fpca(options):
    fit = FSFIR(**options).fit(MODEL.data, MODEL.target)
    assert subspace_distance(fit.directions_, MODEL.directions) < 0.2
    assert np.corrcoef(fit.transform(MODEL.data)[:, 0], MODEL.indices[:, 0])[0, 1] > 0.98
    assert not any(hasattr(option, "components_") for option in options.values())


def test_pipelines_searches_and_pickles_take_fdata():
    pipeline = make_pipeline(FSFIR(1), LinearRegression())
    search = GridSearchCV(pipeline, {"fsfir__truncation": [1, 3]}, cv=3, error_score="raise")
    search.fit(MODEL.data, MODEL.target)
    assert search.best_params_ == {"fsfir__truncation": 3}
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    assert_close(restored.predict(MODEL.data), search.predict(MODEL.data))
    assert str(restored[0].summary()) == str(
        clone(restored).fit(MODEL.data, MODEL.target)[0].summary()
    )


@pytest.mark.parametrize("n", [700, 800, 21_000])
def test_fit_keeps_no_reference_to_the_curves(n):
    X, y = make_model("M3", n, n_points=128, return_X_y=True)
    X = X.data_matrix[:, :, 0].copy()
    fit = FSFIR(1, truncation=3).fit(X, y)
    before = fit.check().to_frame()
    reference = weakref.ref(X)
    X *= 2
    y[:] = 0
    assert fit.check().to_frame().equals(before)
    assert len(pickle.dumps(fit)) < X.nbytes * 0.55 + 300_000
    del X
    assert reference() is None


@pytest.mark.parametrize(
    ("X", "fpca_class"),
    [
        (MODEL.data, FPCA),
        (MODEL.data.to_basis(BSplineBasis((0, 1), 10)), FPCA),
        (make_model("M3", 400, n_points=130).data, BlockFPCA),
    ],
    ids=["grid", "basis", "wide grid"],
)
def test_fpca_attribute_is_the_object_that_computed_the_scores(X, fpca_class, monkeypatch):
    fitted = []
    fit = fpca_class.fit
    monkeypatch.setattr(fpca_class, "fit", lambda f, *a, **k: fitted.append(f) or fit(f, *a, **k))
    reducer = FSFIR().fit(X, MODEL.target)
    assert [(type(fpca), fpca) for fpca in fitted] == [(fpca_class, reducer.fpca_)]
    scores = reducer.reduction_.scores.values[:, : reducer.truncation_]
    assert_close(reducer.fpca_.transform(X), scores, 1e-8)


def test_given_fpca_does_not_change_the_global_random_state(monkeypatch):
    X, y = make_model("M3", 600, n_points=200, return_X_y=True)  # large enough to be randomized
    monkeypatch.delattr(np.random, "seed")
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first, second = (FSFIR(fpca=FPCA(5)).fit_transform(X, y) for _ in range(2))
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("reducer", REDUCERS)
def test_ten_curves_are_enough(reducer):
    fit = reducer().fit(MODEL.data[:10], MODEL.target[:10])
    assert np.isfinite(fit.transform(MODEL.data)).all()
    assert len(fit.check().to_frame()) == 4
    assert np.isfinite(fit.confidence_bands(n_resamples=39).upper.data_matrix).all()


def test_default_is_robust_to_an_outlying_response():
    y = np.r_[-9999, MODEL.target[1:]]
    assert subspace_distance(FSFIR().fit(MODEL.data, y).directions_, MODEL.directions) < 0.15


def test_mddo_is_the_double_sum():
    X, y = fsfir.datasets.load_bike_sharing(return_X_y=True)
    operator = fsfir.mddo(X, y)
    kernel = naive.mddm(X.data_matrix[:, :, 0], y)
    assert_close(operator.kernel.data_matrix[0, :, :, 0], kernel)
    assert operator.trace == pytest.approx(simpson(np.diag(kernel)))
    first = operator.eigenfunctions.data_matrix[0, :, 0]
    assert_close(simpson(kernel * first), operator.eigenvalues[0] * first)


@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 3))
def test_subspace_distance_is_the_norm_of_the_projectors_difference(seed, j, k):
    a, b = np.split(np.random.default_rng(seed).normal(size=(6, j + k)), [j], axis=1)
    expected = np.linalg.norm(a @ np.linalg.pinv(a) - b @ np.linalg.pinv(b), 2)
    assert subspace_distance(a, b) == pytest.approx(expected)
