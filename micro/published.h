/* The paper's figures, for the rows that match its cases. */
#ifndef MM_MICRO_PUBLISHED_H
#define MM_MICRO_PUBLISHED_H

#include <jansson.h>

#define MM_PUBLISHED_CAVEAT                                                                      \
    "Columns named pub_ are not measured here but published, in arXiv:2610.01380. CX7 is a 200 " \
    "Gb/s ConnectX-7."

/* For a row or a finding: its figures, "hardware" and "source"; or NULL. */
json_t *mm_published_for(const json_t *row);

#endif
