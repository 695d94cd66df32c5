from fsfir.utils.arrays import Array

def evaluate_link_features(
    indices: Array, centers: Array, limits: Array, rate: float, degree: int
) -> tuple[Array, Array]: ...
def fit_variance_components(
    information: Array,
    linear_term: Array,
    groups: Array,
    initial_variances: Array,
    bounds: Array,
    sparsity: float,
    max_iterations: int,
) -> tuple[Array, Array, Array, float, Array]: ...
def fit_student_t(squared_residuals: Array, weights: Array, dof: float) -> tuple[float, float]: ...
