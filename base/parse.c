#include "base/parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool mm_parse_whole(const char *text, uint64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && *end == '\0' && errno == 0;
}

bool mm_parse_real(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && *end == '\0';
}

enum mm_status mm_parse_choice(const char *what, const char *choices, const char *text, int *index)
{
    *index = 0;
    for (const char *choice = choices; *choice; ++*index) {
        const size_t length = strcspn(choice, "|");
        if (length == strlen(text) && strncmp(choice, text, length) == 0)
            return MM_OK;
        choice += length + (choice[length] == '|');
    }
    return mm_fail(MM_BAD_INPUT, "%s is '%s'; give one of %s", what, text, choices);
}
