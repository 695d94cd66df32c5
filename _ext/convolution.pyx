"""Pooled dilated convolutions of curves, for fsfir.prediction.random_features.

Each function takes `padded`, of shape (points + 8 * dilation, LANE_COUNT): a batch of curves, one
in each column. The innermost loops run across the curves, so the compiler vectorizes them even
where a statistic, such as a run length, is sequential in time.
"""

import numpy as np

cdef extern from *:
    """
    /* Compiled twice, and dispatched at load time. Without FMA, both versions round alike. */
    #if defined(__GNUC__) && !defined(__clang__) && defined(__x86_64__) && defined(__GLIBC__) \
        && !defined(FSFIR_PORTABLE)
    #define DISPATCHED_VOID __attribute__((target_clones("avx2", "default"))) void
    #else
    #define DISPATCHED_VOID void
    #endif
    """
    ctypedef void dispatched_void "DISPATCHED_VOID"

cdef enum:
    LANES = 32
    TAPS = 9
    GROUP_SIZE = 8
    TILE = 16  # positions whose activations stay in the first-level cache

LANE_COUNT = LANES


cdef dispatched_void _convolve(
    const float* padded, Py_ssize_t dilation, const float* kernel, Py_ssize_t size, float* output
) noexcept nogil:
    cdef Py_ssize_t index, step = dilation * LANES
    cdef float weights[TAPS]
    for index in range(TAPS):
        weights[index] = kernel[index]
    for index in range(size):
        output[index] = (
            weights[0] * padded[index]
            + weights[1] * padded[index + step]
            + weights[2] * padded[index + 2 * step]
            + weights[3] * padded[index + 3 * step]
            + weights[4] * padded[index + 4 * step]
            + weights[5] * padded[index + 5 * step]
            + weights[6] * padded[index + 6 * step]
            + weights[7] * padded[index + 7 * step]
            + weights[8] * padded[index + 8 * step]
        )


cdef dispatched_void _pool_above_bias(
    const float* activations, int length, float bias, float* features
) noexcept nogil:
    cdef int counts[LANES]
    cdef int position_sums[LANES]
    cdef float runs[LANES]
    cdef float longest_runs[LANES]
    cdef float excess_sums[LANES]
    cdef int position, mask
    cdef Py_ssize_t lane
    cdef float excess, run
    for lane in range(LANES):
        counts[lane] = 0
        position_sums[lane] = 0
        runs[lane] = 0
        longest_runs[lane] = 0
        excess_sums[lane] = 0
    for position in range(length):
        for lane in range(LANES):
            excess = activations[lane] - bias
            mask = -<int>(excess > 0)
            counts[lane] -= mask
            position_sums[lane] += position & mask
            excess_sums[lane] += excess * <float>(-mask)
            run = (runs[lane] + <float>1) * <float>(-mask)
            runs[lane] = run
            longest_runs[lane] = run if run > longest_runs[lane] else longest_runs[lane]
        activations += LANES
    for lane in range(LANES):
        features[lane] = <float>counts[lane] / length
        features[LANES + lane] = excess_sums[lane] / max(counts[lane], 1)
        features[2 * LANES + lane] = (
            <float>position_sums[lane] / counts[lane] / length if counts[lane] else 0.5
        )
        features[3 * LANES + lane] = longest_runs[lane] / length


cdef dispatched_void _count_winners(
    const float* activations, Py_ssize_t length, float* features
) noexcept nogil:
    """`activations` is (GROUP_SIZE, TILE, LANES), of which `length` positions are filled."""
    cdef float maxima[TILE * LANES]
    cdef float minima[TILE * LANES]
    cdef float maximum_sums[LANES]
    cdef int minimum_counts[LANES]
    cdef Py_ssize_t kernel, position, lane, index
    cdef int mask
    cdef float value
    for index in range(length * LANES):
        maxima[index] = activations[index]
        minima[index] = activations[index]
    for kernel in range(1, GROUP_SIZE):
        for index in range(length * LANES):
            value = activations[kernel * TILE * LANES + index]
            maxima[index] = value if value > maxima[index] else maxima[index]
            minima[index] = value if value < minima[index] else minima[index]
    for kernel in range(GROUP_SIZE):
        for lane in range(LANES):
            maximum_sums[lane] = 0
            minimum_counts[lane] = 0
        for position in range(length):
            for lane in range(LANES):
                index = position * LANES + lane
                value = activations[kernel * TILE * LANES + index]
                mask = -<int>(value >= maxima[index])
                maximum_sums[lane] += value * <float>(-mask)
                minimum_counts[lane] += <int>(value <= minima[index])
        for lane in range(LANES):
            features[kernel * LANES + lane] += maximum_sums[lane]
        for lane in range(LANES):
            features[(GROUP_SIZE + kernel) * LANES + lane] += minimum_counts[lane]


