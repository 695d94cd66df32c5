"""The estimator for Takhanov's scheme on curves. The numerical work is in `fsfir.fourier`."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from skfda.preprocessing.dim_reduction import FPCA

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.core.method import Choice, Setting, Solution
from fsfir.core.scores import Scores
from fsfir.curves.smoothing import Smoother
from fsfir.estimators.base import Reducer
from fsfir.fourier.alternating import AlternatingScheme
from fsfir.fourier.problem import NetworkProblem, compute_start_matrix, extract_start_basis
from fsfir.fourier.search import require_scheme
from fsfir.fourier.selection import (
    CANDIDATE_TRUNCATIONS,
    MAX_NETWORK_DIRECTIONS,
    select_by_held_out_error,
)
from fsfir.fourier.targets import MAX_NETWORK_TARGETS
from fsfir.utils.arrays import Array, Seed
from fsfir.utils.validation import require_integer

PROBE_COUNT = 2000  # L of Algorithm 3: a fifth of Takhanov's, for speed


class FourierSDR(Reducer):
    r"""Directions of the conditional mean, by Takhanov's Fourier scheme.

    A network G with one hidden layer is fitted to the whitened FPCA scores z, under a penalty on
    its gradient outside a d-dimensional subspace with projector P:

    .. math:: \frac{1}{n} \sum_i |y_i - G(z_i)|^2 + \lambda \, E|(I - P) \nabla G|^2 .

    It starts once from `FSFIR`'s directions and once without them, and keeps the better result.
    It finds symmetric links, which inverse regression cannot, and is the more accurate where the
    noise is low. It is slower, and misses directions that affect only the response's variance.

    Parameters
    ----------
    n_directions : int or "auto", default "auto"
        The number d. ``"auto"`` adds directions while the held-out error decreases significantly.
    truncation : int, float or "auto", default "auto"
        m: a number, a proportion of the variance to keep, or a selection by held-out error, which
        keeps FSFIR's m unless another predicts significantly better. ``"cv"`` means ``"auto"``.
    scheme : {"profiled", "alternating"}, default "profiled"
        ``"profiled"`` raises lambda to infinity, and learns its weight decays from the data.
        ``"alternating"`` is Takhanov's Algorithm 3. m and d are always chosen with the first.
    penalty, n_rounds : float and int, default 0.1 and 60
        Lambda and N of ``"alternating"``.
    n_units : int, optional
        The hidden units; by default 8 to 16, growing with n. 0 makes the link linear.
    sampling, outliers, family, smoother, fpca, grid, period, n_jobs, random_state
        As in `FSFIR`.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (m,)
        The mean squared slope of the standardized response along each whitened direction. Under
        an infinite penalty, those past the d-th are zero.
    converged_ : bool
        Whether the last steps left the subspace unchanged.
    directions_, n_directions_, truncation_, dependence_found_, path_, mean_, fpca_, smoother_
        As in `FSFIR`.

    References
    ----------
    Takhanov, R. Fourier analysis perspective for sufficient dimension reduction problem.

    Examples
    --------
    >>> import fsfir
    >>> model = fsfir.datasets.make_model("symmetric", 500)
    >>> fit = fsfir.FourierSDR(1, truncation=12).fit(model.data, model.target)
    >>> fsfir.subspace_distance(fit.directions_, model.directions) < 0.2
    True
    """

    title = "Fourier-scheme dimension reduction"
    scheme: str
    penalty: float
    n_rounds: int
    n_units: int | None

    def __init__(
        self,
        n_directions: int | str = "auto",
        *,
        truncation: int | float | str = "auto",
        scheme: str = "profiled",
        penalty: float = 0.1,
        n_rounds: int = 60,
        n_units: int | None = None,
        sampling: str = "auto",
        outliers: str = "auto",
        family: str = "auto",
        smoother: Smoother = None,
        fpca: FPCA | None = None,
        grid: ArrayLike | None = None,
        period: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self._store_parameters(locals())

    @property
    def truncations(self) -> Sequence[int]:
        """A coarse grid suffices, since late components are shrunk; each value costs a fit."""
        return (4, 8, 12, 16, 24, 36, 60) if self.n_units == 0 else (6, 12, 18, 30)

    @property
    def _has_own_link(self) -> bool:
        return self.n_units != 0

    @property
    def converged_(self) -> bool:
        return self._fit.solution.converged

    def check_parameters(self) -> None:
        super().check_parameters()
        require_scheme(self.scheme)
        require_integer(self.n_rounds, "n_rounds")
        if not (isinstance(self.penalty, Real) and 0 < self.penalty < np.inf):
            raise ValueError(f"penalty must be a positive, finite number, not {self.penalty!r}.")
        if self.n_units is not None and self.n_units != 0:
            require_integer(self.n_units, "n_units")

    def most_directions(self, scores: Scores) -> int:
        """Return the largest d. A linear link's is at most the rank of the response."""
        if self.n_units != 0:
            return MAX_NETWORK_DIRECTIONS
        classes = scores.response.classes
        response_rank = scores.response.values.shape[1] if classes is None else len(classes) - 1
        return min(response_rank, MAX_NETWORK_TARGETS)

    def choose(self, scores: Scores, truncation: int | None) -> Choice:
        given_d = self._get_given_dimension(len(scores.variances))
        if truncation and given_d:
            return Choice(Setting(truncation, given_d), True, "given", "given")
        dimensions = [given_d] if given_d else range(1, MAX_NETWORK_DIRECTIONS + 1)
        if truncation:
            truncations = [truncation]
        else:
            limit = max(min(scores.max_truncation, CANDIDATE_TRUNCATIONS[-1]), dimensions[0])
            truncations = [*(m for m in CANDIDATE_TRUNCATIONS if m < limit), limit]
        problem = self._build_problem(scores, truncations[-1])
        selection = select_by_held_out_error(scores, problem, truncations, dimensions)
        is_at_limit = selection.truncation == truncations[-1] < len(scores.variances)
        return Choice(
            Setting(selection.truncation, selection.n_directions),
            bool(given_d) or selection.pvalue < DEPENDENCE_LEVEL,
            "given" if truncation else "held_out_error",
            "given" if given_d else "held_out_error",
            path=None if truncation else selection.path,
            pvalue=selection.pvalue,
            is_truncation_at_limit=is_at_limit and not truncation,
        )

    def solve(
        self, scores: Scores, settings: Sequence[Setting], start: Array | None = None
    ) -> list[Solution]:
        problem = self._build_problem(scores, max(setting.truncation for setting in settings))
        if start is not None:
            results = [problem.solve_from_coefficients(start)] * len(settings)
        else:
            matrix = compute_start_matrix(problem.data)
            bases = [extract_start_basis(matrix, s.truncation, s.n_directions) for s in settings]
            if self.scheme == "alternating" and self.n_units != 0:
                scheme = AlternatingScheme(self.penalty, self.n_rounds, PROBE_COUNT)
                results = [problem.solve_alternating(basis, scheme) for basis in bases]
            else:
                results = [problem.solve_profiled(basis) for basis in bases]
        return [
            Solution(
                result.coefficients,
                result.eigenvalues,
                method_name="FourierSDR",
                method_options={"scheme": self.scheme, "n_units": int(problem.solver.n_units)},
                link=result.link,
                converged=result.converged,
                symmetric=self._has_own_link,
            )
            for result in results
        ]

    def _build_problem(self, scores: Scores, truncation: int) -> NetworkProblem:
        leading_scores = scores.truncate_components(truncation)
        return NetworkProblem.from_scores(leading_scores, self.n_units, self.random_state)
