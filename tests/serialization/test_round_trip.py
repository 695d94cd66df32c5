"""A loaded model equals the saved one."""

from dataclasses import fields, is_dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from skfda import FDataGrid, FDataIrregular
from skfda.misc.hat_matrix import LocalLinearRegressionHatMatrix, NadarayaWatsonHatMatrix
from skfda.misc.kernels import epanechnikov
from skfda.misc.operators import LinearDifferentialOperator
from skfda.misc.regularization import L2Regularization
from skfda.preprocessing.dim_reduction import FPCA
from skfda.preprocessing.smoothing import BasisSmoother, KernelSmoother
from skfda.preprocessing.smoothing.validation import SmoothingParameterSearch
from skfda.representation.basis import BSplineBasis, CustomBasis, FourierBasis, MonomialBasis
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import fsfir
from fsfir import FSAVE, FSFIR, SDRClassifier, SDRRegressor
from fsfir.estimators.formula import fit_formula
from fsfir.serialization.schemas import SCHEMAS

X, y = fsfir.datasets.make_model("M1", 60, n_points=16, noise_variance=0.01, return_X_y=True)
VALUES = X.data_matrix[..., 0]
POINTS = X.grid_points[0]
RNG = np.random.default_rng(0)
INCOMPLETE = np.where(RNG.random(VALUES.shape) < 0.1, np.nan, VALUES)
COVARIATES = pd.DataFrame({"age": RNG.normal(size=60), "site": RNG.choice(list("abc"), 60)})
CLASSES = np.where(y > 0, "high", "low")
VISITS = FDataIrregular(
    np.arange(0, 480, 8), np.sort(RNG.random((60, 8))).ravel(), VALUES[:, ::2].ravel()
)
CURVES = {
    "array": VALUES.astype("float32"),
    "named columns": pd.DataFrame(VALUES, columns=list("abcdefghijklmnop")),
    "descending grid": pd.DataFrame(VALUES, columns=900 - np.arange(16)),
    "missing values": INCOMPLETE,
    "visits": VISITS,
    "B-splines": X.to_basis(BSplineBasis(X.domain_range, 7)),
    "Fourier": X.to_basis(FourierBasis(X.domain_range, 5)),
    "monomials": X.to_basis(MonomialBasis(domain_range=X.domain_range, n_basis=4)),
    "given basis": X.to_basis(CustomBasis(fdata=X[:4])),
    "dict": {"nir": X, 2: FDataGrid(INCOMPLETE[:, :6] ** 2, POINTS[:6])},
    "dict of one": {"nir": X},
    "list of one": [X],
    "vector": FDataGrid(np.dstack([VALUES, VALUES**2]), POINTS),
}


@pytest.fixture
def round_trip(tmp_path):
    def round_trip(model):
        fsfir.save(model, tmp_path / "first.fsfir")
        loaded = fsfir.load(tmp_path / "first.fsfir")
        assert type(loaded) is type(model)
        assert vars(loaded).keys() == vars(model).keys()
        fsfir.save(loaded, tmp_path / "second.fsfir")
        return fsfir.load(tmp_path / "second.fsfir")

    return round_trip


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


def list_parts(functions):
    if isinstance(functions, dict):
        return functions.values()
    return functions if isinstance(functions, list) else [functions]


def get_plotted_coordinates(figure):
    lines = [line.get_xydata().ravel() for ax in figure.axes for line in ax.lines]
    markers = [item.get_offsets().ravel() for ax in figure.axes for item in ax.collections]
    return np.concatenate(lines + markers)


