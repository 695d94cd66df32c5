import numpy as np
import pytest
from naive import assert_close

from fsfir.datasets import MODELS, load_bike_sharing, load_tecator, make_model


def test_bike_sharing_matches_tian_yu_and_chen():
    bike = load_bike_sharing()
    assert bike.data.data_matrix.shape == (102, 24, 1)
    assert bike.target.var(ddof=0) == pytest.approx(0.3605, abs=5e-5)
    assert set(bike.table["weekday"]) == {"Saturday"}
    assert set(bike.table["year"]) == {2011, 2012}
    assert "Fanaee-T" in bike.DESCR


def test_bike_sharing_on_request():
    X, y = load_bike_sharing(
        weekdays="all", curves=["humidity", "windspeed"], response="counts", return_X_y=True
    )
    assert X.data_matrix.shape == (655, 24, 2)
    assert y.data_matrix[0, :3, 0].tolist() == [16, 40, 32]
    with pytest.raises(ValueError, match="weekdays"):
        load_bike_sharing(weekdays="Caturday")


def test_tecator():
    tecator = load_tecator()
    assert tecator.data.domain_range == ((850, 1050),)
    assert tecator.table.iloc[0, :3].tolist() == [60.5, 22.5, 16.7]
    assert tecator.target.name == "fat"
    assert tecator.table["duplicate"].sum() == 22
    assert "permission note is attached" in tecator.DESCR


@pytest.mark.parametrize("name", MODELS)
def test_indices_are_inner_products_with_the_directions(name):
    model = make_model(name, 50, gaussian=False)
    products = model.data.data_matrix[:, :, 0] @ model.directions.data_matrix[:, :, 0].T / 128
    assert_close(products / products.std(axis=0), model.indices / model.indices.std(axis=0))


def test_published_simulation_models():
    m1 = make_model("M1", 20_000)
    m2 = make_model("M2", 20_000, noise_variance=0)
    assert np.var(m1.target - m1.indices[:, 0]) == pytest.approx(0.25, rel=0.03)
    t = m2.data.grid_points[0]
    assert_close(m2.data.data_matrix[:, :, 0].var(axis=0), t, 0.03)  # Brownian motion
    assert_close(m2.directions.data_matrix[0, :, 0], np.sqrt(2) * np.sin(1.5 * np.pi * t))
    assert_close(m2.target, m2.indices[:, 0] + 100 * m2.indices[:, 1] ** 3)


@pytest.mark.parametrize(
    ("link", "formula"),
    [
        ("square", lambda u: u**2),
        ("cosine", lambda u: np.cos(2 * u)),
        ("hinge", lambda u: u.clip(min=0)),
        ("additive", lambda u, v: u + v**2),
        ("product", lambda u, v: u * v),
        ("ratio", lambda u, v: u / (0.5 + (v + 1.5) ** 2)),
    ],
)
def test_named_links_apply_to_whitened_inner_products(link, formula):
    curves = make_model("M1", 80, n_points=40).data
    model = make_model("bump", curves=curves, link=link, noise_variance=0)
    centered = (curves - curves.mean()).data_matrix[:, :, 0]
    assert_close(model.indices, centered @ model.directions.data_matrix[:, :, 0].T / 40)
    cholesky_factor = np.linalg.cholesky(model.indices.T @ model.indices / 80)
    assert_close(model.target, formula(*np.linalg.solve(cholesky_factor, model.indices.T)))


def test_callable_link_receives_all_indices():
    curves = make_model("M1", 80, n_points=40).data
    expected = make_model("wave", curves=curves, link="product")
    actual = make_model("wave", curves=curves, link=lambda u: u.prod(axis=1), n_directions=2)
    assert_close(actual.target, expected.target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"link": "cube"}, "link must be.*'cube'"),
        ({"link": "square", "n_directions": 2}, "n_directions=2"),
        ({"link": np.square, "n_directions": 2}, "link must return"),
        ({"link": "product", "curves": np.outer(np.arange(9), np.ones(20))}, "do not vary along 2"),
        ({"name": "M1"}, "takes no curves"),
    ],
)
def test_invalid_link_is_rejected(options, message):
    arguments = {"name": "bump", "curves": make_model("M1", 20).data} | options
    with pytest.raises(ValueError, match=message):
        make_model(**arguments)
