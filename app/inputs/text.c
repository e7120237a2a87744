#include "app/inputs/text.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static enum mm_status read_stream(FILE *file, const char *path, char **text)
{
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0 && facts.st_size > MM_MAX_TEXT_BYTES)
        return mm_fail(MM_BAD_INPUT, "%s has %lld bytes, and a text file may have %d", path,
                       (long long)facts.st_size, MM_MAX_TEXT_BYTES);
    size_t capacity = 0;
    const ssize_t size = getdelim(text, &capacity, '\0', file);
    if (size < 0 && !feof(file))
        return mm_fail(MM_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    if (size <= 0)
        return mm_fail(MM_BAD_INPUT, "%s is empty; save it again", path);
    if ((*text)[size - 1] == '\0')
        return mm_fail(MM_BAD_INPUT, "%s is binary or UTF-16; save it as UTF-8 text", path);
    if (strncmp(*text, "\xef\xbb\xbf", 3) == 0)
        memmove(*text, *text + 3, (size_t)size - 2);
    return MM_OK;
}

enum mm_status mm_text_read(const char *path, char **text)
{
    *text = NULL;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return mm_fail(MM_BAD_INPUT, "cannot open %s: %s", path, strerror(errno));
    const enum mm_status status = read_stream(file, path, text);
    fclose(file);
    if (status != MM_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}

const char *mm_next_line(const char *line)
{
    while (*line && *line != '\r' && *line != '\n')
        line++;
    line += *line == '\r';
    return line + (*line == '\n');
}

/* Python writes these words for floats that JSON lacks. As text, they pass where nothing reads
 * them. */
static void quote_non_finite(char *text)
{
    static const char *const words[] = {"-Infinity", "Infinity", "NaN"};
    bool quoted = false;
    for (; *text; text++) {
        for (size_t index = 0; !quoted && index < MM_LENGTH(words); index++)
            if (strncmp(text, words[index], strlen(words[index])) == 0)
                text[0] = text[strlen(words[index]) - 1] = '"';
        quoted ^= *text == '"';
        text += quoted && *text == '\\' && text[1];
    }
}

enum mm_status mm_json_read(const char *path, json_t **root)
{
    char *text;
    MM_TRY(mm_text_read(path, &text));
    quote_non_finite(text);
    json_error_t error;
    *root = json_loads(text, JSON_DECODE_INT_AS_REAL, &error);
    free(text);
    if (!*root)
        return mm_fail(MM_BAD_INPUT, "%s, line %d: %s; correct the JSON", path, error.line,
                       error.text);
    return MM_OK;
}

json_t *mm_json_member(json_t *object, const char *key)
{
    json_t *found = json_object_get(object, key);
    for (void *at = json_object_iter(object); at && !found; at = json_object_iter_next(object, at))
        if (strcasecmp(json_object_iter_key(at), key) == 0)
            found = json_object_iter_value(at);
    return json_is_null(found) ? NULL : found;
}

bool mm_whole_number(double number, int least, int most, int *whole)
{
    if (!(number >= least && number <= most) || number != floor(number))
        return false;
    *whole = (int)number;
    return true;
}

enum mm_status mm_path_join(const char *folder, const char *name, char *path)
{
    const int length = snprintf(path, PATH_MAX, "%s/%s", folder, name);
    if (length >= PATH_MAX)
        return mm_fail(MM_BAD_INPUT, "a path in %.200s has %d bytes, and the limit is %d", folder,
                       length, PATH_MAX - 1);
    return MM_OK;
}
