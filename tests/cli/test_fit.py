import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fsfir
from fsfir.cli import main

FIT = "fit data.csv --response"


def read_output(name):
    return pd.read_csv(f"out/{name}.csv", index_col=0)


class ParsedReport(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.sources = []
        self.text = ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.usefixtures("skip_rendering")
def test_output_files_match_the_library(table, run_command):
    stdout = run_command(
        FIT, "FAT -m 4 -d 2 --domain 852 870 --derivative 1 --window 5 --snv -o out"
    )
    preparation = fsfir.SpectralPreparation(domain=(852, 870), derivative=1, window=5, snv=True)
    curves = preparation.fit_transform(table.iloc[:, :12])
    fit = fsfir.FSFIR(2, truncation=4).fit(curves, table["fat"])
    assert "Not part of the curve: 'id', 'fat', 'kind', 'batch'." in stdout
    assert str(fit.summary()) in stdout
    bands = fit.confidence_bands()
    expected = np.vstack(
        [f.data_matrix[..., 0] for f in (fit.directions_, bands.lower, bands.upper)]
    )
    assert_allclose(
        read_output("directions").T[:8], np.vstack([expected, bands.get_region_signs()]), atol=1e-9
    )
    pointwise_upper = fit.confidence_bands(simultaneous=False).upper.data_matrix[..., 0]
    assert_allclose(read_output("directions").filter(like="pointwise upper").T, pointwise_upper)
    assert_allclose(read_output("directions").index, range(852, 871, 2))
    assert_allclose(read_output("indices"), np.c_[fit.transform(curves), table["fat"]], atol=1e-9)
    assert read_output("indices").index.equals(table.index)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("fat --method TFSIR -m 0.9", "to keep 0.9 of the variance"),
        ("fat --method rfsir --check", "Stability:"),
        ("fat --method fourier -m 2 -d 1", "Fourier"),
        ("fat batch -m cv", "Response: +fat, batch"),
        ("batch --classes -d 1", r"batch \(2 classes\)"),
        ("batch", "No dependence"),
        ("fat --covariates Kind batch --smooth", "(?s)Covariates: +kind, batch.*Smoothed"),
        ("872", r"11 points on \[850, 870\]"),
    ],
)
def test_options_reach_the_fit(table, run_command, options, expected):
    assert re.search(expected, run_command(FIT, options))


def test_no_shrinkage_truncates_at_the_selected_level(table, run_command):
    stdout = run_command(FIT, "fat --no-shrinkage")
    assert (
        str(fsfir.FSFIR(shrinkage=None).fit(table.iloc[:, :12], table["fat"]).summary()) in stdout
    )
    assert "Shrinkage:" not in stdout


