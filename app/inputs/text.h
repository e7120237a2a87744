/* Text files, read whole. */
#ifndef MM_APP_INPUTS_TEXT_H
#define MM_APP_INPUTS_TEXT_H

#include "base/error.h"

#include <jansson.h>

enum { MM_MAX_TEXT_BYTES = 1 << 30 };

/* UTF-8 without its byte-order mark, ended by its only NUL. The caller frees it. */
enum mm_status mm_text_read(const char *path, char **text);

/* Where the next line starts, whether lines end in LF, CRLF or CR. */
const char *mm_next_line(const char *line);

/* All numbers come as reals, and Python's NaN and Infinity as some text. */
enum mm_status mm_json_read(const char *path, json_t **root);

/* A member in any letter case; NULL if it is absent or null. */
json_t *mm_json_member(json_t *object, const char *key);

/* False unless `number` is whole and within the bounds. */
bool mm_whole_number(double number, int least, int most, int *whole);

/* Writes folder/name to PATH_MAX bytes. */
enum mm_status mm_path_join(const char *folder, const char *name, char *path);

static inline enum mm_status mm_no_memory_for(const char *what)
{
    return mm_fail(MM_UNAVAILABLE, "there is not enough host memory for %s", what);
}

#endif
