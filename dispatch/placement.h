/* Which ranks hold which experts. */
#ifndef MM_DISPATCH_PLACEMENT_H
#define MM_DISPATCH_PLACEMENT_H

#include "dispatch/model.h"

MM_BEGIN_C

/* One copy of an expert: its rank, and its place among that rank's experts. */
struct mm_home {
    uint16_t rank;
    uint16_t slot;
};

struct mm_placement {
    int ranks;
    int experts;
    int most_slots; /* of any rank */
    int32_t *rank_first_slot;
    int32_t *slot_expert;
    /* The copies of expert e are homes[first_home[e] .. first_home[e + 1]), in rank order. */
    int32_t *first_home;
    struct mm_home *homes;
};

/* Copies and checks the caller's tables. Without them, ranks get contiguous shares. */
enum mm_status mm_placement_create(int experts, int ranks, const int32_t *rank_first_slot,
                                   const int32_t *slot_expert, struct mm_placement *placement);
void mm_placement_destroy(struct mm_placement *placement);

int mm_placement_slots(const struct mm_placement *placement, int rank);

/* Equal for equal placements. */
uint64_t mm_placement_hash(const struct mm_placement *placement);

MM_END_C

#endif