@pytest.mark.parametrize(
    "reducer",
    [
        FSFIR(),
        fsfir.TruncatedFSIR(truncation="cv"),
        fsfir.RegularizedFSIR(1),
        FSAVE(1, truncation=3),
        fsfir.FourierSDR(1, truncation=3, n_units=2),
    ],
    ids=lambda reducer: type(reducer).__name__,
)
def test_reducers(round_trip, reducer):
    loaded = round_trip(reducer.fit(X, y, 1 + np.arange(60) % 3, COVARIATES, np.arange(60) // 2))
    assert loaded.get_params() == reducer.get_params()
    assert_array_equal(loaded.transform(X, COVARIATES), reducer.transform(X, COVARIATES))
    assert str(loaded.summary()) == str(reducer.summary())
    assert_frame_equal(loaded.covariate_effects_, reducer.covariate_effects_)


def test_bands_check_and_plot_after_shrinkage_and_an_outlier(round_trip):
    with pytest.warns(fsfir.WildCurveWarning):
        fit = FSFIR().fit(np.vstack([VALUES[:1] - 9999, VALUES[1:]]), y)
    loaded = round_trip(fit)
    assert_close(loaded.confidence_bands().lower_values, fit.confidence_bands().lower_values)
    assert_close(get_plotted_coordinates(loaded.plot()), get_plotted_coordinates(fit.plot()))
    assert str(loaded.check()) == str(fit.check())
    assert "Excluded" in str(loaded.summary())


def test_diagnostic_subsample(round_trip, monkeypatch):
    monkeypatch.setattr("fsfir.preprocessing.projection.MAX_DIAGNOSTIC_ROWS", 40)
    fit = FSFIR(1, truncation=2).fit(X, y)
    assert fit.reduction_.diagnostic_subsample
    assert round_trip(fit).expected_error_ == pytest.approx(fit.expected_error_)


@pytest.mark.parametrize("form", CURVES)
def test_kinds_of_curves(round_trip, form):
    curves = CURVES[form]
    fit = FSFIR(1, truncation=3).fit(curves, y)
    loaded = round_trip(fit)
    assert_close(loaded.transform(curves), fit.transform(curves))
    pairs = zip(list_parts(loaded.directions_), list_parts(fit.directions_), strict=True)
    assert all(actual.equals(expected) for actual, expected in pairs)
    if form not in (
        "missing values",
        "visits",
        "dict",
        "array",
        "named columns",
        "descending grid",
    ):
        assert_close(loaded.fpca_.transform(curves), fit.fpca_.transform(curves))


@pytest.mark.parametrize(
    "smoother",
    [
        "auto",
        KernelSmoother(LocalLinearRegressionHatMatrix(bandwidth=0.3, kernel=epanechnikov)),
        BasisSmoother(
            BSplineBasis(X.domain_range, 8),
            regularization=L2Regularization(LinearDifferentialOperator(2)),
            smoothing_parameter=1e-5,
            return_basis=True,
        ),
        SmoothingParameterSearch(
            KernelSmoother(NadarayaWatsonHatMatrix()),
            [0.05, 0.1],
            param_name="kernel_estimator__bandwidth",
        ),
    ],
    ids=["auto", "kernel", "basis", "search"],
)
def test_smoothers(round_trip, smoother):
    fit = FSFIR(1, truncation=3, smoother=smoother).fit(X, y)
    loaded = round_trip(fit)
    assert_close(loaded.transform(X), fit.transform(X))
    assert_close(loaded.smoother_.transform(X)(POINTS), fit.smoother_.transform(X)(POINTS))
    assert_close(loaded.fit(X, y).transform(X), fit.transform(X))


def test_penalized_fpca(round_trip):
    penalty = L2Regularization(LinearDifferentialOperator(2), regularization_parameter=1e-4)
    fit = FSFIR(1, truncation=3, fpca=FPCA(4, regularization=penalty)).fit(X, y)
    loaded = round_trip(fit)
    assert_close(loaded.fpca_.transform(X), fit.fpca_.transform(X))
    assert_close(loaded.fpca_.components_.data_matrix, fit.fpca_.components_.data_matrix)
    assert_close(loaded.mean_.data_matrix, fit.mean_.data_matrix)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([f"é{k}" for k in range(60)], name="id"),
        pd.date_range("2020-03-01", periods=60, tz="Europe/Paris"),
        pd.date_range("2020-03-01", periods=60, tz="UTC"),
        pd.date_range("2020-03-01T00:00+05:30", periods=60),
        pd.Index(pd.date_range("2020-03-01", periods=60).date),
        pd.Index([timedelta(days=k) for k in range(60)], object),
        pd.period_range("2020-03", periods=60, freq="M"),
        pd.MultiIndex.from_product([["a", "b"], range(30)], names=["site", "visit"]),
    ],
    ids=["text", "times", "UTC", "offset", "dates", "durations", "periods", "levels"],
)
def test_labels(round_trip, labels):
    classes = pd.Series(pd.cut(y, 2), labels)
    fit = FSFIR(1, truncation=3).fit(pd.DataFrame(VALUES, labels), classes).reduction_
    loaded = round_trip(FSFIR()._set_fitted_attributes(fit)).reduction_
    assert loaded.alignment.labels.equals(labels)
    assert (loaded.alignment.labels.dtype, loaded.alignment.labels.names) == (
        labels.dtype,
        labels.names,
    )
    assert_array_equal(loaded.scores.response.classes, fit.scores.response.classes)


@pytest.mark.parametrize(
    ("model", "curves", "response", "covariates"),
    [
        (SDRRegressor(cv=KFold(3)), INCOMPLETE, np.sin(2 * y), None),
        (SDRRegressor(FSFIR(1, truncation=3), "spline"), CURVES["dict"], np.c_[y, y**2], None),
        (SDRRegressor(fsfir.FourierSDR(1, truncation=3, n_units=2), cv=2), X, y, None),
        (SDRRegressor(FSFIR(1, truncation=3), "gp"), X, X * X, COVARIATES),
    ],
    ids=["automatic", "columns", "network", "curve"],
)
def test_regressors(round_trip, model, curves, response, covariates):
    loaded = round_trip(model.fit(curves, response, covariates=covariates))
    new = {"X": curves, "covariates": covariates}
    assert_close(loaded.predict_interval(**new), model.predict_interval(**new))
    assert_frame_equal(loaded.novelty(**new), model.novelty(**new))
    assert str(loaded.summary()) == str(model.summary())
    assert_close(loaded.reducer_.transform(**new), model.reducer_.transform(**new))


