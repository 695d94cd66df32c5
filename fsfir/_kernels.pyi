from fsfir.utils.arrays import Array

REPLICATES_PER_CALL: int

def multiply_distances(rows: Array, columns: Array, scores: Array) -> Array: ...
def compute_distance_form(
    rows: Array, row_scores: Array, columns: Array, column_scores: Array
) -> Array: ...
def compute_cumulative_moments(
    scores: Array, center: Array, weights: Array | None, order: Array, spacings: Array
) -> tuple[Array, Array]: ...
def update_bootstrap_sums(
    scores: Array, multipliers: Array, order: Array, spacings: Array, state: Array
) -> None: ...
