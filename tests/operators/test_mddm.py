import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import SAMPLE, R, Z, assert_close

from fsfir import _kernels, mddm, subspace_distance
from fsfir.operators import dispatch
from fsfir.operators.pairwise import PairwiseDistances
from fsfir.operators.projected import ProjectedDistances
from fsfir.operators.slices import ClassDistances, assign_slices
from fsfir.operators.sorted import SortedDistances

EXACT = ["sorted", "pairwise"]


@pytest.mark.parametrize("algorithm", EXACT)
@pytest.mark.parametrize("column", ["y1", "tied"])
def test_scalar_response_matches_r(algorithm, column):
    assert_close(mddm(Z, SAMPLE[column], algorithm=algorithm), R[f"mddm_{column}"])


def test_vector_response_matches_r():
    assert_close(mddm(Z, SAMPLE[["y1", "y2", "y3"]]), R["mddm_y1_y2_y3"])


@given(st.integers(2, 600), st.integers(1, 45), st.integers(1, 9), st.booleans(), st.booleans())
def test_any_shape_matches_the_double_sum(n, m, q, tied, has_offset):
    rng = np.random.default_rng([n, m, q])
    scores = rng.normal(size=(n, m)) + 5
    y = 3 * rng.normal(size=(n, q))
    y = (y.round() if tied else y) + 1e9 * has_offset
    assert_close(mddm(scores, y, algorithm="pairwise"), naive.mddm(scores, y))
    assert_close(mddm(scores, y[:, 0], algorithm="sorted"), naive.mddm(scores, y[:, 0]))


@pytest.mark.parametrize("algorithm", EXACT)
def test_weights_equal_duplicated_rows(algorithm):
    counts = np.random.default_rng(0).integers(0, 4, len(Z))
    y = SAMPLE["tied"].to_numpy()
    repeated = naive.mddm(Z.repeat(counts, axis=0), y.repeat(counts))
    assert_close(mddm(Z, y, algorithm=algorithm, sample_weight=counts), repeated)


def test_chunked_sums_agree_and_are_independent_of_thread_count():
    rng = np.random.default_rng(1)
    scores = rng.normal(size=(17_000, 3))
    y = scores[:, 0] + rng.normal(size=len(scores))
    results = {(a, k): mddm(scores, y, algorithm=a, n_jobs=k) for a in EXACT for k in (1, 2)}
    assert_close(results["sorted", 1], results["pairwise", 1])
    for algorithm in EXACT:
        np.testing.assert_array_equal(results[algorithm, 1], results[algorithm, 2])


@pytest.mark.parametrize("algorithm", EXACT)
def test_float32_strided_and_read_only_arrays(algorithm):
    scores = Z.astype(np.float32)[::2, ::-1]
    y = SAMPLE["y1"].to_numpy()[::2]
    scores.flags.writeable = y.flags.writeable = False
    assert_close(mddm(scores, y, algorithm=algorithm), naive.mddm(scores.astype(float), y))


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(unit):
    y = SAMPLE[["y1", "y2"]].to_numpy()
    assert_close(mddm(Z, y * unit) / unit, naive.mddm(Z, y))


def test_products_and_bootstrap_forms_match_the_full_matrix():
    rng = np.random.default_rng(2)
    scores = rng.normal(size=(300, 3))
    y = rng.normal(size=(300, 2))
    codes = rng.integers(3, size=300)
    signs = np.array([1.0, -1, 1])
    multipliers = rng.choice([-1.0, 1], (300, 21))
    for operator, full in [
        (SortedDistances(y[:, 0].round(1)), naive.distances(y[:, 0].round(1))),
        (PairwiseDistances(y), naive.distances(y)),
        (ClassDistances(codes), 1.0 * (codes != codes[:, None])),
    ]:
        assert_close(operator.multiply_columns(scores), full @ scores)
        expected = np.einsum(
            "ib,ij,jb->b", multipliers, full * (scores * signs @ scores.T), multipliers
        )
        assert_close(operator.compute_bootstrap_forms(scores, signs, multipliers), expected)
        centered = scores - scores.mean(axis=0)
        assert_close(operator.compute_matrix(scores), -centered.T @ full @ centered / 300**2)


@pytest.mark.parametrize("q", [2, 3, 7])
def test_projections_approach_the_exact_sum(q):
    rng = np.random.default_rng(q)
    scores = rng.normal(size=(5000, 8))
    y = rng.normal(size=(5000, q))
    y[:, :2] += scores[:, :2] * [2, 1]
    exact = mddm(scores, y)
    projected = mddm(scores, y, algorithm="projected")
    assert_close(projected, exact, 0.04)
    assert subspace_distance(*(np.linalg.eigh(M)[1][:, -2:] for M in (exact, projected))) < 0.005
    np.testing.assert_array_equal(projected, mddm(scores, y, algorithm="projected", n_jobs=1))


def test_auto_projects_only_very_large_vector_responses():
    assert isinstance(dispatch.build_distances(np.ones((100_000, 2))), PairwiseDistances)
    assert isinstance(dispatch.build_distances(np.ones((100_001, 2))), ProjectedDistances)
    assert isinstance(dispatch.build_distances(np.ones((100_001, 1))), SortedDistances)


@given(st.lists(st.integers(0, 30), min_size=5, max_size=200), st.integers(2, 12))
def test_slices_are_ordered_and_keep_ties_together(values, n_slices):
    y = np.array(values, dtype=float)
    codes = assign_slices(y, n_slices, None)
    assert (pd.Series(codes).groupby(y).nunique() == 1).all()
    assert (np.diff(codes[np.argsort(y)]) >= 0).all()
    assert codes.max() < n_slices


@pytest.mark.parametrize(
    ("scores", "y", "options", "message"),
    [
        (Z, Z[1:, 0], {}, "lengths differ"),
        (Z, np.r_[np.nan, Z[1:, 0]], {}, "missing.*row 0"),
        (np.where(Z > 2, np.inf, Z), Z[:, 0], {}, "infinite"),
        (Z, Z, {"algorithm": "sorted"}, "one column"),
        (Z, Z, {"algorithm": "fast"}, "algorithm must be"),
        (Z, Z, {"sample_weight": -np.ones(60)}, "negative"),
        (Z, Z, {"n_jobs": 0}, "n_jobs"),
        (Z[:0], Z[:0], {}, "non-empty"),
        (SAMPLE, SAMPLE["y1"][::-1], {}, "labels"),
    ],
)
def test_bad_input(scores, y, options, message):
    with pytest.raises(ValueError, match=message):
        mddm(scores, y, **options)


def test_a_matrix_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="fewer columns"):
        mddm(np.zeros((2, 2_000_000)), [0, 1])


def test_kernels_reject_incompatible_shapes():
    scores = np.ones((4, 2))
    with pytest.raises(ValueError, match="incompatible shapes"):
        _kernels.compute_cumulative_moments(scores, np.zeros(2), None, np.array([0, 4]), np.ones(2))
    with pytest.raises(ValueError, match="incompatible shapes"):
        _kernels.multiply_distances(scores, scores, scores[:3])


def test_zero_weight_rows_are_ignored():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(600, 2))
    weights = 1.0 * (np.arange(600) < 200)
    y = scores[:, 0] + rng.normal(size=600)
    expected = mddm(scores[:200], y[:200])
    scores[200:] = -999_999_999
    y[-1] = 1e15
    np.testing.assert_allclose(mddm(scores, y, sample_weight=weights), expected, atol=1e-9)
