"""The posterior of the directions: an average over the priors, weighted by their evidence.

See "The priors" in docs/methods.md.
"""

from dataclasses import dataclass, replace

import numpy as np

from fsfir.model.direction_basis import DirectionBasis
from fsfir.model.priors import (
    COEFFICIENT_DECAYS,
    WIGGLY_KERNEL,
    GaussianPrior,
    build_component_prior,
    build_decaying_prior,
    build_process_prior,
    list_contiguous_supports,
    list_kernels,
)
from fsfir.model.regression import (
    MIN_RELEVANT_PART_VARIANCE,
    GaussianPosterior,
    Regression,
    estimate_part_variances,
    sample_inverse_cdf,
    sum_exponentials,
)
from fsfir.model.sparse_prior import SparsePosterior, build_bumps, build_steps
from fsfir.utils.arrays import Array
from fsfir.utils.caching import cached_attribute

# The error on simulated directions hardly depends on these. The last is what the models M2 and M3
# of Tian, Yu and Chen need.
PRIOR_PROBABILITIES = {
    "smooth": 0.35,
    "bumps": 0.15,
    "steps": 0.1,
    "decaying": 0.1,
    "contiguous": 0.3,
}
SHARED_PRIOR_PROBABILITY = 0.5  # neutral between one prior for all directions and one for each
CONTIGUOUS_SUPPORTS_EVALUATED = 3  # after all have been screened at one scale
MAX_PARTS_WITH_ATOMS = 3  # bounds the cost of the sparse priors
ESTIMATE_PAIR_COUNT = 64  # The Monte Carlo error of the mean is then far below the posterior's.
SUMMARY_PAIR_COUNT = 200  # enough for 95% quantiles
MAX_LEAKAGE_CORRECTION = 0.05  # of a direction's norm


@dataclass(frozen=True, eq=False)
class DirectionLikelihood:
    """The quadratic log likelihood of each direction, with the others integrated out."""

    regressions: list[Regression]
    sample_size: float
    residual_dof: float  # of the estimated noise variance; infinite if the family has none


class ContiguousSupports:
    """The priors on a few consecutive components, and their log evidence at one scale.

    With several curves, the components are those of the most relevant curve alone.
    """

    def __init__(
        self,
        basis: DirectionBasis,
        loadings: Array,
        part_variances: Array,
        regression: Regression,
        sample_size: float,
    ) -> None:
        self.basis = basis
        self.knots = basis.lattices[int(np.argmin(np.abs(part_variances - 1)))].knots
        axes = np.eye(len(loadings))
        deviations = basis.score_deviations
        self.heights = None
        if len(basis.lattices) > 1:
            axes, deviations, self.heights = np.linalg.svd(
                loadings[:, self.knots], full_matrices=False
            )
            deviations = deviations[deviations > 1e-7 * deviations[0]]
        self.variances, self.probabilities = list_contiguous_supports(deviations**2, sample_size)
        count = self.variances.shape[1]
        self.loadings = axes[:, :count] * deviations[:count]
        roots = np.sqrt(self.variances) * deviations[:count]
        roots /= np.linalg.norm(roots, axis=1, keepdims=True)
        design = regression.design @ axes[:, :count]
        factors = np.linalg.cholesky(
            roots[:, :, None] * (design.T @ design) * roots[:, None] + np.eye(count)
        )
        whitened = np.linalg.solve(factors, (roots * (regression.response @ design))[..., None])[
            ..., 0
        ]
        self.log_evidences = np.sum(whitened**2 / 2 - np.log(np.einsum("sjj->sj", factors)), axis=1)

    def build_prior(self, support: int) -> GaussianPrior:
        variances = self.variances[support]
        if self.heights is None:
            return build_component_prior(self.basis, variances)
        functions = np.zeros((len(variances), self.basis.width))
        functions[:, self.knots] = self.heights[: len(variances)] * np.sqrt(variances)[:, None]
        return GaussianPrior(
            self.loadings * np.sqrt(variances), lambda normals: normals @ functions
        )

    def select_supports(self, log_evidences: Array) -> Array:
        return np.argsort(-log_evidences - np.log(self.probabilities))[
            :CONTIGUOUS_SUPPORTS_EVALUATED
        ]


