/*
 * libminimoe's dispatch and combine around experts of our own, on ranks that are CPU threads.
 * Usage: own_experts [TRANSPORT [SETTING=VALUE...]]
 */
#include <minimoe.h>

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { RANKS = 2, EXPERTS = 8, SLOTS = EXPERTS / RANKS, TOP_K = 2, TOKENS = 24, HIDDEN = 64 };

static minimoe_config config = {
    .size = sizeof config,
    .hidden = HIDDEN,
    .intermediate = HIDDEN, /* of the library's experts, which do not run here */
    .experts = EXPERTS,
    .top_k = TOP_K,
    .max_tokens = TOKENS,
    .device = MINIMOE_DEVICE_CPU,
    .kernel = MINIMOE_KERNEL_SPLIT,
    .timeout_s = 4,
    .transport = "gda",
};

static pthread_barrier_t barrier;

/* Between processes, this is one call of MPI_Allgather. */
static int all_gather(void *rank, const void *mine, void *all, size_t bytes)
{
    static const void *offered[RANKS];
    offered[*(int *)rank] = mine;
    pthread_barrier_wait(&barrier);
    for (size_t peer = 0; peer < RANKS; peer++)
        memcpy((char *)all + peer * bytes, offered[peer], bytes);
    pthread_barrier_wait(&barrier);
    return 0;
}

/* Every value here is small enough to be exact in bfloat16, the upper half of a float. */
typedef union {
    float value;
    uint32_t bits;
} word;

static uint16_t narrow(float value)
{
    return (word){.value = value}.bits >> 16;
}

static float widen(uint16_t half)
{
    return (word){.bits = (uint32_t)half << 16}.value;
}

static float expert(int index, float value)
{
    return value * (index + 1) - index;
}

static minimoe_status run_layer(minimoe_layer *layer, int rank, int *wrong)
{
    uint16_t *input = minimoe_input(layer);
    int32_t *chosen = minimoe_topk_experts(layer);
    float *weights = minimoe_topk_weights(layer), expected[TOKENS * HIDDEN] = {0};
    for (int at = 0; at < TOKENS * HIDDEN; at++)
        input[at] = narrow((at + rank) % 7);
    for (int choice = 0; choice < TOKENS * TOP_K; choice++) {
        chosen[choice] = (3 * choice + rank) % EXPERTS;
        weights[choice] = choice % TOP_K ? 0.25F : 0.5F;
        const int first = choice / TOP_K * HIDDEN;
        for (int at = first; at < first + HIDDEN; at++)
            expected[at] += weights[choice] * expert(chosen[choice], widen(input[at]));
    }

    /* On a GPU, a stream takes the place of NULL, and the experts are a kernel in that stream. */
    void *rows;
    const uint32_t *first_row;
    minimoe_status status = minimoe_dispatch(layer, TOKENS, NULL, &rows, &first_row);
    if (status != MINIMOE_OK)
        return status;
    uint16_t *values = rows;
    for (int slot = 0; slot < SLOTS; slot++)
        for (uint32_t at = first_row[slot] * HIDDEN; at < first_row[slot + 1] * HIDDEN; at++)
            values[at] = narrow(expert(rank * SLOTS + slot, widen(values[at])));
    status = minimoe_combine(layer, NULL);
    if (status == MINIMOE_OK)
        status = minimoe_wait(layer, NULL);

    const uint16_t *output = minimoe_output(layer);
    for (int at = 0; status == MINIMOE_OK && at < TOKENS * HIDDEN; at++)
        *wrong += widen(output[at]) != expected[at];
    return status;
}

struct rank {
    pthread_t thread;
    int index, wrong;
    minimoe_status status;
};

static void *be_rank(void *argument)
{
    struct rank *rank = argument;
    const minimoe_group group = {.size = sizeof group,
                                 .rank = rank->index,
                                 .ranks = RANKS,
                                 .context = &rank->index,
                                 .all_gather = all_gather};
    minimoe_layer *layer = NULL;
    rank->status = minimoe_create(&config, &group, &layer);
    if (rank->status == MINIMOE_OK)
        rank->status = run_layer(layer, rank->index, &rank->wrong);
    if (rank->status != MINIMOE_OK)
        printf("rank %d failed: %s\n", rank->index, minimoe_last_error());
    else
        printf("rank %d: %d of %d values are wrong\n", rank->index, rank->wrong, TOKENS * HIDDEN);
    minimoe_destroy(layer);
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        config.transport = argv[1];
        config.transport_settings = (const char *const *)&argv[2];
    }
    struct rank ranks[RANKS] = {{0}};
    pthread_barrier_init(&barrier, NULL, RANKS);
    for (int index = 0; index < RANKS; index++) {
        ranks[index].index = index;
        if (pthread_create(&ranks[index].thread, NULL, be_rank, &ranks[index]) != 0)
            return MINIMOE_UNAVAILABLE;
    }
    minimoe_status status = MINIMOE_OK;
    for (int index = 0; index < RANKS; index++) {
        pthread_join(ranks[index].thread, NULL);
        if (status == MINIMOE_OK)
            status = ranks[index].wrong ? MINIMOE_WRONG_RESULT : ranks[index].status;
    }
    return (int)status;
}
