"""Directions, bands and regions against a known truth."""

import numpy as np
import pytest
from naive import assert_close
from skfda import FDataGrid
from skfda.misc import inner_product_matrix
from skfda.representation.basis import FourierBasis

import fsfir
from fsfir import FSFIR, subspace_distance
from fsfir.datasets import load_bike_sharing, load_tecator, make_model

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
DAYS = load_bike_sharing(weekdays="all", curves="humidity").data[::2]
SPECTRA = load_tecator().data


def is_covered(fit, truth):
    bands = fit.confidence_bands()
    values = truth.data_matrix
    values = values * np.sign(np.sum(values * (bands.lower + bands.upper).data_matrix))
    return ((bands.lower.data_matrix <= values) & (values <= bands.upper.data_matrix)).all()


def compute_error(fit, model):
    return subspace_distance(fit.directions_, model.directions)


@pytest.fixture(scope="module")
def real_curve_fits():
    """Pairs of a fit and its model, for directions simulated in real curves."""
    pairs = []
    for seed, shape in enumerate(["wave", "ramp", "bump", "box", "step"] * 4):
        curves, link = (DAYS, np.tanh) if seed % 2 else (SPECTRA, None)
        model = make_model(shape, curves=curves, link=link, noise_variance=0.02, random_state=seed)
        pairs.append((FSFIR(1).fit(model.data, model.target), model))
    return pairs


def test_error_is_below_that_of_the_best_truncation(real_curve_fits):
    errors = np.zeros(2)
    for fit, model in real_curve_fits[:10]:
        truncated = (FSFIR(1, truncation=m).fit(model.data, model.target) for m in (2, 3, 5, 8, 12))
        errors += compute_error(fit, model), min(compute_error(other, model) for other in truncated)
    assert errors[0] < 0.85 * errors[1]


def test_bands_cover_directions_in_real_curves(real_curve_fits):
    assert np.mean([is_covered(fit, model.directions) for fit, model in real_curve_fits]) >= 0.85


def test_expected_error_is_calibrated_over_a_mixture_of_data_sets(real_curve_fits):
    """It is an average over the prior, so no single direction or set of curves need match it."""
    pairs = list(real_curve_fits)
    for seed, name in enumerate(["M1", "M2", "M3", "ratio", "symmetric"] * 3):
        model = make_model(name, 500, n_points=40, random_state=seed)
        pairs.append((FSFIR(len(model.directions)).fit(model.data, model.target), model))
    ratios = [compute_error(fit, model) / fit.expected_error_ for fit, model in pairs]
    assert 0.75 < np.mean(ratios) < 1.33


@pytest.mark.parametrize(
    ("name", "max_ratio"), [("M1", 0.8), ("M3", 1.3), ("ratio", 0.6), ("classes", 0.9)]
)
def test_built_in_models_against_plain_inverse_regression(name, max_ratio):
    errors = np.zeros(2)
    for seed in range(3):
        model = make_model(name, 1200, n_points=40, random_state=seed)
        fits = (FSFIR(shrinkage=s).fit(model.data, model.target) for s in ("auto", None))
        errors += [subspace_distance(fit.directions_, model.directions) for fit in fits]
    assert errors[0] < max_ratio * errors[1]


@pytest.mark.parametrize(
    ("reducer", "name"),
    [
        (FSFIR(1, truncation=1), "M1"),
        (fsfir.TruncatedFSIR(), "M1"),
        (fsfir.RegularizedFSIR(), "M1"),
        (fsfir.FSAVE(), "symmetric"),
        (fsfir.FourierSDR(1, truncation=4), "symmetric"),
    ],
    ids=str,
)
def test_every_reducers_bands_are_for_the_true_direction(reducer, name):
    covered_count = 0
    for seed in range(3):
        model = make_model(name, 1000, n_points=40, random_state=seed)
        fit = reducer.fit(model.data, model.target)
        covered_count += is_covered(fit, model.directions)
        error = subspace_distance(fit.directions_, model.directions)
        assert fit.expected_error_ == pytest.approx(error, abs=0.12)
        assert (fit.confidence_bands().to_frame().eval("lower * upper") > 0).any()
    assert covered_count >= 2