cdef dispatched_void _update_maxima(
    const float* activations,
    const float* scales,
    const float* offsets,
    Py_ssize_t length,
    float* features,
) noexcept nogil:
    cdef float maxima[LANES]
    cdef Py_ssize_t position, lane, index
    cdef float value
    for lane in range(LANES):
        maxima[lane] = features[lane]
    for position in range(length):
        for lane in range(LANES):
            index = position * LANES + lane
            value = activations[index] * scales[index] + offsets[index]
            maxima[lane] = value if value > maxima[lane] else maxima[lane]
    for lane in range(LANES):
        features[lane] = maxima[lane]


cdef Py_ssize_t _count_positions(
    const float[:, ::1] padded, Py_ssize_t dilation, Py_ssize_t n_taps
) except -1:
    """Validate the shapes, since the loops do not check their indices."""
    if (
        padded.shape[1] != LANES
        or n_taps != TAPS
        or not 0 < dilation <= (padded.shape[0] - 1) // (TAPS - 1)
    ):
        raise ValueError(f"dilation={dilation} and {n_taps} taps do not fit the batch's shape.")
    return padded.shape[0] - (TAPS - 1) * dilation


def pool_convolutions(
    const float[:, ::1] padded,
    Py_ssize_t dilation,
    const float[:, ::1] kernels,
    const float[:, ::1] biases,
):
    """Return (kernel, bias, 4, lane) statistics of the activations above each bias: their
    proportion, mean excess, mean position and longest run.

    Kernels of odd index see only the positions that need no padding.
    """
    cdef Py_ssize_t length = _count_positions(padded, dilation, kernels.shape[1])
    if length <= (TAPS - 1) * dilation or biases.shape[0] != kernels.shape[0]:
        raise ValueError(f"dilation={dilation} or the biases do not fit the kernels.")
    result = np.empty((kernels.shape[0], biases.shape[1], 4, LANES), np.float32)
    cdef float[:, :, :, ::1] features = result
    cdef float[::1] activations = np.empty(length * LANES, np.float32)
    cdef Py_ssize_t kernel, bias, margin
    with nogil:
        for kernel in range(kernels.shape[0]):
            margin = TAPS // 2 * dilation * (kernel % 2)
            _convolve(
                &padded[margin, 0],
                dilation,
                &kernels[kernel, 0],
                (length - 2 * margin) * LANES,
                &activations[0],
            )
            for bias in range(biases.shape[1]):
                _pool_above_bias(
                    &activations[0],
                    <int>(length - 2 * margin),
                    biases[kernel, bias],
                    &features[kernel, bias, 0, 0],
                )
    return result


def count_winning_kernels(
    const float[:, ::1] padded, Py_ssize_t dilation, const float[:, ::1] kernels
):
    """Return (group, 2, kernel, lane) statistics for each group of 8 consecutive `kernels`: the sum
    of a kernel's activations where it is the largest, and the count where it is the smallest."""
    cdef Py_ssize_t length = _count_positions(padded, dilation, kernels.shape[1])
    result = np.zeros((kernels.shape[0] // GROUP_SIZE, 2, GROUP_SIZE, LANES), np.float32)
    cdef float[:, :, :, ::1] features = result
    cdef float activations[GROUP_SIZE * TILE * LANES]
    cdef Py_ssize_t group, kernel, tile, tile_length
    with nogil:
        for group in range(features.shape[0]):
            for tile in range((length + TILE - 1) // TILE):
                tile_length = min(<Py_ssize_t>TILE, length - tile * TILE)
                for kernel in range(GROUP_SIZE):
                    _convolve(
                        &padded[tile * TILE, 0],
                        dilation,
                        &kernels[group * GROUP_SIZE + kernel, 0],
                        tile_length * LANES,
                        &activations[kernel * TILE * LANES],
                    )
                _count_winners(activations, tile_length, &features[group, 0, 0, 0])
    return result


def maximize_convolutions(
    const float[:, ::1] padded,
    Py_ssize_t dilation,
    const float[:, ::1] kernels,
    const float[:, ::1] scales,
    const float[:, ::1] offsets,
):
    """Return the (kernel, lane) maxima over the positions of ``activation * scale + offset``."""
    cdef Py_ssize_t length = _count_positions(padded, dilation, kernels.shape[1])
    if not (
        scales.shape[0] == offsets.shape[0] == length
        and scales.shape[1] == offsets.shape[1] == LANES
    ):
        raise ValueError(f"scales and offsets must have the shape ({length}, {LANE_COUNT}).")
    result = np.full((kernels.shape[0], LANES), -np.inf, np.float32)
    cdef float[:, ::1] features = result
    cdef float activations[TILE * LANES]
    cdef Py_ssize_t kernel, tile, tile_length
    with nogil:
        for tile in range((length + TILE - 1) // TILE):
            tile_length = min(<Py_ssize_t>TILE, length - tile * TILE)
            for kernel in range(kernels.shape[0]):
                _convolve(
                    &padded[tile * TILE, 0],
                    dilation,
                    &kernels[kernel, 0],
                    tile_length * LANES,
                    activations,
                )
                _update_maxima(
                    activations,
                    &scales[tile * TILE, 0],
                    &offsets[tile * TILE, 0],
                    tile_length,
                    &features[kernel, 0],
                )
    return result
