/* Each token's experts, for jobs too large to run a router on. */
#ifndef MM_APP_PROJECT_CHOICES_H
#define MM_APP_PROJECT_CHOICES_H

#include "app/run/plan.h"

struct mm_choices {
    const struct mm_run_plan *plan;
    int32_t *samples; /* for "model": what the router's rule made of random scores */
    int32_t *experts; /* of the rank that was drawn last */
    float *weights;
};

/* Close it even on failure. */
enum mm_status mm_choices_open(const struct mm_run_plan *plan, struct mm_choices *choices);
void mm_choices_close(struct mm_choices *choices);

/* Routing that is given comes out exactly as a run draws it. */
void mm_choices_draw(struct mm_choices *choices, uint64_t first_token, int tokens);

#endif
