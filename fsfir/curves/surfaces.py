"""The space of surfaces and images: functions of two arguments on a product grid."""

import numpy as np
from skfda import FDataGrid

from fsfir.curves.domains import Axis, Geometry
from fsfir.curves.spaces import GridSpace, Names
from fsfir.utils.arrays import Array
from fsfir.utils.caching import cached_attribute

DEFAULT_ARGUMENT_NAMES = ("s", "t")


class SurfaceSpace(GridSpace):
    """A row is an image flattened in C order. Its quadrature is the product of those of `factors`.

    `points` has a row of two arguments for each value. There is no `domain`: each factor has one.
    """

    def __init__(self, factors: list[GridSpace], names: Names) -> None:
        self.factors = list(factors)
        self.names = names
        grids = np.meshgrid(*(factor.points for factor in factors), indexing="ij")
        self.points = np.column_stack([grid.ravel() for grid in grids])

    def __repr__(self) -> str:
        return f"SurfaceSpace({self.describe()})"

    @cached_attribute
    def geometry(self) -> Geometry:
        return Geometry(
            tuple(
                Axis(factor.points, factor.names.argument or default_name, factor.period)
                for factor, default_name in zip(self.factors, DEFAULT_ARGUMENT_NAMES, strict=True)
            )
        )

    @cached_attribute
    def weights(self) -> Array:
        return np.kron(*(factor.weights for factor in self.factors))

    @property
    def trapezoid_weights(self) -> Array:
        return np.kron(*(factor.trapezoid_weights for factor in self.factors))

    @property
    def argument_name(self) -> str:
        return f"({', '.join(axis.name for axis in self.geometry.axes)})"

    def to_fdata(self, rows: Array) -> FDataGrid:
        return FDataGrid(
            rows.reshape(-1, *self.geometry.shape, 1),
            [factor.points for factor in self.factors],
            domain_range=[factor.domain for factor in self.factors],
            argument_names=[factor.names.argument for factor in self.factors],
            coordinate_names=[self.names.curve],
            dataset_name=self.names.dataset,
        )

    def as_grid(self) -> "SurfaceSpace":
        return self

    def as_flat_grid(self) -> GridSpace:
        """Return a grid whose argument is the index in the flattened image."""
        return GridSpace(np.arange(self.width, dtype=float), (0.0, self.width - 1.0), self.names)

    def describe(self) -> str:
        return " by ".join(factor.describe() for factor in self.factors)
