/* What a model's code decides and its config.json does not say. */
#ifndef MM_APP_INPUTS_FAMILIES_H
#define MM_APP_INPUTS_FAMILIES_H

#include "dispatch/model.h"

struct mm_family {
    const char *model_types[8];
    enum mm_scoring scoring;
    bool normalize;
    bool reads_normalize; /* norm_topk_prob, where present, overrides `normalize` */
    bool shared_gate;
    int shared_experts;     /* where the config has no key for them */
    const char *difference; /* how its maths differs from ours, if it does */
};

/* NULL for an unknown model_type. A suffix "_text" is ignored. */
const struct mm_family *mm_family_find(const char *model_type);

#endif
