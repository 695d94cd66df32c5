"""The link and the effects of indices and covariates, on the scale of the linear predictor.

An index was chosen to have an effect, and an error in a direction moves the effect of any covariate
that is correlated with the curves. So the link is refitted at draws of the directions, and the
variance between those fits is added to that within one, as in multiple imputation.

See "Effects and out-of-sample scores" in docs/methods.md.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from fsfir.inference.reduction import Reduction
from fsfir.model.data import ModelData
from fsfir.model.response_model import ResponseModel, fit_at_directions
from fsfir.model.search import subsample_rows
from fsfir.model.solver import (
    LinkFit,
    State,
    compute_moments,
    fit_link,
    linearize,
)
from fsfir.model.variance import compute_cluster_variances
from fsfir.utils.arrays import Array, compute_quantiles, subsample_systematically
from fsfir.utils.caching import cached_attribute
from fsfir.utils.parallel import map_in_threads
from fsfir.utils.validation import is_proportion

DRAW_PAIR_COUNT = 16  # Each draw costs a refit; these give a standard deviation to a fifth.
MAX_DRAW_OPERATIONS = 2e7  # rows times squared columns of one refit
CENTERING_ROW_COUNT = 100
MIN_RELIABILITY = 0.1  # bounds the inflation where the imputed curves hardly vary
MAX_DRAW_ROWS = 2000  # Differences between refits on the same rows need no more.
LINK_GRID_SIZES = {1: 100, 2: 25}  # by d; with more directions, 100 points along each index

# From a fit, and the map from the reported indices to its own, to rows of its design.
ContrastBuilder = Callable[[LinkFit, Array], Array]


class Effects:
    def __init__(self, fit: Reduction) -> None:
        self.fit = fit
        self.column_count = fit.index_inputs.rows.covariates.shape[1]

    @cached_attribute
    def output_names(self) -> list[str]:
        """The name of each column of the linear predictor that is reported."""
        response = self.fit.observations.response
        if response.space is not None:
            return [f"mean of {response.names[0]}"]
        if response.classes is None or response.family == "ordinal":
            return response.names[: 1 if response.kind == "survival" else None]
        reference, *others = response.classes[np.unique(response.codes)]
        return [f"{label} against {reference}" for label in others]

    def _reduce_outputs(self, linear_predictors: Array) -> Array:
        """Replace the coordinates of a response curve by its mean."""
        space = self.fit.observations.response.space
        if space is None:
            return linear_predictors
        return space.evaluate(space.apply_gram_sqrt(linear_predictors, -1)).mean(
            axis=1, keepdims=True
        )

    def _evaluate_predictor(self, link: LinkFit, design: Array, is_difference: bool) -> Array:
        values = link.family.compute_linear_predictor(link.compute_predictors(design))
        if is_difference:
            values = values - link.family.compute_linear_predictor(
                link.compute_predictors(0 * design[:1])
            )
        return self._reduce_outputs(values)

    def _compute_loadings(self, link: LinkFit) -> list[Array]:
        """For each location block, the (outputs, reported outputs) linear part of that map."""
        widths = [block.coefficients.shape[1] for block in link.blocks]
        units = np.split(np.eye(sum(widths) + 1)[:, :-1], np.cumsum(widths)[:-1], axis=1)
        values = self._reduce_outputs(link.family.compute_linear_predictor(units))
        return np.split(values[:-1] - values[-1], np.cumsum(widths)[:-1])[
            : link.family.mean_block_count
        ]

    def _compute_factors(self, model: ResponseModel, design: Array) -> Array:
        """Return F (rows, reported outputs, k), for which F F' is the covariance of the rows."""
        factors = []
        for root, loadings in zip(
            model.covariance_roots, self._compute_loadings(model.link), strict=False
        ):
            by_output = root.reshape(len(root), design.shape[1], len(loadings)) @ loadings
            factors.append(np.tensordot(design, by_output, (1, 1)).swapaxes(1, 2))
        return np.concatenate(factors, axis=2)

    @cached_attribute
    def _data(self) -> ModelData:
        inputs = self.fit.model_inputs
        data = inputs.merge_replicates()
        row_count = min(MAX_DRAW_ROWS, int(MAX_DRAW_OPERATIONS / (20 + self.column_count) ** 2))
        return subsample_rows(data, inputs.family, max(row_count, 4 * self.column_count))

    @cached_attribute
    def _refits(self) -> tuple[list[LinkFit], Array]:
        """The link at the posterior mean, then at each draw; and the map to their indices."""
        fit = self.fit
        posterior = self.fit.posterior
        draws = posterior.draw_directions(DRAW_PAIR_COUNT, is_diffuse=True)
        rows = np.concatenate([posterior.estimate[None], draws])
        spans = np.linalg.qr(posterior.compute_score_coefficients(rows))[0]
        fitted, triangle = np.linalg.qr(fit.model_inputs.convert_functions(fit.directions))
        # In each span, the standardized indices that correlate the most with the fitted ones.
        left, _, right = np.linalg.svd(spans.mT @ fitted)
        aligned = spans @ left @ right
        edf = min(fit.search.direction_edf, self._data.weights.sum() / 2)
        state = fit_at_directions(self._data, fit.model_inputs.family, aligned[0], edf)
        links = map_in_threads(
            lambda directions: fit_link(state, directions, edf, is_reported=True).link,
            aligned,
        )
        return links, np.linalg.inv(triangle)

    @cached_attribute
    def _posterior_model(self) -> ResponseModel:
        """The model at the posterior mean, which adjusts covariates better than a truncated fit."""
        fit = self.fit
        if fit.is_model_estimate:
            return fit.response_model
        inputs = fit.model_inputs
        data = inputs.merge_replicates()
        indices = data.project_scores(fit.posterior.coefficients)
        data = replace(data, scores=indices, score_deviations=np.ones(indices.shape[1]))
        return ResponseModel.fit(
            data, inputs.family, inputs.covariate_terms, fit.search.direction_edf
        )

    @property
    def _dof(self) -> float:
        cluster_ids = self.fit.model_inputs.merge_replicates().cluster_ids
        cluster_dof = np.inf if cluster_ids is None else max(int(cluster_ids.max()), 1)
        return min(self.fit.search.likelihood.residual_dof, cluster_dof, 1e6)

    def _estimate_contrasts(
        self, model: ResponseModel, build_contrasts: ContrastBuilder, is_difference: bool
    ) -> tuple[Array, Array, Array]:
        """Return the estimates (rows, outputs), and factors of their covariance within a fit and
        between the fits at the draws. The latter are deviations from the fit at the mean."""
        design = build_contrasts(model.link, model.link.directions)
        links, whitener = self._refits
        center, *refitted = (
            self._evaluate_predictor(link, build_contrasts(link, whitener), is_difference)
            for link in links
        )
        between = np.stack(refitted, axis=2) - center[..., None]
        estimates = self._evaluate_predictor(model.link, design, is_difference)
        return estimates, self._compute_factors(model, design), between / np.sqrt(len(refitted))

    def _tabulate_effects(
        self, estimates: Array, errors: Array, level: float, index: pd.Index
    ) -> pd.DataFrame:
        if not is_proportion(level):
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        dof = self._dof
        tables = []
        half_widths = stdtrit(dof, (1 + level) / 2) * errors
        for estimate, error, half_width in zip(estimates.T, errors.T, half_widths.T, strict=True):
            columns = {"estimate": estimate, "std_error": error}
            columns |= {"lower": estimate - half_width, "upper": estimate + half_width}
            columns["pvalue"] = 2 * stdtr(dof, -np.abs(estimate) / np.maximum(error, 1e-300))
            tables.append(pd.DataFrame(columns, index))
        return (
            pd.concat(tables, keys=self.output_names, names=["response"])
            if len(tables) > 1
            else tables[0]
        )

    @cached_attribute
    def _undersmoothed_model(self) -> ResponseModel:
        return self.fit.response_model.undersmooth_link(self.fit.index_inputs.merge_replicates())

    def _build_link_design(self, link: LinkFit, standardized_indices: Array) -> Array:
        covariates = np.zeros((len(standardized_indices), self.column_count))
        return link.build_design(standardized_indices, covariates)[0]

    def _estimate_link(
        self, build_contrasts: ContrastBuilder, is_difference: bool
    ) -> tuple[Array, Array]:
        """Return contrasts of the link, and their root mean squared errors.

        The variance is the undersmoothed model's, and the bias is the difference from that model.
        """
        flexible, within, between = self._estimate_contrasts(
            self._undersmoothed_model, build_contrasts, is_difference
        )
        link = self.fit.response_model.link
        estimates = self._evaluate_predictor(
            link, build_contrasts(link, link.directions), is_difference
        )
        variances = self.fit.search.design_effect * np.sum(within**2, axis=2)
        variances += np.sum(between**2, axis=2) + (estimates - flexible) ** 2
        return estimates, np.sqrt(variances)

    def make_link_grid(self) -> Array:
        """Return a grid over the central 99% of each index; for d > 2, a line along each."""
        indices = self.fit.training_indices
        d = indices.shape[1]
        low, median, high = np.quantile(indices, [0.005, 0.5, 0.995], axis=0)
        lines = np.linspace(low, high, LINK_GRID_SIZES.get(d, LINK_GRID_SIZES[1]))
        if d in LINK_GRID_SIZES:
            return np.stack(np.meshgrid(*lines.T, indexing="ij"), axis=-1).reshape(-1, d)
        return np.vstack([np.where(np.arange(d) == k, lines, median) for k in range(d)])

    def evaluate_link(self, indices: Array, level: float) -> pd.DataFrame:
        """Cox's and the ordinal model have no intercept, so their band is that of the link less
        its mean over the training rows."""

        def build_contrasts(link: LinkFit, whitener: Array) -> Array:
            return self._build_link_design(link, indices @ whitener)

        def build_centered_contrasts(link: LinkFit, whitener: Array) -> Array:
            baseline = self._build_link_design(link, training[rows] @ whitener).mean(axis=0)
            return build_contrasts(link, whitener) - baseline

        estimates, errors = self._estimate_link(build_contrasts, False)
        if self.fit.observations.response.family in ("cox", "ordinal"):
            training = self.fit.training_indices
            order = np.argsort(training[:, 0])
            rows = order[subsample_systematically(len(order), CENTERING_ROW_COUNT)]
            errors = self._estimate_link(build_centered_contrasts, True)[1]
        table = self._tabulate_effects(estimates, errors, level, pd.RangeIndex(len(indices)))
        for k, column in enumerate(np.tile(indices, (estimates.shape[1], 1)).T):
            table.insert(k, f"index_{k + 1}", column)
        return table.drop(columns=["std_error", "pvalue"])

    def estimate_index_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Move each index from its first quartile to its third, with the others at the median."""
        fit = self.fit
        d = len(self.fit.directions)
        is_moved = np.eye(d, dtype=bool)
        refits = self._refits[0]

        def build_contrasts(link: LinkFit, whitener: Array) -> Array:
            indices = fit.training_indices
            weights = fit.scores.weights
            if any(link is refit for refit in refits):  # Each draw has its own quartiles.
                indices = self._data.project_scores(link.directions) @ np.linalg.inv(whitener)
                weights = self._data.weights
            first, median, third = compute_quantiles(indices, (0.25, 0.5, 0.75), weights)
            upper, lower = (
                self._build_link_design(link, np.where(is_moved, quartile, median) @ whitener)
                for quartile in (third, first)
            )
            return upper - lower

        estimates, errors = self._estimate_link(build_contrasts, True)
        table = self._tabulate_effects(
            estimates, errors, level, pd.RangeIndex(1, d + 1, name="direction")
        )
        table["pvalue"] = np.maximum(table["pvalue"], self.fit.pvalue)
        if not self.fit.dependence_found:  # The interval must agree with the test.
            table["lower"] = np.minimum(table["lower"], -table["estimate"].abs())
            table["upper"] = np.maximum(table["upper"], table["estimate"].abs())
        return table

    def _estimate_covariate_contrasts(self, contrasts: Array) -> tuple[Array, Array]:
        """Return the estimates for rows of covariate columns, and a factor of their covariance.

        The variance within a fit is the larger of the model's and the cluster-robust one. That
        between the draws is divided by the reliability of curves imputed from a few visits, since
        the imputation model lacks the same proportion of the information on them.
        """

        def build_contrasts(link: LinkFit, _: Array) -> Array:
            return np.pad(contrasts, ((0, 0), (1, len(link.basis.groups))))

        estimates, within, between = self._estimate_contrasts(
            self._posterior_model, build_contrasts, True
        )
        reliability = self.fit.fpca_pipeline.compute_imputation_reliability()
        between /= np.sqrt(max(reliability, MIN_RELIABILITY))
        state = State.evaluate(self._refits[0][0], self._data)
        roots = linearize(state, compute_moments(state, None, [])).covariance_roots
        ratios = compute_cluster_variances(
            state, roots, build_contrasts(state.link, contrasts), self._compute_loadings(state.link)
        )
        return estimates, np.concatenate(
            [within * np.sqrt(np.maximum(ratios, 1))[..., None], between], axis=2
        )

    @cached_attribute
    def _linear_effects(self) -> tuple[Array, Array]:
        covariates = self.fit.observations.covariates
        if covariates is None:
            raise AttributeError("The fit had no covariates, so it has no covariate_effects_.")
        estimates, factors = self._estimate_covariate_contrasts(
            np.eye(covariates.shape[1], self.column_count)
        )
        estimates[_find_redundant_columns(covariates)] = np.nan
        return estimates, factors

    def estimate_covariate_effects(self, level: float = 0.95) -> pd.DataFrame:
        """A nonlinear effect is given as its least-squares slope."""
        estimates, factors = self._linear_effects
        assert self.fit.coding is not None
        names, scales = self.fit.coding.list_terms()
        errors = np.where(np.isnan(estimates), np.nan, np.linalg.norm(factors, axis=2))
        index = pd.Index(names, name="covariate")
        return self._tabulate_effects(
            estimates / scales[:, None], errors / scales[:, None], level, index
        )

    def test_covariate_terms(self) -> pd.DataFrame:
        """Return Wald's test of each term as a whole: all its levels, and all the outputs."""
        estimates, factors = self._linear_effects
        assert self.fit.coding is not None
        rows = {}
        for name, columns in self.fit.coding.term_columns.items():
            is_known = ~np.isnan(estimates[columns].ravel())
            values = estimates[columns].ravel()[is_known]
            factor = factors[columns].reshape(-1, factors.shape[2])[is_known]
            variances, axes = np.linalg.eigh(factor @ factor.T)
            is_free = variances > 1e-12 * variances.max(initial=0)
            df = int(is_free.sum())
            statistic = float(np.sum((values @ axes)[is_free] ** 2 / variances[is_free]))
            pvalue = (
                fdtrc(df, self._dof, statistic / max(df, 1))
                if self._dof < 1e6
                else chdtrc(df, statistic)
            )
            rows[name] = statistic, df, pvalue if df else np.nan
        return pd.DataFrame(
            rows.values(), pd.Index(rows, name="covariate"), ["statistic", "df", "pvalue"]
        )

    def evaluate_covariate_effect(self, column: int, level: float = 0.95) -> pd.DataFrame:
        """Return the effect of one encoded covariate along its range, less its mean effect.

        The index holds the covariate's encoded values.
        """
        covariates = self.fit.observations.covariates
        terms = self._posterior_model.covariate_terms
        assert covariates is not None and terms is not None
        values = np.unique(covariates[:, column])
        if len(values) > LINK_GRID_SIZES[1]:
            values = np.linspace(values[0], values[-1], LINK_GRID_SIZES[1])
        rows = np.tile(covariates[:1], (len(values), 1))
        rows[:, column] = values
        is_own = np.arange(self.column_count) == column
        if column in terms.knots:
            is_own |= terms.groups == 1 + list(terms.knots).index(column)
        estimates, factors = self._estimate_covariate_contrasts(terms.build_columns(rows) * is_own)
        return self._tabulate_effects(
            estimates, np.linalg.norm(factors, axis=2), level, pd.Index(values, name="value")
        )


def get_effects(fit: Reduction) -> Effects:
    """Return the fit's one instance, which keeps its refits."""
    return fit.get_report(Effects, lambda: Effects(fit))


def _find_redundant_columns(covariates: Array) -> Array:
    """Mark the columns that are constant or that the others determine."""
    centered = covariates - covariates.mean(axis=0)
    variances, axes = np.linalg.eigh(centered.T @ centered)
    return (np.abs(axes[:, variances <= 1e-12 * variances[-1]]) > 1e-5).any(axis=1)
