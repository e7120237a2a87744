/* cmocka, and an assertion on a status and its sentence. */
#ifndef MM_TESTS_TRANSPORT_EXPECT_H
#define MM_TESTS_TRANSPORT_EXPECT_H

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static inline void expect_status(enum mm_status got, enum mm_status wanted, const char *words)
{
    if (got != wanted || (words && !strstr(mm_error_message(), words)))
        fail_msg("wanted status %d (%s) and got %d (%s)", wanted, words ? words : "", got,
                 got == MM_OK ? "" : mm_error_message());
}

#endif
