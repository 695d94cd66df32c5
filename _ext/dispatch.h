/* Compiles vector_loops.h once in portable C and, on x86-64 with GCC or Clang, once more for
   AVX2 with FMA. DISPATCH picks between the two when the call is made. */
#include <math.h>
#include <stddef.h>
#include <string.h>

enum {
    STRIP = 8,      /* rows whose distances are held at once: two vectors */
    TILE = 64,      /* columns whose scores stay in the first-level cache */
    RUN = 4,        /* columns multiplied between two batches of square roots */
    GROUP = 6,      /* score columns whose sums fit in registers */
    REPLICATES = 16 /* bootstrap replicates computed together: four vectors */
};

#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address)
#else
#define INLINE static inline
#define PREFETCH(address) ((void)0)
#endif

typedef struct { double lane[4]; } portable_vec;
#define LANES(result) { portable_vec r; for (int i = 0; i < 4; i++) r.lane[i] = (result); return r; }
INLINE portable_vec portable_all(double x) LANES(x)
INLINE portable_vec portable_load(const double *p) LANES(p[i])
INLINE portable_vec portable_sub(portable_vec a, portable_vec b) LANES(a.lane[i] - b.lane[i])
INLINE portable_vec portable_mul(portable_vec a, portable_vec b) LANES(a.lane[i] * b.lane[i])
INLINE portable_vec portable_div(portable_vec a, portable_vec b) LANES(a.lane[i] / b.lane[i])
INLINE portable_vec portable_min(portable_vec a, portable_vec b)
    LANES(a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i])
INLINE portable_vec portable_max(portable_vec a, portable_vec b)
    LANES(a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i])
INLINE portable_vec portable_sqrt(portable_vec a) LANES(sqrt(a.lane[i]))
INLINE portable_vec portable_fma(portable_vec a, portable_vec b, portable_vec c)
    LANES(a.lane[i] * b.lane[i] + c.lane[i])
INLINE void portable_store(double *p, portable_vec a) { memcpy(p, a.lane, sizeof a.lane); }

#define V(name) portable_##name
#define TARGET
#include "vector_loops.h"
#undef V
#undef TARGET

#if defined(__GNUC__) && defined(__x86_64__) && !defined(FSFIR_PORTABLE)
#include <immintrin.h>
#define avx2_vec __m256d
#define avx2_all _mm256_set1_pd
#define avx2_load _mm256_loadu_pd
#define avx2_sub _mm256_sub_pd
#define avx2_mul _mm256_mul_pd
#define avx2_div _mm256_div_pd
#define avx2_min _mm256_min_pd
#define avx2_max _mm256_max_pd
#define avx2_sqrt _mm256_sqrt_pd
#define avx2_fma _mm256_fmadd_pd
#define avx2_store _mm256_storeu_pd

#define V(name) avx2_##name
#define TARGET __attribute__((target("avx2,fma")))
#include "vector_loops.h"
#define DISPATCH(name) \
    (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? avx2_##name : portable_##name)
#else
#define DISPATCH(name) portable_##name
#endif
