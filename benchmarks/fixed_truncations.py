"""Subspace errors at every m or ridge from one FPCA, for the simulation studies."""

import numpy as np

from fsfir.core.method import Setting
from fsfir.inputs.sample import as_sample
from fsfir.preprocessing.pipeline import preprocess_sample
from fsfir.utils.linalg import compute_span_distance


class Trial:
    """One simulated data set. `errors` gives what refitting a reducer at each setting would."""

    def __init__(self, model, components=50):
        data = preprocess_sample(
            as_sample(model.data, model.target), "auto", n_components=components
        )
        self.scores = data.scores
        space = data.fpca_pipeline.space
        self.functions = space.apply_gram_sqrt(data.fpca_pipeline.components.functions)
        self.truth = space.apply_gram_sqrt(model.directions.data_matrix[:, :, 0]).T

    def errors(self, reducer, truncations=(None,), ridges=(0.0,)):
        rank = len(self.functions)
        d = self.truth.shape[1]
        settings = [Setting(min(m or rank, rank), d, r) for m in truncations for r in ridges]
        fits = [solution.coefficients for solution in reducer.solve(self.scores, settings)]
        return np.array(
            [compute_span_distance(self.functions[: len(b)].T @ b, self.truth) for b in fits]
        )