def test_a_column_names_the_groups(table, run_command):
    table.assign(animal=[np.nan, *np.arange(1, 60) // 5]).to_csv("data.csv")
    stdout = run_command(FIT, "fat --groups animal")
    assert "Excluded 1 curve with no value of 'animal'" in stdout
    assert re.search(r"Sampling: +12 clusters", stdout)


def test_join_reports_unmatched_and_excluded_rows(table, run_command):
    pd.concat([table, table.iloc[[9]]]).drop(columns="fat").to_csv("data.csv")  # a replicate
    lab = table[["fat"]].iloc[:0:-1].rename(index={"s1": "t1"})
    lab.loc["s2"] = np.nan
    lab.to_csv("lab.csv", sep=";", decimal=",")
    stdout = run_command(FIT, "fat --responses-file lab.csv --covariates batch -o out")
    assert "2 identifiers of data.csv with no match in lab.csv: 's0', 's1'." in stdout
    assert "1 identifier of lab.csv with no match in data.csv: 't1'." in stdout
    assert "Excluded 3 curves with no value of 'fat': id 's0', 's1', 's2'." in stdout
    assert "share an identifier: 's9'. The identifiers are used as groups" in stdout
    assert_allclose(read_output("indices")["fat"], table["fat"].iloc[[*range(3, 60), 9]])


@pytest.mark.parametrize("response", [["fat"], ["fat", "batch"]])
@pytest.mark.usefixtures("skip_rendering")
def test_predictions_match_the_library(table, run_command, response):
    new = table.iloc[:5, :12].copy()
    new.iloc[4] += 50
    new.to_csv("new.csv")
    stdout = run_command(FIT, *response, "-m 4 -d 1 --predict new.csv -o out")
    model = fsfir.SDRRegressor(fsfir.FSFIR(1, truncation=4)).fit(
        table.iloc[:, :12], table[response]
    )
    written = read_output("predictions")
    bounds = model.predict_interval(new).reshape(5, -1, 2)[:, -1]
    assert_allclose(written.filter(like="predicted").squeeze(), model.predict(new), rtol=1e-4)
    assert_allclose(
        written[[f"{end} 90% {response[-1]}" for end in ("lower", "upper")]], bounds, 1e-4
    )
    assert re.search("outside the training distribution: id.*'s4'", stdout)
    assert "lower 90% fat" in ParsedReport("out/report.html").text


def test_classes_are_predicted_with_covariates_from_the_responses_file(table, run_command):
    replicates = pd.concat([table[:50], table[:9]])
    replicates.iloc[:, :12].to_csv("data.csv")
    table.iloc[50:, :12].to_csv("new.csv")
    table[["kind", "batch"]].to_csv("lab.csv")
    stdout = run_command(
        FIT, "kind --responses-file lab.csv --covariates batch -m 4 --predict new.csv"
    )
    model = fsfir.SDRClassifier(fsfir.FSFIR(truncation=4))
    model.fit(
        replicates.iloc[:, :12],
        replicates["kind"],
        covariates=replicates["batch"],
        groups=replicates.index,
    )
    probabilities = model.predict_proba(table.iloc[50:, :12], covariates=table["batch"][50:])
    rows = re.findall(r"(?m)^s5\d +(pork|beef) +(\S+)", stdout)
    assert [name for name, _ in rows] == list(model.classes_[probabilities.argmax(axis=1)])
    assert_allclose([float(beef) for _, beef in rows], probabilities[:, 0], atol=1e-3)


@pytest.mark.usefixtures("skip_rendering")
def test_sparse_long_table(table, run_command):
    long = table.reset_index().melt(["id", "fat", "kind", "batch"], var_name="t")
    long["t"] += np.random.default_rng(0).uniform(size=len(long))
    long.loc[long["id"] == "s5", "kind"] = None
    long.to_csv("data.csv", index=False)
    stdout = run_command(FIT, "kind --identifier id --argument t --value value -d 1 -o out")
    assert "Excluded 1 curve with no value of 'kind': id 's5'." in stdout
    assert read_output("indices")["kind"].equals(table["kind"].drop("s5"))


def test_labels_are_escaped(table, run_command):
    response = "<script>$^$"
    first = "=1+1"
    table = table.rename(columns={"kind": response}, index={"s0": first})
    table[response] = table[response].map({"pork": "_<i>$\\bad$", "beef": "@é"})
    table.rename(columns=lambda c: f"{c} $_$" if isinstance(c, int) else c).to_csv("data.csv")
    run_command(FIT, response, "--check -o out")
    page = ParsedReport("out/report.html")
    assert not page.tags & {"script", "i", "link"}
    assert f"{response} (2 classes)" in page.text
    sources = [source[:22] for source in page.sources]
    assert sources == ["#1", "#2", "#3", "#4", *["data:image/png;base64,"] * 4]
    assert read_output("indices").index[0] == "'" + first
    assert set(read_output("indices")[response]) == {"_<i>$\\bad$", "'@é"}


def test_labels_are_escaped_in_predictions(table, run_command):
    response = "=<b>$^$"
    name = "<u>new.csv"
    table = table.rename(columns={"fat": response}, index={"s0": "+<i>"}).rename_axis("@<s>")
    table.to_csv("data.csv")
    table[:3].to_csv(name)
    run_command(FIT, response, "-m 3 -d 1 -o out --predict", name)
    page = ParsedReport("out/report.html")
    assert not page.tags & {"b", "u", "i", "s"}
    assert f"@<s>predicted {response}lower" in page.text
    assert f"--predict '{name}'" in page.text
    assert (read_output("predictions").index.name, read_output("predictions").index[0]) == (
        "'@<s>",
        "'+<i>",
    )
    assert read_output("validation").index[0] == read_output("indices").columns[1] == "'" + response


@pytest.mark.usefixtures("skip_rendering")
def test_sheets_of_one_workbook_and_a_response_named_like_an_identifier(table, run_command):
    table = table.rename(columns={"kind": "name"}).rename_axis("tube")
    with pd.ExcelWriter("data.xlsx") as book:
        table[:50].to_excel(book, sheet_name="old")
        table[50:].to_excel(book, sheet_name="new")
    arguments = "--sheet old -m 3 --predict data.xlsx --predict-sheet new -o out"
    run_command("fit data.xlsx --response name", arguments)
    assert read_output("indices")["name"].equals(table["name"][:50])
    assert read_output("predictions").index.equals(table.index[50:])


def test_blank_identifiers_are_not_one_subject(table, run_command):
    table.set_axis([name if k % 3 else "" for k, name in enumerate(table.index)]).rename_axis(
        "id"
    ).to_csv("data.csv")
    assert re.search("Sampling: +independent", run_command(FIT, "fat"))


def test_classes_that_differ_only_in_case_get_a_note(table, run_command):
    table.assign(kind=["Pork", *["pork", "beef"] * 29, "beef"]).to_csv("data.csv")
    assert "'Pork', 'pork' are distinct labels" in run_command(FIT, "kind")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit none.csv --response fat", "none.csv: No such file"),
        ("fit . --response fat", r"\.: "),
        (f"{FIT} protein", "no column 'protein'; it has 'fat', 'kind', 'batch'"),
        ("fit typo.csv --response fat", r"typo.csv, row 4, column 'fat': '1\.2\.3'"),
        (f"{FIT} fat kind", "single column"),
        (f"{FIT} fat --covariates FAT", "both a response and a covariate"),
        (f"{FIT} fat -m 2 -d 3", "exceeds truncation"),
        (f"{FIT} fat --method rfsir -m 3", "takes no -m"),
        (f"{FIT} fat --method tfsir --no-shrinkage", "for the method fsfir"),
        (f"{FIT} fat --window 0", "odd number"),
        ("fit accents.csv --response fat --encoding nonsense", "is not nonsense text"),
        (f"{FIT} fat --predict narrow.csv", "narrow.csv: The new curves run from 850 to 856"),
        ("demo --output figure.txt", "must end in .png"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(table, capsys, command, message):
    table.assign(fat=[1, 2, "1.2.3", *range(57)]).to_csv("typo.csv")
    table.iloc[:, :4].to_csv("narrow.csv")
    table.rename_axis("échantillon").to_csv("accents.csv")
    output_option = ["-o", "out"] if command.startswith("fit") else []
    assert main([*command.split(), *output_option]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("fsfir: error: ")
    assert re.search(message, line)
    assert not Path("out").exists()


@pytest.mark.parametrize("command", ["", "fit data.csv", f"{FIT} fat -m 1.5", f"{FIT} fat -d 0"])
def test_usage_error_is_one_line(capsys, command):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_an_input_is_never_replaced(table, capsys):
    source = Path("data.csv").rename("indices.csv")
    before = source.read_bytes()
    assert main(["fit", "indices.csv", "--response", "fat", "-o", "."]) == 1
    assert "is an input" in capsys.readouterr().err
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_demo(tmp_path, monkeypatch, run_command):
    monkeypatch.chdir(tmp_path)
    stdout = run_command("demo")
    figure = Path("fsfir-demo.png").resolve()
    assert "102, normalised temperature" in stdout
    assert "positive" in stdout and "serial dependence" in stdout
    assert str(figure) in stdout
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "fsfir", "fit", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--response" in process.stdout
    assert "numpy" not in process.stderr
