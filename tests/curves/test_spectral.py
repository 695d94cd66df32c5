import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import savgol_filter
from skfda import FDataBasis, FDataGrid, FDataIrregular
from skfda.representation.basis import MonomialBasis
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fsfir import FSFIR, SpectralPreparation

EVEN = np.linspace(0, 4, 41)


def make_parabolas(grid=EVEN):
    return FDataGrid([3 * grid**2 + grid, 5 - grid**2], grid, sample_names=["a", "b"])


def get_values(curves):
    return curves.data_matrix[..., 0]


@pytest.mark.parametrize(
    "X",
    [
        make_parabolas(),
        make_parabolas(EVEN**2 / 4),
        pd.DataFrame(get_values(make_parabolas()), ["a", "b"], EVEN).iloc[:, ::-1],
        FDataBasis(
            MonomialBasis(domain_range=(0, 4), n_basis=3),
            [[0, 1, 3], [5, 0, -1]],
            sample_names=["a", "b"],
        ),
    ],
    ids=["even", "uneven", "descending frame", "basis"],
)
def test_derivatives_are_in_the_units_of_the_grid(X):
    first = SpectralPreparation(domain=(3, 1), derivative=1).fit_transform(X)
    grid = first.grid_points[0]
    assert 1 - 1e-9 <= grid[0] < 1.1 and 2.8 < grid[-1] <= 3 + 1e-9
    assert_allclose(get_values(first), [6 * grid + 1, -2 * grid], atol=1e-9)
    assert first.sample_names == ("a", "b")
    second = SpectralPreparation(derivative=2).fit_transform(X)
    assert_allclose(get_values(second) / [[6], [-2]], 1, atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_second_derivative_and_snv_remove_baseline_and_scale(seed):
    rng = np.random.default_rng(seed)
    spectra = rng.normal(size=(6, 41, 2))
    offset, slope, scale = rng.uniform(0.1, 50, size=(3, 6, 1, 2))
    scattered = FDataGrid(scale * spectra + offset + slope * EVEN[:, None], EVEN)
    before = scattered.data_matrix.copy()
    prepare = SpectralPreparation(derivative=2, snv=True).fit(scattered)
    prepared = prepare.transform(scattered).data_matrix
    assert_allclose(prepared, prepare.transform(FDataGrid(spectra, EVEN)).data_matrix, atol=1e-8)
    assert_allclose(prepared.std(axis=1, ddof=1), 1)
    assert_array_equal(scattered.data_matrix, before)


def test_a_window_alone_smooths():
    spike = FDataGrid([np.eye(41)[20]], EVEN)
    smoothed = get_values(SpectralPreparation(window=5).fit_transform(spike))
    assert_allclose(smoothed[0, 18:23], np.array([-3, 12, 17, 12, -3]) / 35)


def test_new_curves_come_out_on_the_fitted_grid():
    prepare = SpectralPreparation(domain=(1, 3), derivative=1).fit(make_parabolas())
    expected = get_values(prepare.transform(make_parabolas()))
    assert_allclose(
        get_values(prepare.transform(make_parabolas(np.linspace(0.5, 3.5, 90)))), expected
    )
    assert_allclose(get_values(prepare.transform(get_values(make_parabolas()))), expected)
    with pytest.raises(ValueError, match="40 features"):
        prepare.transform(get_values(make_parabolas())[:, 1:])
    with pytest.raises(ValueError, match="do not cover"):
        prepare.transform(make_parabolas(np.linspace(2, 4, 41)))


def test_missing_values_pass_a_range_selection_but_not_a_derivative():
    X = make_parabolas()
    X.data_matrix[1, 5] = np.nan
    assert np.isnan(get_values(SpectralPreparation(domain=(0, 2)).fit_transform(X))).sum() == 1
    assert len(SpectralPreparation(domain=(1, 4), derivative=1).fit_transform(X)) == 2
    with pytest.raises(ValueError, match="infinite values in row 'b'"):
        SpectralPreparation(derivative=1).fit_transform(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"domain": (5, 9)}, "run from 0 to 4"),
        ({"domain": 3}, "a pair"),
        ({"derivative": -1}, "derivative must"),
        ({"window": 6}, "odd number"),
        ({"window": 43}, r"number of points \(41\)"),
        ({"derivative": 2, "degree": 1}, "degree must"),
        ({"derivative": 2, "snv": True}, "no variation for SNV to scale in rows 'a', 'b'"),
    ],
)
def test_invalid_parameters_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        SpectralPreparation(**settings).fit_transform(make_parabolas())


