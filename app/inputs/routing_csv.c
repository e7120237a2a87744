/* Routing as a table: a row for each token, with its experts and perhaps their weights. */
#include "app/inputs/routing_file.h"
#include "app/inputs/text.h"

#include <csv.h>
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COLUMNS = 256, CELL_BYTES = 64 };

enum role { ROLE_EXPERT, ROLE_WEIGHT, ROLE_LAYER, ROLE_TOKEN, ROLES };

/* A heading's letters, in lower case, between bars. A number in it gives the choice. */
static const char *const headings[ROLES] = {
    "|expert|experts|expertid|expertids|topkid|topkids|topkidx|",
    "|weight|weights|expertweight|topkweight|topkweights|",
    "|layer|layerid|layeridx|",
    "|token|tokenidx|tokenindex|",
};

struct table {
    struct mm_routing_file *file;
    char delimiter;
    enum mm_status status;
    enum mm_status (*on_row)(struct table *table);

    bool in_comment;
    int cells;  /* of the row being read */
    int filled; /* up to its last cell that is not empty */
    char cell[MAX_COLUMNS][CELL_BYTES];

    int width; /* 0 until the columns are known */
    int count[ROLES];
    int column[ROLES][MM_MAX_TOP_K];

    /* What a first pass learns. */
    size_t first_line; /* of the header or, without one, of the first token */
    bool has_header;
    int title_cells;
    bool fractions, above_one; /* in the right half of the rows */

    double last_token, last_layer;
};

static bool parse_number(const struct table *table, int column, double *number)
{
    char text[CELL_BYTES], *end;
    memcpy(text, table->cell[column], CELL_BYTES);
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    *number = strtod(text, &end);
    return column < table->filled && end != text && end[strspn(end, " \t")] == '\0';
}

static enum role role_of(const char *heading, long *choice)
{
    char letters[CELL_BYTES + 2] = "|";
    size_t length = 1;
    for (const char *at = heading; *at; at++)
        if (isalpha((unsigned char)*at))
            letters[length++] = (char)tolower((unsigned char)*at);
    letters[length] = '|';
    *choice = strtol(&heading[strcspn(heading, "0123456789")], NULL, 10);
    enum role role = ROLE_EXPERT;
    while (role < ROLES && !strstr(headings[role], letters))
        role++;
    return role;
}

static bool is_header(const struct table *table)
{
    long choice;
    double number;
    bool names_experts = false;
    for (int column = 0; column < table->filled; column++) {
        if (parse_number(table, column, &number))
            return false;
        names_experts |= role_of(table->cell[column], &choice) == ROLE_EXPERT;
    }
    return names_experts;
}

static enum mm_status read_header(struct table *table)
{
    long choices[ROLES][MM_MAX_TOP_K] = {0};
    memset(table->count, 0, sizeof table->count);
    table->width = table->filled;
    for (int column = 0; column < table->filled; column++) {
        long choice;
        const enum role role = role_of(table->cell[column], &choice);
        if (role == ROLES)
            continue;
        int at = table->count[role]++;
        if (at == MM_MAX_TOP_K)
            return mm_routing_file_fail(table->file, "\"%s\" is choice %d, and the limit is %d",
                                        table->cell[column], at + 1, MM_MAX_TOP_K);
        for (; at > 0 && choices[role][at - 1] > choice; at--) {
            choices[role][at] = choices[role][at - 1];
            table->column[role][at] = table->column[role][at - 1];
        }
        if (at > 0 && choices[role][at - 1] == choice)
            return mm_routing_file_fail(table->file, "the column \"%s\" comes twice; remove one",
                                        table->cell[column]);
        choices[role][at] = choice;
        table->column[role][at] = column;
    }
    if (table->count[ROLE_WEIGHT] > 0 &&
        (table->count[ROLE_WEIGHT] != table->count[ROLE_EXPERT] ||
         memcmp(choices[ROLE_WEIGHT], choices[ROLE_EXPERT], sizeof choices[0]) != 0))
        return mm_routing_file_fail(table->file, "the expert and weight columns do not pair up; "
                                                 "name them expert_0, weight_0 and so on");
    return MM_OK;
}

