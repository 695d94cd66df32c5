import numpy as np
import pytest
from naive import assert_close
from scipy.integrate import simpson
from skfda import FDataBasis, FDataGrid
from skfda.misc import inner_product_matrix
from skfda.preprocessing.dim_reduction import FPCA
from skfda.representation.basis import BSplineBasis

import fsfir
from fsfir.curves import components
from fsfir.curves.conversion import as_curves
from fsfir.curves.fpca import BlockFPCA, fit_fpca
from fsfir.curves.quadrature import compute_quadrature_weights

CURVES = fsfir.datasets.make_model("M3", 150, n_points=60).data


@pytest.mark.parametrize("count", [3, 4, 11, 12])
def test_quadrature_is_scikit_fdas_where_that_is_positive(count):
    points = np.random.default_rng(count).uniform(1, 1.5, count).cumsum()
    assert_close(
        compute_quadrature_weights(points, points[[0, -1]]), simpson(np.eye(count), x=points)
    )


@pytest.mark.parametrize("m", ["auto", 5, 25])
def test_scikit_fdas_inner_products_are_the_indices_and_the_predictions(m):
    X, y = fsfir.datasets.load_tecator(return_X_y=True)
    fit = fsfir.FSFIR(1, truncation=m).fit(X, y)
    assert_close(inner_product_matrix(X - fit.mean_, fit.directions_), fit.transform(X), 1e-6)
    model = fsfir.SDRRegressor(fsfir.FSFIR(1, truncation=m), "linear").fit(X, y)
    assert_close(
        np.diff(inner_product_matrix(X, model.coef_)[:, 0]), np.diff(model.predict(X)), 1e-6
    )


def test_trapezoid_and_midpoint_quadrature():
    points = np.array([0, 0.1, 0.5, 0.6, 1])
    assert compute_quadrature_weights(points, (0, 1)) @ points**2 == pytest.approx(
        np.trapezoid(points**2, points)
    )
    assert_close(compute_quadrature_weights(np.array([1.0, 2]), (0.8, 9)), [0.7, 1])
    assert_close(compute_quadrature_weights((np.arange(7) + 0.5) / 7, (0, 1)), np.full(7, 1 / 7))


@pytest.mark.parametrize("in_basis", [False, True])
def test_matches_scikit_fda(in_basis):
    X = CURVES.to_basis(BSplineBasis((0, 1), 12)) if in_basis else CURVES
    stock = FPCA(4, _weights=None if in_basis else np.full(60, 1 / 60)).fit(X)
    block_fpca = BlockFPCA(4).fit(X)
    assert_close(block_fpca.explained_variance_, stock.explained_variance_, 1e-8)
    assert_close(block_fpca.explained_variance_ratio_, stock.explained_variance_ratio_, 1e-8)
    assert_close(np.abs(block_fpca.transform(X)), np.abs(stock.transform(X)), 1e-8)
    restored = [fpca.inverse_transform(fpca.transform(X))(0.3) for fpca in (block_fpca, stock)]
    assert_close(*restored, 1e-8)


@pytest.mark.parametrize("solver", ["covariance", "gram", "lanczos"])
def test_every_solver_matches_a_weighted_svd(solver, monkeypatch):
    rng = np.random.default_rng(0)
    n, p = (90, 400) if solver == "gram" else (500, 400)
    if solver == "lanczos":
        monkeypatch.setattr(components, "MAX_DENSE_EIGENPROBLEM_SIZE", 10)
    values, counts = rng.normal(size=(n, p)).cumsum(axis=1) + 50, rng.integers(1, 4, n)
    curves = as_curves(FDataGrid(values, np.sort(rng.random(p))))
    result = components.compute_principal_components(curves, counts.astype(float), 8)
    rows = values.repeat(counts, axis=0)
    rows = (rows - rows.mean(axis=0)) * np.sqrt(curves.space.weights / len(rows))
    _, singular, axes = np.linalg.svd(rows, full_matrices=False)
    assert_close(result.variances, singular[:8] ** 2)
    assert result.total_variance == pytest.approx(np.sum(singular**2))
    assert_close(
        np.abs(curves.space.apply_gram_sqrt(result.functions) @ axes[:8].T), np.eye(8), 1e-7
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_minor_components_of_spectra_are_accurate(dtype):
    spectra = fsfir.datasets.load_tecator().data.data_matrix[:, :, 0].astype(dtype)
    result = components.compute_principal_components(as_curves(spectra), None, 25)
    axes = np.linalg.svd(spectra - spectra.mean(axis=0, dtype=float), full_matrices=False)[2]
    assert fsfir.subspace_distance(result.functions.T, axes[:25].T) < 1e-5


def test_components_beyond_the_rank_are_dropped():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 40)) + 1e6
    assert len(components.compute_principal_components(as_curves(values), None, 20)) == 3


