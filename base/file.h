/* Output files, replaced whole or not at all. The path "-" is standard output. */
#ifndef MM_BASE_FILE_H
#define MM_BASE_FILE_H

#include "base/error.h"

#include <stdio.h>

MM_BEGIN_C

bool mm_file_is_stdout(const char *path);
/* Standard output, a device or a pipe: what is written there cannot be replaced. */
bool mm_file_is_stream(const char *path);
/* Whether writing to one would clobber the other. Neither need exist. */
bool mm_file_is_same(const char *path, const char *other);

/* MM_BAD_INPUT unless mm_file_replace could write there. Changes nothing. */
enum mm_status mm_file_check_writable(const char *path);

/* Need not check its writes: the stream's error flag is checked afterwards. */
typedef enum mm_status (*mm_file_writer)(FILE *file, const void *content);

/* Follows a symbolic link, keeps the old file's mode, and writes in place to a device or a pipe. */
enum mm_status mm_file_replace(const char *path, mm_file_writer writer, const void *content);

MM_END_C

#endif