/* Rows before a header are titles. Without a header, so are the first rows that hold no number. */
static enum mm_status survey_row(struct table *table)
{
    if (table->has_header)
        return MM_OK;
    int numbers = 0;
    for (int column = 0; column < table->filled; column++) {
        double number;
        if (!parse_number(table, column, &number))
            continue;
        numbers++;
        table->fractions |= column >= table->filled / 2 && number != floor(number);
        table->above_one |= column >= table->filled / 2 && number > 1;
    }
    if (numbers == table->filled && table->width > 0)
        return MM_OK;
    table->has_header = is_header(table) && table->width == 0;
    if (table->has_header || (numbers > 0 && table->first_line == 0))
        table->first_line = table->file->line;
    if (numbers == table->filled)
        table->width = table->filled;
    else if (table->first_line == 0)
        table->title_cells = table->filled;
    return MM_OK;
}

/* Without a header, the columns are experts, or experts and then as many weights. */
static enum mm_status infer_columns(struct table *table)
{
    const int width = table->width, top_k = table->file->top_k;
    const bool could_pair = width % 2 == 0 && (table->fractions || !table->above_one);
    const bool paired = could_pair && (table->fractions || width > top_k);
    const int choices = paired ? width / 2 : width;
    table->file->line = table->first_line;
    if (width == 0 || (width > 1 && table->title_cells == width) || choices > MM_MAX_TOP_K ||
        (could_pair && !paired && width != top_k))
        return mm_routing_file_fail(table->file,
                                    "cannot tell which columns are experts; put a header above, "
                                    "such as expert_0,expert_1,weight_0,weight_1");
    table->count[ROLE_EXPERT] = choices;
    table->count[ROLE_WEIGHT] = paired ? choices : 0;
    for (int choice = 0; choice < choices; choice++) {
        table->column[ROLE_EXPERT][choice] = choice;
        table->column[ROLE_WEIGHT][choice] = choices + choice;
    }
    return MM_OK;
}

/* "1.000" is expert 1 to some spreadsheets and expert 1000 to others. */
static bool could_be_thousands(const char *cell, double number, int experts)
{
    const char *mark = strpbrk(cell, ".,");
    return mark && strlen(mark) == 4 && number >= 1 && number * 1000 < experts;
}

static enum mm_status read_cells(const struct table *table, enum role role, double *numbers)
{
    for (int index = 0; index < table->count[role]; index++) {
        const int column = table->column[role][index];
        const char *cell = column < table->filled ? table->cell[column] : "";
        if (!*cell)
            return mm_routing_file_fail(table->file,
                                        "column %d is empty; fill it in (an unused choice is "
                                        "expert -1 with weight 0)",
                                        column + 1);
        if (!parse_number(table, column, &numbers[index]) ||
            (role == ROLE_EXPERT && could_be_thousands(cell, numbers[index], table->file->experts)))
            return mm_routing_file_fail(
                table->file, "\"%s\" in column %d is not a plain number; write it like %s", cell,
                column + 1, role == ROLE_WEIGHT ? "0.25" : "12");
    }
    return MM_OK;
}

static enum mm_status read_row(struct table *table)
{
    struct mm_routing_file *file = table->file;
    if (file->line < table->first_line)
        return MM_OK;
    if (table->has_header && is_header(table))
        return read_header(table);
    if (table->filled > table->width)
        return mm_routing_file_fail(file,
                                    "the row has %d columns where %d were expected; check "
                                    "its separators",
                                    table->filled, table->width);
    struct mm_routed_token token = {.choices = (size_t)table->count[ROLE_EXPERT],
                                    .has_weights = table->count[ROLE_WEIGHT] > 0};
    double layers[MM_MAX_TOP_K] = {MM_NO_LAYER}, index = NAN;
    MM_TRY(read_cells(table, ROLE_EXPERT, token.experts));
    MM_TRY(read_cells(table, ROLE_WEIGHT, token.weights));
    MM_TRY(read_cells(table, ROLE_LAYER, layers));
    token.layer = layers[0];
    if (token.choices == 1 && table->count[ROLE_TOKEN] > 0 &&
        parse_number(table, table->column[ROLE_TOKEN][0], &index) && index == table->last_token &&
        token.layer == table->last_layer)
        return mm_routing_file_fail(
            file, "token %g has several rows; put all its experts on one row", index);
    table->last_token = index;
    table->last_layer = token.layer;
    return mm_routing_file_add(file, &token);
}

