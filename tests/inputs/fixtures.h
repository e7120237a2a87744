/* Scratch files and assertions for the tests of the inputs. */
#ifndef MM_TESTS_INPUTS_FIXTURES_H
#define MM_TESTS_INPUTS_FIXTURES_H

#include "app/inputs/text.h"
#include "dispatch/model.h"

#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static char scratch[] = "/tmp/minimoe-test-XXXXXX";

static inline int make_scratch(void **state)
{
    (void)state;
    return mkdtemp(scratch) ? 0 : -1;
}

static inline int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *at)
{
    (void)facts, (void)kind, (void)at;
    return remove(path);
}

static inline int remove_scratch(void **state)
{
    (void)state;
    return nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static inline void assert_ok(enum mm_status status)
{
    if (status != MM_OK) {
        fail_msg("status %d: %s", status, mm_error_message());
        abort(); /* tells the analyser that fail_msg does not return */
    }
}

static inline void assert_near(double value, double due, double margin)
{
    if (!(fabs(value - due) <= margin))
        fail_msg("%g is not within %g of %g", value, margin, due);
}

static inline void assert_holds(const char *text, const char *words)
{
    if (!strstr(text, words))
        fail_msg("\"%s\" is not in \"%s\"", words, text);
}

static inline void assert_refused(enum mm_status status, const char *words)
{
    if (status != MM_BAD_INPUT)
        fail_msg("status %d where \"%s\" was due", status, words);
    assert_holds(mm_error_message(), words);
}

/* Valid until the next call. */
static inline const char *in_scratch(const char *name)
{
    static char path[PATH_MAX];
    assert_ok(mm_path_join(scratch, name, path));
    return path;
}

static inline const char *save_bytes(const char *name, const void *bytes, size_t size)
{
    const char *path = in_scratch(name);
    FILE *file = fopen(path, "wb");
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}

static inline const char *save_text(const char *name, const char *text)
{
    return save_bytes(name, text, strlen(text));
}

static inline struct mm_model small_model(int experts, int top_k)
{
    return (struct mm_model){.hidden = 32,
                             .intermediate = 16,
                             .experts = experts,
                             .top_k = top_k,
                             .groups = 1,
                             .top_groups = 1,
                             .routed_scale = 1};
}

#define TEST(name) static void name(__attribute__((unused)) void **state)

#endif
