"""The inner loops of the profiled Fourier scheme, without the GIL.

Matrices are row-major. Work arrays have one row per feature and one column per observation, so
that the elementwise loops run over contiguous memory. The parameter vectors are those of
`Network.to_vector` and `RidgeFunction.to_vector` in fsfir.fourier.network.
"""

import numpy as np

from libc.math cimport NAN, sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, dsyrk
from scipy.linalg.cython_lapack cimport dsyev

cdef extern from "dispatch.h" nogil:
    void apply_tanh "DISPATCH(apply_tanh)" (double *values, Py_ssize_t count)

cdef enum:
    BLOCK_ROWS = 128  # a block's Jacobian stays in the second-level cache
    EIGENSOLVER_WORKSPACE = 34  # doubles per row: LAPACK's block size plus 2


cdef int require_shapes(bint is_compatible) except -1:
    if not is_compatible:
        raise ValueError("The arrays given to a network kernel have incompatible shapes.")
    return 0


cdef void multiply(
    const char *layout, int rows, int inner, int columns,
    double alpha, const double *a, const double *b, double beta, double *out,
) noexcept nogil:
    """Set the (rows, columns) `out` to ``alpha * a @ b + beta * out``.

    `layout` has a letter for `a` and one for `b`: "T" if the array holds the transpose, else "N".
    """
    cdef int a_stride = max(1, rows if layout[0] == b"T" else inner)
    cdef int b_stride = max(1, inner if layout[1] == b"T" else columns)
    cdef int out_stride = max(1, columns)
    dgemm(<char *> &layout[1], <char *> &layout[0], &columns, &rows, &inner,
          &alpha, <double *> b, &b_stride, <double *> a, &a_stride, &beta, out, &out_stride)


