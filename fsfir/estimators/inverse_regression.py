"""Methods that take the leading eigenvectors of an operator on the curves' conditional means."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fsfir.core.method import MethodOptions, Setting, Solution
from fsfir.core.scores import Scores
from fsfir.estimators.base import Reducer
from fsfir.operators.base import Operator
from fsfir.utils.arrays import Array
from fsfir.utils.linalg import solve_eigenproblem
from fsfir.utils.parallel import limit_threads
from fsfir.utils.validation import require_integer


class InverseRegression(Reducer):
    """A subclass supplies the operator, its description and its tests of d."""

    whiten: bool

    @abstractmethod
    def _build_operator(self, scores: Scores) -> Operator: ...

    def _get_method_options(self, scores: Scores) -> MethodOptions:
        return {"whiten": bool(self.whiten)}

    @abstractmethod
    def _test_dimensions(self, scores: Scores, n_tests: int, n_resamples: int) -> pd.DataFrame: ...

    def solve(
        self, scores: Scores, settings: Sequence[Setting], start: Array | None = None
    ) -> list[Solution]:
        # The matrix for fewer components is a leading block, so a path costs one sum.
        operator = self._build_operator(scores)
        max_truncation = max(setting.truncation for setting in settings)
        matrix = operator.compute_matrix(scores.values[:, :max_truncation], scores.weights)
        solutions = []
        options = {**self._get_method_options(scores), "operator": operator.description}
        for setting in settings:
            eigenvalues, eigenvectors = solve_eigenproblem(
                matrix, scores.variances[: setting.truncation], self.whiten, setting.ridge
            )
            solutions.append(
                Solution(
                    eigenvectors[:, : setting.n_directions],
                    eigenvalues,
                    method_name=type(self).__name__,
                    method_options=options,
                )
            )
        return solutions

    def most_directions(self, scores: Scores) -> int:
        if scores.response.kind == "classes":
            return int(np.count_nonzero(np.bincount(scores.response.codes))) - 1
        return len(scores.variances)

    def dimension_tests(
        self, max_directions: int = 4, *, n_resamples: int = 499, groups: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Tests of d = 0, 1, ... against more directions, at the fitted m.

        Read down the table: the first d that is not rejected is the estimate. FSFIR uses a wild
        bootstrap. The sliced estimators use Li's chi-square test, which assumes normal curves,
        and the bootstrap where rows are weighted or not independent. The p-values take m as fixed
        in advance; for such rows it is at most a quarter of the effective sample size.

        Parameters
        ----------
        max_directions : int, default 4
            The number of tests, where m and the response allow so many.
        n_resamples : int, default 499
            The number of bootstrap replicates.
        groups : array of shape (n,), optional
            Curves with the same label are resampled together.

        Returns
        -------
        DataFrame
            ``statistic``, ``pvalue`` and, for the chi-square test, ``df``, indexed by d.
        """
        require_integer(max_directions, "max_directions")
        scores = self._fit.replace_groups(groups).scores
        m = scores.max_truncation if self.truncation is None else self.truncation_
        # With more components than clusters can support, the bootstrap would degenerate.
        if scores.effective_sample_size < len(scores):
            m = min(m, max(scores.max_truncation, min(max_directions, 2)))
        with limit_threads(self.n_jobs):
            return self._test_dimensions(
                scores.truncate_components(m), min(max_directions, m), n_resamples
            )