def test_irregular_curves_cannot_be_filtered():
    with pytest.raises(ValueError, match="shared grid"):
        SpectralPreparation(snv=True).fit(FDataIrregular([0, 1, 2], [0.1, 0.2, 0.3], [1, 2, 3]))


def test_row_labels_pass_through_a_pipeline():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30, 41)), [f"s{i}" for i in range(30)], EVEN)
    pipeline = make_pipeline(SpectralPreparation(snv=True), FSFIR(1, truncation=3))
    indices = clone(pipeline).set_output(transform="pandas").fit_transform(X, X.iloc[:, 0])
    assert indices.index.equals(X.index)


BANDED = np.r_[0:12:2, 100:112:2].astype(float)


def make_two_lines(grid):
    """A slope of 1 before the band, and of -2 far above it after."""
    line = np.where(grid < 50, grid, 1000 - 2 * grid)
    return FDataGrid([line, 3 * line], grid)


def test_ranges_beside_a_band_are_filtered_separately():
    prepare = SpectralPreparation(derivative=1, window=5).fit(make_two_lines(BANDED))
    assert_allclose(prepare.grid_, BANDED)
    for grid in (BANDED, np.r_[0:11, 100:111], np.arange(111)):
        assert_allclose(get_values(prepare.transform(make_two_lines(grid)))[0], [1] * 6 + [-2] * 6)
    with pytest.raises(ValueError, match=r"number of points \(6\) from 0 to 10"):
        SpectralPreparation(derivative=1).fit(make_two_lines(BANDED))


def test_an_all_nan_band_is_excluded():
    with_nan = make_two_lines(np.arange(0, 112, 2.0))
    with_nan.data_matrix[:, 6:50] = np.nan
    prepare = SpectralPreparation(derivative=1, window=5, snv=True)
    expected = get_values(prepare.fit_transform(make_two_lines(BANDED)))
    assert_allclose(get_values(prepare.transform(with_nan)), expected)
    assert_allclose(get_values(prepare.fit_transform(with_nan)), expected)
    assert_allclose(get_values(prepare.transform(with_nan[0])), expected[:1])


def test_an_unlabeled_array_has_the_descending_columns_of_the_fit():
    frame = pd.DataFrame(make_parabolas().data_matrix[:, ::-1, 0], columns=EVEN[::-1])
    prepared = SpectralPreparation(derivative=1).fit(frame).transform(frame.to_numpy())
    assert_allclose(prepared.data_matrix[..., 0], [6 * EVEN + 1, -2 * EVEN], atol=1e-9)


@pytest.mark.parametrize("width", [11, 64, 65, 75, 200])
@pytest.mark.parametrize("window", [5, 11])
def test_the_filter_is_scipys_at_every_width(width, window):
    values = np.random.default_rng(0).normal(size=(3, width))
    prepare = SpectralPreparation(derivative=1, window=window)
    prepared = prepare.fit_transform(FDataGrid(values, np.arange(width))).data_matrix[..., 0]
    assert_allclose(prepared, savgol_filter(values, window, 2, 1), atol=1e-12)


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "missing"), (1.0, "no variation")])
def test_invalid_rows_are_named_from_every_block(value, fault):
    values = np.random.default_rng(0).normal(size=(20_000, 16))
    values[[3, 19_000]] = value
    with pytest.raises(ValueError, match=f"{fault}.* rows 3(,| and) 19,?000"):
        SpectralPreparation(snv=True).fit_transform(values)


def test_domain_restricts_irregular_visits():
    X = FDataIrregular(
        [0, 3, 4], [0.1, 0.5, 0.9, 0.2, 0.6, 0.62], np.arange(6.0), sample_names=list("abc")
    )
    restricted = SpectralPreparation(domain=(0.15, 0.65)).fit_transform(X)
    assert_array_equal(restricted.values[:, 0], [1, 3, 4, 5])
    assert_array_equal(restricted.start_indices, [0, 1, 2])
    with pytest.raises(ValueError, match="no visits in the domain in rows 'a', 'b'"):
        SpectralPreparation(domain=(0.55, 0.8)).fit_transform(X)


def test_scikit_learn_checks_fail_only_on_the_output_type():
    results = check_estimator(SpectralPreparation(), on_skip=None, on_fail=None)
    failures = [result for result in results if result["status"] == "failed"]
    assert len(results) > 30
    assert [r["check_name"] for r in failures if "FDataGrid" not in str(r["exception"])] == []


def test_an_array_with_one_channel_is_a_plain_curve():
    curves = get_values(make_parabolas())
    assert_allclose(get_values(SpectralPreparation().fit_transform(curves[:, None])), curves)
