"""The folds, the candidates' protocol, and the loop that predicts each fold with each candidate."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator, check_cv

from fsfir.core.method import Setting, Solution
from fsfir.estimators.base import Reducer
from fsfir.fourier.targets import ResponseScaler
from fsfir.inputs.sample import Sample
from fsfir.inputs.sampling_design import SamplingDesign, Split
from fsfir.prediction.ensemble import InputPreprocessor, Learner, LearnerInputs
from fsfir.prediction.stacking import StackingProblem
from fsfir.preprocessing.pipeline import PreprocessedSample, preprocess_fold
from fsfir.utils.arrays import Array
from fsfir.utils.caching import cached_attribute
from fsfir.utils.parallel import map_in_threads
from fsfir.utils.validation import require_integer

CrossValidator: TypeAlias = int | BaseCrossValidator | Iterable[Split] | None

Result = TypeVar("Result")

DEFAULT_FOLD_COUNT = 5  # scikit-learn's default
SMALL_SAMPLE_SIZE = 100  # Below it, a fifth of the rows matters, and twice the folds cost little.
SUFFICIENT_HELD_OUT_ROWS = 1500  # By default, no fold is added after so many rows.
MAX_SPLIT_ROWS = 10_000  # on either side of a split
_MAX_CROSS_FITTING_PARTS = 10
_MAX_CACHED_VALUES = 2**23  # of the curves, summed over the folds


@dataclass(frozen=True)
class CandidateLabel:
    """The description of a candidate. An index learner has a setting, a kernel learner features."""

    reducer: str
    link: str
    setting: Setting | None = None
    features: str = ""
    has_feature_weights: bool = False


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Rows to fit a candidate to: those of a fold, or the whole sample."""

    rows: Array  # indices into the whole sample
    data: PreprocessedSample  # with an FPCA of these rows alone
    inputs: LearnerInputs
    targets: Array  # standardized responses, with spikes winsorized, or class indicators
    weights: Array
    scaler: ResponseScaler
    # By reducer and setting. Candidates that differ only in their link share the directions.
    solutions: dict[tuple[object, Setting], Solution] = field(default_factory=dict)


@dataclass(eq=False)
class FoldPreprocessor:
    """Imputes, smooths and decomposes a fold's training curves alone, as `reducer` does."""

    whole: TrainingSet
    input_preprocessor: InputPreprocessor
    reducer: Reducer
    n_components: int

    def preprocess(self, train: Array, test: Array) -> tuple[TrainingSet, LearnerInputs]:
        whole = self.whole
        data = preprocess_fold(
            whole.data.sample.select_rows(train),
            self.reducer.smoother,
            self.reducer.fpca,
            self.n_components,
            self.reducer._outlier_policy,
        )
        preprocessor = replace(self.input_preprocessor, fpca_pipeline=data.fpca_pipeline)
        # The inputs are loaded into memory, since every candidate reads them.
        train_inputs, test_inputs = (
            preprocessor.transform(sample.curves, sample.covariates).select_rows(slice(None))
            for sample in (data.sample, whole.data.sample.select_rows(test))
        )
        training = TrainingSet(
            train, data, train_inputs, whole.targets[train], whole.weights[train], whole.scaler
        )
        return training, test_inputs


@dataclass(frozen=True, eq=False)
class Fold:
    train_rows: Array
    test_rows: Array
    preprocessor: FoldPreprocessor

    @cached_attribute
    def preprocessed(self) -> tuple[TrainingSet, LearnerInputs]:
        """The training set, and the inputs of the test rows."""
        return self.preprocessor.preprocess(self.train_rows, self.test_rows)


class Candidate(Protocol):
    """A base learner that is not yet fitted. It must be hashable."""

    @property
    def label(self) -> CandidateLabel: ...

    def fit(self, training: TrainingSet) -> Learner: ...

    def predict_fold(self, fold: Fold) -> Array:
        """Return the outputs for the test rows of a fit to the training rows."""


class OutOfFoldPredictions:
    """The candidates evaluated so far. `rows` lists the test rows, fold after fold."""

    def __init__(
        self,
        splits: list[Split],
        preprocessor: FoldPreprocessor,
        training: TrainingSet,
    ) -> None:
        self.splits = splits
        self.folds = [Fold(train, test, preprocessor) for train, test in splits]
        n_values = training.inputs.space.width * sum(len(train) for train, _ in splits)
        self.caches_folds = n_values <= _MAX_CACHED_VALUES
        self.rows = np.concatenate([test for _, test in splits])
        # A row that several splits hold out is still one observation.
        self.weights = training.weights[self.rows] / np.bincount(self.rows)[self.rows]
        self.targets = np.ascontiguousarray(training.targets[self.rows].T)
        self.is_classification = training.data.sample.response.classes is not None
        self.outputs: dict[Candidate, Array] = {}
        self.losses: dict[Candidate, float] = {}

    def map_folds(self, function: Callable[[Fold], Result]) -> list[Result]:
        """The one loop over the folds. Large folds are held in memory one at a time."""
        if self.caches_folds:
            return map_in_threads(function, self.folds)
        return [function(replace(fold)) for fold in self.folds]

    def evaluate(self, candidates: Sequence[Candidate]) -> Array:
        """Predict every fold with each new candidate, and return all the candidates' losses."""
        new = [
            candidate for candidate in dict.fromkeys(candidates) if candidate not in self.outputs
        ]
        if new:
            fold_outputs = self.map_folds(lambda fold: [c.predict_fold(fold) for c in new])
            for candidate, outputs in zip(new, zip(*fold_outputs, strict=True), strict=True):
                self.outputs[candidate] = np.vstack(outputs).T
            losses = self.build_stacking_problem(new).compute_losses()
            self.losses.update(zip(new, losses, strict=True))
        return np.array([self.losses[candidate] for candidate in candidates])

    def build_stacking_problem(self, candidates: Sequence[Candidate]) -> StackingProblem:
        outputs = np.array([self.outputs[candidate] for candidate in candidates])
        return StackingProblem.from_outputs(
            outputs, self.targets, self.weights, self.is_classification
        )

    def partition_rows(self) -> Array:
        """Return part ids for `rows` that follow the folds, with a row's repeats in one part."""
        sizes = [len(test) for _, test in self.splits]
        fold_ids = np.repeat(np.arange(len(sizes)), sizes)
        _, first_indices, inverse = np.unique(self.rows, return_index=True, return_inverse=True)
        part_ids = fold_ids[first_indices][inverse] % _MAX_CROSS_FITTING_PARTS
        if part_ids.any():
            return part_ids
        return inverse * _MAX_CROSS_FITTING_PARTS // len(first_indices)


