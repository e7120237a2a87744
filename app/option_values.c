#include "app/option_values.h"

#include "base/parse.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static enum mm_status read_count(const struct mm_option *option, const char *text, int length,
                                 int *count)
{
    char *end;
    double value = (double)strtoull(text, &end, 10);
    const int suffix = toupper((unsigned char)*end);
    if (suffix == 'K' || suffix == 'M') {
        value *= suffix == 'K' ? 1 << 10 : 1 << 20;
        end++;
    }
    if (!isdigit((unsigned char)*text) || end != text + length || value < option->least ||
        value > option->most)
        return mm_fail(MM_BAD_INPUT, "--%s has '%.*s'; give a whole number from %.0f to %.0f",
                       option->name, length, text, option->least, option->most);
    *count = (int)value;
    return MM_OK;
}

static enum mm_status read_seed(const struct mm_option *option, const char *text, uint64_t *seed)
{
    if (!mm_parse_whole(text, seed))
        return mm_fail(MM_BAD_INPUT, "--%s is '%s'; give a whole number from 0 to 2^64 - 1",
                       option->name, text);
    return MM_OK;
}

static enum mm_status read_real(const struct mm_option *option, const char *text, double *value)
{
    if (!mm_parse_real(text, value) || !(*value >= option->least && *value <= option->most))
        return mm_fail(MM_BAD_INPUT, "--%s is '%s'; give a number from %g to %g", option->name,
                       text, option->least, option->most);
    return MM_OK;
}

static enum mm_status read_name(const struct mm_option *option, const char *text, int length,
                                struct mm_names *names, int index)
{
    if (length == 0 || length >= (int)sizeof *names->values)
        return mm_fail(MM_BAD_INPUT, "--%s has '%.*s', which is no name; see --help", option->name,
                       length, text);
    snprintf(names->values[index], sizeof *names->values, "%.*s", length, text);
    return MM_OK;
}

static enum mm_status read_list(const struct mm_option *option, const char *text, void *field)
{
    struct mm_counts *counts = field;
    struct mm_names *names = field;
    const bool of_names = option->kind == MM_OPTION_NAMES;
    const int most = of_names ? MM_MAX_NAMES : (int)MM_LENGTH(counts->values);
    int entries = 1;
    for (const char *letter = text; *letter; letter++)
        entries += *letter == ',';
    if (entries > most)
        return mm_fail(MM_BAD_INPUT, "--%s has %d entries; give at most %d", option->name, entries,
                       most);
    for (int index = 0; index < entries; index++) {
        text += strspn(text, " ");
        const int length = (int)strcspn(text, ",");
        MM_TRY(of_names ? read_name(option, text, length, names, index)
                        : read_count(option, text, length, &counts->values[index]));
        text += length + 1;
    }
    *(of_names ? &names->count : &counts->count) = entries;
    return MM_OK;
}

enum mm_status mm_option_store(const struct mm_option *option, const char *given, void *fields)
{
    void *field = (char *)fields + option->offset;
    const char *text = given ? given : option->default_value;
    if (!text && option->kind == MM_OPTION_COUNT)
        *(int *)field = MM_NOT_GIVEN;
    if (!text)
        return MM_OK;

    switch (option->kind) {
    case MM_OPTION_FLAG:
        *(bool *)field = true;
        break;
    case MM_OPTION_TEXT:
        *(const char **)field = text;
        break;
    case MM_OPTION_COUNT:
        return read_count(option, text, (int)strlen(text), field);
    case MM_OPTION_SEED:
        return read_seed(option, text, field);
    case MM_OPTION_REAL:
        return read_real(option, text, field);
    case MM_OPTION_CHOICE:
        return mm_parse_choice(option->name, option->value_name, text, field);
    case MM_OPTION_COUNTS:
    case MM_OPTION_NAMES:
        return read_list(option, text, field);
    case MM_OPTION_SETTING:
        if (given && asprintf(field, "%s=%s", option->name, given) < 0)
            return mm_fail(MM_UNAVAILABLE, "there is no memory for --%s", option->name);
        break;
    }
    return MM_OK;
}
