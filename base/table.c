#include "base/table.h"

#include "base/file.h"

#include <csv.h>
#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS JSON_REAL_PRECISION(9)

static const json_t *look_up(const json_t *object, const char *key)
{
    const char *dot = strchr(key, '.');
    if (!dot)
        return json_object_get(object, key);
    char outer[64];
    snprintf(outer, sizeof outer, "%.*s", (int)(dot - key), key);
    return look_up(json_object_get(object, outer), dot + 1);
}

void mm_table_print_header(FILE *file, const struct mm_column *columns)
{
    fputc('#', file);
    for (const struct mm_column *column = columns; column->key; column++)
        fprintf(file, " %*s", column->width, column->name);
    fputs("\n#", file);
    int gap = 0;
    for (const struct mm_column *column = columns; column->key; column++) {
        gap += column->width + 1;
        if (column->unit) {
            fprintf(file, "%*s(%s)", MM_MAX(gap - (int)strlen(column->unit) - 2, 1), "",
                    column->unit);
            gap = 0;
        }
    }
    fputc('\n', file);
}

static void format_cell(char *text, size_t size, const struct mm_column *column,
                        const json_t *value)
{
    if (json_is_number(value) && column->format)
        snprintf(text, size, column->format,
                 json_number_value(value) / (column->per_unit > 0 ? column->per_unit : 1));
    else if (json_is_number(value))
        snprintf(text, size, "%.15g", json_number_value(value));
    else if (json_is_boolean(value))
        snprintf(text, size, "%s", json_is_true(value) ? "Pass" : "FAIL");
    else
        snprintf(text, size, "%s", json_is_string(value) ? json_string_value(value) : "N/A");
}

void mm_table_print_row(FILE *file, const struct mm_column *columns, const json_t *row)
{
    fputc(' ', file);
    for (const struct mm_column *column = columns; column->key; column++) {
        char text[64];
        format_cell(text, sizeof text, column, look_up(row, column->key));
        fprintf(file, " %*s", column->width, text);
    }
    fputc('\n', file);
    fflush(file);
}

void mm_table_print_comment(FILE *file, const char *format, ...)
{
    char line[2 * MM_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *letter = line; *letter; letter++)
        if (iscntrl((unsigned char)*letter))
            *letter = '?';
    fprintf(file, "# %s\n", line);
    fflush(file);
}

json_t *mm_json_text(const char *text)
{
    json_t *string = json_string(text);
    char *plain = string ? NULL : strdup(text);
    if (!plain)
        return string;
    for (char *letter = plain; *letter; letter++)
        if (!isascii((unsigned char)*letter))
            *letter = '?';
    string = json_string(plain);
    free(plain);
    return string;
}

static enum mm_status write_json(FILE *file, const void *document)
{
    json_dumpf(document, file, JSON_INDENT(2) | DIGITS);
    fputc('\n', file);
    return MM_OK;
}

enum mm_status mm_save_json(const char *path, const json_t *document)
{
    return mm_file_replace(path, write_json, document);
}

static json_t *as_text(json_t *value)
{
    if (json_is_string(value))
        return json_incref(value);
    if (!json_is_array(value)) {
        char text[64] = {0};
        if (!json_is_null(value))
            json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | DIGITS);
        return json_string(text);
    }
    json_t *joined = json_string("");
    for (size_t i = 0; i < json_array_size(value); i++) {
        json_t *item = as_text(json_array_get(value, i));
        json_t *longer = json_sprintf("%s%s%s", json_string_value(joined), i ? " " : "",
                                      json_string_value(item));
        json_decref(item);
        json_decref(joined);
        joined = longer;
    }
    return joined;
}

static void flatten(json_t *flat, const char *prefix, json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        char name[256];
        snprintf(name, sizeof name, "%s%s%s", prefix, *prefix ? "_" : "", key);
        if (json_is_object(value))
            flatten(flat, name, value);
        else
            json_object_set(flat, name, value);
    }
}

static void write_field(FILE *file, const char *text, bool is_number)
{
    json_t *field =
        json_sprintf("%s%s", !is_number && *text && strchr("=+-@\t\r", *text) ? "'" : "", text);
    if (strpbrk(text, ",\"\r\n"))
        csv_fwrite(file, json_string_value(field), json_string_length(field));
    else
        fputs(json_string_value(field), file);
    json_decref(field);
}

/* Writes the names themselves if there is no row. */
static void write_record(FILE *file, json_t *names, const json_t *row)
{
    const char *separator = "";
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at)) {
        const char *name = json_object_iter_key(at);
        json_t *value = json_object_get(row, name);
        json_t *text = value ? as_text(value) : json_string(row ? "" : name);
        fputs(separator, file);
        write_field(file, json_string_value(text), json_is_number(value));
        json_decref(text);
        separator = ",";
    }
    fputc('\n', file);
}

static enum mm_status write_csv(FILE *file, const void *rows)
{
    json_t *names = json_object(), *flat_rows = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *flat = json_object();
        flatten(flat, "", json_array_get(rows, i));
        json_object_update(names, flat);
        json_array_append_new(flat_rows, flat);
    }
    if (json_array_size(rows) > 0)
        write_record(file, names, NULL);
    for (size_t i = 0; i < json_array_size(rows); i++)
        write_record(file, names, json_array_get(flat_rows, i));
    json_decref(names);
    json_decref(flat_rows);
    return MM_OK;
}

enum mm_status mm_save_csv(const char *path, const json_t *rows)
{
    return mm_file_replace(path, write_csv, rows);
}
