/* Turns the text of one option into its field. */
#ifndef MM_APP_OPTION_VALUES_H
#define MM_APP_OPTION_VALUES_H

#include "app/options.h"

/* `given` is NULL if the option was not. */
enum mm_status mm_option_store(const struct mm_option *option, const char *given, void *fields);

#endif