class DirectionPosterior:
    """The posterior of one direction."""

    def __init__(self, basis: DirectionBasis, regression: Regression, sample_size: float) -> None:
        self.basis = basis
        self.regression = regression
        self.part_variances = estimate_part_variances(basis, regression)
        self.loadings = self._select_quadrature_rule()
        smooth = [
            self._fit_process(kernels, self.part_variances) for kernels in list_kernels(basis)
        ]
        decaying = [build_decaying_prior(basis, decay) for decay in COEFFICIENT_DECAYS]
        self.members: list[GaussianPosterior | SparsePosterior] = []
        self.log_priors: list[float] = []
        self._add_members("smooth", smooth)
        self._add_members("decaying", [GaussianPosterior(prior, regression) for prior in decaying])
        self._add_sparse_members(smooth)
        self.diffuse_member_count = len(self.members)
        self.supports = ContiguousSupports(
            basis, self.loadings, self.part_variances, regression, sample_size
        )

    def _fit_process(self, kernels: tuple, part_variances: Array) -> GaussianPosterior:
        prior = build_process_prior(self.basis, self.loadings, kernels, part_variances)
        return GaussianPosterior(prior, self.regression)

    def _select_quadrature_rule(self) -> Array:
        """Return the loadings by the trapezoid rule if they explain the data better."""
        basis = self.basis
        if basis.trapezoid_loadings is None:
            return basis.loadings
        native, trapezoid = (
            GaussianPosterior(
                build_process_prior(basis, loadings, (WIGGLY_KERNEL,), self.part_variances),
                self.regression,
            ).log_evidence
            for loadings in (basis.loadings, basis.trapezoid_loadings)
        )
        return basis.trapezoid_loadings if trapezoid > native else basis.loadings

    def _add_members(self, name: str, members: list, probabilities: Array | None = None) -> None:
        if probabilities is None:
            probabilities = np.full(len(members), 1 / len(members))
        self.members += members
        self.log_priors += list(np.log(PRIOR_PROBABILITIES[name] * probabilities))

    @cached_attribute
    def log_weights(self) -> Array:
        return np.add(self.log_priors, [member.log_evidence for member in self.members])

    def _add_sparse_members(self, smooth: list[GaussianPosterior]) -> None:
        """The atoms take their scale from the smooth priors, and the roughest as a remainder."""
        log_likelihoods = np.concatenate([member.log_likelihoods for member in smooth])
        weights = np.exp(log_likelihoods - log_likelihoods.max())
        log_scales = np.log(np.concatenate([member.scales for member in smooth]))
        scale = np.exp(weights @ log_scales / weights.sum())
        parts = np.argsort(-self.part_variances, kind="stable")[:MAX_PARTS_WITH_ATOMS]
        parts = parts[self.part_variances[parts] >= MIN_RELEVANT_PART_VARIANCE]
        lattices = [self.basis.lattices[part] for part in sorted(parts)]
        for name, build_atoms in (("bumps", build_bumps), ("steps", build_steps)):
            member = SparsePosterior(
                build_atoms, lattices, self.loadings, self.regression, smooth[0], scale
            )
            self._add_members(name, [member])

    def add_contiguous_members(self, selected: Array) -> None:
        members = [
            GaussianPosterior(self.supports.build_prior(k), self.regression) for k in selected
        ]
        self._add_members("contiguous", members, self.supports.probabilities[selected])

    def draw_pairs(
        self, count: int, rng: np.random.Generator, is_diffuse: bool
    ) -> tuple[Array, Array]:
        """Return conditional means and deviations. `is_diffuse` omits the contiguous supports."""
        log_weights = self.log_weights[: self.diffuse_member_count if is_diffuse else None]
        counts = np.bincount(sample_inverse_cdf(log_weights, count))
        parts = [self.members[k].draw_pairs(counts[k], rng) for k in np.flatnonzero(counts)]
        means, deviations = (np.vstack(side) for side in zip(*parts, strict=True))
        return means, deviations

    def compute_score_coefficients(self, rows: Array) -> Array:
        """Convert rows of the basis to coefficients on the whitened scores."""
        knot_count = self.basis.knot_count
        return rows[..., :knot_count] @ self.loadings.T + rows[..., knot_count:]

    def estimate_direction(self) -> Array:
        """Return the posterior mean of the direction at unit norm, as a row of the basis.

        If it was read by another quadrature rule than the space's own, it is corrected along the
        leading components, which would otherwise leak into the index.
        """
        basis = self.basis
        means, deviations = self.draw_pairs(ESTIMATE_PAIR_COUNT, np.random.default_rng(1), False)
        norms = basis.compute_norms(np.stack([means + deviations, means - deviations]))
        estimate = np.mean(1 / np.maximum(norms, 1e-300), axis=0) @ means / len(means)
        leakage = (self.loadings - basis.loadings) @ estimate[: basis.knot_count]
        squared_norms = np.cumsum((leakage / basis.score_deviations) ** 2)
        is_small = squared_norms < (MAX_LEAKAGE_CORRECTION * basis.compute_norms(estimate)) ** 2
        estimate[basis.knot_count :] += leakage * is_small
        return estimate


