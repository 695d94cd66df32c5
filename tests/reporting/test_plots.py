import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from scipy.stats import kstest

import fsfir
from fsfir.reporting.functions import MAX_LINE_POINTS, select_plotted_points


def find_panel(figure, title):
    return next(ax for ax in figure.axes if ax.get_title().startswith(title))


def get_points(ax):
    return np.asarray(ax.collections[0].get_offsets())


def get_limits(band):
    heights = band.get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def test_the_direction_has_both_bands_and_the_link_has_the_data(study):
    fit = study.get_fit("numeric")
    figure = fit.plot(fig=Figure())
    direction, link, spectrum, path = figure.axes
    assert direction.get_xlabel() == "hour"
    np.testing.assert_allclose(direction.lines[-1].get_ydata(), fit.directions_.data_matrix.ravel())
    for band, simultaneous in zip(direction.collections, (True, False), strict=True):
        table = fit.confidence_bands(simultaneous=simultaneous).to_frame()
        np.testing.assert_allclose(get_limits(band), (table["lower"].min(), table["upper"].max()))
    np.testing.assert_allclose(get_points(link), np.c_[fit.transform(study.X), study.y], atol=1e-9)
    indices, estimates = link.lines[-1].get_data()
    np.testing.assert_allclose(estimates, fit.evaluate_link(indices)["estimate"])
    assert len(spectrum.lines[0].get_ydata()) == 10
    assert f"m = {fit.truncation_}" in path.get_title()
    assert not fit.plot(bands=False, fig=Figure()).axes[0].collections


def test_bands_of_another_fit_are_refused(study):
    with pytest.raises(ValueError, match="another fit"):
        study.get_fit("numeric").plot(bands=study.get_fit("covariates").confidence_bands())


def test_partial_residuals_are_free_of_the_covariates_effect(study):
    figure = study.get_fit("nonlinear").plot(fig=Figure())
    partial_residuals = get_points(find_panel(figure, "Link"))[:, 1]
    assert np.corrcoef(partial_residuals, study.y)[0, 1] > 0.97
    ages, effects = find_panel(figure, "Covariate effect").lines[1].get_data()
    assert np.corrcoef(effects, np.sin(ages / 5))[0, 1] > 0.97


def test_two_classes_are_on_the_probability_scale(study):
    fit = study.get_fit("binomial")
    binned, *_, link = find_panel(fit.plot(fig=Figure()), "Link").lines
    indices, probabilities = link.get_data()
    np.testing.assert_allclose(probabilities, expit(fit.evaluate_link(indices)["estimate"]))
    expected = np.interp(binned.get_xdata(), indices, probabilities)
    assert np.abs(binned.get_ydata() - expected).mean() < 0.1


def test_class_probabilities_sum_to_one(study):
    lines = find_panel(study.get_fit("multinomial").plot(fig=Figure()), "Link").lines[::2]
    np.testing.assert_allclose(np.sum([line.get_ydata() for line in lines], axis=0), 1)


def test_latent_responses_lie_between_the_thresholds_of_their_classes(study):
    ax = find_panel(study.get_fit("ordinal").plot(fig=Figure()), "Link")
    thresholds = [line.get_ydata()[0] for line in ax.lines[1:]]
    codes = np.digitize(get_points(ax)[:, 1], thresholds)
    np.testing.assert_array_equal(codes, study.arguments["ordinal"][1].codes)


def test_counts_and_hazards_scatter_around_their_links(study):
    ax = find_panel(study.get_fit("poisson").plot(fig=Figure()), "Link")
    indices, rates = get_points(ax).T
    ratios = rates / np.interp(indices, *ax.lines[-1].get_data())
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    _, binned, *_, link = find_panel(study.get_fit("cox").plot(fig=Figure()), "Link").lines
    differences = binned.get_ydata() - np.interp(binned.get_xdata(), *link.get_data())
    assert np.abs(differences).mean() < 0.3


def test_binned_hazards_follow_a_convex_link():
    model = fsfir.datasets.make_model("symmetric", 400, n_points=20)
    times = np.random.default_rng(0).exponential(np.exp(-(model.indices[:, 0] ** 2)))
    response = fsfir.make_survival_response(times.clip(max=2), times < 2)
    figure = fsfir.FSFIR(1).fit(model.data, response).plot(bands=False, fig=Figure())
    _, binned, *_, link = find_panel(figure, "Link").lines
    differences = binned.get_ydata() - np.interp(binned.get_xdata(), *link.get_data())
    assert abs(np.median(differences)) < 0.15


def test_vector_and_curve_responses(study):
    axes = study.get_fit("vector").plot(fig=Figure()).axes
    assert [ax.get_ylabel() for ax in axes[1:3]] == ["signal", "other"]
    ax = find_panel(study.get_fit("curve").plot(fig=Figure()), "Mean curve")
    assert (np.diff([line.get_ydata()[-1] for line in ax.lines]) > 0).all()


