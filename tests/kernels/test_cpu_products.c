/* The CPU's matrix products, on whichever kernels OpenBLAS picks for this processor. */
#include "base/hash.h"
#include "kernels/cpu/floats.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { CASES = 60, MOST_ROWS = 96, MOST_FEATURES = 300, MOST_DEPTH = 600 };

static float in[MOST_ROWS * MOST_DEPTH], matrix[MOST_FEATURES * MOST_DEPTH];
static float together[MOST_ROWS * MOST_FEATURES], alone[MOST_FEATURES];

static void fill(float *values, size_t count, uint64_t seed)
{
    for (size_t index = 0; index < count; index++)
        values[index] = (float)(mm_hash(seed, index) >> 40) * 0x1p-23F - 1;
}

static void a_row_gives_the_same_bits_alone_and_anywhere_in_a_tile(void **unused)
{
    (void)unused;
    fill(in, MM_LENGTH(in), 1);
    fill(matrix, MM_LENGTH(matrix), 2);
    for (uint64_t seed = 0; seed < CASES; seed++) {
        const size_t rows = 1 + mm_hash(seed, 0) % MOST_ROWS,
                     features = 1 + mm_hash(seed, 1) % MOST_FEATURES,
                     depth = 1 + mm_hash(seed, 2) % MOST_DEPTH;
        for (size_t index = 0; index < rows * features; index++)
            together[index] = NAN; /* as an earlier token may leave it */
        mm_project(together, in, matrix, rows, features, depth);
        for (size_t row = 0; row < rows; row++) {
            mm_project(alone, in + row * depth, matrix, 1, features, depth);
            assert_memory_equal(alone, together + row * features, features * sizeof *alone);
        }
    }
}

int main(void)
{
    openblas_set_num_threads(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_gives_the_same_bits_alone_and_anywhere_in_a_tile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
