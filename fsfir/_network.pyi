from fsfir.utils.arrays import Array

class RidgeKernel:
    def __init__(self, n_inputs: int, n_directions: int, n_units: int, n_targets: int) -> None: ...
    def compute_values(self, parameters: Array, inputs: Array) -> Array: ...
    def compute_normal_equations(
        self, parameters: Array, inputs: Array, targets: Array, weights: Array, precisions: Array
    ) -> Array: ...

class ProfiledObjective:
    def __init__(
        self,
        inputs: Array,
        targets: Array,
        weights: Array,
        n_units: int,
        n_directions: int,
        decay: float,
    ) -> None: ...
    def __call__(self, parameters: Array, penalty: float) -> tuple[float, Array]: ...
    def compute_gradient_moments(self, parameters: Array) -> Array: ...
