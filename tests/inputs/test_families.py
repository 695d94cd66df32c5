"""The kinds and families of responses, and offsets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skfda import FDataGrid

from fsfir import FSFIR, mean_independence_test
from fsfir.inputs.families import as_response
from fsfir.inputs.sample import as_sample
from fsfir.inputs.survival import make_survival_response

RNG = np.random.default_rng(0)
LABELS = pd.Index([f"s{row}" for row in range(12)])
X = pd.DataFrame(RNG.normal(size=(12, 6)), LABELS)
NUMBERS = RNG.normal(size=12)
TIME = RNG.exponential(size=12)
EVENT = np.arange(12) % 2
CODES = np.arange(12) % 3
GRADES = np.array(["low", "medium", "high"])[CODES]
ORDERED_GRADES = pd.Categorical(GRADES, ["none", "low", "medium", "high"], ordered=True)
SURVIVAL = make_survival_response(TIME, EVENT)


@pytest.mark.parametrize(
    ("y", "options", "expected_family", "expected_values"),
    [
        (NUMBERS, {}, "gaussian", NUMBERS),
        (EVENT, {}, "gaussian", EVENT),
        (CODES, {}, "gaussian", CODES),
        (CODES, {"offset": NUMBERS}, "poisson", CODES),
        (CODES - 1, {"offset": NUMBERS}, "gaussian", CODES - 1),
        (TIME, {"offset": NUMBERS}, "gaussian", TIME),
        (CODES, {"offset": NUMBERS, "family": "gaussian"}, "gaussian", CODES),
        (CODES, {"family": "poisson"}, "poisson", CODES),
        (EVENT == 1, {"offset": NUMBERS}, "binomial", EVENT),
        (EVENT == 1, {"family": "gaussian"}, "gaussian", EVENT),
        (EVENT * 1.0, {"family": "binomial"}, "binomial", EVENT),
        (GRADES, {}, "multinomial", (CODES + 1) % 3),
        (CODES, {"classes": True}, "multinomial", CODES),
        (ORDERED_GRADES, {}, "ordinal", CODES),
        (pd.Series(ORDERED_GRADES, LABELS)[::-1], {}, "ordinal", CODES),
        (ORDERED_GRADES, {"family": "multinomial"}, "multinomial", CODES),
        (5 * CODES, {"family": "ordinal"}, "ordinal", CODES),
        (pd.Categorical(CODES, [2, 0, 1]), {"family": "ordinal"}, "ordinal", CODES),
        (np.c_[EVENT, 1 - EVENT], {}, "gaussian", np.c_[EVENT, 1 - EVENT]),
        (np.c_[NUMBERS, EVENT], {}, "gaussian", np.c_[NUMBERS, EVENT]),
        (np.c_[TIME, EVENT], {"family": "gaussian"}, "gaussian", np.c_[TIME, EVENT]),
        (np.c_[TIME, EVENT], {"family": "cox"}, "cox", np.c_[TIME, EVENT]),
        (np.c_[EVENT, TIME], {"family": "cox"}, "cox", np.c_[TIME, EVENT]),
        (SURVIVAL, {}, "cox", np.c_[TIME, EVENT]),
        (np.rec.fromarrays([TIME, EVENT == 1], names="days,died"), {}, "cox", np.c_[TIME, EVENT]),
        (
            pd.DataFrame({"days": TIME, "died": EVENT == 1}, LABELS)[::-1],
            {"family": "cox"},
            "cox",
            np.c_[TIME, EVENT],
        ),
    ],
)
def test_family_is_resolved(y, options, expected_family, expected_values):
    response = as_sample(X, y, **options).response
    assert response.family == expected_family
    np.testing.assert_array_equal(response.values.squeeze(), expected_values)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (NUMBERS, {"family": "gamma"}, "family must be.*'gamma'"),
        (np.c_[TIME, EVENT], {}, "ambiguous.*family='cox'.*family='gaussian'"),
        (pd.DataFrame({"died": EVENT == 1, "days": TIME}, LABELS), {}, "ambiguous"),
        (CODES - 1, {"family": "poisson"}, "counts, but it is -1 in row 's0', and invalid in 3"),
        (CODES / 2, {"family": "poisson"}, "0.5 in row 's1'"),
        (np.c_[CODES, CODES], {"family": "poisson"}, "1d array of counts"),
        (GRADES, {"family": "poisson"}, "needs numbers.*low"),
        (GRADES, {"family": "gaussian"}, "needs numbers"),
        (GRADES, {"family": "ordinal"}, "order of the classes"),
        (CODES, {"family": "binomial"}, "two classes, but y has 3"),
        (CODES / 4, {"family": "binomial"}, "integer codes, but it is 0.25"),
        (TIME, {"family": "cox"}, "two columns"),
        (np.c_[TIME - 9, EVENT], {"family": "cox"}, "time cannot be negative"),
        (np.c_[TIME, EVENT + 1], {"family": "cox"}, "event must be 1 or True.*2 in row 's1'"),
        (np.c_[TIME, 0 * EVENT], {"family": "cox"}, "no events"),
        (SURVIVAL, {"sample_weight": 1 - EVENT}, "no events"),
        (SURVIVAL, {"family": "gaussian"}, "survival response.*family='cox'"),
        (np.rec.fromarrays([TIME, EVENT]), {}, "one boolean field"),
        (FDataGrid(X.to_numpy()), {"family": "poisson"}, "holds curves"),
        (GRADES, {"offset": NUMBERS}, "offset.*nominal"),
        (np.c_[NUMBERS, TIME], {"offset": NUMBERS}, "offset needs a response of one column"),
        (CODES, {"offset": NUMBERS[1:]}, "offset has 11"),
        (CODES, {"offset": 1.0}, "offset must have one entry"),
        (CODES, {"offset": np.r_[-np.inf, TIME[1:]]}, "offset is infinite in row 's0'"),
        (CODES, {"offset": GRADES}, "offset must hold numbers"),
        (CODES, {"offset": 365 + CODES}, r"log scale.*365 in row 's0'.*np.log\(exposure\)"),
        (NUMBERS + 3, {"offset": NUMBERS}, "minus offset is constant"),
        ((NUMBERS + 0.3) - NUMBERS, {}, "response is constant"),
        (np.float32(1) + np.float32(1e-7) * EVENT.astype(np.float32), {}, "response is constant"),
    ],
)
def test_invalid_response_is_rejected(y, options, message):
    with pytest.raises(ValueError, match=message):
        as_sample(X, y, **options)


def test_small_real_variation_is_kept_and_rounding_error_is_removed():
    y = np.c_[1e9 + 1e-3 * NUMBERS, 1e-200 * NUMBERS, (NUMBERS + 0.3) - NUMBERS]
    assert np.ptp(y[:, 2]) > 0
    assert (np.ptp(as_response(y).values, axis=0) > 0).tolist() == [True, True, False]


def test_offset_is_aligned_and_follows_its_rows():
    weights = np.r_[0, np.ones(11)]
    sample = as_sample(X, CODES, weights, offset=pd.Series(NUMBERS, LABELS)[::-1])
    np.testing.assert_array_equal(sample.offset, NUMBERS[1:])
    np.testing.assert_array_equal(sample.select_rows(np.array([4, 2])).offset, NUMBERS[[5, 3]])


def test_survival_response_aligns_events_to_times():
    response = make_survival_response(pd.Series(TIME, LABELS), pd.Series(EVENT, LABELS)[::-1])
    assert response.tolist() == list(zip(EVENT == 1, TIME, strict=True))
    with pytest.raises(ValueError, match="same length"):
        make_survival_response(TIME, EVENT[1:])
    with pytest.raises(TypeError, match="durations"):
        make_survival_response(pd.to_timedelta(TIME, "D"), EVENT)
    with pytest.raises(ValueError, match="event is missing"):
        make_survival_response([1, 2], pd.array([True, None]))


@given(st.lists(st.integers(0, 3), min_size=2, max_size=20), st.permutations("abcd"))
def test_canonical_codes_do_not_depend_on_class_names(codes, names):
    expected = as_response(np.array(list("abcd"))[codes]).canonical_codes
    np.testing.assert_array_equal(as_response(np.array(names)[codes]).canonical_codes, expected)
    assert pd.factorize(expected)[0].tolist() == pd.factorize(np.array(codes))[0].tolist()
    assert (np.diff(np.bincount(expected)) <= 0).all()


def test_canonical_codes_keep_the_ordinal_order():
    assert as_response([0, 1, 2, 2], family="ordinal").canonical_codes.tolist() == [0, 1, 2, 2]


def test_adjusted_response_has_no_offset():
    rates = as_sample(X, CODES, offset=np.log(TIME)).compute_adjusted_response()
    np.testing.assert_allclose(rates.values[:, 0], CODES / TIME)
    differences = as_sample(X, NUMBERS, offset=TIME).compute_adjusted_response()
    np.testing.assert_allclose(differences.values[:, 0], NUMBERS - TIME)


def test_adjusted_survival_response_is_the_martingale_residual():
    times = np.ceil(4 * TIME)
    weights = CODES + 1.0
    sample = as_sample(X, make_survival_response(times, EVENT), weights, offset=NUMBERS)
    is_at_risk = times[:, None] >= times  # of row i at time j
    hazard_increments = weights * EVENT / (weights * np.exp(NUMBERS) @ is_at_risk)
    expected = EVENT - np.exp(NUMBERS) * (is_at_risk @ hazard_increments)
    response = sample.compute_adjusted_response()
    assert response.is_scalar
    np.testing.assert_allclose(response.values[:, 0], expected)
    assert weights @ expected == pytest.approx(0, abs=1e-12)


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
@pytest.mark.parametrize("class_count", [2, 4])
def test_renaming_nominal_classes_changes_no_pvalue(class_count):
    rng = np.random.default_rng(1)
    codes = rng.integers(class_count, size=80)
    curves = rng.normal(size=(80, 12)).cumsum(axis=1) + 0.3 * (codes == 1)[:, None]
    responses = [np.array(list(names))[codes] for names in ("abcd", "dacb")]
    for compute_pvalue in (
        lambda y: FSFIR().fit(curves, y).pvalue_,
        lambda y: mean_independence_test(curves, y).pvalue,
    ):
        expected, actual = map(compute_pvalue, responses)
        assert 1e-4 < expected < 1
        assert actual == pytest.approx(expected, rel=1e-6)
