"""Gauss-Newton steps on all the directions jointly, under a few Gaussian priors.

See "The algorithm" in docs/methods.md.
"""

from dataclasses import dataclass, replace
from math import comb, log

import numpy as np

from fsfir._index_model import fit_variance_components
from fsfir.model.direction_basis import DirectionBasis
from fsfir.model.priors import (
    SMOOTH_KERNEL,
    WIGGLY_KERNEL,
    build_decaying_prior,
    build_process_prior,
)
from fsfir.model.regression import (
    INDEX_VARIANCES,
    MIN_RELEVANT_PART_VARIANCE,
    Regression,
    sum_exponentials,
)
from fsfir.model.solver import Linearization, State, compute_moments, fit_link, linearize
from fsfir.utils.arrays import Array

# Three of the posterior's kernels, which span its range at a third of the cost.
SEARCH_KERNELS = (WIGGLY_KERNEL, SMOOTH_KERNEL, (np.inf, 0.16))
SEARCH_DECAYS = (0.0, 4.0)  # Likewise, two of its decays.
SEARCH_FEATURES_PER_CURVE = 20  # to the power 1.5 for a surface
MAX_SCALE_ITERATIONS = 8
# A prior that trails the best by this much log evidence is not tried in the next step.
MAX_PRIOR_DEFICIT = 6.0
# Steps stop once the squared length of one, in posterior standard deviations, and its gain in
# log evidence are both below this.
STEP_TOLERANCE = 1.0
MIN_RELATIVE_STRENGTH = 1e-3  # Numerical: keeps the oblique basis well conditioned.


@dataclass(frozen=True, eq=False)
class SearchPriors:
    """Priors on a direction's coefficients on some orthonormal features of the whitened scores."""

    features: Array  # (m, r)
    roots: list[Array]  # (r, r) factors of covariance matrices, each of trace about 1
    log_charge: float  # for having estimated the relevance of each of a subject's curves

    @classmethod
    def build_pair(
        cls, basis: DirectionBasis, part_variances: Array
    ) -> tuple["SearchPriors", "SearchPriors"]:
        """Return the priors on their leading principal axes, and on all the components."""
        loadings = basis.loadings if basis.trapezoid_loadings is None else basis.trapezoid_loadings
        priors = [
            build_process_prior(basis, loadings, (k,), part_variances) for k in SEARCH_KERNELS
        ]
        priors += [build_decaying_prior(basis, decay) for decay in SEARCH_DECAYS]
        covariances = np.array([prior.loadings @ prior.loadings.T for prior in priors])
        covariances /= np.einsum("pjj->p", covariances)[:, None, None]

        def compute_roots(matrices: Array) -> list[Array]:
            return list(np.linalg.cholesky(matrices + 1e-14 * np.eye(matrices.shape[1])))

        relevant_count = int(np.count_nonzero(part_variances > MIN_RELEVANT_PART_VARIANCE))
        charge = log(comb(len(part_variances), relevant_count)) + (relevant_count - 1) / 2
        complete = cls(np.eye(len(loadings)), compute_roots(covariances), charge)
        sizes = [SEARCH_FEATURES_PER_CURVE ** ((1 + len(k.axes)) / 2) for k in basis.lattices]
        count = round(np.minimum(part_variances, 1) ** 0.25 @ sizes)
        if count > 0.8 * len(loadings):
            return complete, complete
        features = np.linalg.eigh(covariances[0] + 0.01 * covariances[-2])[1][:, : -count - 1 : -1]
        return cls(features, compute_roots(features.T @ covariances @ features), charge), complete


@dataclass(frozen=True, eq=False)
class Step:
    """The result of a linearization at `state`: the evidence, and the next directions."""

    state: State
    linearization: Linearization
    log_evidence: float
    directions: Array  # (m, d): the posterior mean
    edf: float  # of the directions
    prior_deficits: Array  # each prior's log evidence below the best
    scales: Array  # (priors, d): each direction's prior variance
    roughness: Array  # (d, d): the directions' inner products under the best prior's precision
    squared_length: float
    evidence_change: float  # since the previous step

    @property
    def is_converged(self) -> bool:
        return self.squared_length < STEP_TOLERANCE and self.evidence_change < STEP_TOLERANCE