static void take_cell(void *bytes, size_t size, void *context)
{
    struct table *table = context;
    if (size == 0 && (table->delimiter == ' ' || table->cells == MAX_COLUMNS))
        return;
    if (table->cells == MAX_COLUMNS) {
        if (table->status == MM_OK)
            table->status = mm_routing_file_fail(
                table->file, "the row has over %d columns; keep only the routing", MAX_COLUMNS);
        return;
    }
    /* A cell that is cut short must not pass for a number. */
    snprintf(table->cell[table->cells++], CELL_BYTES, "%.*s%s", (int)MM_MIN(size, CELL_BYTES - 4U),
             size ? (const char *)bytes : "", size > CELL_BYTES - 4U ? "..." : "");
    if (size > 0)
        table->filled = table->cells;
}

static void take_row(int terminator, void *context)
{
    (void)terminator;
    struct table *table = context;
    if (table->status == MM_OK && table->filled > 0 &&
        (!table->in_comment || (table->filled > 1 && is_header(table))))
        table->status = table->on_row(table);
    table->cells = table->filled = 0;
}

/* A line at a time, to know where a fault is, and so that a stray quote swallows no rows. */
static enum mm_status for_each_row(const char *text, struct table *table,
                                   enum mm_status (*on_row)(struct table *table))
{
    struct csv_parser parser;
    csv_init(&parser, 0);
    csv_set_delim(&parser, (unsigned char)table->delimiter);
    table->on_row = on_row;
    table->file->line = 1;
    for (const char *next; *text && table->status == MM_OK; text = next, table->file->line++) {
        next = mm_next_line(text);
        const size_t size = (size_t)(next - text);
        /* NumPy writes a header as a comment. A spreadsheet's #N/A is no comment. */
        const bool comment = *text == '#' && !isupper((unsigned char)text[1]);
        table->in_comment = comment;
        if (csv_parse(&parser, text + comment, size - comment, take_cell, take_row, table) !=
            size - comment)
            table->status = mm_no_memory_for(table->file->path);
        csv_fini(&parser, take_cell, take_row, table);
    }
    csv_free(&parser);
    return table->status;
}

/* The first of these that is in most lines. A comma may be a decimal mark, so it comes late. */
static char find_delimiter(const char *text)
{
    static const char candidates[] = "\t;|, ";
    size_t lines = 0, lines_with[sizeof candidates] = {0};
    for (const char *next; *text; text = next) {
        next = mm_next_line(text);
        if (*text == '#' || *text == '\r' || *text == '\n')
            continue;
        lines++;
        const char *end = next;
        while (end > text && isspace((unsigned char)end[-1]))
            end--;
        for (size_t index = 0; candidates[index]; index++)
            lines_with[index] += memchr(text, candidates[index], (size_t)(end - text)) != NULL;
    }
    for (size_t index = 0; candidates[index]; index++)
        if (2 * lines_with[index] > lines)
            return candidates[index];
    return ',';
}

enum mm_status mm_routing_read_csv(const char *text, struct mm_routing_file *file)
{
    struct table table = {.file = file, .delimiter = find_delimiter(text), .last_token = NAN};
    MM_TRY(for_each_row(text, &table, survey_row));
    if (table.first_line == 0)
        return MM_OK;
    if (!table.has_header)
        MM_TRY(infer_columns(&table));
    return for_each_row(text, &table, read_row);
}
