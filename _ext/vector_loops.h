/* The inner loops, written once over vectors of four doubles. dispatch.h defines V and TARGET. */
#define vec V(vec)

/* Squared distances from a strip (q x STRIP) to four columns (4 x q), into out (4 x STRIP). */
TARGET INLINE void V(compute_squared_distances)(const double *strip, const double *columns,
                                                ptrdiff_t q, double *out)
{
    vec squares[4][2];
    for (int j = 0; j < 4; j++)
        squares[j][0] = squares[j][1] = V(all)(0.0);
    for (ptrdiff_t k = 0; k < q; k++) {
        vec low = V(load)(strip + k * STRIP), high = V(load)(strip + k * STRIP + 4);
        for (int j = 0; j < 4; j++) {
            vec column = V(all)(columns[j * q + k]);
            vec a = V(sub)(low, column), b = V(sub)(high, column);
            squares[j][0] = V(fma)(a, a, squares[j][0]);
            squares[j][1] = V(fma)(b, b, squares[j][1]);
        }
    }
    for (int j = 0; j < 4; j++) {
        V(store)(out + j * STRIP, squares[j][0]);
        V(store)(out + j * STRIP + 4, squares[j][1]);
    }
}

/* Replaces up to `count` vectors from `next` on by their roots, and returns where it stopped. */
TARGET INLINE double *V(take_square_roots)(double *next, const double *end, ptrdiff_t count)
{
    for (; count > 0 && next < end; count--, next += 4)
        V(store)(next, V(sqrt)(V(load)(next)));
    return next;
}

/* sums (width x STRIP) += scores (TILE x width, rows m apart)' times distances (TILE x STRIP),
   taking `roots_per_run` vectors of other roots for every RUN columns. */
TARGET INLINE double *V(multiply)(const double *distances, const double *scores, ptrdiff_t m,
                                  double *sums, double *roots, const double *end,
                                  ptrdiff_t roots_per_run, const int width)
{
    vec low[GROUP], high[GROUP];
    for (int c = 0; c < width; c++) {
        low[c] = V(load)(sums + c * STRIP);
        high[c] = V(load)(sums + c * STRIP + 4);
    }
    for (int run = 0; run < TILE / RUN; run++) {
        roots = V(take_square_roots)(roots, end, roots_per_run);
        for (int j = 0; j < RUN; j++, scores += m, distances += STRIP) {
            vec a = V(load)(distances), b = V(load)(distances + 4);
            for (int c = 0; c < width; c++) {
                vec score = V(all)(scores[c]);
                low[c] = V(fma)(a, score, low[c]);
                high[c] = V(fma)(b, score, high[c]);
            }
        }
    }
    for (int c = 0; c < width; c++) {
        V(store)(sums + c * STRIP, low[c]);
        V(store)(sums + c * STRIP + 4, high[c]);
    }
    return roots;
}

/* sums (strips x m x STRIP) += distances from the rows (strips x q x STRIP) to one tile of
   columns (TILE x q), times the tile's scores (TILE x m).

   The next strip's square roots are issued in between this strip's products. They run on
   another unit of the processor, so the two overlap. */
TARGET static void V(multiply_tile)(const double *rows, ptrdiff_t strips, const double *columns,
                                   ptrdiff_t q, const double *scores, ptrdiff_t m, double *sums)
{
    double buffers[2][TILE * STRIP];
    const ptrdiff_t groups = (m + GROUP - 1) / GROUP;
    const ptrdiff_t min_width = m / groups, wider_groups = m % groups;
    const ptrdiff_t roots_per_run = (2 * RUN + groups - 1) / groups;

    for (ptrdiff_t strip = -1; strip < strips; strip++) {
        const double *d = buffers[strip & 1];
        double *roots = buffers[~strip & 1];
        const double *end = strip + 1 < strips ? roots + TILE * STRIP : roots;
        for (int j = 0; j < TILE && roots < end; j += 4)
            V(compute_squared_distances)(rows + (strip + 1) * q * STRIP, columns + j * q, q,
                                         roots + j * STRIP);
        if (strip < 0)
            V(take_square_roots)(roots, end, TILE * STRIP);
        for (ptrdiff_t group = 0, c = 0; strip >= 0 && group < groups; group++) {
            const ptrdiff_t width = min_width + (group < wider_groups);
            double *out = sums + (strip * m + c) * STRIP;
            switch (width) { /* a constant width keeps the sums in registers */
            case 1: roots = V(multiply)(d, scores + c, m, out, roots, end, roots_per_run, 1); break;
            case 2: roots = V(multiply)(d, scores + c, m, out, roots, end, roots_per_run, 2); break;
            case 3: roots = V(multiply)(d, scores + c, m, out, roots, end, roots_per_run, 3); break;
            case 4: roots = V(multiply)(d, scores + c, m, out, roots, end, roots_per_run, 4); break;
            case 5: roots = V(multiply)(d, scores + c, m, out, roots, end, roots_per_run, 5); break;
            default: roots = V(multiply)(d, scores + c, m, out, roots, end, roots_per_run, GROUP);
            }
            c += width;
        }
    }
}

