#include "kernels/reference/quantise.h"

#include "base/parallel.h"

#include <math.h>

#define LARGEST 448.0F
#define LEAST_NORMAL 0x1p-6F
#define LEAST_PEAK 1e-30F
#define NEAR_TIE 0x1p-9F /* Hopper's tensor cores keep about 13 bits of an FP8 sum */
#define EXPONENT_BITS 0x7f800000U

enum { VALUES_A_PIECE = 1 << 18 };

struct matrix {
    mm_bf16 *values;
    size_t rows, columns;
    float *scales;
};

/* In integers where it compares, so that it vectorises. */
static inline float round_finite(float value)
{
    const uint32_t size = MM_MIN(mm_float_bits(fabsf(value)), mm_float_bits(LARGEST));
    const uint32_t binade = MM_MAX(size & EXPONENT_BITS, mm_float_bits(LEAST_NORMAL));
    /* Beside this, a float keeps the three fraction bits of that binade and no more. */
    const float ballast = mm_float_from_bits(binade) * 0x1p20F;
    return copysignf((mm_float_from_bits(size) + ballast) - ballast, value);
}

float mm_reference_e4m3(float value)
{
    return isnan(value) ? value : round_finite(value);
}

static float peak_of(float largest_size)
{
    return isfinite(largest_size) ? fmaxf(largest_size, LEAST_PEAK) : NAN;
}

static float group_peak(const float *values, size_t count)
{
    float largest = 0;
    for (size_t index = 0; index < count; index++)
        if (isnan(values[index]) || fabsf(values[index]) > largest)
            largest = fabsf(values[index]);
    return peak_of(largest);
}

void mm_reference_near_ties(const float *values, size_t columns, float *steps)
{
    for (size_t first = 0; first < columns; first += MM_REFERENCE_GROUP) {
        const size_t end = MM_MIN(first + MM_REFERENCE_GROUP, columns);
        const float stretch = LARGEST / group_peak(&values[first], end - first);
        for (size_t index = first; index < end; index++) {
            const float value = values[index] * stretch;
            steps[index] = (round_finite(value * (1 - NEAR_TIE)) +
                            round_finite(value * (1 + NEAR_TIE)) - 2 * round_finite(value)) /
                           stretch;
        }
    }
}

static void quantise_group(float *values, size_t count)
{
    const float peak = group_peak(values, count), stretch = LARGEST / peak,
                scale = peak * (1.0F / LARGEST);
    for (size_t index = 0; index < count; index++)
        values[index] = round_finite(values[index] * stretch) * scale;
}

void mm_reference_quantise_rows(float *values, size_t rows, size_t columns)
{
    for (size_t row = 0; row < rows; row++)
        for (size_t first = 0; first < columns; first += MM_REFERENCE_GROUP)
            quantise_group(&values[row * columns + first],
                           MM_MIN((size_t)MM_REFERENCE_GROUP, columns - first));
}

MM_WIDE_VECTORS static float quantise_block(mm_bf16 *block, size_t rows, size_t columns,
                                            size_t stride)
{
    mm_bf16 largest = 0; /* without their signs, the bits order as sizes do, with NaN last */
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            largest = MM_MAX(largest, (mm_bf16)(block[row * stride + column] & 0x7fffU));
    const float peak = peak_of(mm_bf16_to_float(largest)), stretch = LARGEST / peak;
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++) {
            mm_bf16 *value = &block[row * stride + column];
            *value = mm_float_bits(round_finite(mm_bf16_to_float(*value) * stretch)) >> 16;
        }
    return peak * (1.0F / LARGEST);
}

static void quantise_some_blocks(void *context, size_t begin, size_t end)
{
    const struct matrix *matrix = context;
    const size_t side = MM_REFERENCE_GROUP, across = MM_CEIL_DIV(matrix->columns, side);
    for (size_t block = begin; block < end; block++) {
        const size_t row = block / across * side, column = block % across * side;
        matrix->scales[block] = quantise_block(
            &matrix->values[row * matrix->columns + column], MM_MIN(side, matrix->rows - row),
            MM_MIN(side, matrix->columns - column), matrix->columns);
    }
}

void mm_reference_quantise_blocks(mm_bf16 *matrix, size_t rows, size_t columns, float *scales)
{
    const size_t side = MM_REFERENCE_GROUP;
    mm_parallel_for(MM_CEIL_DIV(rows, side) * MM_CEIL_DIV(columns, side),
                    VALUES_A_PIECE / (side * side), quantise_some_blocks,
                    &(struct matrix){matrix, rows, columns, scales});
}
