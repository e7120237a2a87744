/* What a routing file holds: each token's choices, or each expert's load. */
#ifndef MM_APP_INPUTS_ROUTING_FILE_H
#define MM_APP_INPUTS_ROUTING_FILE_H

#include "app/inputs/model_source.h"

enum { MM_ROUTING_FORMAT_VERSION = 1, MM_NO_LAYER = MM_FIRST_MOE_LAYER };

struct mm_routing_file {
    const char *path;
    int experts, top_k; /* the model's */
    int layer;          /* the one wanted; after reading, the one read, or MM_NO_LAYER */

    bool has_load;
    double *load; /* the caller's, zeroed, one for each expert */

    uint64_t tokens, capacity;
    int32_t *token_experts; /* the caller frees these two */
    float *token_weights;
    int widest; /* the most choices that a token had */
    bool has_weights;

    size_t line;
    int skipped_layer; /* the first of which a token was left out, or MM_NO_LAYER */
    bool skipped_several;
};

/* Fill the first three lines of `file`, and `load`. */
enum mm_status mm_routing_file_read(struct mm_routing_file *file);

/* The rest is for the readers of each form. */
struct mm_routed_token {
    double layer; /* MM_NO_LAYER if the file does not say */
    size_t choices;
    bool has_weights;
    double experts[MM_MAX_TOP_K];
    double weights[MM_MAX_TOP_K];
};

enum mm_status mm_routing_file_add(struct mm_routing_file *file,
                                   const struct mm_routed_token *token);

/* Fails with the path and the line before the message. */
#define mm_routing_file_fail(file, ...) \
    (mm_set_error_message(__VA_ARGS__), \
     mm_fail(MM_BAD_INPUT, "%s, line %zu: %s", (file)->path, (file)->line, mm_error_message()))

enum mm_status mm_routing_read_csv(const char *text, struct mm_routing_file *file);
enum mm_status mm_routing_read_json(const char *text, struct mm_routing_file *file);

#endif