def test_two_indices_are_plotted_against_each_other(study):
    fit = study.get_fit("two directions")
    ax = find_panel(fit.plot(fig=Figure()), "Indices")
    np.testing.assert_allclose(get_points(ax), fit.transform(study.X), atol=1e-9)
    np.testing.assert_allclose(ax.collections[0].get_array(), study.arguments["two directions"][1])


def test_a_region_wraps_around_midnight(study):
    fit = study.get_fit("periodic")
    bands = fit.confidence_bands()
    assert bands.get_region_signs()[0, [23, 0, 1, 12]].tolist() == [1, 1, 1, 0]
    assert "(wrapping around)" in " ".join(str(bands).split())
    assert "hour in [22, 2] (wrapping around)" in str(fit.region_test(22, 2))
    patches = fit.plot(fig=Figure()).axes[0].patches
    assert len(patches) == 2 * (len(bands.regions) + 1)


def test_a_surface_is_a_heat_map_with_outlined_regions(study):
    fit = study.get_fit("surface")
    bands = fit.confidence_bands()
    image = fit.directions_.data_matrix[0, :, :, 0]
    for figure in (fit.plot(fig=Figure()), bands.plot(fig=Figure())):
        ax = figure.axes[0]
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("row", "column")
        np.testing.assert_allclose(ax.collections[0].get_array(), image.T)
        assert len(ax.patches) == len(bands.regions) > 0
    assert bands.to_frame().loc[(1, 2, 8), "estimate"] == image[2, 8]
    assert bands.get_region_signs().reshape(image.shape)[2, 8] == 1
    assert "row in [1, 3] and column in [7, 10]" in str(fit.region_test((1, 7), (3, 10)))


def test_surfaces_in_the_plots_of_the_data_and_the_operator(study):
    images, y, _ = study.arguments["surface"]
    for figure, title in (
        (fsfir.plot_curves(images, y, fig=Figure()), "Upper"),
        (fsfir.plot_curves(images, y > 0, fig=Figure()), "True"),
        (fsfir.mddo(images, y).plot(fig=Figure()), "Eigenfunction 1"),
    ):
        image = np.abs(find_panel(figure, title).collections[0].get_array().T)
        assert image[1:4, 7:11].max() == image.max()


def test_the_number_observed_is_drawn_under_the_direction(study):
    figure = study.get_fit("drop-out").plot(fig=Figure())
    strip = next(ax for ax in figure.axes if ax.get_ylabel() == "curves observed")
    counts = np.isfinite(study.arguments["drop-out"][0]).sum(axis=0)
    assert set(counts) <= set(strip.collections[0].get_paths()[0].vertices[:, 1])


def test_of_many_channels_the_most_relevant_are_drawn(study):
    figure = study.get_fit("channels").plot(fig=Figure())
    titles = [ax.get_title() for ax in figure.axes if ax.get_title().startswith("Direction")]
    assert len(titles) == 3
    assert "Direction 1: signal" in titles


def test_thinning_keeps_the_extremes_and_the_ends():
    values = np.random.default_rng(0).normal(size=200_001)
    plotted = select_plotted_points(values)
    assert len(plotted) <= MAX_LINE_POINTS + 2
    assert {0, values.argmin(), values.argmax(), 200_000} <= set(plotted)


@pytest.mark.parametrize(
    "name",
    [
        *("heavy tails", "spread", "vector", "curve", "groups", "series", "replicates"),
        *("binomial", "multinomial", "ordinal", "poisson", "cox"),
    ],
)
def test_residuals_of_a_correct_model_are_standard_normal(study, name):
    figure = study.get_fit(name).plot_diagnostics(fig=Figure())
    assert kstest(get_points(find_panel(figure, "Quantile plot"))[:, 1], "norm").pvalue > 0.01
    indices, residuals = get_points(find_panel(figure, "Against index 1")).T
    assert abs(np.corrcoef(indices, residuals)[0, 1]) < 0.2
    assert any(ax.get_title() == "Autocorrelations" for ax in figure.axes) == (name == "series")


def test_residuals_reveal_skewed_errors(study):
    y = 3 * study.index + np.random.default_rng(1).lognormal(size=len(study.y))
    figure = fsfir.FSFIR(1, outliers="keep").fit(study.X, y).plot_diagnostics(fig=Figure())
    assert kstest(get_points(find_panel(figure, "Quantile plot"))[:, 1], "norm").pvalue < 0.01


def test_randomized_residuals_are_reproducible(study):
    first, second = (study.get_fit("cox").plot_diagnostics(fig=Figure()) for _ in range(2))
    np.testing.assert_array_equal(get_points(first.axes[0]), get_points(second.axes[0]))


def test_autocorrelations_before_and_after_the_filter(study):
    ax = find_panel(study.get_fit("series").plot_diagnostics(fig=Figure()), "Autocorrelations")
    assert ax.lines[0].get_ydata()[0] == pytest.approx(0.7, abs=0.12)
    assert abs(ax.containers[0][0].get_height()) < 0.15
