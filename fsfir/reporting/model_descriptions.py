"""Summary lines on the index model: its family, link, correlation and predictive performance."""

import numpy as np

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.inference.fit_statistics import (
    MIN_MATERIAL_EDF,
    compute_effective_sample_size,
    compute_link_edfs,
    is_link_nonlinear,
)
from fsfir.inference.out_of_sample import OutOfSampleScores
from fsfir.inference.reduction import Reduction
from fsfir.inputs.responses import Response
from fsfir.model.families.discrete import DISPERSION_GRID, Poisson
from fsfir.model.families.gaussian import Gaussian
from fsfir.model.link import LINK_GROUP_COUNT
from fsfir.reporting.descriptions import describe_clusters
from fsfir.reporting.style import format_pvalue

MAX_LISTED_CLASSES = 12
MIN_REPORTED_DESIGN_EFFECT = 1.005  # A smaller one would be printed as 1.00.
FAMILY_DESCRIPTIONS = {
    "binomial": "binomial (logistic)",
    "multinomial": "multinomial (logistic)",
    "ordinal": "ordinal (proportional odds)",
    "cox": "Cox proportional hazards, with Breslow's method for ties",
}
# Upper limits of the expected subspace distance, and how much of a direction can be interpreted.
ERROR_INTERPRETATIONS = (
    (0.15, "the shape is well determined"),
    (0.35, "the main features are determined, but not the details"),
    (0.6, "only the broad outline and the regions are determined"),
    (np.inf, "the shape is mostly undetermined"),
)


def describe_expected_error(error: float) -> str:
    interpretation = next(text for limit, text in ERROR_INTERPRETATIONS if not error >= limit)
    return f"{error:.2f} (0 is exact, 1 is orthogonal): {interpretation}"


def describe_outcomes(response: Response) -> dict[str, str]:
    """Return the line on the class counts and the reference class, or on the events."""
    if response.kind == "survival":
        event_count = int(response.values[:, 1].sum())
        return {"Events": f"{event_count:,}; {len(response.values) - event_count:,} censored"}
    if response.classes is None:
        return {}
    codes, counts = np.unique(response.codes, return_counts=True)
    labels = response.classes[codes]
    entries = [f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True)]
    text = (" < " if response.family == "ordinal" else ", ").join(entries[:MAX_LISTED_CLASSES])
    if len(entries) > MAX_LISTED_CLASSES:
        text += f" and {len(entries) - MAX_LISTED_CLASSES:,} more"
    if response.family != "ordinal":
        text += f"; the reference class is {labels[0]}"
    return {"Classes": text}


def describe_family(fit: Reduction) -> str:
    family = fit.response_model.link.family
    if isinstance(family, Gaussian):
        text = _describe_errors(fit, family)
    elif not isinstance(family, Poisson):
        text = FAMILY_DESCRIPTIONS[fit.observations.response.family]
    elif family.dispersion <= DISPERSION_GRID[0]:
        text = "Poisson (log-linear), with no overdispersion"
    else:
        text = (
            "Poisson (log-linear) with negative binomial overdispersion: variance = mean + "
            f"{family.dispersion:.2g} mean^2"
        )
    return text if fit.observations.offset is None else f"{text}; with an offset"


def _describe_errors(fit: Reduction, family: Gaussian) -> str:
    tail_dofs = family.tail_dofs[np.isfinite(family.tail_dofs)]
    column_count = family.mean_block_count
    distribution = "normal errors"
    if len(tail_dofs):
        dofs = " or ".join(f"{dof:g}" for dof in np.unique(tail_dofs))
        distribution = f"Student's t errors with {dofs} df"
    if 0 < len(tail_dofs) < column_count:
        distribution += f" in {len(tail_dofs)} of {column_count} components, normal in the others"
    if column_count > 1:
        distribution += ", with a covariance across the response"
    scale_edfs = np.max([block.edf for block in fit.response_model.link.blocks[column_count:]], 0)
    edfs_by_source = {
        "the indices": scale_edfs[-LINK_GROUP_COUNT:].sum(),
        "the covariates": scale_edfs[1:-LINK_GROUP_COUNT].sum(),
    }
    sources = [source for source, edf in edfs_by_source.items() if edf > MIN_MATERIAL_EDF]
    spread = f"their spread depends on {' and '.join(sources)}" if sources else "constant spread"
    return f"gaussian (location and scale); {distribution}; {spread}"


