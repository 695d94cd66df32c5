import numpy as np
import pytest
from matplotlib.figure import Figure

import fsfir


@pytest.mark.parametrize(
    "compute_result",
    [
        lambda fit, _: fit.rates(),
        lambda fit, _: fit.check(),
        lambda fit, _: fit.confidence_bands(n_resamples=39),
        lambda fit, _: fit.path_,
        lambda _, study: fsfir.mddo(study.X, study.y),
        lambda _, study: fsfir.mean_independence_test(study.X, study.y),
    ],
)
def test_results_print_plot_and_tabulate(study, compute_result):
    result = compute_result(study.get_fit("numeric"), study)
    assert "object at" not in repr(result)
    assert len(result.to_frame())
    assert result.plot(fig=Figure()).axes[0].has_data()


def test_bands_name_their_kind(study):
    fit = study.get_fit("numeric")
    assert str(fit.confidence_bands(0.9)).startswith("90% simultaneous")
    assert str(fit.confidence_bands(simultaneous=False)).startswith("95% pointwise")


def test_check_keeps_its_keys_and_names_no_truncation_for_the_model(study):
    check = study.get_fit("numeric").check()
    keys = ["truncation", "stability", "influence", "hidden dependence"]
    assert check.to_frame().index.tolist() == keys
    assert str(check).startswith("Remaining signal: ok")
    truncated = fsfir.FSFIR(1, truncation=1).fit(study.X, study.y)
    assert str(truncated.check()).startswith("Truncation: WARNING")


def test_following_the_advice_of_check_removes_the_warning(study):
    X, y, _ = study.arguments["two directions"]
    plain = fsfir.FSFIR(1, shrinkage=None).fit(X, y).check().to_frame().loc["hidden dependence"]
    assert not plain["passed"]
    assert "FSFIR() with its default settings" in plain["message"]
    assert study.get_fit("two directions").check().to_frame().loc["hidden dependence", "passed"]


def test_compare_fits_prefers_the_true_covariates_and_dimension(study):
    X, y, keywords = study.arguments["covariates"]
    with_age = fsfir.FSFIR(1).fit(X, y, covariates=study.covariates[["age"]])
    fits = with_age, fsfir.FSFIR(1).fit(X, y), fsfir.FSFIR(2).fit(X, y, **keywords)
    table = fsfir.compare_fits(*fits)
    assert table.columns.tolist() == ["model", "d", "edf", "log_evidence", "r2"]
    assert table["d"].tolist() == [1, 1, 2]
    assert table["log_evidence"].idxmax() == 0
    np.testing.assert_allclose(table["r2"], [fit.r2_ for fit in fits])
    # For normal errors, the gain is about n / 2 times the log ratio of the residual variances.
    expected_gain = len(y) / 2 * np.log(fits[1].residuals_.var() / fits[0].residuals_.var())
    assert -table["log_evidence"].diff()[1] == pytest.approx(expected_gain, abs=20)


def test_compare_fits_adds_the_score_of_the_family(study):
    assert "concordance" in fsfir.compare_fits(*[study.get_fit("cox")] * 2)
    assert "accuracy" in fsfir.compare_fits(*[study.get_fit("binomial")] * 2)


def test_compare_fits_refuses_other_data(study):
    fit = study.get_fit("numeric")
    weights = np.linspace(1, 2, len(study.y))
    for other, message in [
        (fsfir.FSFIR(1).fit(study.X[:100], study.y[:100]), "240 and 100 rows"),
        (study.get_fit("covariates"), "responses differ"),
        (study.get_fit("poisson"), "'gaussian' and 'poisson'"),
        (fsfir.FSFIR(1).fit(study.X, study.y, weights), "different weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            fsfir.compare_fits(fit, other)
    with pytest.raises(ValueError, match="at least two"):
        fsfir.compare_fits(fit)
    with pytest.raises(TypeError, match="of type list"):
        fsfir.compare_fits([fit, fit])
