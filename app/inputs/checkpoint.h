/* The tensors of a folder, in one file or in shards. A shard is opened when first needed. */
#ifndef MM_APP_INPUTS_CHECKPOINT_H
#define MM_APP_INPUTS_CHECKPOINT_H

#include "app/inputs/safetensors.h"

enum { MM_TENSOR_NAME_BYTES = 192 }; /* of the names that are asked for */

struct mm_checkpoint;

enum mm_status mm_checkpoint_open(const char *folder, struct mm_checkpoint **checkpoint);
void mm_checkpoint_close(struct mm_checkpoint *checkpoint);

/* Any threads may call these at once. */
bool mm_checkpoint_has(const struct mm_checkpoint *checkpoint, const char *name);
enum mm_status mm_checkpoint_tensor(struct mm_checkpoint *checkpoint, const char *name,
                                    const struct mm_tensor **tensor);

#endif
