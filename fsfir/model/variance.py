"""Sandwich variances, which guard against a variance or a correlation that the model lacks.

See "The likelihood" in docs/methods.md.
"""

import numpy as np

from fsfir.model.solver import State
from fsfir.utils.arrays import Array, sum_by_group


def compute_cluster_variances(
    state: State, covariance_roots: list[Array], contrasts: Array, loadings: list[Array]
) -> Array:
    r"""Divide the cluster-robust variance of each contrast by its variance under the model.

    With V the posterior covariance and :math:`s_c` the score of cluster c, the robust variance of
    :math:`a'\gamma` is :math:`\sum_c (a' V s_c)^2`, times n / (n - edf) and G / (G - 1) for G
    clusters. `contrasts` are rows of the design, and `loadings` map each location block's outputs
    to those that are reported. Returns (contrasts, reported outputs) ratios.
    """
    data = state.data
    width = state.design.shape[1]
    workings = state.link.family.compute_likelihood(data, state.predictors)[1]
    ratios = np.ones((len(contrasts), loadings[0].shape[1]))
    edf = state.link.blocks[0].edf.sum() / len(loadings[0])
    for output in range(ratios.shape[1]):
        model_variances = np.zeros(len(contrasts))
        influences = np.zeros((len(data), len(contrasts)))
        for root, block_loadings, working in zip(
            covariance_roots, loadings, workings, strict=False
        ):
            factors = np.kron(contrasts, block_loadings[:, output]) @ root.T
            model_variances += np.sum(factors**2, axis=1)
            weights = (factors @ root).reshape(len(contrasts), width, -1)
            for k, scores in enumerate(working.score.T):
                columns = state.design @ weights[:, :, k].T
                influences += columns * scores[:, None]
                if working.compute_score_corrections is not None:
                    influences += working.compute_score_corrections(columns)
        if data.cluster_ids is not None:
            influences = sum_by_group(data.cluster_ids, influences)
        correction = len(influences) / max(len(influences) - 1, 1) / max(1 - edf / len(data), 0.5)
        ratios[:, output] = correction * np.sum(influences**2, axis=0) / (model_variances + 1e-300)
    return ratios
