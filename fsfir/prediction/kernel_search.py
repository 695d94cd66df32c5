"""The search among feature representations and kernels."""

from dataclasses import replace
from itertools import compress

import numpy as np

from fsfir.fourier.network import WeightedData
from fsfir.prediction.cross_validation import (
    MAX_SPLIT_ROWS,
    CandidateLabel,
    OutOfFoldPredictions,
    TrainingSet,
)
from fsfir.prediction.ensemble import LearnerInputs
from fsfir.prediction.features import (
    SPECIFICATIONS,
    STANDARDIZED_VALUES,
    FeatureSpecification,
    FeatureTransformer,
    list_specifications,
)
from fsfir.prediction.kernel_learners import (
    LINEAR_KERNEL,
    MATERN_KERNEL,
    FeatureData,
    KernelCandidate,
    OutputTransform,
)
from fsfir.prediction.kernel_ridge import Kernel
from fsfir.utils.arrays import Array, subsample_systematically

# Larger counts gained nothing on the real tasks of benchmarks/prediction.py.
_MIN_REPRESENTATIONS_EVALUATED = 5  # for each kernel
_WEIGHTED_CANDIDATE_COUNTS = {LINEAR_KERNEL: 2, MATERN_KERNEL: 1}
_FEATURE_WEIGHT_ITERATIONS = 4
_COMPETITIVE_LOSS_RATIO = 2.0  # to the best candidate; a worse one gets no feature weights
_SPARSE_LOSS_RATIO = 0.7  # of the loss without feature weights
_SCREENING_ROWS = 200  # The likelihood on so many costs about a millisecond.
# Rows times representations. Up to 100 rows all are evaluated, since screening them on the same
# rows would bias the held-out error.
_EVALUATION_BUDGET = 100 * len(SPECIFICATIONS)
_MAX_FORWARD_SELECTED_SOURCES = 4  # The cost is quadratic in their number.
_NONLINEAR_LOSS_RATIO = 0.97  # of the best linear loss, for the summary to say "nonlinear"


class KernelSearch:
    """Screens the representations by their likelihood, and evaluates the best out of fold."""

    def __init__(
        self, training: TrainingSet, replicate_ids: Array | None, results: OutOfFoldPredictions
    ) -> None:
        self.results = results
        self.rows = training.rows
        if len(self.rows) > MAX_SPLIT_ROWS:  # A few hundred landmarks gain little from more rows.
            self.rows = np.unique(np.concatenate([np.append(*split) for split in results.splits]))
        is_complete = len(self.rows) == len(training.rows)
        self.inputs = training.inputs.select_rows(slice(None) if is_complete else self.rows)
        inputs = self.inputs
        data = WeightedData(inputs.values, training.targets[self.rows], training.weights[self.rows])
        transform = OutputTransform.fit(data, results.is_classification)
        data = replace(data, targets=data.targets @ transform.axes.T)
        replicate_ids = None if replicate_ids is None else replicate_ids[self.rows]
        self.raw = FeatureData((), data, replicate_ids, transform)
        self.sources = _list_sources(inputs)
        self._features: dict[FeatureTransformer, Array] = {}

    def run(self) -> bool:
        """Evaluate the candidates, and return whether the Matern kernel beats the linear one."""
        screening = self.raw
        if len(self.rows) > _SCREENING_ROWS:
            screening = screening.select_rows(
                subsample_systematically(len(self.rows), _SCREENING_ROWS)
            )
        options = [
            [
                _extract_features(screening, specification, columns)
                for specification in specifications
            ]
            for _, columns, specifications in self.sources
        ]
        affordable_count = int(_EVALUATION_BUDGET / self.raw.data.weights.sum() + 1e-6)
        count = max(_MIN_REPRESENTATIONS_EVALUATED, affordable_count)
        best_losses = {
            kernel: self._search_kernel(kernel, options, count)
            for kernel in (LINEAR_KERNEL, MATERN_KERNEL)
        }
        return bool(best_losses[MATERN_KERNEL] < _NONLINEAR_LOSS_RATIO * best_losses[LINEAR_KERNEL])

    def _search_kernel(self, kernel: Kernel, options: list[list[FeatureData]], count: int) -> float:
        """Evaluate `count` representations, then the best with feature weights. Return the least
        loss."""
        screened = [
            self._extend_to_all_rows(option)
            for option in _screen_representations(options, kernel, count)
        ]
        losses = self._evaluate_options(screened, kernel, 0)
        max_loss = _COMPETITIVE_LOSS_RATIO * min(self.results.losses.values())
        order = [index for index in np.argsort(losses, kind="stable") if losses[index] <= max_loss]
        if len(options) > 1:  # Feature weights balance several curves and the covariates.
            order = [0, *(index for index in order if index)]
        leading = order[: _WEIGHTED_CANDIDATE_COUNTS[kernel]]
        for n_iterations in (_FEATURE_WEIGHT_ITERATIONS, 2 * _FEATURE_WEIGHT_ITERATIONS):
            weighted_losses = self._evaluate_options(
                [screened[k] for k in leading], kernel, n_iterations
            )
            # Where the weights lower the loss much, the signal is sparse, and more iterations pay.
            is_sparse = weighted_losses < _SPARSE_LOSS_RATIO * losses[leading]
            losses[leading] = np.minimum(losses[leading], weighted_losses)
            leading = list(compress(leading, is_sparse))
        return float(losses.min())

    def _extend_to_all_rows(self, screened: FeatureData) -> FeatureData:
        """Return the same representation of all the rows."""
        if len(screened.data) == len(self.rows):
            return screened
        for transformer in screened.transformers:
            if transformer not in self._features:
                self._features[transformer] = transformer.transform(self.raw.data.inputs)
        features = np.hstack([self._features[transformer] for transformer in screened.transformers])
        data = replace(self.raw.data, inputs=features)
        return replace(self.raw, transformers=screened.transformers, data=data)

    def _evaluate_options(
        self, options: list[FeatureData], kernel: Kernel, n_iterations: int
    ) -> Array:
        prefixes = {columns.start: prefix for prefix, columns, _ in self.sources}
        candidates = []
        for option in options:
            name = " + ".join(
                prefixes[transformer.start] + transformer.specification.name
                for transformer in option.transformers
            )
            label = CandidateLabel("kernel", kernel.shape, None, name, n_iterations > 0)
            candidates.append(KernelCandidate(label, option, self.rows, kernel, n_iterations))
        return self.results.evaluate(candidates)