def make_splits(sample: Sample, cv: CrossValidator, rng: np.random.Generator) -> list[Split]:
    """Return row indices of `sample`, for a `cv` that is None, a count, a splitter or splits."""
    if len(sample) < 4:
        raise ValueError(f"Cross-validation needs at least 4 different curves, not {len(sample)}.")
    if cv is None or isinstance(cv, int | np.integer):
        splits = _make_design_splits(sample, cv, rng)
    else:
        splits = _convert_user_splits(sample, cv)
    _validate_splits(splits)
    return [
        (subsample_rows(train, MAX_SPLIT_ROWS, rng), subsample_rows(test, MAX_SPLIT_ROWS, rng))
        for train, test in splits
        if len(test)
    ]


def _make_design_splits(
    sample: Sample, cv: int | np.integer | None, rng: np.random.Generator
) -> list[Split]:
    design = sample.sampling_design
    is_small = len(sample) < SMALL_SAMPLE_SIZE or design.n_clusters <= 2 * DEFAULT_FOLD_COUNT
    default_count = 2 * DEFAULT_FOLD_COUNT if is_small else DEFAULT_FOLD_COUNT
    n_folds = default_count if cv is None else cv
    require_integer(n_folds, "cv", 2)
    codes = None if sample.response.classes is None else sample.response.codes
    splits = design.make_folds(int(n_folds), rng, codes)
    if design.is_serial:
        splits = [
            (_purge_adjacent_rows(train, test, design, codes), test) for train, test in splits
        ]
    if cv is None:
        return splits[: -(-n_folds * SUFFICIENT_HELD_OUT_ROWS // len(sample))]
    return splits


def _purge_adjacent_rows(
    train: Array, test: Array, design: SamplingDesign, codes: Array | None
) -> Array:
    """In a series, remove the training rows within half a block of a test row, which correlate.

    A class that would lose more than half of its training rows keeps them all.
    """
    gap = design.n_rows // (2 * design.n_clusters)
    is_near = np.searchsorted(test, train - gap) < np.searchsorted(test, train + gap, "right")
    strata = np.zeros(len(train), int) if codes is None else codes[train]
    is_depleted = 2 * np.bincount(strata, is_near) > np.bincount(strata)
    return train[~is_near | is_depleted[strata]]


def compute_unseen_proportion(splits: list[Split], codes: Array) -> float:
    """Return the proportion of test rows whose class is absent from their training rows."""
    return float(np.concatenate([~np.isin(codes[b], codes[a]) for a, b in splits]).mean())


def _convert_user_splits(sample: Sample, cv: CrossValidator) -> list[Split]:
    """The user's splits index the rows as given, which include those that `sample` excludes."""
    n_rows = sample.alignment.n_rows
    kept_rows = _get_input_rows(sample)
    nearest = np.searchsorted(kept_rows, np.arange(n_rows)).clip(max=len(kept_rows) - 1)
    response = sample.response
    y = response.values[:, 0] if response.classes is None else response.codes
    cluster_ids = sample.sampling_design.cluster_ids
    groups = None if cluster_ids is None else cluster_ids[nearest]
    positions = np.full(n_rows, -1)
    positions[kept_rows] = np.arange(len(kept_rows))
    try:
        splits = [
            (positions[train], positions[test])
            for train, test in check_cv(cv).split(np.empty((n_rows, 0)), y[nearest], groups)
        ]
    except IndexError:
        raise ValueError(
            f"cv has a split whose indices are out of range for the {n_rows:,} rows of X. Make "
            "the splits for these rows."
        ) from None
    return [(train[train >= 0], test[test >= 0]) for train, test in splits]


def _validate_splits(splits: list[Split]) -> None:
    if not splits or len(np.unique(np.concatenate([test for _, test in splits]))) < 2:
        raise ValueError("cv must hold out at least two rows. If it is a generator, pass a list.")
    if min(len(train) for train, _ in splits) < 2:
        raise ValueError("cv leaves fewer than two training curves in a split. Use larger ones.")
    if any(np.isin(test, train).any() for train, test in splits):
        raise ValueError("cv has a split whose test rows are also training rows. Separate them.")


def locate_rows(subset: Sample, sample: Sample) -> Array:
    """Return the indices in `sample` of the rows of `subset`."""
    return np.searchsorted(_get_input_rows(sample), _get_input_rows(subset))


def _get_input_rows(sample: Sample) -> Array:
    """Return the indices of the sample's rows in the user's X."""
    kept_rows = sample.alignment.kept_rows
    return np.arange(len(sample)) if kept_rows is None else kept_rows


def subsample_rows(rows: Array, max_rows: int, rng: np.random.Generator) -> Array:
    return rows if len(rows) <= max_rows else np.sort(rng.choice(rows, max_rows, replace=False))
