"""Function spaces. A row of coordinates holds values on a grid, or coefficients in a basis.

A subject may have several functions, its parts. Their coordinates are concatenated.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

import numpy as np
from scipy.linalg import solve_triangular
from skfda import FDataBasis, FDataGrid
from skfda.representation import FData
from skfda.representation.basis import Basis, FourierBasis, VectorValuedBasis

from fsfir.curves.domains import Axis, Geometry
from fsfir.curves.quadrature import (
    compute_periodic_weights,
    compute_quadrature_weights,
    compute_trapezoid_weights,
    correct_gram_matrix,
)
from fsfir.utils.arrays import Array
from fsfir.utils.caching import cached_attribute

Functions: TypeAlias = FData | dict[Hashable, FData] | list[FData]
Container: TypeAlias = Literal["vector", "dict", "list"]

# Functions in a basis are evaluated on an even grid that is fine enough to plot them.
MIN_BASIS_POINTS = 201
POINTS_PER_BASIS_FUNCTION = 4


@dataclass(frozen=True)
class Names:
    curve: str | None = None
    argument: str | None = None
    dataset: str | None = None

    def to_fdata_keywords(self) -> dict[str, object]:
        return {
            "coordinate_names": [self.curve],
            "argument_names": [self.argument],
            "dataset_name": self.dataset,
        }


class Space(ABC):
    """The L2 inner product of rows a and b is ``apply_gram_sqrt(a) @ apply_gram_sqrt(b)``."""

    has_default_grid = False  # the input carried no grid

    @property
    @abstractmethod
    def parts(self) -> list["CurveSpace"]: ...

    @property
    def width(self) -> int:
        """The number of coordinates."""
        return sum(part.width for part in self.parts)

    @property
    def part_names(self) -> list[str]:
        return [self.parts[0].names.curve or "curve"]

    @abstractmethod
    def apply_gram_sqrt(self, rows: Array, power: int = 1, transpose: bool = False) -> Array:
        """Multiply by the Gram matrix's square root, its inverse (`power` -1) or its transpose."""

    @abstractmethod
    def to_fdata(self, rows: Array) -> Functions: ...

    @abstractmethod
    def evaluate(self, rows: Array) -> Array:
        """Return the functions' values at the grid points."""

    @abstractmethod
    def as_grid(self) -> "Space":
        """Return the space of the values that `evaluate` returns."""

    @abstractmethod
    def describe(self) -> str: ...

    @property
    def slices(self) -> list[slice]:
        """Each part's coordinates."""
        offsets = accumulate((part.width for part in self.parts), initial=0)
        return [slice(start, stop) for start, stop in pairwise(offsets)]

    def split_parts(self, rows: Array) -> list[tuple["CurveSpace", Array]]:
        return list(zip(self.parts, (rows[..., columns] for columns in self.slices), strict=True))

    def compute_norms(self, rows: Array) -> Array:
        return np.linalg.norm(self.apply_gram_sqrt(rows), axis=1)

    def compute_representers(self, weights: Array) -> Array:
        """Return the Riesz representers: their inner products with a row x are ``weights @ x``."""
        return self.apply_gram_sqrt(self.apply_gram_sqrt(weights, -1, transpose=True), -1)


class CurveSpace(Space):
    """One function a subject. Code that also takes surfaces reads `geometry`, not `domain`."""

    points: Array
    domain: tuple[float, float]
    names: Names
    period: float | None = None
    pooled = False  # the grid is the union of these curves' observation times
    column_order: Array | None = None  # the permutation that sorted the input's columns

    @property
    def parts(self) -> list["CurveSpace"]:
        return [self]

    @cached_attribute
    def geometry(self) -> Geometry:
        return Geometry((Axis(self.points, self.argument_name, self.period),))

    @property
    def trapezoid_weights(self) -> Array:
        if self.period is not None:
            return compute_periodic_weights(self.points, self.period)
        return compute_trapezoid_weights(self.points, self.domain)

    @property
    def argument_name(self) -> str:
        return self.names.argument or "t"

    def as_grid(self) -> "GridSpace":
        return GridSpace(self.points, self.domain, self.names, period=self.period)

    def as_flat_grid(self) -> "GridSpace":
        """Return a grid with one argument and a point for each value that `evaluate` returns."""
        return self.as_grid()


