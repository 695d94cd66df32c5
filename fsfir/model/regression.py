"""All that the posterior of one direction needs of the data, and its fit under a Gaussian prior."""

from dataclasses import dataclass

import numpy as np

from fsfir._index_model import fit_variance_components
from fsfir.model.direction_basis import DirectionBasis
from fsfir.model.priors import WIGGLY_KERNEL, GaussianPrior, compute_lattice_root
from fsfir.utils.arrays import Array

# Prior variances of an index whose variance is 1. The largest suit spectra, whose signal may lie
# in components many orders of magnitude below the first.
INDEX_VARIANCES = np.exp(np.arange(-3.0, 22.0, 0.75))
MIN_RELEVANT_PART_VARIANCE = 0.02  # relative to that of the most relevant curve
FEATURES_PER_PART = 12  # of the regression that estimates each curve's relevance
# An index has variance 1, so no coefficient on a whitened score exceeds 1. Without this floor, a
# coefficient that only a few rows determine, all with saturated probabilities, is unbounded.
MIN_INFORMATION = 1.0


@dataclass(frozen=True, eq=False)
class Regression:
    """`response` is ``design @ b`` plus standard normal noise, for b on the whitened scores."""

    design: Array  # (m, m)
    response: Array

    @classmethod
    def from_information(cls, information: Array, linear_term: Array) -> "Regression":
        """Factorize the log likelihood ``h'b - b'Hb / 2``. H may be singular."""
        eigenvalues, axes = np.linalg.eigh(information)
        rounding_error = 1e-11 * abs(eigenvalues.mean())
        roots = np.sqrt(np.maximum(eigenvalues, max(rounding_error, MIN_INFORMATION)))
        response = (eigenvalues > rounding_error) * (linear_term @ axes) / roots
        # The symmetric root does not depend on the eigenvectors' signs, so neither do seeded draws.
        return cls(axes * roots @ axes.T, axes @ response)


class GaussianPosterior:
    r"""The posterior under a Gaussian prior whose scale s is log-uniform on `INDEX_VARIANCES`.

    With :math:`\lambda_j` the eigenvalues of X X' and r the response on their axes, the log
    marginal likelihood is :math:`-\sum_j [\log(1 + s \lambda_j) + r_j^2 / (1 + s \lambda_j)] / 2`.
    """

    def __init__(self, prior: GaussianPrior, regression: Regression) -> None:
        self.prior = prior
        design = regression.design @ prior.loadings
        eigenvalues, self.axes = np.linalg.eigh(design @ design.T)
        self.eigenvalues = np.maximum(eigenvalues, 0)
        self.design = design
        self.rotated_response = regression.response @ self.axes
        self.scales = INDEX_VARIANCES / max(np.vdot(prior.loadings, prior.loadings), 1e-300)
        inflations = 1 + np.outer(self.scales, self.eigenvalues)
        terms = np.log(inflations) + self.rotated_response**2 / inflations
        self.log_likelihoods = -terms.sum(axis=1) / 2
        self.log_evidence = sum_exponentials(self.log_likelihoods) - np.log(len(self.scales))

    def draw_pairs(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return conditional means and deviations from them, as rows of the DirectionBasis."""
        scales = self.scales[sample_inverse_cdf(self.log_likelihoods, count), None]
        means, deviations = self.draw_conditional(self.rotated_response, scales, rng)
        both = self.prior.expand_to_basis(np.vstack([means, deviations]))
        return both[:count], both[count:]

    def compute_conditional_means(self, rotated_responses: Array, scales: Array) -> Array:
        gains = scales / (1 + scales * self.eigenvalues)
        return (gains * rotated_responses) @ self.axes.T @ self.design

    def draw_conditional(
        self, rotated_responses: Array, scales: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A deviation is a draw from the prior, less its posterior mean under simulated data."""
        count = len(scales)
        (row_count, width) = self.design.shape
        prior_draws = np.sqrt(scales) * rng.standard_normal((count, width))
        simulated = prior_draws @ self.design.T + rng.standard_normal((count, row_count))
        deviations = prior_draws - self.compute_conditional_means(simulated @ self.axes, scales)
        return self.compute_conditional_means(rotated_responses, scales), deviations


def estimate_part_variances(basis: DirectionBasis, regression: Regression) -> Array:
    """Estimate the relative prior variance of each of a subject's curves by marginal likelihood.

    None falls below the level at which all of them together would add half a degree of freedom.
    """
    part_count = len(basis.lattices)
    if part_count == 1:
        return np.ones(1)
    blocks = []
    for lattice in basis.lattices:
        loadings = basis.loadings[:, lattice.knots] @ compute_lattice_root(
            lattice, (WIGGLY_KERNEL,)
        )
        left, singular_values, _ = np.linalg.svd(regression.design @ loadings, full_matrices=False)
        blocks.append((left * singular_values)[:, : FEATURES_PER_PART ** len(lattice.axes)])
    design = np.hstack(blocks)
    groups = np.repeat(np.arange(part_count), [block.shape[1] for block in blocks])
    traces = np.array([np.vdot(block, block) for block in blocks]) + 1e-300
    initial = regression.response @ regression.response / traces.sum() * np.ones(part_count)
    bounds = np.column_stack([0.5 / part_count / traces, np.full(part_count, np.inf)])
    variances = fit_variance_components(
        design.T @ design, regression.response @ design, groups, initial, bounds, 1.0, 15
    )[1]
    return variances / variances[np.argmax(variances * traces)]


def sample_inverse_cdf(log_weights: Array, count: int) -> Array:
    """Return `count` indices by systematic sampling in proportion to the weights."""
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])


def sum_exponentials(logarithms: Array) -> float:
    """`scipy.special.logsumexp` of a short vector, at a twentieth of its overhead."""
    largest = logarithms.max()
    return float(largest + np.log(np.exp(logarithms - largest).sum()))