def describe_link(fit: Reduction) -> str:
    edf = compute_link_edfs(fit).sum()
    shape = "linear" if edf > MIN_MATERIAL_EDF else "flat"
    if is_link_nonlinear(fit):
        shape = "nonlinear"
    return f"{shape}, with {edf:.1f} effective degrees of freedom (edf)"


def describe_correlation(fit: Reduction) -> str:
    """Return the sampling design, the model's correlation and the effective sample size."""
    design = fit.scores.sampling_design
    family = fit.response_model.link.family
    data = fit.index_inputs.merge_replicates()
    clauses = []
    if design.subject_ids is not None:
        clauses.append(describe_clusters(design, fit.alignment.get_row_names()))
    if len(data) < design.n_rows:
        clauses.append(f"curves that share a response are averaged, leaving {len(data):,} rows")
    if design.is_serial:
        origin = "declared" if design.sampling == "serial" else "detected"
        clauses.append(f"serial dependence in row order ({origin})")
    if data.cluster_ids is not None and family.has_noise_variance:
        term = (
            "AR(1) errors with lag-1 autocorrelation"
            if design.is_serial
            else "a random intercept with intraclass correlation"
        )
        clauses.append(f"{term} {family.correlation:.2f}")
    elif data.cluster_ids is not None:
        clauses.append("cluster-robust variances")
    if not clauses:
        is_declared = design.sampling == "independent"
        origin = "declared" if is_declared else "no replicates or serial dependence detected"
        clauses.append(f"independent curves ({origin})")
    if fit.search.design_effect >= MIN_REPORTED_DESIGN_EFFECT:
        name = "remaining design effect" if family.has_noise_variance else "design effect"
        clauses.append(f"{name} {fit.search.design_effect:.2f}")
    size = compute_effective_sample_size(fit)
    if design.cluster_ids is not None or round(size) != design.n_rows:
        clauses.append(f"effective sample size: {size:,.0f}")
    return "; ".join(clauses)


def describe_spans(fit: Reduction) -> dict[str, str]:
    """Return a warning if the positions at which the curves start and end predict the response."""
    pvalue = fit.model_inputs.test_spans()
    if pvalue is None or pvalue >= DEPENDENCE_LEVEL:
        return {}
    text = (
        f"the curves' observed span predicts the response ({format_pvalue(pvalue)}). The test of "
        "dependence is adjusted for it, but the indices and the out-of-sample scores may reflect "
        "it. For prognosis, use a landmark: keep the subjects still observed at one time, and "
        "their curves up to that time"
    )
    return {"WARNING": text}


def describe_out_of_sample_scores(fit: Reduction, scores: OutOfSampleScores) -> dict[str, str]:
    response = fit.observations.response
    qualifiers = {"classes": " (of the class indicators)", "survival": " (Cox-Snell, per event)"}
    r2 = f"{scores.r2:.3f}{qualifiers.get(response.kind, '')}"
    if fit.coding is not None:
        r2 += f"; the covariates alone give {scores.covariates_r2:.3f}"
    elif fit.observations.offset is not None:
        r2 += f"; the offset alone gives {scores.covariates_r2:.3f}"
    if scores.sentinel_count:
        r2 += (
            f"; without {scores.sentinel_count} of the responses, isolated codes such as -9999 "
            "that should be removed from y"
        )
    lines = {"Out-of-sample R2": r2}
    if scores.accuracy is not None:
        proportions = np.bincount(response.codes, fit.scores.row_weights)
        baseline = proportions.max() / proportions.sum()
        lines["Accuracy"] = (
            f"{scores.accuracy:.3f} out of sample; the largest class is {baseline:.3f}"
        )
    if scores.concordance is not None:
        lines["Concordance"] = f"{scores.concordance:.3f} out of sample (Harrell's index)"
    return lines