@dataclass(eq=False)
class GridSpace(CurveSpace):
    """Values at increasing `points`."""

    points: Array
    domain: tuple[float, float]
    names: Names = field(default_factory=Names)
    has_default_grid: bool = False
    pooled: bool = False
    column_order: Array | None = None
    period: float | None = None

    @classmethod
    def from_midpoints(cls, width: int) -> "GridSpace":
        return cls((np.arange(width) + 0.5) / width, (0.0, 1.0), has_default_grid=True)

    @property
    def width(self) -> int:
        return len(self.points)

    @cached_attribute
    def weights(self) -> Array:
        """The quadrature weights, which are the diagonal of the Gram matrix."""
        if self.period is not None:
            return self.trapezoid_weights
        return compute_quadrature_weights(self.points, self.domain)

    def apply_gram_sqrt(self, rows: Array, power: int = 1, transpose: bool = False) -> Array:
        return rows * self.weights ** (power / 2)

    def to_fdata(self, rows: Array) -> FDataGrid:
        names = self.names.to_fdata_keywords()
        return FDataGrid(rows, self.points, domain_range=self.domain, **names)

    def evaluate(self, rows: Array) -> Array:
        return rows

    def has_same_points(self, other: CurveSpace) -> bool:
        return other.points.shape == self.points.shape and bool(
            (np.abs(other.points - self.points) <= 1e-9 * np.ptp(self.points, axis=0)).all()
        )

    def describe(self) -> str:
        period = "" if self.period is None else f" with period {self.period:g}"
        return f"{self.width:,} points on [{self.domain[0]:g}, {self.domain[1]:g}]{period}"


class BasisSpace(CurveSpace):
    """Coefficients in a scikit-fda basis.

    `corrects_gram` is False for a model whose directions were saved in scikit-fda's inner product.
    """

    def __init__(self, basis: Basis, names: Names, corrects_gram: bool = True) -> None:
        self.basis = correct_gram_matrix(basis) if corrects_gram else basis
        self.names = names
        self.corrects_gram = corrects_gram
        self.domain = basis.domain_range[0]
        start, stop = self.domain
        point_count = max(MIN_BASIS_POINTS, POINTS_PER_BASIS_FUNCTION * basis.n_basis)
        self.points = np.linspace(start, stop, point_count)
        if isinstance(basis, FourierBasis):
            cycle_count = (stop - start) / basis.period
            if np.isclose(cycle_count, round(cycle_count), atol=0):
                self.period = float(stop - start)
        try:
            self.cholesky = np.linalg.cholesky(self.basis.gram_matrix())
        except np.linalg.LinAlgError:
            raise ValueError(
                f"The {basis.n_basis} functions of this {type(basis).__name__} are nearly linearly "
                "dependent. Use a smaller n_basis, a BSplineBasis, or X.to_grid()."
            ) from None

    @property
    def width(self) -> int:
        return self.basis.n_basis

    def apply_gram_sqrt(self, rows: Array, power: int = 1, transpose: bool = False) -> Array:
        if power == 1:
            return rows @ (self.cholesky.T if transpose else self.cholesky)
        return solve_triangular(self.cholesky, rows.T, trans=int(not transpose), lower=True).T

    def to_fdata(self, rows: Array) -> FDataBasis:
        return FDataBasis(self.basis, rows, **self.names.to_fdata_keywords())

    @cached_attribute
    def _basis_values(self) -> Array:
        return self.basis(self.points)[:, :, 0]

    def evaluate(self, rows: Array) -> Array:
        return rows @ self._basis_values

    def describe(self) -> str:
        return f"{self.width} basis functions on [{self.domain[0]:g}, {self.domain[1]:g}]"


@dataclass(eq=False)
class JointSpace(Space):
    """Several functions a subject, given and returned as vector-valued FData, a dict or a list."""

    members: list[CurveSpace]
    container: Container
    keys: list[Hashable]  # None for a part that has no name

    @property
    def parts(self) -> list[CurveSpace]:
        return self.members

    @property
    def part_names(self) -> list[str]:
        return [f"curve {k + 1}" if key is None else str(key) for k, key in enumerate(self.keys)]

    def apply_gram_sqrt(self, rows: Array, power: int = 1, transpose: bool = False) -> Array:
        return np.hstack(
            [
                part.apply_gram_sqrt(block, power, transpose)
                for part, block in self.split_parts(rows)
            ]
        )

    def to_fdata(self, rows: Array) -> Functions:
        functions: list[FData] = [part.to_fdata(block) for part, block in self.split_parts(rows)]
        if self.container == "list":
            return functions
        if self.container == "dict":
            return dict(zip(self.keys, functions, strict=True))
        curve_names = [part.names.curve for part in self.parts]
        if isinstance(functions[0], FDataBasis):
            basis = VectorValuedBasis([function.basis for function in functions])
            return functions[0].copy(basis=basis, coefficients=rows, coordinate_names=curve_names)
        values = np.concatenate([function.data_matrix for function in functions], axis=-1)
        return functions[0].copy(data_matrix=values, coordinate_names=curve_names)

    def evaluate(self, rows: Array) -> Array:
        return np.hstack([part.evaluate(block) for part, block in self.split_parts(rows)])

    def as_grid(self) -> "JointSpace":
        return JointSpace([part.as_grid() for part in self.parts], self.container, self.keys)

    def describe(self) -> str:
        return "; ".join(dict.fromkeys(part.describe() for part in self.parts))


def replace_parts(space: Space, parts: list[CurveSpace]) -> Space:
    """Return a space with the container and the keys of `space`, and these `parts`."""
    if isinstance(space, JointSpace):
        return JointSpace(parts, space.container, space.keys)
    return parts[0]