def _extract_features(
    raw: FeatureData, specification: FeatureSpecification, columns: slice
) -> FeatureData:
    transformer, features = FeatureTransformer.fit_transform(
        specification, columns, raw.data.inputs, raw.data.weights
    )
    return replace(raw, transformers=(transformer,), data=replace(raw.data, inputs=features))


def _list_sources(inputs: LearnerInputs) -> list[tuple[str, slice, list[FeatureSpecification]]]:
    """Return the name prefix, columns and representations of each curve, then of the covariates."""
    space = inputs.space.as_grid()
    prefixes = [f"{name}: " for name in space.part_names] if len(space.parts) > 1 else [""]
    sources = [
        (prefix, columns, list_specifications(part.geometry.shape))
        for prefix, columns, part in zip(prefixes, space.slices, space.parts, strict=True)
    ]
    if n_covariates := inputs.covariates.shape[1]:
        columns = slice(space.width, space.width + n_covariates)
        sources.append(("covariates: ", columns, [STANDARDIZED_VALUES]))
    return sources


def _screen_representations(
    options: list[list[FeatureData]], kernel: Kernel, count: int
) -> list[FeatureData]:
    """Return the join of all the sources, then the `count` representations of least deviance.

    The sources join by forward selection: in order of their own deviance, each in the
    representation that lowers the joint deviance most. Later ones join in their own best.
    """
    deviances: dict[FeatureData, float] = {}

    def select_best(alternatives: list[FeatureData]) -> FeatureData:
        deviances.update({option: option.select_ridges(kernel)[2] for option in alternatives})
        return min(alternatives, key=deviances.__getitem__)

    ranked = [(select_best(alternatives), alternatives) for alternatives in options]
    ranked.sort(key=lambda pair: deviances[pair[0]])
    joint = ranked[0][0]
    for _, alternatives in ranked[1:_MAX_FORWARD_SELECTED_SOURCES]:
        joint = select_best([joint.join(option) for option in alternatives])
    for best, _ in ranked[_MAX_FORWARD_SELECTED_SOURCES:]:
        joint = joint.join(best)
    return list(dict.fromkeys([joint, *sorted(deviances, key=deviances.__getitem__)[:count]]))
