#include "app/inputs/tokens.h"
#include "app/inputs/weight_source.h"
#include "tests/inputs/fixtures.h"

enum { ROWS = 600, HIDDEN = 1024, VALUES = ROWS * HIDDEN };

static mm_bf16 first[VALUES], second[VALUES], third[VALUES];

static double mean_product(const mm_bf16 *left, const mm_bf16 *right, size_t count)
{
    double sum = 0;
    for (size_t index = 0; index < count; index++)
        sum += mm_bf16_to_float(left[index]) * mm_bf16_to_float(right[index]);
    return sum / (double)count;
}

TEST(tokens_depend_on_their_global_index_alone)
{
    mm_tokens_generate(5, 2, 0, ROWS, HIDDEN, first);
    mm_tokens_generate(5, 2, 300, 7, HIDDEN, second);
    assert_memory_equal(&first[300L * HIDDEN], second, sizeof *second * 7 * HIDDEN);
}

TEST(tokens_are_bell_shaped_and_unrelated)
{
    mm_tokens_generate(5, 0, 0, ROWS, HIDDEN, first);
    mm_tokens_generate(5, 1, 0, ROWS, HIDDEN, second);
    mm_tokens_generate(6, 0, 0, ROWS, HIDDEN, third);
    assert_near(mean_product(first, first, VALUES), 1, 0.01);
    const mm_bf16 *const others[] = {second, third, &first[1], &first[HIDDEN]};
    for (size_t index = 0; index < MM_LENGTH(others); index++)
        assert_near(mean_product(first, others[index], VALUES - HIDDEN), 0, 0.01);
    double near = 0;
    for (size_t index = 0; index < VALUES; index++)
        near += fabsf(mm_bf16_to_float(first[index])) < 1;
    assert_near(near / VALUES, 0.68, 0.02);
}

TEST(weights_keep_values_of_order_one_and_differ)
{
    enum { WIDTH = 256, SIZE = WIDTH * HIDDEN };
    struct mm_model_source source = {.model = small_model(8, 2)};
    source.model.hidden = HIDDEN;
    source.model.intermediate = WIDTH;
    struct mm_weight_source *weights;
    assert_ok(mm_weight_source_open(&source, 1, &weights));
    assert_ok(mm_weight_source_expert(weights, 0, first, second, third));
    assert_ok(mm_weight_source_expert(weights, 1, &first[SIZE], &second[SIZE], &third[SIZE]));
    mm_weight_source_close(weights);
    assert_near(mean_product(first, first, SIZE) * HIDDEN, 1, 0.02);
    assert_near(mean_product(third, third, SIZE) * WIDTH, 1, 0.02);
    assert_near(mean_product(first, second, SIZE) * HIDDEN, 0, 0.02);
    assert_near(mean_product(first, &first[SIZE], SIZE) * HIDDEN, 0, 0.02);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_depend_on_their_global_index_alone),
        cmocka_unit_test(tokens_are_bell_shaped_and_unrelated),
        cmocka_unit_test(weights_keep_values_of_order_one_and_differ),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
