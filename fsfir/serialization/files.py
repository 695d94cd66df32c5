"""`save` and `load`."""

import io
from os import PathLike
from pathlib import Path
from typing import IO

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fsfir.files.output import check_targets, write_files
from fsfir.prediction.base import Predictor
from fsfir.serialization.archive import ModelFileError, has_model_signature, open_archive
from fsfir.serialization.contents import (
    ModelFileContents,
    SerializableModel,
    flatten_pipeline,
    is_fitted,
)
from fsfir.serialization.records import UnstorableError, deserialize_object, serialize_object
from fsfir.serialization.schemas import SCHEMAS


def save(model: SerializableModel, path: str | PathLike[str]) -> None:
    """Write a fitted model to a file that every later release can open.

    The write is atomic. It may replace another model file, but no other file. The file contains
    the training responses and approximations of the training curves: see :doc:`saving`.

    Parameters
    ----------
    model : reducer, predictor, SpectralPreparation, or a Pipeline of these
        The fitted model.
    path : str or Path
        The file to write. The conventional extension is ``.fsfir``.

    Raises
    ------
    TypeError
        If a component cannot be stored as data, such as a user-defined link. The message names it.
    FileExistsError
        If `path` exists and is not a model file.

    Examples
    --------
    >>> import tempfile, fsfir
    >>> X, y = fsfir.datasets.make_model("M1", 100, return_X_y=True)
    >>> fit = fsfir.FSFIR(1, truncation=3).fit(X, y)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     fsfir.save(fit, f"{directory}/fit.fsfir")
    ...     fsfir.load(f"{directory}/fit.fsfir").transform(X).shape
    (100, 1)
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"model must be one fitted estimator, not a {type(model).__name__}.")
    target = Path(path).expanduser().resolve()
    check_targets([target], inputs=[])
    if target.exists() and not _is_replaceable(target):
        raise FileExistsError(f"{path} exists and is not an fsfir model. Choose another path.")
    write_files(target.parent, {target.name: encode_model_file(ModelFileContents(model))})


def load(path: str | PathLike[str], *, reduction: bool = False) -> SerializableModel:
    """Read a model that `save` or ``fsfir fit --save`` wrote. No code from the file is executed.

    Parameters
    ----------
    path : str or Path
        The model file.
    reduction : bool, default False
        If ``fsfir fit`` saved a predictor, return the reducer of its report instead.

    Returns
    -------
    reducer, predictor, SpectralPreparation or Pipeline
        The fitted model.

    Raises
    ------
    ValueError
        If the file is not a model file, has a newer format, is truncated or is damaged.
    MemoryError
        If its arrays exceed the machine's memory.
    """
    contents = read_model_file(Path(path).expanduser())
    if not reduction:
        return contents.model
    model = contents.model if contents.reduction is None else contents.reduction
    if isinstance(flatten_pipeline(model)[-1], Predictor):
        raise ValueError(
            f"{path} contains only a predictor. Load it with reduction=False, and use its reducer_."
        )
    return model


def encode_model_file(contents: ModelFileContents) -> bytes:
    """Serialize `contents`, and verify that the result can be loaded."""
    try:
        content = serialize_object(contents, SCHEMAS)
    except UnstorableError as error:
        raise TypeError(
            f"{error} (at {' > '.join(error.field_path)}) cannot be saved: a model file contains "
            "no code, so it supports only fsfir's estimators and links, scikit-fda's smoothers and "
            "bases, and labels that are text, numbers or dates. Fit with those, or use pickle "
            "within one version."
        ) from None
    if not is_fitted(contents.model):
        raise NotFittedError(f"This {type(contents.model).__name__} is not fitted. Call fit first.")
    try:
        _decode_model_file(io.BytesIO(content), "its file")
    except ModelFileError as error:
        raise ValueError(f"The model cannot be saved: {error.__cause__}.") from None
    return content


def read_model_file(path: Path) -> ModelFileContents:
    with path.open("rb") as file:
        return _decode_model_file(file, str(path))


def _decode_model_file(file: IO[bytes], file_name: str) -> ModelFileContents:
    with open_archive(file, file_name) as archive:
        contents = deserialize_object(archive, SCHEMAS)
        if not isinstance(contents, ModelFileContents):
            raise ValueError("its last record is not of the kind 'contents'")
        return contents


def _is_replaceable(path: Path) -> bool:
    """Test whether `path` is an empty file or a model file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not file.read(1) or has_model_signature(file)
