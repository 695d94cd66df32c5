import naive
import numpy as np
import pytest
from matplotlib.figure import Figure
from naive import SAMPLE, R, Z, assert_close

from fsfir import FSFIR, TruncatedFSIR, mddo, mean_independence_test, plot_curves
from fsfir.datasets import load_bike_sharing, make_model
from fsfir.inference import dimension_tests, resampling
from fsfir.inference.independence import build_u_centered_statistic
from fsfir.operators.sorted import SortedDistances
from fsfir.selection.decay import estimate_coefficient_decay
from fsfir.selection.truncation import CanonicalCoefficients


@pytest.mark.parametrize("names", [["y1"], ["y1", "y2", "y3"]])
def test_the_statistic_matches_r(names):
    expected = R["u_centred_mdd_" + "_".join(names)]
    assert_close(4 * mean_independence_test(Z, SAMPLE[names]).statistic, expected)


def test_family_resolves_a_time_column_beside_a_binary_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    y = np.column_stack([rng.exponential(np.exp(X[:, 0])), rng.random(150) < 0.8])
    with pytest.raises(ValueError, match="family="):
        mean_independence_test(X, y)
    assert mean_independence_test(X, y, family="cox", n_resamples=99).pvalue == 0.01
    assert_close(4 * mddo(X, y, family="gaussian").trace, np.trace(naive.mddm(X, y)))
    assert len(plot_curves(X, y, fig=Figure()).axes[0].lines) == 150


def test_replicates_match_the_u_centered_matrices():
    y = SAMPLE["tied"].to_numpy()
    multipliers = np.random.default_rng(0).choice([-1.0, 1], (60, 5))
    product = naive.u_center(naive.distances(y)) * naive.u_center(naive.distances(Z) ** 2 / 2)
    distances = SortedDistances(y)
    actual = build_u_centered_statistic(Z - Z.mean(axis=0), distances)[0](
        slice(None), distances, multipliers
    )
    assert_close(actual, np.einsum("ib,ij,jb->b", multipliers, product, multipliers) / (60 * 57))


@pytest.mark.parametrize("kind", ["numeric", "classes", "rare class", "groups"])
def test_subsampled_clusters_give_the_full_null_distribution(kind, monkeypatch):
    rng = np.random.default_rng(0)
    groups = np.arange(24_000) // (3 if kind == "groups" else 1)
    X = rng.normal(size=(24_000, 4))[groups]
    y = rng.normal(size=24_000)[groups]
    y = {"classes": y > 0, "rare class": y > 3.3}.get(kind, y)

    def run_tests():
        test = mean_independence_test(X, y, groups=groups, n_resamples=1999)
        table = FSFIR(1, truncation=4).fit(X, y, groups=groups).dimension_tests(1, n_resamples=1999)
        return test.statistic, [test.pvalue, table["pvalue"][0]]

    statistic, pvalues = run_tests()
    monkeypatch.setattr(resampling, "BOOTSTRAP_CLUSTER_COUNT", 10**9)
    assert run_tests() == (statistic, pytest.approx(pvalues, abs=0.06))


def test_groups_restore_the_size_with_repeated_measures():
    rng = np.random.default_rng(0)
    groups = np.arange(30).repeat(4)
    rejection_counts = np.zeros(2)
    for _ in range(60):
        X = rng.normal(size=(30, 6))[groups]
        y = rng.normal(size=30)[groups]
        options = {"n_resamples": 99, "sampling": "independent"}
        tests = [mean_independence_test(X, y, groups=g, **options) for g in (None, groups)]
        rejection_counts += [test.pvalue <= 0.05 for test in tests]
    assert rejection_counts[0] > 40
    assert rejection_counts[1] <= 7


def test_dimension_statistics_match_the_full_kernel(monkeypatch):
    y = SAMPLE["y1"].to_numpy()
    multipliers = np.random.default_rng(0).choice([-1.0, 1], (60, 3))
    captured = []

    def capture_statistic(statistic, scores, distances, *_):
        captured.append(statistic(slice(None), distances, multipliers))
        return 0.0, captured[-1]

    monkeypatch.setattr(dimension_tests, "run_wild_bootstrap", capture_statistic)
    FSFIR(1, truncation=4, response_transform=None).fit(Z, y).dimension_tests(3)
    centering = np.eye(60) - 1 / 60
    K = -centering @ naive.distances(y) @ centering
    W = np.linalg.qr(centering @ Z)[0] * np.sqrt(60)
    W = W @ np.linalg.eigh(W.T @ K @ W)[1][:, ::-1]
    for d in range(3):
        U = W[:, :d]
        trailing = W[:, d:]
        K0 = K - K @ U @ np.linalg.inv(U.T @ K @ U) @ U.T @ K
        assert_close(
            captured[d],
            np.einsum("ib,ij,jb->b", multipliers, K0 * (trailing @ trailing.T), multipliers) / 60,
        )


