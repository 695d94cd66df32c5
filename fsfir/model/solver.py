"""The penalized likelihood at fixed directions, and its quadratic approximation in them.

Directions are (m, d) coefficients on the whitened scores, with orthonormal columns, so that the
indices are standardized and uncorrelated.
"""

from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np

from fsfir._index_model import fit_variance_components
from fsfir.model.data import ModelData
from fsfir.model.families.base import Family, WorkingResponse
from fsfir.model.link import LINK_GROUP_COUNT, LinkBasis
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import map_in_threads

MAX_LINK_COEFFICIENTS = 200  # of a block with several outputs; bounds the cost of many classes
MAX_VARIANCE_ITERATIONS = 10
# A variance component enters where its chi-square exceeds 1 + sparsity times its expectation.
# Noise in a scale link costs more than noise in a location link, since it reweights the rows.
LOCATION_SPARSITY = 1.0
SCALE_SPARSITY = 2.5
MIN_LINEAR_VARIANCE = 1e-6  # A link is never exactly flat, so that a step can find a trend.
# A slope that was selected out has no standard error, so a reported link always keeps its slope.
REPORTED_LINEAR_VARIANCE = 0.25
MAX_SCALE_COVARIATES = 100  # With more columns, the covariates stay out of the log scale.
MAX_SCALE_VARIANCE = 4.0  # of the coefficients of a log scale
MIN_ACTIVE_EDF = 0.1  # A block whose link has less does not move the directions.


@dataclass(frozen=True, eq=False)
class BlockFit:
    coefficients: Array  # (columns of the design, outputs)
    variances: Array  # by group: the intercept, linear covariates, each spline, then the link's
    edf: Array  # likewise

    @property
    def link_edf(self) -> float:
        return float(self.edf[-LINK_GROUP_COUNT:].sum())


@dataclass(frozen=True, eq=False)
class LinkFit:
    """The link, the covariates' effects and the family's parameters, at fixed directions."""

    directions: Array
    basis: LinkBasis
    family: Family
    blocks: list[BlockFit]

    def build_design(self, indices: Array, covariates: Array) -> tuple[Array, Array]:
        """Return the columns of the intercept, covariates and link; and the kernel's slopes."""
        features, kernel_slopes = self.basis.evaluate(indices)
        return np.concatenate(
            [np.ones((len(indices), 1)), covariates, features], axis=1
        ), kernel_slopes

    def compute_predictors(self, design: Array) -> list[Array]:
        return [design @ block.coefficients for block in self.blocks]

    def drop_unused_process(self) -> "LinkFit":
        """Return the same link without the Gaussian process's columns, if no block uses them."""
        count = len(self.basis.centers)
        if not count or any(block.variances[-1] for block in self.blocks):
            return self
        basis = replace(
            self.basis, centers=self.basis.centers[:0], kernel_whitener=np.empty((0, 0))
        )
        blocks = [replace(block, coefficients=block.coefficients[:-count]) for block in self.blocks]
        return replace(self, basis=basis, blocks=blocks)


@dataclass(frozen=True, eq=False)
class State:
    """A fit, evaluated on some rows."""

    link: LinkFit
    data: ModelData
    indices: Array
    design: Array
    kernel_slopes: Array
    predictors: list[Array]

    @classmethod
    def evaluate(cls, link: LinkFit, data: ModelData) -> "State":
        indices = data.project_scores(link.directions)
        design, kernel_slopes = link.build_design(indices, data.covariates)
        return cls(link, data, indices, design, kernel_slopes, link.compute_predictors(design))

    @property
    def groups(self) -> Array:
        """The variance component of each column of the design."""
        covariate_groups = self.data.covariate_groups
        first_link_group = 2 + covariate_groups.max(initial=0)
        return np.concatenate(
            [[0], 1 + covariate_groups, first_link_group + self.link.basis.groups]
        )

    def compute_gradient(self, block: int) -> Array:
        """Return the (n, outputs, d) gradient of a block's link."""
        coefficients = self.link.blocks[block].coefficients[1 + self.data.covariates.shape[1] :]
        return self.link.basis.compute_gradient(self.indices, self.kernel_slopes, coefficients)

    def compute_score_residuals(self) -> Array:
        return self.link.family.compute_score_residuals(self.data, self.predictors)

    def list_active_blocks(self) -> list[int]:
        edfs = [block.link_edf for block in self.link.blocks]
        return [k for k, edf in enumerate(edfs) if edf > MIN_ACTIVE_EDF] or [0]


def fit_null_model(data: ModelData, family: Family, iteration_count: int = 3) -> State:
    """Fit the model that has the covariates and no direction."""
    no_indices = np.empty((len(data), 0))
    link = LinkFit(np.empty((1, 0)), LinkBasis.fit(no_indices, 0), family, [])
    state = State(
        link, data, no_indices, no_indices, no_indices, family.initialize_predictors(data)
    )
    return fit_link(state, link.directions, 0.0, iteration_count)


