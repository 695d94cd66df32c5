"""The cross-validation loop, with a cache of the candidates' results."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from fsfir.inputs.sampling_design import Split
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import map_in_threads

Candidate = TypeVar("Candidate", bound=Hashable)
Result = TypeVar("Result")


class CrossValidation(Generic[Candidate, Result]):
    """Evaluates candidates on every fold, in parallel over the folds, and each candidate once.

    Parameters
    ----------
    splits : sequence of (train rows, test rows)
    prepare_fold : callable
        Takes a split, does the work that all candidates share, and returns a function from a list
        of candidates to their results on the test rows.
    """

    def __init__(
        self,
        splits: Sequence[Split],
        prepare_fold: Callable[[Array, Array], Callable[[list[Candidate]], Sequence[Result]]],
    ) -> None:
        self.folds = map_in_threads(lambda split: prepare_fold(*split), splits)
        self.results: dict[Candidate, list[Result]] = {}

    def evaluate_candidates(self, candidates: Sequence[Candidate]) -> list[list[Result]]:
        """Return, for each candidate, its result in each fold."""
        pending = [key for key in dict.fromkeys(candidates) if key not in self.results]
        if pending:
            results_by_fold = map_in_threads(lambda evaluate: evaluate(pending), self.folds)
            for index, candidate in enumerate(pending):
                self.results[candidate] = [results[index] for results in results_by_fold]
        return [self.results[candidate] for candidate in candidates]
