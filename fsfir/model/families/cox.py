"""Right-censored survival times, by Cox's partial likelihood."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fsfir.model.data import ModelData
from fsfir.model.families.base import Family, WorkingResponse
from fsfir.utils.arrays import Array

MAX_LOG_HAZARD = 100.0  # Numerical: keeps exp finite, and sums over risk sets positive.


@dataclass(frozen=True, eq=False)
class Cox(Family):
    r"""The response's columns are the time and the event indicator. Ties follow Breslow.

    .. math:: \ell = \sum_i w_i \delta_i (\eta_i - \log \sum_{t_j \ge t_i} w_j e^{\eta_j})

    The score is the martingale residual. The information is the sum over events of the covariance
    within the risk set, which weighted Helmert contrasts in order of time give exactly.

    References
    ----------
    Cox, D. R. (1972). Regression models and life-tables. JRSS B 34, 187-220.
    Breslow, N. E. (1974). Covariance analysis of censored survival data. Biometrics 30, 89-99.
    """

    name: ClassVar[str] = "cox"
    is_separable: ClassVar[bool] = False

    def initialize_predictors(self, data: ModelData) -> list[Array]:
        return [np.zeros((len(data), 1))]

    def compute_likelihood(
        self, data: ModelData, predictors: list[Array]
    ) -> tuple[float, list[WorkingResponse]]:
        log_hazards = self.compute_mean(predictors, data.offset)[:, 0]
        log_hazards = np.maximum(log_hazards - log_hazards.max(), -2 * MAX_LOG_HAZARD)
        order, risks, risk_set_sums, cumulative_hazards = _accumulate_risks(data, log_hazards)
        events = (data.weights * data.response[:, 1])[order]
        score = np.empty((len(data), 1))
        score[order, 0] = events - risks * cumulative_hazards
        running_risks = np.cumsum(risks)
        roots = np.sqrt((cumulative_hazards * risks)[1:] * running_risks[:-1] / running_risks[1:])

        def apply_information_root(columns: Array) -> Array:
            ordered = columns[order, 0]
            running_means = np.cumsum(ordered * risks[:, None], axis=0) / running_risks[:, None]
            return (ordered[1:] - running_means[:-1]) * roots[:, None]

        def compute_score_corrections(columns: Array) -> Array:
            """Center each row at the risk sets' means, which gives the score residuals."""
            keys = -data.response[order, 0]
            sums = np.cumsum(columns[order] * risks[:, None], axis=0)
            means = sums[np.searchsorted(keys, keys, "right") - 1] / risk_set_sums[:, None]
            integrals = np.cumsum((means * (events / risk_set_sums)[:, None])[::-1], axis=0)[::-1]
            corrections = np.empty_like(columns)
            corrections[order] = (
                risks[:, None] * integrals[np.searchsorted(keys, keys)] - events[:, None] * means
            )
            return corrections

        log_likelihood = float(events @ (log_hazards[order] - np.log(risk_set_sums)))
        working = WorkingResponse(
            predictors[0], score, apply_information_root, compute_score_corrections
        )
        return log_likelihood, [working]

    def compute_mean(self, predictors: list[Array], offset: Array) -> Array:
        return np.clip(predictors[0] + offset[:, None], -MAX_LOG_HAZARD, MAX_LOG_HAZARD)

    def find_rare_rows(self, data: ModelData, max_count: int) -> Array | None:
        is_event = data.response[:, 1] > 0
        return is_event if is_event.sum() <= max_count else None


def estimate_baseline_hazard(data: ModelData, log_hazards: Array) -> Array:
    """Return Breslow's estimate as two rows: the event times, and the cumulative hazard."""
    order, _, _, cumulative_hazards = _accumulate_risks(data, log_hazards)
    times = data.response[order, 0]
    is_event = data.response[order, 1] > 0
    event_times, positions = np.unique(times[is_event], return_index=True)
    return np.array([event_times, cumulative_hazards[is_event][positions]])


def _accumulate_risks(data: ModelData, log_hazards: Array) -> tuple[Array, Array, Array, Array]:
    """Return the order of decreasing time and, in it, each row's weighted relative hazard, the sum
    of these over its risk set, and the cumulative baseline hazard at its time."""
    order = np.argsort(-data.response[:, 0], kind="stable")
    keys = -data.response[order, 0]
    risks = (data.weights * np.exp(log_hazards))[order]
    risk_set_sums = np.cumsum(risks)[np.searchsorted(keys, keys, "right") - 1]
    increments = (data.weights * data.response[:, 1])[order] / risk_set_sums
    cumulative_hazards = np.cumsum(increments[::-1])[::-1][np.searchsorted(keys, keys)]
    return order, risks, risk_set_sums, cumulative_hazards
