"""The interfaces of the operators."""

from abc import ABC, abstractmethod

from fsfir.utils.arrays import Array


class Operator(ABC):
    """A response, preprocessed once so that the matrix is fast for any scores and weights."""

    description: str

    @abstractmethod
    def compute_matrix(self, scores: Array, weights: Array | None = None) -> Array:
        """Compute the m x m matrix of (n, m) float64 `scores`, which need not be centered."""


class Distances(Operator):
    """The n x n matrix D of distances between responses, applied but never formed.

    `compute_matrix` returns ``-Z' D Z / n**2`` for centered scores Z.
    """

    @abstractmethod
    def multiply_columns(self, columns: Array) -> Array:
        """Compute ``D @ columns``."""

    @abstractmethod
    def select_rows(self, rows: Array) -> "Distances":
        """Return the distances among `rows`."""

    @abstractmethod
    def compute_bootstrap_forms(self, scores: Array, signs: Array, multipliers: Array) -> Array:
        """Compute the quadratic forms of a wild bootstrap, one per column b of `multipliers`.

        Each is the sum over c of ``signs[c] * v' D v``, for
        ``v = multipliers[:, b] * scores[:, c]``.
        """
