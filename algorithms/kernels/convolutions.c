/* Convolutions as one product whose operands are read through tables, so nothing is unfolded. */
#include "vectors.h"

/* A tile of ROWS by GROUP sums fills the registers. */
#define ROWS (LANES == 16 ? 8 : 6)
#define VECTORS (GROUP / LANES)
#define DEPTH 192

/* C[c_rows[i] + c_groups[g] + n] += Σ_k A[a_rows[i] + a_steps[k]]·B[k, GROUP·g + n]
   With a bias, the sums start from that, and what C held is dropped. */
void indexed_product(long rows, long depth, long groups, const float *a, const int32_t *a_rows,
                     const int32_t *a_steps, const float *b, float *c, const int32_t *c_rows,
                     const int32_t *c_groups, const float *bias) {
    const long parts = (depth + DEPTH - 1) / DEPTH;
    for (long part = 0; part < parts; part++, bias = NULL) {
        const long first = depth * part / parts, end = depth * (part + 1) / parts;
        for (long row = 0; row < rows; row += ROWS) {
            const float *lines[ROWS];
            UNROLLED for (int i = 0; i < ROWS; i++) lines[i] = a + a_rows[MIN(row + i, rows - 1)];
            for (long group = 0; group < groups; group++) {
                vector sums[ROWS][VECTORS] = {0};
                const float *across = b + (first * groups + group) * GROUP;
                for (long k = first; k < end; k++, across += groups * GROUP) {
                    const long step = a_steps[k];
                    UNROLLED for (int i = 0; i < ROWS; i++)
                        UNROLLED for (int v = 0; v < VECTORS; v++)
                            sums[i][v] += lines[i][step] * AT(across + v * LANES);
                }
                UNROLLED for (int i = 0; i < ROWS; i++) {
                    if (row + i >= rows) break;
                    float *out = c + c_rows[row + i] + c_groups[group];
                    const float *start = bias ? bias + group * GROUP : out;
                    UNROLLED for (int v = 0; v < VECTORS; v++)
                        AT(out + v * LANES) = AT(start + v * LANES) + sums[i][v];
                }
            }
        }
    }
}

void fill_rows(long rows, long width, const float *row, float *out) {
    for (long at = 0; at < rows * width; at += width)
        for (long n = 0; n < width; n += LANES) AT(out + at + n) = AT(row + n);
}

void column_sums(long rows, long width, const float *a, float *sums) {
    memset(sums, 0, width * sizeof(float));
    long row = 0;
    for (; row + 4 <= rows; row += 4, a += 4 * width)
        for (long n = 0; n < width; n += LANES)
            AT(sums + n) += (AT(a + n) + AT(a + width + n))
                            + (AT(a + 2 * width + n) + AT(a + 3 * width + n));
    for (; row < rows; row++, a += width)
        for (long n = 0; n < width; n += LANES) AT(sums + n) += AT(a + n);
}

/* Set `values` to 0 where `gate` is not positive. */
void rectify(long count, const float *gate, float *values) {
    for (long n = 0; n < count; n += LANES) AT(values + n) = gated(AT(values + n), AT(gate + n));
}

/* out[i] = from[index[i]], or 0 where that is negative. */
void take(long count, const float *from, const int32_t *index, float *out) {
    for (long i = 0; i < count; i++) out[i] = index[i] < 0 ? 0 : from[index[i]];
}

/* The gradient of `take`, for an `out` of `size` numbers. */
void give(long count, const float *from, const int32_t *index, float *out, long size) {
    memset(out, 0, size * sizeof(float));
    for (long i = 0; i < count; i++)
        if (index[i] >= 0) out[index[i]] += from[i];
}

/* Write bytes / 255 + shift into maps. A run is a start in a frame, one in a map, and a length. */
void read_frames(long count, const uint8_t *restrict frames, long frame_size, float *restrict maps,
                 long map_size, const int32_t *runs, long run_count, double shift) {
    const float added = shift, scale = 1.0f / 255;
    for (long frame = 0; frame < count; frame++, frames += frame_size, maps += map_size)
        for (const int32_t *run = runs; run < runs + 3 * run_count; run += 3) {
            const uint8_t *from = frames + run[0];
            float *to = maps + run[1];
            long n = 0;
            for (; n + 8 <= run[2]; n += 8)
                for (long i = 0; i < 8; i++) to[n + i] = from[n + i] * scale + added;
            for (; n < run[2]; n++) to[n] = from[n] * scale + added;
        }
}

/* Write each image's squared error where `shown` is 1, and replace the image by `scale` times its
   errors. Every `repeats` images in a row have one target. */
void compare_images(long count, long size, long repeats, float *images, const float *targets,
                    const float *shown, float *errors, double scale) {
    for (long image = 0; image < count; image++, images += size) {
        const float *target = targets + image / repeats * size;
        vector sums[VECTORS] = {0};
        for (long group = 0; group < size; group += GROUP)
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                const long n = group + v * LANES;
                const vector gap = (AT(images + n) - AT(target + n)) * AT(shown + n);
                sums[v] += gap * gap;
                AT(images + n) = gap * (float)scale;
            }
        UNROLLED for (int v = 1; v < VECTORS; v++) sums[0] += sums[v];
        errors[image] = total(sums[0]);
    }
}
