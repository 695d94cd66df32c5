import re

import numpy as np
import pandas as pd
import pytest
from skfda import FDataGrid
from statsmodels.iolib.summary import Summary

import fsfir


def get_text(fit):
    return " ".join(str(fit.summary()).split())


def find_number(fit, prefix):
    return float(re.search(re.escape(prefix) + r" (-?\d+\.?\d*)", get_text(fit)).group(1))


def get_table(fit, title):
    table = next(table for table in fit.summary().tables if table.title.startswith(title))
    header, *rows = table.data
    return pd.DataFrame(rows, columns=header).set_index(header[0])


def test_every_format_has_the_data_the_method_and_the_score(study):
    fit = study.get_fit("numeric")
    summary = fit.summary()
    assert isinstance(summary, Summary)
    for text in (summary.as_text(), summary.as_html(), summary.as_latex()):
        for expected in ("240", "24 points", "gave the start", f"{fit.r2_:.3f}"):
            assert expected in " ".join(text.split())
    assert max(map(len, summary.as_text().splitlines())) <= 80


def test_a_truncated_fit_is_not_attributed_to_the_model(study):
    text = get_text(fsfir.FSFIR(truncation=6).fit(study.X, study.y))
    assert "the method gave the estimate" in text
    assert "gave the start" not in text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("numeric", "normal errors; constant spread"),
        ("numeric", "Link: linear"),
        ("two directions", "Link: nonlinear"),
        ("heavy tails", "Student's t errors with"),
        ("spread", "spread depends on the indices"),
        ("nonlinear", "Nonlinear terms: age ("),
        ("multinomial", "the reference class is a"),
        ("ordinal", "proportional odds"),
        ("cox", "Response: time (right-censored"),
        ("replicates", "averaged, leaving 60 rows"),
        ("drop-out", "WARNING: the curves' observed span predicts the response"),
        ("periodic", "wraps around"),
    ],
)
def test_the_summary_states_what_was_simulated(study, name, expected):
    assert expected in get_text(study.get_fit(name))


def test_the_summary_omits_what_was_not_simulated(study):
    text = get_text(study.get_fit("covariates"))
    for heading in ("Nonlinear terms", "WARNING", "design effect", "effective sample size"):
        assert heading not in text


def test_counts_of_classes_and_events(study):
    labels, counts = np.unique(study.arguments["multinomial"][1], return_counts=True)
    for label, count in zip(labels, counts, strict=True):
        assert f"{label} ({count})" in get_text(study.get_fit("multinomial"))
    fit = study.get_fit("cox")
    assert find_number(fit, "Events:") == study.arguments["cox"][1]["event"].sum()
    assert find_number(fit, "Concordance:") == pytest.approx(fit.concordance_, abs=1e-3)


def test_overdispersion_is_near_the_simulated_value(study):
    assert find_number(study.get_fit("poisson"), "mean +") == pytest.approx(0.5, abs=0.2)


def test_correlations_and_effective_sample_sizes(study):
    grouped = study.get_fit("groups")
    correlation = find_number(grouped, "intraclass correlation")
    assert correlation == pytest.approx(0.5, abs=0.15)
    design_effect = (1 + 3 * correlation) * grouped.reduction_.search.design_effect
    assert find_number(grouped, "sample size:") == pytest.approx(240 / design_effect, abs=1.5)

    series = study.get_fit("series")
    correlation = find_number(series, "autocorrelation")
    assert correlation == pytest.approx(0.7, abs=0.12)
    matrix = correlation ** np.abs(np.subtract.outer(np.arange(240), np.arange(240)))
    expected = np.linalg.inv(matrix).sum() / series.reduction_.search.design_effect
    assert find_number(series, "sample size:") == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize(
    ("name", "ratio"), [("binomial", "odds"), ("poisson", "rate"), ("cox", "hazard")]
)
def test_ratios_and_their_limits_are_exponentiated_effects(study, name, ratio):
    fit = study.get_fit(name)
    table = get_table(fit, "Covariate effects")
    row = table.loc["age"]
    printed = [float(row[f"{ratio} ratio"]), *map(float, row["95% limits"].split(" to "))]
    expected = np.exp(fit.covariate_effects_.loc["age", ["estimate", "lower", "upper"]])
    np.testing.assert_allclose(printed, expected, rtol=1e-3)
    assert table.loc["site"].tolist()[:2] == ["joint test", "2 df"]


def test_a_factor_of_many_levels_shows_only_its_joint_test(study):
    covariates = {"site": [f"s{row % 20}" for row in range(240)]}
    fit = fsfir.FSFIR(1).fit(study.X, study.y, covariates=covariates)
    assert get_table(fit, "Covariate effects").index.tolist() == ["site"]


@pytest.mark.parametrize(("name", "d"), [("noise", 0), ("numeric", 1), ("two directions", 2)])
def test_the_evidence_table_marks_the_selected_dimension(study, name, d):
    table = get_table(study.get_fit(name), "Evidence")
    assert table.index[table["selected"] == "yes"].tolist() == [str(d)]


@pytest.mark.parametrize("name", ["numeric", "periodic", "surface"])
def test_the_regions_are_those_of_the_method(study, name):
    fit = study.get_fit(name)
    table = get_table(fit, "Regions")
    for corner in ("start", "stop"):
        printed = [list(map(float, re.findall(r"[\d.]+", text))) for text in table[corner]]
        np.testing.assert_allclose(printed, np.vstack(fit.regions()[corner].tolist()))


def test_without_dependence_there_is_no_effect_and_no_region(study):
    text = get_text(study.get_fit("noise"))
    assert "No dependence" in text
    assert "Regions" not in text
    assert "Index effects" not in text


def test_of_many_channels_the_most_relevant_are_tested(study):
    table = get_table(study.get_fit("channels"), "What each curve adds")
    assert len(table) == 6
    assert table.index[0] == "signal"
    assert table["test"].iloc[0] == "p < 0.0001"
    assert all(float(text.split()[-1]) > 0.001 for text in table["test"].iloc[1:])


def test_names_are_escaped_in_every_format(study):
    name = r"<b>$\bad{$ & 5%_"
    curves = FDataGrid(study.X.data_matrix[..., 0], argument_names=[name], coordinate_names=[name])
    age = study.covariates["age"].to_numpy()
    response = pd.Series(study.arguments["nonlinear"][1], name=name)
    fit = fsfir.FSFIR().fit(curves, response, covariates={name: age})
    assert "<b>" not in fit.summary().as_html() + fit.confidence_bands()._repr_html_()
    assert r"\$ \& 5\%\_" in fit.summary().as_latex()
    figure = fit.plot()
    figure.draw_without_rendering()  # Invalid mathtext would raise here.
    assert sum(ax.get_xlabel() == name.replace("$", r"\$") for ax in figure.axes) == 2
