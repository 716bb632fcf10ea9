/* The widest vectors of the processor that compiles this. */
#pragma once
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

/* Rows of activations are padded to a multiple of so many numbers. */
#define GROUP 16

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define AT(pointer) (*(vector *)(pointer))

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t flags __attribute__((vector_size(4 * LANES)));

/* `values` where `gate` is positive. A NaN passes, so that a run that diverges says so. */
INLINE vector gated(vector values, vector gate) {
    return (vector)((flags)values & ~(gate <= 0));
}

INLINE float total(vector values) {
    float __attribute__((vector_size(16))) quarters[LANES / 4], sum = {0};
    memcpy(quarters, &values, sizeof values);
    UNROLLED for (int i = 0; i < LANES / 4; i++) sum += quarters[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}
