"""Baselines: functional linear and Cox regression on cubic B-splines with a difference penalty."""

import numpy as np
from scipy.interpolate import BSpline

SPLINE_COUNT = 30
RELATIVE_PENALTIES = np.logspace(3, -12, 46)  # of the trace of the design's Gram matrix
RELATIVE_JITTER = 1e-13
MAX_NEWTON_STEPS = 30


def build_design(X):
    """Return the splines on the grid, their inner products with centered X, and the penalty."""
    points = X.grid_points[0]
    values = X.data_matrix[:, :, 0]
    count = min(SPLINE_COUNT, len(points))
    unit_points = ((points - points[0]) / np.ptp(points)).clip(0, 1 - 1e-9)
    knots = (np.arange(count + 4) - 3) / (count - 3)
    splines = BSpline.design_matrix(unit_points, knots, 3).toarray()
    design = (values - values.mean(axis=0)) * np.gradient(points) @ splines
    differences = np.diff(np.eye(count), 2, axis=0)
    return splines, design, differences.T @ differences


def add_jitter(matrix):
    return matrix + RELATIVE_JITTER * np.trace(matrix) * np.eye(len(matrix))


def fit_linear_model(X, y):
    """Return the coefficient function, with the penalty chosen by REML, and the limits of the 95%
    simultaneous band of its posterior at unit norm."""
    splines, design, penalty = build_design(X)
    y = y - y.mean()
    gram = design.T @ design
    residual_df = len(y) - 3  # the intercept and the penalty's null space

    def fit_penalty(level):
        precision = add_jitter(gram + level * penalty)
        coefficients = np.linalg.solve(precision, design.T @ y)
        deviance = max(y @ y - coefficients @ design.T @ y, 1e-300)
        log_determinant = np.linalg.slogdet(precision)[1] - (len(gram) - 2) * np.log(level)
        criterion = residual_df * np.log(deviance) + log_determinant
        return criterion, coefficients, precision * residual_df / deviance

    fits = map(fit_penalty, np.trace(gram) * RELATIVE_PENALTIES)
    _, coefficients, precision = min(fits, key=lambda fit: fit[0])
    noise = np.random.default_rng(0).standard_normal((len(gram), 1000))
    deviations = np.linalg.solve(np.linalg.cholesky(precision).T, noise)
    draws = (splines @ (coefficients[:, None] + deviations)).T
    draws /= np.sqrt(np.trapezoid(draws**2, X.grid_points[0]))[:, None]
    center = draws.mean(axis=0)
    spread = draws.std(axis=0)
    half_width = spread * np.quantile(np.abs((draws - center) / spread).max(axis=1), 0.95)
    estimate = X[:1].copy(data_matrix=(splines @ coefficients)[None])
    return estimate, center - half_width, center + half_width


def evaluate_partial_likelihood(design, events, coefficients):
    """Return Cox's log partial likelihood, its gradient and the information matrix.

    The rows are in descending order of time, without ties.
    """
    predictor = design @ coefficients
    predictor -= predictor.max()
    hazards = np.exp(predictor.clip(min=-300))
    risk_sums = np.cumsum(hazards)
    expected_counts = hazards * np.cumsum((events / risk_sums)[::-1])[::-1]
    risk_means = (np.cumsum(hazards[:, None] * design, axis=0) / risk_sums[:, None])[events]
    information = design.T * expected_counts @ design - risk_means.T @ risk_means
    log_likelihood = np.sum((predictor - np.log(risk_sums))[events])
    return log_likelihood, design.T @ (events - expected_counts), information


def fit_cox_model(X, times, events):
    """Return the coefficient function, with the penalty chosen by Laplace's marginal likelihood."""
    splines, design, penalty = build_design(X)
    order = np.argsort(-times)
    design = design[order]
    events = events[order]
    coefficients = np.zeros(len(penalty))
    state = evaluate_partial_likelihood(design, events, coefficients)
    fits = []
    for level in np.sum(design**2) * RELATIVE_PENALTIES:
        for _ in range(MAX_NEWTON_STEPS):
            log_likelihood, gradient, information = state
            objective = log_likelihood - level * coefficients @ penalty @ coefficients / 2
            precision = add_jitter(information + level * penalty)
            gradient = gradient - level * penalty @ coefficients
            step = np.linalg.solve(precision, gradient)
            if step @ gradient < 1e-6:
                break
            # A step changes no log hazard by more than 2.
            coefficients = coefficients + step / max(1, np.abs(design @ step).max() / 2)
            state = evaluate_partial_likelihood(design, events, coefficients)
        log_determinant = np.linalg.slogdet(precision)[1] - (len(penalty) - 2) * np.log(level)
        fits.append((objective - log_determinant / 2, coefficients))
    _, coefficients = max(fits, key=lambda fit: fit[0])
    return X[:1].copy(data_matrix=(splines @ coefficients)[None])
