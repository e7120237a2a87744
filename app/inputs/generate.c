#include "app/inputs/generate.h"

#include "base/parallel.h"

/* Of the sum of four random bytes. */
#define SUM_MEAN 510
#define SUM_DEVIATION 147.8F

enum { VALUES_A_PIECE = 1 << 18 };

struct matrix {
    uint64_t key;
    uint64_t first;
    uint32_t columns;
    float scale;
    mm_bf16 *values;
};

/* Only 32-bit steps, which every vector unit has. */
MM_WIDE_VECTORS static void fill_row(uint64_t key, uint32_t columns, float scale, mm_bf16 *row)
{
    for (uint32_t column = 0; column < columns; column++) {
        uint32_t bits = column * 0x9e3779b9U + (uint32_t)key;
        bits = (bits ^ bits >> 16 ^ (uint32_t)(key >> 32)) * 0x85ebca6bU;
        bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
        bits ^= bits >> 16;
        const uint32_t pairs = (bits & 0x00ff00ffU) + (bits >> 8 & 0x00ff00ffU);
        const int32_t sum = (int32_t)((pairs & 0xffffU) + (pairs >> 16)) - SUM_MEAN;
        row[column] = (mm_bf16)((mm_float_bits((float)sum * scale) + 0x8000U) >> 16);
    }
}

static void fill_rows(void *context, size_t begin, size_t end)
{
    const struct matrix *matrix = context;
    for (size_t row = begin; row < end; row++)
        fill_row(mm_hash(matrix->key, matrix->first + row), matrix->columns, matrix->scale,
                 &matrix->values[row * matrix->columns]);
}

void mm_generate_rows(uint64_t key, uint64_t first, uint64_t rows, int columns, float deviation,
                      mm_bf16 *values)
{
    struct matrix matrix = {key, first, (uint32_t)columns, deviation / SUM_DEVIATION, values};
    mm_parallel_for(rows, MM_CEIL_DIV(VALUES_A_PIECE, matrix.columns), fill_rows, &matrix);
}
