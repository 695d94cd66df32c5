"""Clustered, serial, ordered and weighted rows."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from fsfir import FSFIR, mean_independence_test
from fsfir.datasets import load_bike_sharing
from fsfir.inputs.sample import as_sample
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.preprocessing.pipeline import preprocess_sample
from fsfir.preprocessing.row_correlation import whiten_autoregressive_rows, whiten_clustered_rows

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")


def draw_curves(n, rng):
    return rng.normal(size=(n, 20)).cumsum(axis=1)


def draw_replicates(rng, n_subjects=50, n_replicates=3, noise=0.05):
    groups = rng.permutation(np.arange(n_subjects).repeat(n_replicates))
    X = draw_curves(n_subjects, rng)[groups] + noise * draw_curves(len(groups), rng)
    return X, rng.normal(size=n_subjects)[groups], groups


def draw_series(rng, rho=0.8):
    innovations = draw_curves(230, rng), rng.normal(size=230)
    return tuple(lfilter([1], [1, -rho], rows, axis=0)[30:] for rows in innovations)


def infer_design(X, y, sampling="auto", outlier_policy="remove"):
    sample = as_sample(X, y, sampling=sampling)
    return preprocess_sample(sample, "auto", outlier_policy=outlier_policy).sample.sampling_design


def get_summary_text(fit):
    return " ".join(str(fit.summary()).split())


NULL_DESIGNS = {
    "replicates": lambda rng: dict(zip("Xy", draw_replicates(rng), strict=False)),
    "ten groups": lambda rng: dict(
        zip(("X", "y", "groups"), draw_replicates(rng, 10, 10, 0.5), strict=True)
    ),
    "series": lambda rng: dict(zip("Xy", draw_series(rng), strict=True)),
    "one case": lambda rng: {"X": draw_curves(100, rng), "y": np.arange(100) == 3},
    "covariates": lambda rng: {
        "X": draw_curves(100, rng),
        "y": rng.normal(size=100),
        "covariates": rng.normal(size=(100, 30)),
    },
}


@pytest.mark.parametrize("name", NULL_DESIGNS)
def test_the_false_positive_rate_is_near_the_level(name):
    rng = np.random.default_rng(0)
    rejection_counts = np.zeros(3)
    for _ in range(30):
        arguments = NULL_DESIGNS[name](rng)
        fit = FSFIR(truncation=5).fit(**arguments)
        test = mean_independence_test(**arguments, n_resamples=99)
        pvalues = [test.pvalue, fit.dimension_tests(1, n_resamples=99)["pvalue"][0]]
        rejection_counts += [fit.dependence_found_, *(np.array(pvalues) <= 0.05)]
    assert rejection_counts.max() <= 5  # the 99th percentile at a level of 5%


def test_weights_are_relative_and_not_counts():
    rng = np.random.default_rng(0)
    rejection_count = 0
    for _ in range(60):
        X = draw_curves(200, rng)
        y = rng.normal(size=200)
        weights = rng.lognormal(size=200)
        rejection_count += FSFIR(truncation=5).fit(X, y, weights).dependence_found_
    assert rejection_count <= 7  # the 99th percentile at a level of 5%
    small, large = (FSFIR().fit(X, y + X[:, 9], weights * scale) for scale in (1e-4, 1e4))
    np.testing.assert_allclose(small.transform(X), large.transform(X), atol=1e-7)
    expected_size = weights.sum() ** 2 / (weights @ weights)
    assert f"effective sample size: {expected_size:.0f}" in get_summary_text(small)


@pytest.mark.parametrize("case", ["near", "tied", "classes", "labels", "large"])
def test_replicates_are_detected(case):
    noise = 0.7 if case in ("tied", "labels") else 0.02
    n_subjects = 1500 if case == "large" else 50
    X, y, groups = draw_replicates(np.random.default_rng(0), n_subjects, noise=noise)
    untied_y = y + np.random.default_rng(1).normal(0, 0.1, len(y))
    y = {"tied": y, "classes": y > 0}.get(case, untied_y)
    design = infer_design(pd.DataFrame(X, groups) if case == "labels" else X, y)
    assert np.mean(np.bincount(design.subject_ids) == 3) > 0.9
    assert (pd.Series(groups).groupby(design.subject_ids).nunique() == 1).mean() > 0.95
    assert design.compute_effective_sample_size(None) < 0.5 * len(y)
    assert infer_design(X, y, sampling="independent").cluster_ids is None


def test_consecutive_triplicates_sorted_by_class_are_clusters_and_are_listed():
    rng = np.random.default_rng(0)
    classes = np.r_[np.arange(6).repeat(7), np.arange(6).repeat(2)]
    samples = draw_curves(6, rng)[classes] + 0.5 * draw_curves(54, rng)
    X = samples.repeat(3, axis=0) + 0.4 * draw_curves(162, rng)
    fit = FSFIR(shrinkage=None).fit(X, classes.repeat(3).astype(str))
    design = fit.reduction_.scores.sampling_design
    assert not design.is_serial
    np.testing.assert_array_equal(design.subject_ids, np.arange(162) // 3)
    assert fit.dependence_found_
    assert "technical replicates: rows 0, 1, 2; 3, 4, 5;" in get_summary_text(fit)


@pytest.mark.parametrize("class_size", [3, 8])
def test_separated_classes_are_not_replicates(class_size):
    rng = np.random.default_rng(0)
    classes = np.arange(14).repeat(class_size)
    X = draw_curves(14, rng)[classes] + 0.02 * draw_curves(len(classes), rng)
    for curves in (X, pd.DataFrame(X, classes)):
        assert infer_design(curves, classes.astype(str)).cluster_ids is None


def test_a_rounded_response_of_heavy_tailed_curves_gives_no_replicates():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1, (600, 1)) * rng.exponential(size=(600, 20)) ** 2
    assert infer_design(X, X.mean(axis=1).round(), outlier_policy="none").cluster_ids is None


@pytest.mark.parametrize(
    "concentrations",
    [
        2.0 ** -np.arange(12).repeat(3),
        np.tile(2.0 ** -np.arange(12), 3),
        np.tile(np.arange(20.0).repeat(3), 2) / 20,
    ],
)
def test_a_dilution_series_has_independent_rows(concentrations):
    noise = np.random.default_rng(0).normal(0, 0.005, (len(concentrations), 20))
    fit = FSFIR(shrinkage=None).fit(
        np.outer(concentrations, np.hanning(20)) + noise, concentrations
    )
    assert fit.reduction_.scores.sampling_design.cluster_ids is None
    assert fit.dependence_found_


def test_a_factorial_in_standard_order_is_not_a_series():
    rng = np.random.default_rng(0)
    factors = np.array(list(product(range(4), repeat=3)))
    X = factors @ draw_curves(3, rng) + rng.normal(0, 0.05, (64, 20))
    assert infer_design(X, factors[:, 0] + rng.normal(0, 0.3, 64)).cluster_ids is None


@pytest.mark.parametrize("signal", [0, 1])
def test_a_series_is_detected_with_the_autocorrelation_of_its_residuals(signal):
    rng = np.random.default_rng(0)
    X, noise = draw_series(rng)
    design = infer_design(X, signal * X.mean(axis=1) + noise)
    assert design.is_serial
    assert design.subject_ids is None
    assert design.autocorrelation == pytest.approx(0.8, abs=0.12)
    assert design.compute_effective_sample_size(None) == pytest.approx(200 * 0.36 / 1.64, rel=0.5)
    assert all((np.diff(test) == 1).all() for _, test in design.make_folds(5, rng))


def test_a_season_is_not_explained_away_by_autocorrelated_scores():
    rng = np.random.default_rng(0)
    for _ in range(20):
        innovations = rng.normal(size=(200, 40)).cumsum(axis=1)
        y = np.sin(np.arange(200) / rng.uniform(4, 9)) + 0.7 * rng.normal(size=200)
        assert infer_design(lfilter([1], [1, -0.9], innovations, axis=0), y).is_serial


def test_adjacent_visits_are_clusters():
    rng = np.random.default_rng(0)
    groups = np.arange(80).repeat(rng.integers(2, 7, 80))
    X = draw_curves(80, rng)[groups] + 0.6 * draw_curves(len(groups), rng)
    design = infer_design(X, rng.normal(size=80)[groups] + 0.5 * rng.normal(size=len(groups)))
    assert not design.is_serial
    assert np.mean(np.diff(design.subject_ids) == np.diff(groups)) > 0.9
    assert design.residual_intraclass_correlation == pytest.approx(0.8, abs=0.2)


def test_serial_curves_with_independent_errors_are_not_a_series():
    rng = np.random.default_rng(0)
    X, _ = draw_series(rng)
    assert not infer_design(X, X[:, 9] + rng.normal(size=200)).is_serial


def test_a_series_of_replicates_keeps_its_subjects():
    rng = np.random.default_rng(0)
    X, y = draw_series(rng)
    design = infer_design(X.repeat(2, axis=0) + 0.01 * draw_curves(400, rng), y.repeat(2))
    assert design.is_serial
    np.testing.assert_array_equal(design.subject_ids[::2], design.subject_ids[1::2])
    assert design.subject_ids.max() > 190


def test_a_sorted_table_is_not_a_series():
    rng = np.random.default_rng(0)
    X = draw_curves(400, rng)
    y = X[:, 9] + 0.3 * rng.normal(size=400)
    for order in (np.argsort(y), np.argsort(X[:, 9]), np.argsort(y > 0)):
        assert infer_design(X[order], y[order]).cluster_ids is None
    sorted_curves = X[np.argsort(X[:, 10])]
    assert not infer_design(sorted_curves, sorted_curves[:, 10] > 0).is_serial
    assert infer_design(X, y, sampling="serial").is_serial
    with pytest.raises(ValueError, match="sampling must be"):
        infer_design(X, y, sampling="blocks")


@pytest.mark.parametrize("options", [{}, {"response": "counts"}])
def test_consecutive_saturdays_are_a_series_for_either_response(options):
    X, y = load_bike_sharing(return_X_y=True, **options)
    assert "serial dependence in row order" in get_summary_text(FSFIR(shrinkage=None).fit(X, y))


def test_a_point_mass_is_not_a_cluster_of_duplicates():
    X = draw_curves(200, np.random.default_rng(0))
    X[::5] = 0
    assert infer_design(X, X[:, 10]).compute_effective_sample_size(None) > 150


def test_bands_and_check_follow_the_groups():
    X, y, groups = draw_replicates(np.random.default_rng(0), 100, 4, 0.01)
    first_rows = np.unique(groups, return_index=True)[1]
    y = y + X[first_rows][groups, 9]

    def compute_band_width(fit, **options):
        return fit.confidence_bands(**options).to_frame().eval("upper - lower").mean()

    grouped = FSFIR(1).fit(X, y, groups=groups)
    ungrouped = FSFIR(1, sampling="independent").fit(X, y)
    mean_curves = pd.DataFrame(X).groupby(groups).mean().to_numpy()
    expected_width = compute_band_width(FSFIR(1).fit(mean_curves, y[first_rows]))
    assert compute_band_width(grouped) == pytest.approx(expected_width, rel=0.1)
    assert compute_band_width(ungrouped, groups=groups) >= 0.9 * compute_band_width(grouped)
    assert "one group of curves" in grouped.check().to_frame().loc["influence", "message"]


def test_groups_are_routed():
    X, y, groups = draw_replicates(np.random.default_rng(0))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FSFIR().set_fit_request(groups=True), LinearRegression())
        assert "the given groups" in get_summary_text(pipeline.fit(X, y, groups=groups)[0])


@given(st.integers(0, 999), st.floats(0, 1))
def test_the_effective_sample_size_matches_the_covariance_matrix(seed, correlation):
    rng = np.random.default_rng(seed)
    cluster_ids = pd.factorize(rng.integers(6, size=20))[0]
    weights = rng.random(20) + 0.1
    covariance = np.where(np.eye(20), 1, correlation * (cluster_ids[:, None] == cluster_ids))
    expected = weights.sum() ** 2 / (weights @ covariance @ weights)
    design = SamplingDesign(20, cluster_ids, correlation)
    assert design.compute_effective_sample_size(weights) == pytest.approx(expected, abs=1e-5)
    for train, test in design.make_folds(3, rng):
        assert not np.isin(cluster_ids[test], cluster_ids[train]).any()


@pytest.mark.parametrize("rho", [0.3, 0.9])
def test_the_whiteners_invert_their_covariance_matrices(rho):
    rows = np.arange(9)
    cluster_ids = np.array([0, 1, 0, 2, 1, 0, 3, 3, 0])
    autoregressive = rho ** np.abs(rows[:, None] - rows) / (1 - rho**2)
    exchangeable = np.eye(9) + rho / (1 - rho) * (cluster_ids[:, None] == cluster_ids)
    for covariance, (matrix, log_determinant) in [
        (autoregressive, whiten_autoregressive_rows(np.eye(9), rho)),
        (exchangeable, whiten_clustered_rows(cluster_ids, np.eye(9), rho)),
    ]:
        np.testing.assert_allclose(matrix @ covariance @ matrix.T, np.eye(9), atol=1e-12)
        assert log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])


@given(st.integers(0, 999), st.sampled_from(["independent", "clustered", "serial"]))
def test_every_class_is_in_every_training_set(seed, structure):
    rng = np.random.default_rng(seed)
    classes = np.sort(rng.choice(5, 60, p=[0.5, 0.3, 0.14, 0.04, 0.02]))
    subject_ids = np.arange(60) // (1 if structure == "independent" else 2)
    design = {
        "independent": SamplingDesign(60),
        "clustered": SamplingDesign(60, subject_ids),
        "serial": SamplingDesign(
            60, np.arange(60) // 6, is_serial=True, serial_subject_ids=subject_ids
        ),
    }[structure]
    folds = design.make_folds(5, rng, classes)
    assert sum(len(test) for _, test in folds) >= 52
    for train, test in folds:
        assert set(classes[train]) == set(classes)
        assert not np.isin(subject_ids[test], subject_ids[train]).any()


def test_each_class_of_a_series_has_its_own_consecutive_folds():
    design = SamplingDesign(40, np.arange(40) // 5, is_serial=True)
    folds = design.make_folds(4, np.random.default_rng(0), np.arange(40) // 20)
    assert folds[1][1].tolist() == [5, 6, 7, 8, 9, 25, 26, 27, 28, 29]