def test_expected_error_includes_the_sampling_error_of_the_components():
    models = [make_model("M2", 2000, n_points=64, random_state=seed) for seed in range(12)]
    fits = [FSFIR(2).fit(model.data, model.target) for model in models]
    errors = [
        subspace_distance(f.directions_, m.directions) for f, m in zip(fits, models, strict=True)
    ]
    # M2's directions are exact components, which the prior can only suspect, so it is cautious.
    assert 0.8 < np.mean([fit.expected_error_ for fit in fits]) / np.mean(errors) < 2.2


def test_permuted_response_has_no_region():
    X, y = load_bike_sharing(return_X_y=True)
    false_positive_count = 0
    for seed in range(12):
        fit = FSFIR(1).fit(X, np.random.default_rng(seed).permutation(y))
        false_positive_count += (
            len(fit.regions()) > 0 or (fit.confidence_bands().to_frame()["lower"] > 0).any()
        )
    assert false_positive_count <= 1
    assert not fit.dependence_found_
    assert (fit.confidence_bands().to_frame().eval("lower * upper") <= 0).all()
    assert fit.expected_error_ == 1


def test_regions_and_their_test_find_a_box_and_nothing_outside_it():
    rng = np.random.default_rng(0)
    grid = np.linspace(900, 1000, 51)
    rejection_count = 0
    for _ in range(20):
        values = rng.normal(size=(200, 51)).cumsum(axis=1)
        y = rng.normal(size=200) - values[:, 20:31].mean(axis=1) * 2
        fit = FSFIR(1).fit(FDataGrid(values, grid), y)
        rejection_count += fit.region_test(900, 938).pvalue < 0.05
        assert fit.region_test(940, 960).pvalue < 0.01
    regions = fit.regions()
    assert list(regions) == ["direction", "start", "stop", "sign", "probability"]
    assert set(regions["sign"]) == {-1}
    assert 930 < regions["start"].min() < regions["stop"].max() < 970
    assert rejection_count <= 2
    with pytest.raises(ValueError, match="No point lies"):
        fit.region_test(0.2, 0.4)


def test_r2_is_that_of_new_curves():
    stated = []
    true = []
    for seed in range(10):
        X, y = make_model(
            "M1", 2100, n_points=40, noise_variance=1, random_state=seed, return_X_y=True
        )
        fit = FSFIR(1).fit(X[:100], y[:100])
        stated.append(fit.r2_)
        true.append(np.corrcoef(fit.transform(X[100:])[:, 0], y[100:])[0, 1] ** 2)
    assert np.mean(stated) == pytest.approx(np.mean(true), abs=0.06)


def test_the_forecast_is_the_error_with_more_curves():
    forecasts = []
    errors = []
    for seed in range(4):
        model = make_model("M1", 800, n_points=40, random_state=seed)
        forecasts.append(
            FSFIR().fit(model.data[:200], model.target[:200]).rates().forecast["error"][4]
        )
        errors.append(
            subspace_distance(FSFIR().fit(model.data, model.target).directions_, model.directions)
        )
    assert 0.7 < np.mean(forecasts) / np.mean(errors) < 1.4


@pytest.mark.parametrize(
    "X", [DAYS, DAYS.to_basis(FourierBasis((0, 24), 9))], ids=["grid", "basis"]
)
def test_shrunk_indices_are_inner_products(X):
    fit = FSFIR(2).fit(X, make_model("bump", curves=DAYS).target)
    assert_close(fit.transform(X), inner_product_matrix(X - fit.mean_, fit.directions_), 1e-6)
    assert abs(np.corrcoef(fit.transform(X).T)[0, 1]) < 0.1


@pytest.mark.parametrize(("n", "p", "d"), [(5, 1, 1), (6, 2, 2), (8, 50, 3), (40, 10, 5)])
def test_smallest_samples_and_largest_dimensions(n, p, d):
    X = np.random.default_rng(0).normal(size=(n, p))
    fit = FSFIR(d).fit(X, X[:, 0])
    assert np.linalg.matrix_rank(fit.transform(X)) == d
    assert np.isfinite(fit.confidence_bands().to_frame()).all(axis=None)
    assert 0 <= fit.region_test(0, 0.6).pvalue <= 1
    assert all(map(str, (fit.summary(), fit.check(), fit.rates(), fit.path_)))


