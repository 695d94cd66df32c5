"""The inner loops of the index model, without the GIL. docs/methods.md has the formulas."""

from math import comb

import numpy as np

from libc.math cimport INFINITY, M_PI, exp, fabs, lgamma, log, sqrt
from libc.stdlib cimport calloc, free
from scipy.linalg.cython_blas cimport dtrmv
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri

cdef extern from "dispatch.h" nogil:
    void evaluate_matern "DISPATCH(evaluate_matern)" (
        const double *point, const double *centers, Py_ssize_t d, Py_ssize_t count, double rate,
        double *values, double *slopes)

cdef enum:
    MAX_SCALE_ITERATIONS = 30
    MAX_UNBLOCKED_SIZE = 96

cdef double RESTART_EDF = 0.3  # at most, of a variance component that starts from zero
cdef double VARIANCE_TOLERANCE = 0.2  # on the changes of the log variances


cdef int require(bint is_valid) except -1:
    if not is_valid:
        raise ValueError("The shapes of the arrays given to a kernel are inconsistent.")
    return 0


cdef inline double evaluate_cubic(
    const double *point, const double *excess, Py_ssize_t a, Py_ssize_t b, Py_ssize_t c
) noexcept nogil:
    """The Hermite polynomial in axes a >= b >= c at `point`, plus its gradient times `excess`."""
    cdef double value = (
        excess[a] * (point[b] * point[c] - (b == c))
        + excess[b] * (point[a] * point[c] - (a == c))
        + (point[c] + excess[c]) * (point[a] * point[b] - (a == b))
        - point[a] * (b == c)
        - point[b] * (a == c)
    )
    return value / sqrt(6.0 if a == c else 2.0 if a == b or b == c else 1.0)


def evaluate_link_features(
    const double[:, :] indices,
    const double[:, :] centers,
    const double[:, :] limits,
    double rate,
    int degree,
):
    """Return the (n, k) features of the indices, and the (n, centers) slopes of the kernel.

    The features are the orthonormal Hermite polynomials up to `degree`, at most 3, and the Matern
    5/2 kernel ``(1 + r + r**2 / 3) exp(-r)`` at ``r = rate * distance`` from each center. Its
    gradient is the slope times the difference from the center. Outside the (2, d) `limits`, each
    feature continues linearly from the nearest point within them.
    """
    cdef Py_ssize_t n = indices.shape[0], d = indices.shape[1], count = centers.shape[0]
    require(centers.shape[1] == d and limits.shape[0] == 2 and limits.shape[1] == d)
    require(1 <= degree <= 3)
    cdef Py_ssize_t first_kernel = comb(d + degree, degree) - 1, i, a, b, c, j, column
    feature_array = np.empty((n, first_kernel + count))
    slope_array = np.empty((n, count))
    cdef double[:, ::1] features = feature_array, slopes = slope_array
    cdef const double[:, ::1] by_axis = np.ascontiguousarray(np.asarray(centers).T)
    cdef double[::1] nearest = np.empty(d), excess = np.empty(d)
    cdef double product
    with nogil:
        for i in range(n):
            for a in range(d):
                features[i, a] = indices[i, a]
                nearest[a] = min(max(indices[i, a], limits[0, a]), limits[1, a])
                excess[a] = indices[i, a] - nearest[a]
            column = d
            for a in range(d if degree > 1 else 0):
                for b in range(a + 1):
                    product = nearest[a] * indices[i, b] + excess[a] * nearest[b]
                    # With these factors, their prior is invariant under rotations.
                    features[i, column] = sqrt(0.5) * (product - 1) if a == b else product
                    column += 1
            for a in range(d if degree > 2 else 0):
                for b in range(a + 1):
                    for c in range(b + 1):
                        features[i, column] = evaluate_cubic(&nearest[0], &excess[0], a, b, c)
                        column += 1
            if count == 0:
                continue
            evaluate_matern(
                &nearest[0], &by_axis[0, 0], d, count, rate, &features[i, column], &slopes[i, 0]
            )
            for a in range(d):
                if excess[a] != 0:
                    for j in range(count):
                        features[i, column + j] += (
                            excess[a] * slopes[i, j] * (nearest[a] - by_axis[a, j])
                        )
    return feature_array, slope_array


