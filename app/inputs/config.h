/* A Hugging Face config.json. */
#ifndef MM_APP_INPUTS_CONFIG_H
#define MM_APP_INPUTS_CONFIG_H

#include "app/inputs/model_source.h"

#include <jansson.h>

enum { MM_MAX_LAYERS = 4096 };

/*
 * Fills the model, layer and notes of `source`. If that has a checkpoint, refuses one that we could
 * not compute rightly. `path` is for messages.
 */
enum mm_status mm_config_parse(json_t *root, const char *path, int layer,
                               struct mm_model_source *source);

#endif
