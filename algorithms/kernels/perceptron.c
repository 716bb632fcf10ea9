/* Products for ReLU layers. Most of their activations and slopes are 0, and cost nothing here. */
#include "vectors.h"

/* BLOCK rows of B, PANEL vectors wide, stay in the first cache while CHUNK rows of A pass. */
#define BLOCK 64
#define PANEL (LANES == 16 ? 8 : 12)
#define CHUNK 128

typedef struct {
    long rows, a_row, a_step, b_row, c_row, scale_row;
    const uint64_t *nonzero;
    const float *a, *b, *bias, *scales, *gate;
    float *c;
} Block;

INLINE void add_panel(const int vectors, Block block) {
    for (long row = 0; row < block.rows; row++) {
        const float *a = block.a + row * block.a_row;
        float *c = block.c + row * block.c_row;
        const float *start = block.bias ? block.bias : c;
        vector sums[12];
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] = AT(start + v * LANES);
        if (block.scales) {
            const float scale = block.scales[row * block.scale_row];
            UNROLLED for (int v = 0; v < vectors; v++) sums[v] *= scale;
        }
        for (uint64_t left = block.nonzero[row]; left; left &= left - 1) {
            long k = __builtin_ctzll(left);
            const float factor = a[k * block.a_step], *b = block.b + k * block.b_row;
            /* Or the compiler indexes every load, which halves their rate. */
            __asm__("" : "+r"(b));
            UNROLLED for (int v = 0; v < vectors; v++) sums[v] += factor * AT(b + v * LANES);
        }
        if (block.gate == block.c) {
            UNROLLED for (int v = 0; v < vectors; v++) sums[v] = gated(sums[v], sums[v]);
        } else if (block.gate) {
            const float *gate = block.gate + row * block.c_row;
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[v] = gated(sums[v], AT(gate + v * LANES));
        }
        UNROLLED for (int v = 0; v < vectors; v++) AT(c + v * LANES) = sums[v];
    }
}

#define WIDTH(vectors) case vectors: add_panel(vectors, block); break;

static void add_any_panel(long vectors, Block block) {
    switch (vectors) {
        WIDTH(1) WIDTH(2) WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6)
        WIDTH(7) WIDTH(8) WIDTH(9) WIDTH(10) WIDTH(11) WIDTH(12)
    }
}

INLINE uint32_t half_row(const float *a) {
    uint32_t bits = 0;
    for (uint32_t k = 0; k < 32; k++) bits |= (uint32_t)(a[k] != 0) << k;
    return bits;
}

/* Set bit k of a row where A[row, k] is not 0. */
static void find_nonzero(long rows, long depth, const float *a, long a_row, long a_step,
                         uint64_t *restrict nonzero) {
    if (a_step == 1 && depth == BLOCK) {
        for (long row = 0; row < rows; row++, a += a_row)
            nonzero[row] = half_row(a) | (uint64_t)half_row(a + 32) << 32;
    } else if (a_step == 1) {
        for (long row = 0; row < rows; row++, a += a_row) {
            uint64_t bits = 0;
            for (long k = 0; k < depth; k++) bits |= (uint64_t)(a[k] != 0) << k;
            nonzero[row] = bits;
        }
    } else {
        uint32_t halves[2][CHUNK] = {0};
        for (long k = 0; k < depth; k++, a += a_step)
            for (long row = 0; row < rows; row++)
                halves[k / 32][row] |= (uint32_t)(a[row] != 0) << k % 32;
        for (long row = 0; row < rows; row++)
            nonzero[row] = halves[0][row] | (uint64_t)halves[1][row] << 32;
    }
}

/* C = bias + A·B, with the bias times a row's entry in any `scales`. C is 0 where any `gate` is
   not positive. That has C's strides, and is C itself for a ReLU.
   A is [rows, depth], and one of its strides is 1. B, C and the bias are padded to whole groups. */