def solve_step(
    state: State, linearization: Linearization, priors: SearchPriors, previous: Step | None
) -> Step:
    """Average the posterior means under the priors, each with its scales estimated."""
    d = state.indices.shape[1]
    width = priors.features.shape[1]
    is_warm = previous is not None and previous.scales.shape[1] == d
    scales = previous.scales.copy() if previous and is_warm else np.ones((len(priors.roots), d))
    log_evidences = np.full(len(priors.roots), -np.inf)
    normals = np.zeros((len(priors.roots), d, width))
    edfs = np.zeros(len(priors.roots))
    groups = np.arange(d).repeat(width)
    bounds = np.tile([1e-6, INDEX_VARIANCES[-1]], (d, 1))
    blocks = linearization.information.reshape(d, width, d, width).transpose(0, 2, 1, 3)
    for k, root in enumerate(priors.roots):
        if previous and is_warm and previous.prior_deficits[k] > MAX_PRIOR_DEFICIT:
            continue
        information = (root.T @ blocks @ root).transpose(0, 2, 1, 3).reshape(d * width, -1)
        linear_term = (linearization.linear_term.reshape(d, width) @ root).ravel()
        try:
            mean, scales[k], edf, log_evidences[k], _ = fit_variance_components(
                information, linear_term, groups, scales[k], bounds, 0.0, MAX_SCALE_ITERATIONS
            )
        except np.linalg.LinAlgError:  # The scale needed is beyond this prior's precision.
            continue
        normals[k] = mean.reshape(d, width)
        edfs[k] = edf.sum()
    total = sum_exponentials(log_evidences)
    probabilities = np.exp(log_evidences - total)
    means = [normal @ root.T for normal, root in zip(normals, priors.roots, strict=True)]
    coefficients = np.tensordot(probabilities, np.array(means), 1)
    change = (coefficients - state.link.directions.T @ priors.features).ravel()
    best = normals[probabilities.argmax()]
    log_evidence = linearization.constant + total - np.log(len(priors.roots)) - priors.log_charge
    return Step(
        state,
        linearization,
        log_evidence,
        priors.features @ coefficients.T,
        float(probabilities @ edfs),
        log_evidences.max() - log_evidences,
        scales,
        best @ best.T,
        float(change @ linearization.information @ change),
        np.inf if previous is None else log_evidence - previous.log_evidence,
    )


def take_step(state: State, priors: SearchPriors, previous: Step | None = None) -> Step:
    features = state.data.project_scores(priors.features)
    moments = compute_moments(state, features, state.list_active_blocks())
    return solve_step(state, linearize(state, moments), priors, previous)


def advance_state(step: Step, damping: float = 0.0) -> State:
    """Refit the link at the step's directions, in the basis of their span that is orthonormal and
    in which they are uncorrelated under the prior."""
    current = step.state.link.directions
    directions = step.directions + damping * (current - step.directions)
    variances, axes = np.linalg.eigh(directions.T @ directions)
    if not variances[0] > 1e-12 * variances[-1] > 0:  # A direction without signal has vanished.
        return fit_link(step.state, current, step.edf)
    whitener = axes / np.sqrt(variances)
    directions = directions @ whitener @ np.linalg.eigh(whitener.T @ step.roughness @ whitener)[1]
    peaks = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
    return fit_link(step.state, directions * np.sign(peaks), step.edf)


def iterate_steps(step: Step, priors: SearchPriors, max_steps: int, is_new: bool = False) -> Step:
    """Continue from `step` to convergence. With `is_new`, every prior is tried again.

    A step that is not shorter than the one before is halved, which ends an oscillation.
    """
    damping = 0.0
    for count in range(max_steps):
        is_restart = is_new and not count
        if step.is_converged and not is_restart:
            break
        previous = step
        step = take_step(advance_state(step, damping), priors, None if is_restart else step)
        if step.squared_length > 0.8 * previous.squared_length and not is_restart:
            damping = 0.5
    return step


def compute_gradient_products(step: Step) -> Array:
    """Return the (d, d) outer product of the link's gradient, weighted by the information."""
    d = step.directions.shape[1]
    width = len(step.linearization.linear_term) // d
    return np.einsum("ajbj->ab", step.linearization.information.reshape(d, width, d, width))


def decouple_directions(step: Step, priors: SearchPriors) -> Step:
    """Solve again in the oblique basis of the span that diagonalizes both the gradient's outer
    product and the roughness. There the directions are nearly independent a posteriori."""
    d = step.directions.shape[1]
    linearization = step.linearization
    if d == 1:
        return step
    strengths, axes = np.linalg.eigh(compute_gradient_products(step))
    root = axes * np.sqrt(np.maximum(strengths, MIN_RELATIVE_STRENGTH * strengths[-1]) + 1e-300)
    mixing = root @ np.linalg.eigh(root.T @ step.roughness @ root)[1]
    mixing /= np.linalg.norm(mixing, axis=0)
    transform = np.kron(np.linalg.inv(mixing).T, np.eye(len(priors.features)))
    linearization = replace(
        linearization,
        information=transform.T @ linearization.information @ transform,
        linear_term=linearization.linear_term @ transform,
    )
    return solve_step(step.state, linearization, priors, None)


def marginalize_directions(
    step: Step, priors: SearchPriors, design_effect: float
) -> list[Regression]:
    """For each direction, integrate out the others under the best of the `priors`, which must be
    on all the components."""
    best = int(step.prior_deficits.argmin())
    d = step.scales.shape[1]
    width = len(priors.features)
    information = step.linearization.information.reshape(d, width, d, width) / design_effect
    linear_term = step.linearization.linear_term.reshape(d, width) / design_effect
    regressions = []
    for k in range(d):
        marginal_information = information[k, :, k]
        marginal_term = linear_term[k]
        if others := [j for j in range(d) if j != k]:
            root = np.kron(np.diag(np.sqrt(step.scales[best, others])), priors.roots[best])
            rows = root.T @ information[others].reshape(len(root), -1)
            rows = rows.reshape(len(root), d, width)
            precision = rows[:, others].reshape(len(root), -1) @ root + np.eye(len(root))
            targets = np.column_stack([rows[:, k], root.T @ linear_term[others].ravel()])
            explained = rows[:, k].T @ np.linalg.solve(precision, targets)
            marginal_information = marginal_information - explained[:, :-1]
            marginal_term = marginal_term - explained[:, -1]
        regressions.append(Regression.from_information(marginal_information, marginal_term))
    return regressions