def fit_link(
    start: State,
    directions: Array,
    direction_edf: float,
    iteration_count: int = 1,
    is_reported: bool = False,
) -> State:
    """Fit the link at `directions`, from the working response and the variances of `start`.

    The covariates' splines are penalized only if the fit `is_reported`. In a search, a shrunken
    effect would leave a part of itself for correlated curves to explain.
    """
    data = start.data
    family = start.link.family
    predictors = start.predictors
    indices = data.project_scores(directions)
    basis = LinkBasis.fit(indices, MAX_LINK_COEFFICIENTS // predictors[0].shape[1])
    link = LinkFit(directions, basis, family, [])
    state = State(link, data, indices, *link.build_design(indices, data.covariates), predictors)
    groups = state.groups
    group_count = 2 + data.covariate_groups.max(initial=0) + LINK_GROUP_COUNT
    bounds = _make_variance_bounds(
        group_count,
        is_reported,
        family.coefficient_variance,
        data.cluster_ids is None,
        data.covariates.shape[1] <= MAX_SCALE_COVARIATES,
    )
    blocks = dict(enumerate(start.link.blocks))

    def smooth_block(block: int, working: WorkingResponse) -> tuple[Array, float]:
        output_count = working.score.shape[1]
        is_location = block < family.mean_block_count
        is_used = bounds[is_location][groups, 1] > 0
        design = state.design if is_used.all() else state.design[:, is_used]
        gram = working.compute_information(design, working.predictor[:, :, None])
        mean, variances, edf, _, _ = fit_variance_components(
            gram[:-1, :-1],
            gram[-1, :-1] + (design.T @ working.score).ravel(),
            groups[is_used].repeat(output_count),
            blocks[block].variances if block in blocks else np.zeros(group_count),
            bounds[is_location],
            LOCATION_SPARSITY if is_location else SCALE_SPARSITY,
            MAX_VARIANCE_ITERATIONS,
        )
        coefficients = np.zeros((len(groups), output_count))
        coefficients[is_used] = mean.reshape(-1, output_count)
        blocks[block] = BlockFit(coefficients, variances, edf)
        return state.design @ coefficients, float(edf.sum())

    for _ in range(iteration_count):
        family, predictors = family.refit(data, predictors, smooth_block, direction_edf)
    link = LinkFit(directions, basis, family, [blocks[k] for k in range(len(blocks))])
    return State(link, data, indices, state.design, state.kernel_slopes, predictors)


@cache
def _make_variance_bounds(
    group_count: int,
    is_reported: bool,
    max_variance: float,
    is_independent: bool,
    has_scale_covariates: bool,
) -> tuple[Array, Array]:
    """Return the (groups, 2) bounds for a scale block and for a location block.

    Slopes that vary between clusters make the spread a symmetric function of an index that has no
    common effect. So with correlated rows the log scale is linear in the indices.
    """
    scale = np.tile([0.0, MAX_SCALE_VARIANCE], (group_count, 1))
    scale[0, 0] = MAX_SCALE_VARIANCE
    if not has_scale_covariates:
        scale[1:-LINK_GROUP_COUNT] = 0
    if not is_independent:
        scale[1 - LINK_GROUP_COUNT :] = 0
    location = np.tile([0.0, max_variance], (group_count, 1))
    location[: 2 if is_reported else -LINK_GROUP_COUNT, 0] = max_variance
    location[-LINK_GROUP_COUNT, 0] = (
        REPORTED_LINEAR_VARIANCE if is_reported else MIN_LINEAR_VARIANCE
    )
    return scale, location


@dataclass(frozen=True, eq=False)
class Moments:
    """For each block, the information and the score of its design and of the directions."""

    log_likelihood: float
    informations: list[Array]
    scores: list[Array]


def compute_moments(state: State, features: Array | None, active_blocks: list[int]) -> Moments:
    r"""Sum over the rows. A change of the directions adds the columns :math:`g_k'(u) u_l`, which
    only reparameterize the link, and :math:`g_k'(u) f_j` for the `features` f."""
    log_likelihood, workings = state.link.family.compute_likelihood(state.data, state.predictors)
    informations = []
    scores = []
    for block, working in enumerate(workings):
        columns = np.empty((*working.score.shape, 0))
        if features is not None and block in active_blocks:
            gradient = state.compute_gradient(block)
            columns = _multiply_gradient(gradient, state.indices, features)
        informations.append(working.compute_information(state.design, columns))
        design_score = (state.design.T @ working.score).ravel()
        scores.append(np.concatenate([design_score, np.tensordot(working.score, columns)]))
    return Moments(log_likelihood, informations, scores)


def _multiply_gradient(gradient: Array, indices: Array, features: Array) -> Array:
    """Return (n, outputs, k) columns: each slope times the indices, then times the features."""
    row_count, output_count, d = gradient.shape
    width = features.shape[1]
    columns = np.empty((row_count, output_count, d * (d + width)))
    for k in range(d):
        slopes = gradient[:, :, k, None]
        start = d * d + k * width
        np.multiply(slopes, indices[:, None], out=columns[:, :, k * d : (k + 1) * d])
        np.multiply(slopes, features[:, None], out=columns[:, :, start : start + width])
    return columns


def sum_moments(state: State, data: ModelData, with_directions: bool) -> Moments:
    """Evaluate the fit of `state` on all of `data`, a chunk at a time, on every component."""
    active_blocks = state.list_active_blocks()

    def compute_chunk(rows: Array | slice) -> Moments:
        chunk = data.select_rows(rows)
        features = chunk.scores / chunk.score_deviations if with_directions else None
        return compute_moments(State.evaluate(state.link, chunk), features, active_blocks)

    chunks = map_in_threads(compute_chunk, data.partition_rows(state.link.family.is_separable))
    return Moments(
        sum(chunk.log_likelihood for chunk in chunks),
        [
            reduce(np.add, parts)
            for parts in zip(*(chunk.informations for chunk in chunks), strict=True)
        ],
        [reduce(np.add, parts) for parts in zip(*(chunk.scores for chunk in chunks), strict=True)],
    )


@dataclass(frozen=True, eq=False)
class Linearization:
    """The log evidence at directions b, with the link integrated out: ``c + h'b - b'Hb / 2``.

    b holds each direction's coefficients on the features, one direction after another.
    """

    constant: float
    linear_term: Array
    information: Array
    link: LinkFit  # after the Newton step that the moments imply
    covariance_roots: list[Array]  # of each block's coefficients, at the current directions


def linearize(state: State, moments: Moments) -> Linearization:
    r"""Integrate out the link and the covariates' effects by Laplace's method.

    The likelihood depends on the directions' span alone. So that a prior can act on the directions
    themselves, the information on their scale and mixing that the link absorbed is given back, and
    its normalizing constant is charged. With a linear link the result is linear regression. This
    is specific to fsfir; see "The algorithm" in docs/methods.md.
    """
    link = state.link
    groups = state.groups
    d = link.directions.shape[1]
    log_evidence = moments.log_likelihood
    blocks = []
    roots = []
    parts = []
    for k, (block, gram, score) in enumerate(
        zip(link.blocks, moments.informations, moments.scores, strict=True)
    ):
        coefficients = block.coefficients.ravel()
        width = len(coefficients)
        output_count = block.coefficients.shape[1]
        at_zero = score + gram[:, :width] @ coefficients
        mean, _, edf, log_integral, root = fit_variance_components(
            gram[:width, :width],
            at_zero[:width],
            groups.repeat(output_count),
            block.variances,
            np.column_stack([block.variances, block.variances]),
            0.0,
            1,
        )
        log_evidence += log_integral - coefficients @ (score[:width] + at_zero[:width]) / 2
        # A variance that was maximized over is charged as if it had been integrated out.
        sparsity = LOCATION_SPARSITY if k < link.family.mean_block_count else SCALE_SPARSITY
        log_evidence -= sparsity / 2 * np.minimum(edf[-LINK_GROUP_COUNT:], 1).sum()
        blocks.append(BlockFit(mean.reshape(-1, output_count), block.variances, edf))
        roots.append(root)
        if len(gram) > width:
            cross = root @ gram[:width, width:]
            fixed_count = (1 + state.data.covariates.shape[1]) * output_count
            fixed = cross[:fixed_count]
            smooth = cross[fixed_count:]
            given_covariates = gram[width:, width:] - fixed.T @ fixed
            gradient = at_zero[width:] - mean @ gram[:width, width:]
            parts.append((given_covariates, smooth.T @ smooth, gradient))
    link = replace(link, blocks=blocks)
    if not parts:
        return Linearization(log_evidence, np.empty(0), np.empty((0, 0)), link, roots)
    given_covariates, absorbed, gradient = (
        reduce(np.add, terms) for terms in zip(*parts, strict=True)
    )
    information = given_covariates - absorbed
    width = len(information) // d - d
    for k in range(d):
        columns = np.r_[k * d : (k + 1) * d, d * d + k * width : d * d + (k + 1) * width]
        rows = given_covariates[columns[:d, None], columns]
        strengths, axes = np.linalg.eigh(rows[:, :d])
        strengths = np.maximum(strengths, 1e-9 * abs(strengths[-1]) + 1e-300)
        restored = axes.T @ rows / np.sqrt(strengths)[:, None]
        information[columns[:, None], columns] += restored.T @ restored
        log_evidence += np.log1p(strengths).sum() / 2
    gauge = slice(d * d)
    # The current indices are subtracted from those of b: their coefficients are minus the identity.
    current = np.eye(d).ravel()
    gradient_shift = current @ information[gauge]
    log_evidence -= current @ (gradient[gauge] + gradient_shift[gauge] / 2)
    return Linearization(
        float(log_evidence),
        (gradient + gradient_shift)[d * d :],
        information[d * d :, d * d :],
        link,
        roots,
    )