void sparse_product(long rows, long depth, long width, const float *a, long a_row, long a_step,
                    const float *b, long b_row, float *c, long c_row, const float *bias,
                    const float *scales, long scale_row, const float *gate) {
    const long vectors = (width + LANES - 1) / LANES, panels = (vectors + PANEL - 1) / PANEL;
    uint64_t nonzero[CHUNK];
    for (long row = 0; row < rows; row += CHUNK)
        for (long k = 0; k < depth; k += BLOCK) {
            const long count = MIN(CHUNK, rows - row);
            const float *part = a + row * a_row + k * a_step;
            find_nonzero(count, MIN(BLOCK, depth - k), part, a_row, a_step, nonzero);
            for (long panel = 0; panel < panels; panel++) {
                const long first = vectors * panel / panels, column = first * LANES;
                const long at = row * c_row + column;
                add_any_panel(vectors * (panel + 1) / panels - first, (Block){
                    count, a_row, a_step, b_row, c_row, scale_row, nonzero,
                    .a = part, .b = b + k * b_row + column, .c = c + at,
                    .bias = k ? NULL : bias + column,
                    .scales = k || !scales ? NULL : scales + row * scale_row,
                    .gate = gate && k + BLOCK >= depth ? gate + at : NULL,
                });
            }
        }
}

/* Below a single output with slopes s, the slopes are s·commonᵀ + rest. Most units there are on in
   nearly every row or in none, so the rest is far sparser than the whole. */
void split_slopes(long rows, long width, const float *units, long unit_row, const float *s,
                  long s_row, const float *weights, float *common, float *rest) {
    const long polled = MIN(rows, 32);
    for (long n = 0; n < width; n += LANES) {
        vector votes = {0};
        for (long row = 0; row < polled; row++)
            votes += gated((vector){0} + 2, AT(units + row * unit_row + n)) - 1;
        AT(common + n) = gated(AT(weights + n), votes);
    }
    for (long row = 0; row < rows; row++, units += unit_row, rest += unit_row) {
        const float slope = s[row * s_row];
        for (long n = 0; n < width; n += LANES)
            AT(rest + n) = slope * (gated(AT(weights + n), AT(units + n)) - AT(common + n));
    }
}

/* C = bias + A·Bᵀ, for a B of few rows. A and B are padded with zeros, and C is not padded. */
void dot_products(long rows, long depth, long width, const float *a, long a_row, const float *b,
                  long b_row, float *c, const float *bias) {
    for (long row = 0; row < rows; row++, a += a_row)
        for (long column = 0; column < width; column++) {
            vector sum = {0};
            for (long k = 0; k < depth; k += LANES) sum += AT(a + k) * AT(b + column * b_row + k);
            *c++ = bias[column] + total(sum);
        }
}

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

/* Transpose four rows of four, by interleaving twice. */
INLINE void transpose(const float *from, long from_row, float *to, long to_row) {
    quad rows[4], mixed[4];
    UNROLLED for (int i = 0; i < 4; i++) rows[i] = *(const quad *)(from + i * from_row);
    UNROLLED for (int round = 0; round < 2; round++) {
        UNROLLED for (int i = 0; i < 2; i++) {
            const quad a = rows[i], b = rows[i + 2];
            mixed[2 * i] = (quad){a[0], b[0], a[1], b[1]};
            mixed[2 * i + 1] = (quad){a[2], b[2], a[3], b[3]};
        }
        UNROLLED for (int i = 0; i < 4; i++) rows[i] = mixed[i];
    }
    UNROLLED for (int i = 0; i < 4; i++) *(quad *)(to + i * to_row) = rows[i];
}

void copy_matrix(long rows, long width, const float *restrict from, long from_row, long from_step,
                 float *restrict to, long to_row) {
    const long whole_rows = from_row == 1 && from_step != 1 ? rows / 4 * 4 : 0;
    const long whole = width / 4 * 4;
    for (long row = 0; row < whole_rows; row += 4)
        for (long at = 0; at < whole; at += 4)
            transpose(from + row + at * from_step, from_step, to + row * to_row + at, to_row);
    for (long row = 0; row < rows; row++, from += from_row, to += to_row)
        if (from_step == 1 && width > 4)
            memcpy(to, from, width * sizeof(float));
        else
            for (long at = row < whole_rows ? whole : 0; at < width; at++)
                to[at] = from[at * from_step];
}