cdef void invert_lower(double *factor, double *row, int size) noexcept nogil:
    """Invert a row-major lower triangle in place. For small sizes this is faster than LAPACK."""
    cdef int i, j, k, status = 0
    cdef double weight
    cdef double *earlier
    if size > MAX_UNBLOCKED_SIZE:
        dtrtri("U", "N", &size, factor, &size, &status)
        return
    for i in range(size):
        for j in range(i):
            row[j] = 0
        for k in range(i):
            weight = factor[i * size + k]
            earlier = factor + k * size
            for j in range(k + 1):
                row[j] -= weight * earlier[j]
        weight = 1 / factor[i * size + i]
        for j in range(i):
            factor[i * size + j] = weight * row[j]
        factor[i * size + i] = weight


def fit_variance_components(
    const double[:, :] information,
    const double[:] linear_term,
    const Py_ssize_t[::1] groups,
    const double[::1] initial_variances,
    const double[:, ::1] bounds,
    double sparsity,
    int max_iterations,
):
    """Maximize the integral of ``exp(h'x - x'Hx / 2)`` over the variances of a normal prior on x.

    Coefficient j has the prior variance of ``groups[j]``, within that group's `bounds`. Each
    iteration sets a variance to ``|x_g|**2 / (edf_g + sparsity * min(edf_g, 1))``, with x the
    posterior mean and edf the effective degrees of freedom. With a positive `sparsity`, a variance
    that still falls when it has almost no edf goes to its lower bound. With one iteration, the
    variances stay as given.

    Returns the posterior mean, the variances, each group's edf, the logarithm of the integral, and
    a lower triangular R for which ``R'R`` is the posterior covariance.
    """
    cdef Py_ssize_t width = information.shape[0], group_count = initial_variances.shape[0], i, j, g
    require(width > 0 and information.shape[1] == width and linear_term.shape[0] == width)
    require(groups.shape[0] == width and bounds.shape[0] == group_count and bounds.shape[1] == 2)
    for i in range(width):
        require(0 <= groups[i] < group_count)
    mean_array = np.zeros(width)
    variance_array = np.empty(group_count)
    edf_array = np.zeros(group_count)
    root_array = np.zeros((width, width))
    cdef double[::1] mean = mean_array, variances = variance_array, edf = edf_array
    cdef double[:, ::1] root = root_array
    cdef double *factor = <double *> calloc(width * (width + 4) + group_count, sizeof(double))
    if factor == NULL:
        raise MemoryError
    # These hold only the `size` columns whose variance is not zero.
    cdef double *deviations = factor + width * width
    cdef double *solution = deviations + width
    cdef double *diagonal = solution + width
    cdef Py_ssize_t *columns = <Py_ssize_t *> (diagonal + width)
    cdef double *squares = diagonal + 2 * width
    cdef double log_integral = 0, change, updated
    cdef int size = 0, status = 0, stride = 1, iteration
    with nogil:
        for i in range(width):
            squares[groups[i]] += information[i, i]
        for g in range(group_count):
            variances[g] = initial_variances[g]
            if max_iterations > 1 and squares[g] > 0:  # Zero is a fixed point of the update.
                variances[g] = max(variances[g], RESTART_EDF / squares[g])
            variances[g] = min(max(variances[g], bounds[g, 0]), bounds[g, 1])
        for iteration in range(max_iterations):
            size = 0
            for i in range(width):
                if variances[groups[i]] > 0:
                    columns[size] = i
                    deviations[size] = sqrt(variances[groups[i]])
                    size += 1
            if size == 0:
                break
            for i in range(size):
                for j in range(i + 1):
                    factor[i * size + j] = (
                        deviations[i] * deviations[j] * information[columns[i], columns[j]]
                    )
                # The relative jitter covers the rounding error of a singular information matrix.
                factor[i * size + i] = 1 + max(factor[i * size + i], 0) * (1 + 1e-12)
                solution[i] = deviations[i] * linear_term[columns[i]]
            dpotrf("U", &size, factor, &size, &status)
            if status:
                break
            invert_lower(factor, diagonal, size)
            dtrmv("U", "T", "N", &size, factor, &size, solution, &stride)
            log_integral = 0
            for i in range(size):
                log_integral += log(factor[i * size + i]) + solution[i] * solution[i] / 2
                diagonal[i] = 0
                for j in range(i + 1):
                    diagonal[j] += factor[i * size + j] * factor[i * size + j]
            dtrmv("U", "N", "N", &size, factor, &size, solution, &stride)
            for g in range(group_count):
                edf[g] = 0
                squares[g] = 0
            for i in range(size):
                solution[i] *= deviations[i]
                edf[groups[columns[i]]] += max(1 - diagonal[i], 0)
                squares[groups[columns[i]]] += solution[i] * solution[i]
            change = 0
            for g in range(group_count):
                updated = squares[g] / (edf[g] + sparsity * min(edf[g], 1) + 1e-300)
                if sparsity > 0 and edf[g] < RESTART_EDF and updated < variances[g]:
                    updated = 0
                squares[g] = min(max(updated, bounds[g, 0]), bounds[g, 1])
                change += fabs(log((squares[g] + 1e-30) / (variances[g] + 1e-30))) * min(edf[g], 1)
            if change < VARIANCE_TOLERANCE or iteration == max_iterations - 1:
                break
            for g in range(group_count):
                variances[g] = squares[g]
        for i in range(size):
            mean[columns[i]] = solution[i]
            for j in range(i + 1):
                root[columns[i], columns[j]] = factor[i * size + j] * deviations[j]
        free(factor)
    if status or log_integral != log_integral:
        raise np.linalg.LinAlgError("The information matrix is not positive semi-definite.")
    return mean_array, variance_array, edf_array, log_integral, root_array