def test_component_signs_are_stable_for_complementary_proportions():
    proportions, rng = CURVES.data_matrix[:, ::6, 0], np.random.default_rng(0)
    values, y = np.hstack([proportions, 1 - proportions]), proportions[:, 3]
    first, *other_fits = (
        fsfir.FSFIR(1, truncation=8).fit(values + 1e-15 * rng.normal(size=values.shape), y).fpca_
        for _ in range(4)
    )
    for other in other_fits:
        assert_close(other.components_.data_matrix, first.components_.data_matrix, 1e-6)


@pytest.mark.parametrize("name", ["tecator", "bike_sharing"])
def test_scikit_fda_supplies_the_default_fpca(name):
    X, y = getattr(fsfir.datasets, f"load_{name}")(return_X_y=True)
    fpca = fsfir.FSFIR(1, truncation=8).fit(X, y).fpca_
    block_fpca = BlockFPCA(8).fit(X)
    assert type(fpca) is FPCA
    assert_close(fpca.components_.data_matrix, block_fpca.components_.data_matrix, 1e-7)
    assert_close(fpca.transform(X), block_fpca.transform(X), 1e-8)
    assert_close(fpca.explained_variance_ratio_, block_fpca.explained_variance_ratio_, 1e-8)


def test_a_large_mean_costs_scikit_fda_no_digits():
    values = np.random.default_rng(0).normal(size=(400, 10)).cumsum(axis=1)
    near, far = (fit_fpca(None, as_curves(values + shift), None, 10)[0] for shift in (0, 1e8))
    assert_close(far.functions, near.functions, 1e-6)


@pytest.mark.parametrize("weights", [np.linspace(0.1, 3, 60), lambda points: 0.1 + points])
def test_a_users_fpca_keeps_its_weights(weights):
    result, fpca = fit_fpca(FPCA(4, _weights=weights), as_curves(CURVES), None, 50)
    expected = FPCA(4, _weights=weights).fit(CURVES)
    assert_close(fpca.explained_variance_, expected.explained_variance_, 1e-8)
    assert_close(
        result.project_curves(CURVES.data_matrix[..., 0]), expected.transform(CURVES), 1e-8
    )
    assert_close(result.variances / result.total_variance, expected.explained_variance_ratio_, 1e-8)


@pytest.mark.parametrize("prototype", [None, FPCA(4)])
def test_repeated_knots_give_the_components_of_a_fine_grid(prototype):
    basis = BSplineBasis(knots=[0, 0.2, 0.2, 0.5, 0.5, 0.5, 0.9, 1])
    X = FDataBasis(basis, np.random.default_rng(0).normal(size=(50, basis.n_basis)))
    grid = np.linspace(0, 1, 1001)
    in_basis = fit_fpca(prototype, as_curves(X), None, 4)[1]
    on_grid = BlockFPCA(4).fit(X.to_grid(grid))
    assert_close(in_basis.explained_variance_, on_grid.explained_variance_, 1e-6)
    assert_close(np.abs(in_basis.components_(grid)), np.abs(on_grid.components_.data_matrix), 1e-5)
