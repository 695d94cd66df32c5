"""A saved model on new files, validation, and the output directory."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from skfda import FDataGrid
from sklearn.metrics import confusion_matrix, r2_score

import fsfir

FIT = "fit old.csv -m 3 -d 1 --response"


@pytest.fixture
def new_rows(table, skip_rendering):
    """The last 15 rows, saved as new.csv. The others are saved as old.csv."""
    table[:45].to_csv("old.csv")
    table[45:].to_csv("new.csv")
    return table[45:]


def read_table(path):
    return pd.read_csv(path, index_col=0)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_predict_repeats_the_fit_and_validates(new_rows, run_command):
    run_command(
        FIT, "fat --covariates kind --derivative 1 --window 5 --predict new.csv --save -o out"
    )
    run_command("predict out new.csv -o later")
    for name in ("predictions.csv", "validation.csv"):
        assert read_directory("later")[name] == read_directory("out")[name]
    predicted, lower, upper = read_table("out/predictions.csv").to_numpy(float).T[:3]
    errors = predicted - new_rows["fat"]
    covered = new_rows["fat"].between(lower, upper).mean()
    slope = np.polyfit(new_rows["fat"], predicted, 1)[0]
    r2 = r2_score(new_rows["fat"], predicted)
    expected = [15, np.sqrt(np.mean(errors**2)), errors.mean(), slope, r2, covered]
    assert_allclose(read_table("later/validation.csv").iloc[0, :6], expected)
    assert ">Validation</h2>\n<figure>" in Path("later/report.html").read_text()

    curves = new_rows.iloc[:, :12]
    covariates = new_rows[["kind"]]
    assert_allclose(fsfir.load("out/model.fsfir").predict(curves, covariates=covariates), predicted)
    preparation, reducer = fsfir.load("out/model.fsfir", reduction=True)
    old = read_table("old.csv")
    actual = reducer.transform(preparation.transform(old.iloc[:, :12]), old[["kind"]])
    assert_allclose(actual[:, 0], read_table("out/indices.csv")["index 1"])
    new_indices = reducer.transform(preparation.transform(curves), covariates)
    assert_allclose(read_table("later/indices.csv"), new_indices)


def test_new_file_may_differ_in_dialect_and_grid(table, new_rows, run_command):
    table = table.assign(site=["B", "C", "1"] * 15 + ["1"] * 15).rename_axis("échantillon")
    table[:45].to_csv("old.csv", sep=";", decimal=",", encoding="latin-1")
    options = "--identifier échantillon --decimal , --encoding latin-1 --covariates site"
    run_command(FIT, "fat", options, "--save -o out")
    new_rows = table[45:].drop(columns="fat")
    new_rows.to_csv("same.csv", sep=";", decimal=",", encoding="latin-1")
    new_rows.iloc[:, ::-1].round(12).to_csv("other.csv", sep="\t")
    finer = new_rows.iloc[:, :12].T.reindex(range(850, 873)).astype(float).interpolate().T
    finer.assign(site=1).to_csv("finer.csv")
    for name in ("same", "other", "finer"):
        assert "reference" not in run_command(f"predict out/model.fsfir {name}.csv -o {name}")
        actual = read_table(f"{name}/predictions.csv")
        expected = read_table("same/predictions.csv")
        assert_allclose(actual["predicted fat"], expected["predicted fat"], atol=1e-8)


def test_ambiguous_decimal_mark_is_an_error(table, new_rows, run_command, run_failing_command):
    table[:45].to_csv("old.csv", sep=";", decimal=",")
    run_command(FIT, "fat --decimal , --save -o out")
    (5 + new_rows.iloc[:, :12] / 9).to_csv("new.csv", float_format="%.3f")
    assert "set decimal" in run_failing_command("predict out/model.fsfir new.csv")
    assert "predicted fat" in run_command("predict out/model.fsfir new.csv --decimal .")


def test_references_from_a_second_file_with_missing_and_invalid_values(new_rows, run_command):
    run_command(FIT, "fat --save -o out")
    new_rows.iloc[:, :12].to_csv("new.csv")
    lab = new_rows[["fat"]].astype(object).iloc[:0:-1]
    lab.loc["s46"] = "<0.1"
    lab.to_csv("lab.csv")
    stdout = run_command("predict out/model.fsfir new.csv --responses-file lab.csv")
    assert "not numbers: '<0.1'" in stdout
    assert "2 curves, id 's45', 's46'." in stdout
    assert re.search(r"curves +13\n", stdout)
    assert re.search(rf"\ns59 .* {new_rows['fat']['s59']:.2f}\n", stdout)
    stdout = run_command("predict out/model.fsfir old.csv")
    assert "The training data had 45 identifiers of these too" in stdout
    assert "The first 30 of 45 rows" in stdout


def test_printed_limits_keep_precision_far_from_zero(table, new_rows, run_command):
    table.assign(fat=table["fat"] + 25_000)[:45].to_csv("old.csv")
    run_command(FIT, "fat --save -o out")
    run_command("predict out new.csv -o later")
    rows = re.findall(
        r"(?m)^s\d+ +(\S+) +(\S+) +(\S+) +(?:yes|no) ", run_command("predict out new.csv")
    )
    assert_allclose(
        np.array(rows, float), read_table("later/predictions.csv").iloc[:, :3], 0, 0.005
    )


def test_with_no_header_a_missing_column_does_not_shift_the_curve(
    table, new_rows, run_command, run_failing_command
):
    csv_options = {"header": False, "index": False, "na_rep": "NA"}
    table = table[["fat", *table.columns[:12]]]
    table[:45].to_csv("old.csv", **csv_options)
    table[45:].to_csv("new.csv", **csv_options)
    run_command(FIT, "1 --no-header --predict new.csv --save -o out")
    for shifted in (table.iloc[45:, 1:], table.iloc[45:, [0, *range(13)]]):
        shifted.to_csv("new.csv", **csv_options)
        assert "and the fit had 12. With no header" in run_failing_command("predict out new.csv")
    table[45:].assign(fat=np.nan).to_csv("new.csv", **csv_options)
    run_command("predict out new.csv -o later")
    assert read_directory("later")["predictions.csv"] == read_directory("out")["predictions.csv"]


def test_incompatible_columns_are_named(new_rows, run_command, run_failing_command):
    run_command(FIT, "fat --covariates batch --save -o out")
    assert "no column 'fatt'" in run_failing_command("predict out new.csv --response fatt")
    new_rows.assign(batch="late").to_csv("new.csv")
    assert re.search("new.csv: .*'batch'.*'late'", run_failing_command("predict out new.csv"))


def test_training_responses_are_not_paired_by_row_with_new_curves(table, new_rows, run_command):
    table.iloc[:30, :12].to_csv("old.csv", index=False)
    table.iloc[30:, :12].to_csv("new.csv", index=False)
    table[["fat"]][:30].to_csv("lab.csv", index=False)
    assert "reference" not in run_command(FIT, "fat --responses-file lab.csv --predict new.csv")


def test_classes_get_a_confusion_matrix(table, new_rows, run_command):
    table.assign(fat=(table["fat"] > 0) + 1)[:45].to_csv("old.csv")
    new_rows.assign(fat=(truth := (new_rows["fat"] > 0) + 1)).to_csv("new.csv")
    run_command(FIT, "fat --classes --predict new.csv -o out")
    expected = confusion_matrix(truth, read_table("out/predictions.csv")["predicted fat"])
    assert_allclose(read_table("out/validation.csv"), expected)


def test_classes_and_levels_that_look_like_numbers_in_the_new_file(table, new_rows, run_command):
    table = table.assign(site=["01", "B", "C"] * 20, kind=np.where(table["fat"] > 0, "01", "B"))
    table[:45].to_csv("old.csv")
    subset = table[45:].query("kind == '01'").assign(site="01")
    subset.to_csv("new.csv")
    run_command(FIT, "kind --classes --covariates site --predict new.csv -o out")
    counts = read_table("out/validation.csv")
    assert counts.sum(axis=1).set_axis(counts.columns)["predicted 01"] == len(subset)
    assert set(counts.columns) <= {"predicted 01", "predicted B"}


def test_a_model_from_python_with_no_predictor_gives_indices(table, new_rows, run_command):
    fit = fsfir.FSFIR(1, truncation=3)
    fsfir.save(fit.fit(table.iloc[:, :12], table["fat"], covariates=table[["kind"]]), "fit.fsfir")
    assert "indices.csv" in run_command("predict fit.fsfir new.csv -o out")
    assert_allclose(
        read_table("out/indices.csv"), fit.transform(new_rows.iloc[:, :12], new_rows[["kind"]])
    )


def test_a_rerun_replaces_all_results_and_nothing_else(new_rows, run_command, run_failing_command):
    run_command(FIT, "fat --predict new.csv --save -o out")
    Path("out/notes.txt").write_text("mine")
    before = read_directory("out")
    assert "is an input" in run_failing_command("predict out/model.fsfir new.csv -o out")
    Path("copy.fsfir").write_bytes(before["model.fsfir"])
    assert "contains the results of a fit" in run_failing_command(
        "predict copy.fsfir new.csv -o out"
    )
    Path("out/predictions.csv").write_text("edited")
    assert "contains 'predictions.csv', which" in run_failing_command(f"{FIT} kind -o out")
    assert read_directory("out") == before | {"predictions.csv": b"edited"}

    Path("out/predictions.csv").write_bytes(before["predictions.csv"])
    assert "removed the previous run's model.fsfir, predictions.csv, validation.csv" in run_command(
        FIT, "kind -o out"
    )
    assert before.keys() - read_directory("out").keys() == {
        "model.fsfir",
        "predictions.csv",
        "validation.csv",
    }
    assert list(read_table("out/indices.csv")) == ["index 1", "kind"]


def test_user_file_is_not_overwritten(new_rows, run_failing_command):
    Path("out").mkdir()
    Path("out/indices.csv").write_text("mine")
    assert "contains 'indices.csv', which" in run_failing_command(f"{FIT} fat -o out")
    assert read_directory("out") == {"indices.csv": b"mine"}


def test_invalid_arguments_are_named(new_rows, run_failing_command):
    assert "needs --output" in run_failing_command(f"{FIT} fat --save")
    assert "new.csv is not an fsfir model" in run_failing_command("predict new.csv old.csv")
    assert "takes a directory" in run_failing_command("predict model.fsfir new.csv -o out.csv")


def test_indices_mark_an_excluded_curve(table, new_rows, run_command):
    table.iloc[7, 3] = -9999
    table.to_csv("old.csv")
    run_command(FIT, "fat -o out")
    written = read_table("out/indices.csv")
    inliers = table.drop("s7")
    assert list(written.index[written["set aside"]]) == ["s7"]
    expected = fsfir.FSFIR(1, truncation=3).fit_transform(inliers.iloc[:, :12], inliers["fat"])
    assert_allclose(written.drop("s7").iloc[:, :2], np.c_[expected, inliers["fat"]], atol=1e-9)


def test_model_is_written_only_with_save(new_rows, run_command, run_failing_command):
    assert "No model was saved" in run_command(FIT, "fat --predict new.csv -o out")
    assert not list(Path("out").glob("*.fsfir"))
    assert "Rerun the fit with --save" in run_failing_command("predict out new.csv")
    fsfir.save(fsfir.FSFIR(1, truncation=2).fit(new_rows.iloc[:, :12], new_rows["fat"]), "m.fsfir")
    assert "results of a fit" in run_failing_command("predict m.fsfir new.csv -o out")
    assert "model.fsfir contains the training data" in run_command(FIT, "fat --save -o out")
    assert isinstance(fsfir.load("out/model.fsfir"), fsfir.SDRRegressor)


def test_domain_restricts_irregular_curves(table, skip_rendering, run_command, run_failing_command):
    visits = table.reset_index().melt(["id", "fat", "kind", "batch"], var_name="t")
    visits["t"] = visits["t"].astype(float) + np.random.default_rng(0).uniform(size=len(visits))
    is_inside = visits["t"].between(854, 868)
    visits = visits[~is_inside | (visits["id"] != "s3")]
    visits.to_csv("old.csv", index=False)
    visits[is_inside[visits.index]].to_csv("inside.csv", index=False)
    options = "-m 3 -d 1 --response fat --identifier id --argument t --value value"
    stdout = run_command("fit old.csv", options, "--domain 854 868 --save -o out")
    assert "Excluded 1 curve with no measurement in the domain: id 's3'." in stdout
    run_command("fit inside.csv", options, "-o expected")
    run_command("predict out old.csv -o later")
    expected = read_table("expected/indices.csv")["index 1"]
    for directory in ("out", "later"):
        actual = read_table(f"{directory}/indices.csv")["index 1"]
        assert_allclose(actual[expected.index], expected, atol=1e-8)
    assert "no subject has a measurement" in run_failing_command(
        "fit old.csv", options, "--domain 1 2"
    )


def test_labels_stay_as_typed_in_predictions(table, skip_rendering, run_command):
    table = table.assign(kind=np.where(table["fat"] > 0, "1.10", "1.1"), site=["01", "1", "7"] * 20)
    table[:45].to_csv("old.csv")
    subset = table[45:].query("kind == '1.10' and site != '1'")
    subset.to_csv("new.csv")
    run_command(FIT, "kind --classes --categorical site --predict new.csv --save -o out")
    run_command("predict out new.csv -o later")
    model = fsfir.load("out/model.fsfir")
    expected = model.predict_proba(subset.iloc[:, :12], covariates=subset[["site"]])
    for directory in ("out", "later"):
        assert_allclose(read_table(f"{directory}/predictions.csv")[["P(1.1)", "P(1.10)"]], expected)
        counts = pd.read_csv(f"{directory}/validation.csv", dtype={"reference": str}, index_col=0)
        assert counts.loc["1.10"].sum() == len(subset)


def test_time_origin_is_reused_in_predictions(table, skip_rendering, run_command):
    visits = table.reset_index().melt(["id", "fat", "kind", "batch"], var_name="t")
    days = visits["t"].astype(int) - 850 + 40 * visits["id"].str[1:].astype(int)
    visits["t"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    visits.to_csv("old.csv", index=False)
    options = "--identifier id --argument t --value value --time-origin curve"
    run_command(FIT, "fat", options, "--save -o out")
    run_command("predict out old.csv -o later")
    expected = fsfir.FSFIR(1, truncation=3).fit_transform(table.iloc[:, :12], table["fat"])
    assert_allclose(read_table("later/indices.csv").loc[table.index], expected, atol=1e-8)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permission bits")
def test_rerun_keeps_permissions(new_rows, run_command):
    run_command(FIT, "fat --save -o out")
    for path in Path("out").iterdir():
        path.chmod(0o600)
    run_command(FIT, "batch --save -o out")
    fsfir.save(fsfir.load("out/model.fsfir"), "out/model.fsfir")
    assert {path.stat().st_mode & 0o777 for path in Path("out").iterdir()} == {0o600}


def test_surface_model_is_rejected(table, run_failing_command):
    surfaces = FDataGrid(table.iloc[:, :12].to_numpy().reshape(60, 3, 4), [range(3), range(4)])
    fsfir.save(fsfir.FSFIR(1, truncation=2).fit(surfaces, table["fat"]), "surface.fsfir")
    assert "fitted to surfaces" in run_failing_command("predict surface.fsfir data.csv")