@pytest.mark.parametrize("groups", [None, np.arange(1000) // 5])
@pytest.mark.parametrize("reducer", [FSFIR, TruncatedFSIR])
def test_dimension_tests_stop_at_the_true_d(reducer, groups):
    fit = reducer(truncation=8).fit(*make_model("ratio", 1000, return_X_y=True))
    assert (fit.dimension_tests(3, groups=groups)["pvalue"] < 0.01).tolist() == [True, True, False]


def test_resampling_is_independent_of_thread_count():
    X, y = load_bike_sharing(return_X_y=True)
    bands = [FSFIR(n_jobs=k).fit(X, y).confidence_bands(n_resamples=39) for k in (1, 2)]
    np.testing.assert_array_equal(bands[0].upper.data_matrix, bands[1].upper.data_matrix)


def test_rates_on_m1():
    rates = FSFIR().fit(*make_model("M1", 20_000, return_X_y=True)).rates()
    assert rates.alpha1 == pytest.approx(1.1, abs=0.1)
    assert rates.alpha2 == pytest.approx(2, abs=0.5)
    assert rates.exponent == pytest.approx(3 / 7.2, abs=0.06)
    assert rates.gamma_max == pytest.approx(5 / 24.4, abs=0.02)
    assert 0.4 < rates.observed_exponent < 1.1
    assert "Algorithm 1" in str(rates)


@pytest.mark.parametrize(("exponent", "n_directions"), [(1.0, 1), (2.0, 1), (3.0, 2)])
def test_coefficient_decay_is_unbiased_and_its_interval_covers(exponent, n_directions):
    rng = np.random.default_rng(0)
    numbers = np.arange(1.0, 31)[:, None]
    standard_errors = np.tile(15**-exponent * np.sqrt(numbers / 15), n_directions)
    decays = []
    for _ in range(40):
        estimates = rng.normal(0, np.hypot(numbers**-exponent, standard_errors))
        decays.append(
            estimate_coefficient_decay(CanonicalCoefficients(estimates, standard_errors, 15))
        )
    decays = [decay for decay in decays if decay.failure is None]
    assert np.median([decay.exponent for decay in decays]) == pytest.approx(exponent, abs=0.25)
    assert sum(decay.interval[0] <= exponent <= decay.interval[1] for decay in decays) >= 32


def test_a_single_component_has_no_decay_exponent():
    rates = FSFIR().fit(*make_model("M3", 500, n_points=30, return_X_y=True)).rates()
    assert rates.alpha2 is None
    assert "too few coefficients" in rates.to_frame().loc["alpha2", "note"]


def test_rates_report_unidentified_exponents():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 20)) * 0.6 ** np.arange(20)
    rates = FSFIR().fit(X, X[:, 0] + rng.normal(size=3000)).rates()
    assert rates.alpha1 is rates.exponent is None
    assert "not polynomial" in rates.to_frame().loc["alpha1", "note"]
    noise = FSFIR(1).fit(X[:300], rng.normal(size=300)).rates()
    assert noise.alpha2 is None
    assert "cannot be forecast" in str(noise)


def get_failures(fit):
    table = fit.check().to_frame()
    return table.loc[~table["passed"], "message"].to_dict()


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
def test_check_flags_each_fault_and_passes_a_correct_fit():
    X, y = make_model("M1", 1000, return_X_y=True)
    assert get_failures(FSFIR().fit(X, y)) == {}
    assert "truncation" in get_failures(FSFIR(truncation=2).fit(X, y))
    assert "stability" in get_failures(FSFIR(3, truncation=20).fit(X, y))
    X.data_matrix[17] *= 40
    algorithm_1 = FSFIR(1, truncation=6, whiten=False, response_transform=None)
    assert "17" in get_failures(algorithm_1.fit(X, y))["influence"]
    symmetric = make_model("symmetric", 500, return_X_y=True)
    assert "FourierSDR" in get_failures(FSFIR(shrinkage=None).fit(*symmetric))["hidden dependence"]
    assert "hidden dependence" not in get_failures(FSFIR().fit(*symmetric))


@pytest.mark.parametrize("n", [150, 2500])
def test_check_does_not_change_with_the_order_of_the_rows(n):
    X, y = make_model("ratio", n, n_points=40, gaussian=False, return_X_y=True)
    order = np.random.default_rng(0).permutation(n)
    first, second = (
        FSFIR(1).fit(*pair).check().to_frame() for pair in ((X, y), (X[order], y[order]))
    )
    np.testing.assert_allclose(first["value"], second["value"], rtol=1e-4)
