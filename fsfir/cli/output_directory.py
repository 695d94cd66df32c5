"""The output directory, which contains the results of exactly one run.

A hidden manifest lists the SHA-256 checksum of each result. A file that is not listed, or that
was modified since, is never replaced or removed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from hashlib import file_digest, sha256
from pathlib import Path

from fsfir.files.output import check_targets, write_files
from fsfir.files.text import format_list

MODEL_FILE = "model.fsfir"
REPORT_FILE = "report.html"
DIRECTIONS_FILE = "directions.csv"
INDICES_FILE = "indices.csv"
LINK_FILE = "link.csv"
EFFECTS_FILE = "effects.csv"
FITTED_FILE = "fitted.csv"
PREDICTIONS_FILE = "predictions.csv"
VALIDATION_FILE = "validation.csv"

FIT_FILES = (REPORT_FILE, DIRECTIONS_FILE, INDICES_FILE, LINK_FILE, EFFECTS_FILE, FITTED_FILE)
_RESULT_FILES = (MODEL_FILE, *FIT_FILES, PREDICTIONS_FILE, VALIDATION_FILE)
_MANIFEST_FILE = ".fsfir-results"


def check_output_directory(
    directory: Path, file_names: Collection[str], inputs: Iterable[Path] = ()
) -> dict[str, str]:
    """Raise if writing `file_names` would destroy an input or a user's file, or mix two runs.

    Returns the checksums of the previous results, which may be replaced or removed, by file name.
    """
    manifest = _read_manifest(directory)
    listed_names = {name for name, _ in manifest}
    existing = [name for name in _RESULT_FILES if (directory / name).exists()]
    affected = [name for name in existing if name in file_names or name in listed_names]
    check_targets([directory / name for name in (*file_names, *affected)], inputs)
    checksums = {name: _compute_checksum(directory / name) for name in existing}
    unrecognized = [name for name in existing if (name, checksums[name]) not in manifest]
    if set(affected) & set(unrecognized):
        raise ValueError(
            f"{directory} contains {format_list(unrecognized)}, which fsfir has no record of "
            "writing, or which changed since. Move those files, or choose another directory."
        )
    # Every fit writes the directions, and `predict` never does.
    if DIRECTIONS_FILE in affected and DIRECTIONS_FILE not in file_names:
        raise ValueError(f"{directory} contains the results of a fit. Choose another directory.")
    return {name: checksums[name] for name in affected}


def write_results(directory: Path, files: Mapping[str, bytes]) -> None:
    """Replace all previous results in `directory` with `files`."""
    previous = check_output_directory(directory, files)  # it may have changed during the fit
    current = {name: sha256(content).hexdigest() for name, content in files.items()}
    stale_names = [name for name in previous if name not in files]
    # The manifest lists both runs until the end, in case this one is interrupted.
    write_files(directory, {_MANIFEST_FILE: _encode_manifest(previous, current), **files})
    for name in stale_names:
        (directory / name).unlink()
    write_files(directory, {_MANIFEST_FILE: _encode_manifest(current)})
    message = f"Wrote {', '.join(files)} in {directory}"
    if stale_names:
        message += f", and removed the previous run's {', '.join(stale_names)}"
    print(message)


def _compute_checksum(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _read_manifest(directory: Path) -> set[tuple[str, str]]:
    """Return the (file name, checksum) pairs. The format is that of ``sha256sum``."""
    try:
        lines = (directory / _MANIFEST_FILE).read_text("ascii", "replace").splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return set()
    return {(name, checksum) for checksum, _, name in (line.partition("  ") for line in lines)}


def _encode_manifest(*runs: Mapping[str, str]) -> bytes:
    lines = [f"{checksum}  {name}\n" for run in runs for name, checksum in run.items()]
    return "".join(lines).encode()