def fit_student_t(const double[:] squared_residuals, const double[:] weights, double dof):
    """Return the squared scale that maximizes the weighted likelihood of Student's t with `dof`
    degrees of freedom, which may be infinite, and that log likelihood."""
    cdef Py_ssize_t n = squared_residuals.shape[0], i
    require(n > 0 and weights.shape[0] == n)
    cdef double total = 0, variance = 0, first, second, ratio, step, log_likelihood = 0
    cdef int iteration
    with nogil:
        for i in range(n):
            total += weights[i]
            variance += weights[i] * squared_residuals[i]
        variance /= total
        if dof == INFINITY:
            log_likelihood = -total * (log(2 * M_PI * variance) + 1) / 2
        else:
            for iteration in range(MAX_SCALE_ITERATIONS):  # Newton's method on the log variance
                first = 0
                second = 0
                for i in range(n):
                    ratio = squared_residuals[i] / (dof * variance + squared_residuals[i])
                    first += weights[i] * ratio
                    second += weights[i] * ratio * (1 - ratio)
                step = min(max((first - total / (dof + 1)) / (second + 1e-300), -3), 1)
                variance *= exp(step)
                if fabs(step) < 1e-3:
                    break
            for i in range(n):
                log_likelihood -= weights[i] * log(1 + squared_residuals[i] / (dof * variance))
            log_likelihood *= (dof + 1) / 2
            log_likelihood += total * (
                lgamma((dof + 1) / 2) - lgamma(dof / 2) - log(M_PI * dof * variance) / 2
            )
    return variance, log_likelihood
