/* What the libFuzzer targets share. */
#ifndef MM_TESTS_FUZZ_FUZZ_H
#define MM_TESTS_FUZZ_FUZZ_H

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds)
{
    if (!holds)
        abort();
}

/* The path of a file in memory that holds the bytes, until the next call. */
static inline const char *as_file(const void *data, size_t size)
{
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) {
        descriptor = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    require(ftruncate(descriptor, 0) == 0 && pwrite(descriptor, data, size, 0) == (ssize_t)size);
    return path;
}

/* A reader either succeeds or blames the input, in words. */
static inline bool accepted(enum mm_status status)
{
    require(status == MM_OK || (status == MM_BAD_INPUT && mm_error_message()[0]));
    mm_set_error_message("%s", "");
    return status == MM_OK;
}

#endif
