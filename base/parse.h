/* Values that a user typed. The whole text must be the value. */
#ifndef MM_BASE_PARSE_H
#define MM_BASE_PARSE_H

#include "base/error.h"

MM_BEGIN_C

/* Decimal digits alone, that fit. */
bool mm_parse_whole(const char *text, uint64_t *value);
bool mm_parse_real(const char *text, double *value);

/* The place of `text` among `choices`, such as "auto|cuda|cpu". A refusal names `what`. */
enum mm_status mm_parse_choice(const char *what, const char *choices, const char *text, int *index);

MM_END_C

#endif