cdef double sum_products(const double *a, const double *b, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += a[i] * b[i]
    return total


cdef class RidgeKernel:
    """Values and Gauss-Newton equations of ridge functions of one shape.

    The function has m inputs, d indices u, h hidden units and q targets. Its features are
    ``[tanh(hidden' u + biases), u, 1]``, and each target is linear in them.
    """

    cdef int m, d, h, q, n_shared, n_features

    def __init__(self, int n_inputs, int n_directions, int n_units, int n_targets):
        require_shapes(min(n_inputs, n_directions, n_targets) > 0 and n_units >= 0)
        self.m = n_inputs
        self.d = n_directions
        self.h = n_units
        self.q = n_targets
        self.n_shared = n_inputs * n_directions + (n_directions + 1) * n_units
        self.n_features = n_units + n_directions + 1

    cdef int require_arguments(
        self, const double[::1] parameters, const double[:, ::1] inputs
    ) except -1:
        require_shapes(parameters.shape[0] == self.n_shared + self.q * self.n_features)
        return require_shapes(inputs.shape[1] == self.m)

    cdef void compute_block(
        self, const double *parameters, const double *inputs, int n, double *features,
        double *values,
    ) noexcept nogil:
        """Compute the (features, n) `features` and (n, q) `values` of n rows of `inputs`."""
        cdef double *indices = features + self.h * n
        cdef Py_ssize_t i
        multiply(b"NT", self.d, self.m, n, 1, parameters, inputs, 0, indices)
        for i in range(n):
            indices[self.d * n + i] = 1
        multiply(b"TN", self.h, self.d + 1, n, 1, parameters + self.d * self.m, indices,
                 0, features)
        apply_tanh(features, self.h * n)
        multiply(b"TT", n, self.n_features, self.q, 1, features, parameters + self.n_shared,
                 0, values)

    def compute_values(self, const double[::1] parameters, const double[:, ::1] inputs):
        """Compute the (n, q) values at the rows of `inputs`."""
        self.require_arguments(parameters, inputs)
        cdef Py_ssize_t n = inputs.shape[0], block, start
        cdef double[::1] features = np.empty(self.n_features * BLOCK_ROWS)
        result = np.empty((n, self.q))
        cdef double[:, ::1] values = result
        with nogil:
            for block in range((n + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block * BLOCK_ROWS
                self.compute_block(&parameters[0], &inputs[start, 0], min(BLOCK_ROWS, n - start),
                                   &features[0], &values[start, 0])
        return result

    def compute_normal_equations(
        self,
        const double[::1] parameters,
        const double[:, ::1] inputs,
        const double[:, ::1] targets,
        const double[::1] weights,
        const double[::1] precisions,
    ):
        """Compute ``J'WJ``, with ``J'Wr`` as one more row.

        J is the Jacobian and r the residuals. W is a row's weight times a target's precision.
        """
        self.require_arguments(parameters, inputs)
        cdef Py_ssize_t n_rows = inputs.shape[0], block, start, i, j, k
        require_shapes(targets.shape[0] == n_rows and weights.shape[0] == n_rows)
        require_shapes(targets.shape[1] == self.q and precisions.shape[0] == self.q)
        # A target depends on the shared parameters and its own; its residual is one more row.
        cdef int size = self.n_shared + self.n_features + 1, n
        cdef double one = 1
        cdef double[:, :, ::1] grams = np.zeros((self.q, size, size))
        cdef double[:, ::1] workspace = np.empty(
            (size + self.n_features + self.m + self.q + 1, BLOCK_ROWS)
        )
        cdef double *jacobian = &workspace[0, 0]
        cdef double *features = jacobian + size * BLOCK_ROWS
        cdef double *input_columns = features + self.n_features * BLOCK_ROWS
        cdef double *values = input_columns + self.m * BLOCK_ROWS
        cdef double *root_weights = values + self.q * BLOCK_ROWS
        result = np.zeros((parameters.shape[0] + 1, parameters.shape[0]))
        cdef double[:, ::1] equations = result
        with nogil:
            for block in range((n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block * BLOCK_ROWS
                n = min(BLOCK_ROWS, n_rows - start)
                self.compute_block(&parameters[0], &inputs[start, 0], n, features, values)
                for i in range(n):
                    root_weights[i] = sqrt(weights[start + i])
                    for j in range(self.m):
                        input_columns[j * n + i] = inputs[start + i, j]
                for k in range(self.q):
                    self.fill_jacobian(&parameters[0], k, n, input_columns, features,
                                       root_weights, jacobian)
                    for i in range(n):
                        jacobian[(size - 1) * n + i] = root_weights[i] * (
                            targets[start + i, k] - values[i * self.q + k]
                        )
                    dsyrk("U", "T", &size, &n, <double *> &precisions[k], jacobian, &n,
                          &one, &grams[k, 0, 0], &size)
            for k in range(self.q):
                self.add_target_gram(k, grams[k], equations)
        return result

    cdef void fill_jacobian(
        self, const double *parameters, int target, int n, const double *input_columns,
        const double *features, const double *root_weights, double *jacobian,
    ) noexcept nogil:
        """Write the derivatives of one target's values, times `root_weights`, by the chain rule."""
        cdef int m = self.m, d = self.d, h = self.h
        cdef const double *hidden = parameters + d * m
        cdef const double *outputs = parameters + self.n_shared + target * self.n_features
        cdef const double *indices = features + h * n
        cdef double *d_hidden = jacobian + d * m * n
        cdef double *d_biases = d_hidden + d * h * n
        cdef double *d_outputs = jacobian + self.n_shared * n
        cdef double d_index[BLOCK_ROWS]
        cdef double weight
        cdef Py_ssize_t i, j, c
        for j in range(self.n_features):
            for i in range(n):
                d_outputs[j * n + i] = features[j * n + i] * root_weights[i]
        for j in range(h):
            weight = outputs[j]
            for i in range(n):
                d_biases[j * n + i] = weight * (
                    root_weights[i] - features[j * n + i] * d_outputs[j * n + i]
                )
        for c in range(d):
            for i in range(n):
                d_index[i] = outputs[h + c] * root_weights[i]
            for j in range(h):
                weight = hidden[c * h + j]
                for i in range(n):
                    d_index[i] += weight * d_biases[j * n + i]
                    d_hidden[(c * h + j) * n + i] = indices[c * n + i] * d_biases[j * n + i]
            for j in range(m):
                for i in range(n):
                    jacobian[(c * m + j) * n + i] = d_index[i] * input_columns[j * n + i]

    cdef void add_target_gram(
        self, int target, const double[:, ::1] gram, double[:, ::1] equations
    ) noexcept nogil:
        """Add the lower triangle of one target's `gram` at its parameters' rows and columns."""
        cdef Py_ssize_t last = gram.shape[0] - 1, offset = target * self.n_features
        cdef Py_ssize_t i, j, row, column
        for i in range(last):
            row = i if i < self.n_shared else i + offset
            for j in range(i + 1):
                column = j if j < self.n_shared else j + offset
                equations[row, column] += gram[i, j]
                equations[column, row] = equations[row, column]
            equations[equations.shape[0] - 1, row] += gram[last, i]


cdef class ProfiledObjective:
    """The objective of fsfir.fourier.profiled and its gradient, for networks on fixed data.

    An instance owns its work arrays, so it serves one thread.
    """

    cdef int n, m, h, q, d
    cdef double decay
    cdef double[::1] root_weights, eigenvalues, eigensolver_workspace
    # One column per observation. `inputs` and `activations` end with a row of ones.
    cdef double[:, ::1] inputs, targets, activations, derivatives, residuals, d_preactivations
    # With W the hidden weights, C the output weights and s the weighted `derivatives`:
    cdef double[:, ::1] derivative_gram  # s s'
    cdef double[:, ::1] output_gram  # C C'
    cdef double[:, ::1] metric  # their elementwise product
    cdef double[:, ::1] moments  # W metric W', then its eigenvectors as rows
    cdef double[:, ::1] complement  # the part of W outside the leading d eigenvectors
    cdef double[:, ::1] complement_gram, unit_scratch, input_scratch, row_scratch

    def __init__(self, inputs, targets, weights, int n_units, int n_directions, double decay):
        self.n, self.m = inputs.shape
        self.q = targets.shape[1]
        self.h = n_units
        self.d = n_directions
        self.decay = decay
        require_shapes(min(self.n, self.q, self.h, self.d) > 0 and self.d <= self.m)
        require_shapes(len(targets) == self.n and weights.shape == (self.n,))
        self.root_weights = np.sqrt(weights / weights.sum())
        self.inputs = np.ascontiguousarray(np.vstack([inputs.T, np.ones(self.n)]))
        self.targets = np.array(targets.T, dtype=float, order="C")
        self.activations = np.ones((n_units + 1, self.n))
        self.derivatives, self.d_preactivations, self.row_scratch = np.empty((3, n_units, self.n))
        self.residuals = np.empty((self.q, self.n))
        self.derivative_gram, self.output_gram, self.metric = np.empty((3, n_units, n_units))
        self.complement_gram, self.unit_scratch = np.empty((2, n_units, n_units))
        self.complement, self.input_scratch = np.empty((2, self.m, n_units))
        self.moments = np.empty((self.m, self.m))
        self.eigenvalues = np.empty(self.m)
        self.eigensolver_workspace = np.empty(EIGENSOLVER_WORKSPACE * self.m)

    def __call__(self, const double[::1] parameters, double penalty):
        """Return the objective at `penalty`, and its gradient by `parameters`."""
        self.require_parameters(parameters)
        result = np.zeros(parameters.shape[0])
        cdef double[::1] gradient = result
        cdef double value
        with nogil:
            self.compute_activations(&parameters[0])
            value = self.add_squared_error(&parameters[0], &gradient[0])
            if penalty > 0 and self.d < self.m:
                value += self.add_gradient_penalty(&parameters[0], penalty, &gradient[0])
            value += self.add_weight_decay(&parameters[0], &gradient[0])
            self.backpropagate(&gradient[0])
        return value, result

    def compute_gradient_moments(self, const double[::1] parameters):
        """Compute the m x m weighted mean of ``outer(grad G, grad G)``, summed over the targets."""
        self.require_parameters(parameters)
        with nogil:
            self.compute_activations(&parameters[0])
            self.compute_moments(&parameters[0])
        return np.array(self.moments)

    cdef int require_parameters(self, const double[::1] parameters) except -1:
        return require_shapes(parameters.shape[0] == (self.m + 1) * self.h + (self.h + 1) * self.q)

    cdef void compute_activations(self, const double *parameters) noexcept nogil:
        multiply(b"TN", self.h, self.m + 1, self.n, 1, parameters, &self.inputs[0, 0],
                 0, &self.activations[0, 0])
        apply_tanh(&self.activations[0, 0], <Py_ssize_t> self.h * self.n)

    cdef double add_squared_error(self, const double *parameters, double *gradient) noexcept nogil:
        """Also set `d_preactivations` to the error's derivative by the activations."""
        cdef Py_ssize_t outputs_start = (self.m + 1) * self.h, i, k
        cdef double *residuals = &self.residuals[0, 0]
        cdef double value = 0, weighted
        multiply(b"TN", self.q, self.h + 1, self.n, 1, parameters + outputs_start,
                 &self.activations[0, 0], 0, residuals)
        for k in range(self.q):
            for i in range(self.n):
                weighted = self.root_weights[i] * (self.residuals[k, i] - self.targets[k, i])
                value += weighted * weighted
                self.residuals[k, i] = self.root_weights[i] * weighted
        multiply(b"NT", self.h + 1, self.n, self.q, 2, &self.activations[0, 0], residuals,
                 1, gradient + outputs_start)
        multiply(b"NN", self.h, self.q, self.n, 2, parameters + outputs_start, residuals,
                 0, &self.d_preactivations[0, 0])
        return value

    cdef void compute_moments(self, const double *parameters) noexcept nogil:
        cdef int m = self.m, h = self.h, n = self.n
        cdef const double *outputs = parameters + (m + 1) * h
        cdef const double *activations = &self.activations[0, 0]
        cdef const double *root_weights = &self.root_weights[0]
        cdef double *derivatives = &self.derivatives[0, 0]
        cdef Py_ssize_t i, j
        for j in range(h):
            for i in range(n):
                derivatives[j * n + i] = root_weights[i] * (
                    1 - activations[j * n + i] * activations[j * n + i]
                )
        multiply(b"NT", h, n, h, 1, derivatives, derivatives, 0, &self.derivative_gram[0, 0])
        multiply(b"NT", h, self.q, h, 1, outputs, outputs, 0, &self.output_gram[0, 0])
        for j in range(h):
            for i in range(h):
                self.metric[j, i] = self.derivative_gram[j, i] * self.output_gram[j, i]
        multiply(b"NN", m, h, h, 1, parameters, &self.metric[0, 0], 0, &self.input_scratch[0, 0])
        multiply(b"NT", m, h, m, 1, &self.input_scratch[0, 0], parameters, 0, &self.moments[0, 0])

    cdef double add_gradient_penalty(
        self, const double *parameters, double penalty, double *gradient
    ) noexcept nogil:
        """The projector is optimal, so by the envelope theorem it is constant in the gradient."""
        cdef int m = self.m, h = self.h, n = self.n, d = self.d
        cdef int workspace_size = EIGENSOLVER_WORKSPACE * m, status
        cdef Py_ssize_t outputs_start = (m + 1) * h, i, j
        cdef double *complement = &self.complement[0, 0]
        cdef double *unit_scratch = &self.unit_scratch[0, 0]
        cdef double *d_activations = &self.d_preactivations[0, 0]
        cdef double *derivatives = &self.derivatives[0, 0]
        cdef const double *activations = &self.activations[0, 0]
        cdef const double *root_weights = &self.root_weights[0]
        cdef const double *leading_vectors = &self.moments[m - d, 0]
        cdef double *products = &self.row_scratch[0, 0]
        self.compute_moments(parameters)
        dsyev("V", "L", &m, &self.moments[0, 0], &m, &self.eigenvalues[0],
              &self.eigensolver_workspace[0], &workspace_size, &status)
        if status != 0:
            return NAN
        multiply(b"NN", d, m, h, 1, leading_vectors, parameters, 0, &self.input_scratch[0, 0])
        memcpy(complement, parameters, m * h * sizeof(double))
        multiply(b"TN", m, d, h, -1, leading_vectors, &self.input_scratch[0, 0], 1, complement)
        multiply(b"TN", h, m, h, penalty, complement, complement, 0, &self.complement_gram[0, 0])

        # The penalty is the sum of complement_gram * output_gram * derivative_gram.
        multiply(b"NN", m, h, h, 2 * penalty, complement, &self.metric[0, 0], 1, gradient)
        for j in range(h):
            for i in range(h):
                self.unit_scratch[j, i] = self.complement_gram[j, i] * self.derivative_gram[j, i]
        multiply(b"NN", h, h, self.q, 2, unit_scratch, parameters + outputs_start,
                 1, gradient + outputs_start)
        for j in range(h):
            for i in range(h):
                self.unit_scratch[j, i] = self.complement_gram[j, i] * self.output_gram[j, i]
        multiply(b"NN", h, h, n, 4, unit_scratch, derivatives, 0, products)
        for j in range(h):
            for i in range(n):
                d_activations[j * n + i] -= (
                    root_weights[i] * activations[j * n + i] * products[j * n + i]
                )
        return sum_products(&self.complement_gram[0, 0], &self.metric[0, 0], h * h)

    cdef double add_weight_decay(self, const double *parameters, double *gradient) noexcept nogil:
        """Penalize the hidden and output weights, but not the biases or the intercept."""
        cdef Py_ssize_t outputs_start = (self.m + 1) * self.h, i
        cdef double squared_norm = 0
        for i in range(outputs_start + self.h * self.q):
            if i < self.m * self.h or i >= outputs_start:
                squared_norm += parameters[i] * parameters[i]
                gradient[i] += 2 * self.decay * parameters[i]
        return self.decay * squared_norm

    cdef void backpropagate(self, double *gradient) noexcept nogil:
        """Carry the derivative by the activations through tanh, to the hidden layer."""
        cdef double *d_preactivations = &self.d_preactivations[0, 0]
        cdef const double *activations = &self.activations[0, 0]
        cdef Py_ssize_t i
        for i in range(<Py_ssize_t> self.h * self.n):
            d_preactivations[i] *= 1 - activations[i] * activations[i]
        multiply(b"NT", self.m + 1, self.n, self.h, 1, &self.inputs[0, 0], d_preactivations,
                 1, gradient)