/* Updates, for each of m columns and each replicate, the cumulative sum S of multiplier x score
   and the sums of spacing x S and spacing x S^2 (state: m x 3 x REPLICATES), over n rows. */
TARGET static void V(update_bootstrap_batch)(const double *scores, ptrdiff_t n, ptrdiff_t m,
                                      const double *spacings, const double *multipliers, double *state)
{
    for (ptrdiff_t c = 0; c < m; c++, state += 3 * REPLICATES) {
        vec sums[3][4];
        for (int k = 0; k < 12; k++)
            sums[k / 4][k % 4] = V(load)(state + 4 * k);
        for (ptrdiff_t i = 0; i < n; i++) {
            vec score = V(all)(scores[i * m + c]), spacing = V(all)(spacings[i]);
            for (int k = 0; k < 4; k++) {
                sums[0][k] = V(fma)(V(load)(multipliers + i * REPLICATES + 4 * k), score,
                                    sums[0][k]);
                sums[1][k] = V(fma)(spacing, sums[0][k], sums[1][k]);
                sums[2][k] = V(fma)(V(mul)(spacing, sums[0][k]), sums[0][k], sums[2][k]);
            }
        }
        for (int k = 0; k < 12; k++)
            V(store)(state + 4 * k, sums[k / 4][k % 4]);
    }
}

/* tanh to rounding error. With u = x / 4, tanh u = p / q is the Pade approximant of degree 9 over
   10, and tanh 2u = 2 p q / (p^2 + q^2) is applied twice. Past |x| = 20, tanh rounds to 1.
   min and max return their second argument if it is NaN, so NaN propagates. */
TARGET INLINE vec V(tanh)(vec x)
{
    static const double numerator[] = {25740, 2837835, 91891800, 654729075};
    static const double denominator[] = {1485, 315315, 18918900, 310134825, 654729075};
    const vec u = V(mul)(V(all)(0.25), V(max)(V(all)(-20.0), V(min)(V(all)(20.0), x)));
    const vec square = V(mul)(u, u);
    vec p = V(all)(55.0), q = V(all)(1.0);
    for (int k = 0; k < 4; k++)
        p = V(fma)(p, square, V(all)(numerator[k]));
    for (int k = 0; k < 5; k++)
        q = V(fma)(q, square, V(all)(denominator[k]));
    p = V(mul)(p, u);
    for (int k = 0; k < 2; k++) {
        const vec product = V(mul)(p, q);
        q = V(fma)(p, p, V(mul)(q, q));
        p = V(mul)(V(all)(2.0), product);
    }
    return V(div)(p, q);
}

/* Replaces each of `count` values by its tanh. */
TARGET static void V(apply_tanh)(double *values, ptrdiff_t count)
{
    for (; count >= 4; count -= 4, values += 4)
        V(store)(values, V(tanh)(V(load)(values)));
    double remainder[4] = {0};
    memcpy(remainder, values, count * sizeof(double));
    V(store)(remainder, V(tanh)(V(load)(remainder)));
    memcpy(values, remainder, count * sizeof(double));
}

/* The Matern 5/2 kernel (1 + r + r^2 / 3) exp(-r) at r = rate x the distances from a point (d) to
   the centers (d x count), and the slopes s for which its gradient is s x (point - center).

   exp(-r) is a Taylor polynomial in r / 256, squared eight times, which compilers vectorize. Its
   relative error is below 1e-13 up to r = 10. */
TARGET static void V(evaluate_matern)(const double *point, const double *centers, ptrdiff_t d,
                                      ptrdiff_t count, double rate, double *__restrict values,
                                      double *__restrict slopes)
{
    for (ptrdiff_t j = 0; j < count; j++)
        values[j] = 0;
    for (ptrdiff_t k = 0; k < d; k++)
        for (ptrdiff_t j = 0; j < count; j++)
            values[j] += (point[k] - centers[k * count + j]) * (point[k] - centers[k * count + j]);
    for (ptrdiff_t j = 0; j < count; j++) {
        double r = rate * sqrt(values[j]);
        r = r < 100 ? r : 100;
        const double x = r * (-1.0 / 256);
        double e = 1.0 / 720 + x * (1.0 / 5040 + x * (1.0 / 40320));
        e = 1 + x * (1 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * e)))));
        for (int k = 0; k < 8; k++)
            e *= e;
        values[j] = e * (1 + r + r * r * (1.0 / 3));
        slopes[j] = e * (1 + r) * (rate * rate * (-1.0 / 3));
    }
}

#undef vec
