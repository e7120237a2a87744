/* A trial's payloads: the host writes them before it, and checks what arrived after it. */
#ifndef MM_MICRO_PAYLOAD_H
#define MM_MICRO_PAYLOAD_H

#include "micro/lab.h"
#include "micro/workers.h"

uint64_t mm_payload_window_bytes(const struct mm_trial *trial);

/* Fills the sources, and clears all that is to arrive. */
enum mm_status mm_payload_prepare(const struct mm_lab *lab, const struct mm_trial *trial);

/*
 * Collective. Every producer of this rank made at least `visits`. MM_WRONG_RESULT if a word that
 * was sent to this rank is not there.
 */
enum mm_status mm_payload_check(const struct mm_lab *lab, const struct mm_trial *trial,
                                uint32_t visits);

#endif
