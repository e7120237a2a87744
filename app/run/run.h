/* minimoe run: times and verifies one layer, for each token count, kernel and transport. */
#ifndef MM_APP_RUN_RUN_H
#define MM_APP_RUN_RUN_H

#include "base/error.h"

#include <jansson.h>

enum mm_status mm_run_command(int argc, char **argv);

/* The same run, which gives the first process its JSON in place of printing a table. */
enum mm_status mm_run_for_document(int argc, char **argv, json_t **document);

#endif
