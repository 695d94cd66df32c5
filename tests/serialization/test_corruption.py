"""Loading a corrupted file raises an error that names the cause."""

import io
import json
import pickle
import re
import tracemalloc
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fsfir

X, y = fsfir.datasets.make_model("M1", 40, n_points=10, return_X_y=True)


@pytest.fixture(scope="module")
def valid_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("valid_content") / "model.fsfir"
    fsfir.save(fsfir.SDRRegressor(cv=2).fit(X, y, groups=np.arange(40) // 2), path)
    return path.read_bytes()


@pytest.fixture
def load_content(tmp_path):
    def load_content(content):
        (tmp_path / "model.fsfir").write_bytes(content)
        return fsfir.load(tmp_path / "model.fsfir")

    return load_content


def read_members(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_zip(members, **options):
    with ZipFile(buffer := io.BytesIO(), "w", **options) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def edit_document(content, edit):
    members = read_members(content)
    edit(document := json.loads(members["fsfir.json"]))
    return build_zip(members | {"fsfir.json": json.dumps(document)})


def encode_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def find_fields(document, kind):
    return next(record["fields"] for record in document["records"] if record["kind"] == kind)


def test_changed_byte_is_detected_or_harmless(valid_content, load_content):
    rng = np.random.default_rng(0)
    expected = load_content(valid_content).predict(X)
    error_count = 0
    directory = valid_content.index(b"PK\x01\x02")
    for offset in [
        *rng.integers(len(valid_content), size=40),
        *rng.integers(directory, len(valid_content), 30),
    ]:
        content = bytearray(valid_content)
        content[offset] ^= rng.integers(1, 256)
        try:
            model = load_content(content)
        except (ValueError, MemoryError) as error:
            assert re.search("model.fsfir (is damaged|is truncated|would need)", str(error))
            error_count += 1
        else:
            assert_array_equal(model.predict(X), expected)
    assert error_count > 40


def test_truncation_is_detected_at_any_length(valid_content, load_content):
    for length in [
        len(valid_content) - 1,
        *np.random.default_rng(0).integers(40, len(valid_content), 20),
    ]:
        with pytest.raises(ValueError, match="is truncated"):
            load_content(valid_content[:length])


def test_edited_field_is_rejected_or_gives_a_working_model(valid_content, load_content):
    rng = np.random.default_rng(0)
    error_count = 0

    def edit(document):
        fields = [(r["fields"], name) for r in document["records"] for name in r["fields"]]
        (target, name), (source, other) = (fields[k] for k in rng.integers(len(fields), size=2))
        same_type_values = [f[n] for f, n in fields if type(f[n]) is type(target[name])]
        options = [
            source[other],
            same_type_values[rng.integers(len(same_type_values))],
            -1,
            10**15,
            None,
            {"record": 999},
        ]
        target[name] = options[rng.integers(len(options))]

    for _ in range(60):
        try:
            model = load_content(edit_document(valid_content, edit))
        except ValueError as error:
            assert "model.fsfir is damaged" in str(error)
            error_count += 1
        else:
            assert len(model.model_.ensemble.predict(model.model_.reference_curves.inputs))
    assert error_count > 35


@pytest.mark.parametrize(
    "content",
    [b"", b"id,fat\n", pickle.dumps({}), build_zip({"a": "b"}), build_zip({"fsfir.json": "[]"})],
)
def test_other_file_types(load_content, content):
    with pytest.raises(ValueError, match="is not an fsfir model"):
        load_content(content)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda document: document.update(version=99), "format 99, which is newer.*Upgrade"),
        (
            lambda document: document["records"][0].update(kind="os.getcwd"),
            "kind 'os.getcwd' is unknown",
        ),
        (lambda document: document["records"].pop(), "last record"),
        (lambda document: find_fields(document, "grid").pop("domain"), "field 'domain'"),
        (
            lambda document: find_fields(document, "grid")["points"].update(shape=[10**12]),
            "does not match its declared dtype",
        ),
        (
            lambda document: find_fields(document, "components")["mean"].update(shape=[3]),
            "wrong type or shape",
        ),
        (
            lambda document: find_fields(document, "sampling plan").update(count=7),
            "are inconsistent",
        ),
    ],
)
def test_edited_documents(valid_content, load_content, edit, message):
    with pytest.raises(ValueError, match=message):
        load_content(edit_document(valid_content, edit))


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (encode_npy(np.array([{}] * 10)), "unsupported dtype object"),
        (encode_npy(np.zeros(11)), "does not match its declared dtype"),
        (encode_npy(np.zeros(10))[:-8], "does not match its declared dtype"),
    ],
    ids=["pickle", "longer", "truncated"],
)
def test_replaced_arrays(valid_content, load_content, member, message):
    with pytest.raises(ValueError, match=message):
        load_content(build_zip(read_members(valid_content) | {"arrays/0.npy": member}))


def test_sizes_are_checked_before_decompression(valid_content, load_content, monkeypatch):
    members = read_members(valid_content)
    assert (
        load_content(build_zip(dict(sorted(members.items())), compression=ZIP_DEFLATED))
        .predict(X)
        .size
    )
    with pytest.raises(ValueError, match="would decompress"):
        load_content(build_zip(members | {"zeros": bytes(2 * 10**7)}, compression=ZIP_DEFLATED))
    monkeypatch.setattr("fsfir.utils.validation.get_memory_limit", lambda: 1000)
    with pytest.raises(MemoryError, match=r"arrays in .* would need"):
        load_content(valid_content)


@pytest.mark.parametrize(
    ("item", "count", "compression", "message"),
    [
        ([], 10**6, ZIP_DEFLATED, "JSON values"),
        ("x" * 1000, 2 * 10**4, ZIP_DEFLATED, "of JSON"),
        (
            {"array": "large.npy", "dtype": "<f8", "shape": [40_000]},
            1000,
            ZIP_STORED,
            "bytes of arrays",
        ),
    ],
    ids=["many values", "long strings", "many references"],
)
def test_repetitive_document_is_rejected_in_bounded_memory(
    valid_content, load_content, item, count, compression, message
):
    members = read_members(valid_content)
    members["large.npy"] = encode_npy(np.random.default_rng(0).random(40_000))
    document = json.loads(members["fsfir.json"])
    find_fields(document, "response")["classes"] = [item] * count
    content = build_zip(members | {"fsfir.json": json.dumps(document)}, compression=compression)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load_content(content)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50 * len(content)