def test_a_classifier_in_a_pipeline(round_trip):
    preparation = fsfir.SpectralPreparation(domain=(0.1, 1), window=5)
    pipeline = make_pipeline(preparation, SDRClassifier(cv=3)).fit(X, CLASSES)
    loaded = round_trip(pipeline)
    assert_close(loaded.predict_proba(X), pipeline.predict_proba(X))
    assert_array_equal(loaded.predict(X), pipeline.predict(X), strict=True)
    assert_close(
        get_plotted_coordinates(loaded[-1].plot()), get_plotted_coordinates(pipeline[-1].plot())
    )


@pytest.mark.parametrize("seed", [np.random.default_rng(0), np.random.SeedSequence(0)])
def test_feature_names_and_pandas_output(round_trip, seed):
    frame = CURVES["named columns"]
    fit = FSFIR(1, truncation=3, random_state=seed).set_output(transform="pandas").fit(frame, y)
    loaded = round_trip(fit)
    assert_frame_equal(loaded.transform(frame), fit.transform(frame))
    with pytest.raises(ValueError, match="feature names"):
        loaded.transform(frame.iloc[:, ::-1])


class CustomReducer(FSFIR):
    pass


def triangular_kernel(u):
    return np.maximum(1 - np.abs(u), 0)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (SDRRegressor(FSFIR(1, truncation=2), Ridge()), "Ridge"),
        (make_pipeline(FSFIR(1, truncation=2), Ridge()), "Ridge"),
        (CustomReducer(1, truncation=2), "CustomReducer"),
        (
            FSFIR(
                smoother=KernelSmoother(
                    NadarayaWatsonHatMatrix(bandwidth=0.2, kernel=triangular_kernel)
                )
            ),
            "triangular_kernel",
        ),
    ],
)
def test_custom_code_is_rejected_by_name(tmp_path, model, name):
    with pytest.raises(TypeError, match=f"^{name} .* cannot be saved"):
        fsfir.save(model.fit(X, y), tmp_path / "new" / "model.fsfir")
    assert not list(tmp_path.iterdir())


def test_unsupported_labels_and_containers(tmp_path):
    fit = FSFIR(1, truncation=2).fit(pd.DataFrame(VALUES, [Path(f"{k}") for k in range(60)]), y)
    with pytest.raises(TypeError, match=r"Path .*labels that are text, numbers or dates"):
        fsfir.save(fit, tmp_path / "model.fsfir")
    with pytest.raises(TypeError, match="one fitted estimator, not a dict"):
        fsfir.save({"fat": fit}, tmp_path / "model.fsfir")


def test_failed_save_leaves_existing_files_intact(tmp_path, monkeypatch):
    path = tmp_path / "model.fsfir"
    data = tmp_path / "data.csv"
    fit = FSFIR(1, truncation=2).fit(X, y)
    fsfir.save(fit, path)
    before = path.read_bytes()
    data.write_text("mine")
    with pytest.raises(FileExistsError, match="not an fsfir model"):
        fsfir.save(fit, data)
    with pytest.raises(NotFittedError):
        fsfir.save(FSFIR(), path)

    def raise_disk_full(_):
        raise OSError("No space left")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fsfir.save(fit.fit(X, -y), path)
    assert {file.read_bytes() for file in tmp_path.iterdir()} == {before, b"mine"}


def test_schemas_cover_every_dataclass_field():
    """A new field with a default would otherwise be silently dropped."""
    stored_otherwise = {
        "FeatureSpecification": {"kind"},
        "SurfaceSpace": {
            "points",
            "domain",
            "period",
            "pooled",
            "has_default_grid",
            "column_order",
        },
        "Reduction": {"diagnostic_subsample", "observations"},
        "Solution": {"link"},
    }
    for kind in (schema for schema in SCHEMAS if is_dataclass(schema.python_type)):
        unstored = {f.name for f in fields(kind.python_type) if f.init} - {
            name for _, name, _ in kind
        }
        assert unstored == stored_otherwise.get(kind.python_type.__name__, set()), kind.name


@pytest.mark.parametrize(
    "model",
    [FSFIR(1, truncation=3), SDRRegressor(FSFIR(1, truncation=3), cv=2)],
    ids=["reducer", "predictor"],
)
def test_metadata_routing_requests(round_trip, model):
    weights = 1 + np.arange(60) % 3
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight="case_weight", groups=False, covariates=True)
        pipeline = make_pipeline(model).fit(X, y, case_weight=weights)
    loaded = round_trip(pipeline)
    assert str(loaded[0].get_metadata_routing()) == str(model.get_metadata_routing())
    with config_context(enable_metadata_routing=True):
        loaded.fit(X, y, case_weight=weights)
    assert str(loaded[0].summary()) == str(model.summary())


def test_formula_fit(round_trip):
    data = COVARIATES.assign(y=y, curve=pd.Series(X))
    fit = fit_formula("y ~ curve + np.exp(age) + C(site)", data, FSFIR(1, truncation=3))
    loaded = round_trip(fit)
    assert loaded.formula_.text == fit.formula_.text
    assert_close(loaded.transform(X, COVARIATES), fit.transform(X, COVARIATES))