class Posterior:
    """The posterior of all the directions. Its seeds are fixed, so that a fit is repeatable."""

    def __init__(self, basis: DirectionBasis, likelihood: DirectionLikelihood) -> None:
        self.basis = basis
        self.likelihood = likelihood
        self.marginals = [
            DirectionPosterior(basis, regression, likelihood.sample_size)
            for regression in likelihood.regressions
        ]
        supports = [marginal.supports for marginal in self.marginals]
        selections = [
            candidates.select_supports(candidates.log_evidences) for candidates in supports
        ]
        is_shared = len(supports) > 1 and all(
            other.knots == supports[0].knots for other in supports
        )
        if is_shared:
            joint = supports[0].select_supports(
                np.sum([other.log_evidences for other in supports], axis=0)
            )
            selections = [np.unique(np.concatenate([joint, *selections]))] * len(supports)
        for marginal, selected in zip(self.marginals, selections, strict=True):
            marginal.add_contiguous_members(selected)
        if is_shared:
            self._share_priors()

    def _share_priors(self) -> None:
        """With probability `SHARED_PRIOR_PROBABILITY`, all directions have the same prior. So a
        direction that is well determined tells what a faint one is like."""
        log_weights = np.array([marginal.log_weights for marginal in self.marginals])
        totals = np.array([[sum_exponentials(row)] for row in log_weights])
        log_ratios = log_weights - self.marginals[0].log_priors - totals
        for marginal, ratios in zip(self.marginals, log_ratios, strict=True):
            shared = np.log(SHARED_PRIOR_PROBABILITY) + log_ratios.sum(axis=0) - ratios
            marginal.log_weights = marginal.log_weights + np.logaddexp(
                shared, np.log1p(-SHARED_PRIOR_PROBABILITY)
            )

    @cached_attribute
    def estimate(self) -> Array:
        """(d, basis): the estimated directions."""
        return np.array([marginal.estimate_direction() for marginal in self.marginals])

    @cached_attribute
    def draws(self) -> Array:
        """(draws, d, basis): the second half mirrors the first."""
        return self.draw_directions(SUMMARY_PAIR_COUNT)

    @property
    def coefficients(self) -> Array:
        """(m, d): the estimate's coefficients on the whitened scores."""
        heights, coefficients = np.hsplit(self.estimate, [self.basis.knot_count])
        return self.basis.loadings @ heights.T + coefficients.T

    def draw_directions(self, pair_count: int, is_diffuse: bool = False) -> Array:
        """Return (2 pair_count, d, basis) antithetic draws.

        With `is_diffuse`, none is just a few components: those would make bands too narrow.
        """
        rng = np.random.default_rng(2)
        dof = min(self.likelihood.residual_dof, 1e9)
        noise_scales = np.sqrt(dof / rng.chisquare(dof, (pair_count, 1)))
        draws = np.empty((2, pair_count, len(self.marginals), self.basis.width))
        for k, marginal in enumerate(self.marginals):
            order = rng.permutation(pair_count)
            means, deviations = marginal.draw_pairs(pair_count, rng, is_diffuse)
            draws[0, order, k] = means + noise_scales * deviations
            draws[1, order, k] = means - noise_scales * deviations
        return draws.reshape(2 * pair_count, *draws.shape[2:])

    def compute_score_coefficients(self, draws: Array) -> Array:
        """Convert (draws, d, basis) to (draws, m, d) coefficients on the whitened scores."""
        parts = [m.compute_score_coefficients(draws[:, k]) for k, m in enumerate(self.marginals)]
        return np.stack(parts, axis=2)

    def simulate_future(self, factor: float, truth: Array, rng: np.random.Generator) -> "Posterior":
        """Return a posterior with `factor` times the data, simulated from the (m, d) `truth`."""
        regressions = []
        for regression, coefficients in zip(self.likelihood.regressions, truth.T, strict=True):
            noise = np.sqrt(factor - 1) * rng.standard_normal(len(regression.response))
            total = regression.response + (factor - 1) * regression.design @ coefficients + noise
            regressions.append(Regression(factor**0.5 * regression.design, total / factor**0.5))
        likelihood = self.likelihood
        likelihood = DirectionLikelihood(
            regressions, factor * likelihood.sample_size, factor * likelihood.residual_dof
        )
        basis = replace(self.basis, loadings=self.marginals[0].loadings, trapezoid_loadings=None)
        return Posterior(basis, likelihood)