def test_outlying_response_is_not_fitted_by_a_spike_in_its_curve():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(600, 40)) * (rng.random((600, 40)) < 0.1)
    X[:, 30] *= 0.02
    y = X[:, :20].sum(axis=1) + 4 * rng.normal(size=600)
    X[7, 30], y[7] = 3, 45
    index = FSFIR(1).fit(X, y).transform(X)[:, 0]
    assert np.corrcoef(index, X[:, :20].sum(axis=1))[0, 1] > 0.8


def test_link_that_is_flat_for_most_rows_does_not_overstate_the_information():
    errors = np.zeros(2)
    for seed in range(24):
        model = make_model("M2", 500, n_points=40, random_state=seed)
        fits = (FSFIR(2, shrinkage=s).fit(model.data, model.target) for s in ("auto", None))
        errors += [compute_error(fit, model) for fit in fits]
    assert errors[0] < 1.5 * errors[1]


def test_region_test_keeps_its_size_with_a_point_mass_at_the_minimum():
    rejection_count = 0
    for seed in range(30):
        model = make_model("step", curves=DAYS, random_state=seed)
        clipped = np.maximum(model.target, np.quantile(model.target, 0.85))
        rejection_count += FSFIR(1).fit(model.data, clipped).region_test(0, 6).pvalue < 0.05
    assert rejection_count <= 3


def test_bands_cover_with_a_point_mass_at_the_minimum():
    covered_count = 0
    for seed in range(10):
        model = make_model("wave", curves=SPECTRA[seed::3], noise_variance=0.04, random_state=seed)
        clipped = np.maximum(model.target, np.quantile(model.target, 0.7))
        covered_count += is_covered(FSFIR(1).fit(model.data, clipped), model.directions)
    assert covered_count >= 8


def test_subinterval_in_other_units_is_refused():
    fit = FSFIR().fit(np.random.default_rng(0).normal(size=(50, 20)), np.arange(50.0))
    with pytest.raises(ValueError, match="far past the ends"):
        fit.region_test(0, 10)
    with pytest.raises(TypeError, match="must be numbers"):
        fit.region_test("2020-01-05", "2020-01-10")


def test_a_grid_that_is_dense_at_its_start_keeps_its_detail():
    grid = np.geomspace(0.1, 200, 30)
    rejection_count = 0
    root = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(range(30), range(30))))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 30)) @ root.T
        fit = FSFIR(grid=grid).fit(X, X[:, :6].mean(axis=1) + 0.3 * rng.normal(size=300))
        rejection_count += fit.region_test(0.81, 5.1).pvalue < 0.05
        assert fit.regions(0.999)["stop"].min() < 2
    assert rejection_count <= 2


def test_truncation_before_the_signal_does_not_hide_it_from_the_tests():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6)) * [8, 4, 1, 0.5, 0.3, 0.2]
    X[:, 2] -= X[:, :2] @ np.linalg.lstsq(X[:, :2], X[:, 2])[0]
    fit = FSFIR(truncation=2).fit(X, X[:, 2] + 0.3 * rng.normal(size=400))
    assert fit.dependence_found_
    assert fit.region_test(0, 1).pvalue < 1e-4
    assert not fit.check().to_frame().loc["truncation", "passed"]


def test_the_fitted_index_is_not_tested_as_an_unused_one():
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(4000, 12)) / np.arange(1, 13)
        fit = FSFIR(truncation=3).fit(X, X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=4000))
        unused = fit.check().findings.hidden_index
        assert abs(np.corrcoef(unused, fit.transform(X)[:, 0])[0, 1]) < 1e-6


def test_steep_link_does_not_spread_a_direction_over_irrelevant_components():
    models = (make_model("M2", 20_000, n_points=32, random_state=seed) for seed in range(3))
    errors = [
        subspace_distance(FSFIR(2).fit(m.data, m.target).directions_, m.directions) for m in models
    ]
    assert np.median(errors) < 0.03
