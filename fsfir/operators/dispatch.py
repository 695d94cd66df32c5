"""Selection of the algorithm that sums the distances."""

from fsfir.operators.base import Distances
from fsfir.operators.pairwise import PairwiseDistances
from fsfir.operators.projected import ProjectedDistances
from fsfir.operators.sorted import SortedDistances
from fsfir.utils.arrays import Array, Seed

ALGORITHMS = ("auto", "sorted", "pairwise", "projected")
MAX_ROWS_PAIRWISE = 100_000  # past this the exact sum takes from seconds to hours


def require_algorithm(algorithm: str) -> None:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {ALGORITHMS}, not {algorithm!r}.")


def build_distances(
    response: Array, algorithm: str = "auto", random_state: Seed = 0, on_cluster: bool = False
) -> Distances:
    """Build the distances between the rows of an (n, q) float64 response."""
    n, q = response.shape
    require_algorithm(algorithm)
    if algorithm == "sorted" and q > 1:
        raise ValueError(
            f"algorithm='sorted' needs a response with one column, and this one has {q}. "
            "Use 'auto' or 'pairwise'."
        )
    if q == 1 and algorithm != "pairwise":
        return SortedDistances(response[:, 0])
    if algorithm == "projected" or (algorithm == "auto" and n > MAX_ROWS_PAIRWISE):
        return ProjectedDistances(response, random_state)
    return PairwiseDistances(response, on_cluster)
