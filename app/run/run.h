/* minimoe run: times and verifies one layer, for each token count, kernel and transport. */
#ifndef MM_APP_RUN_RUN_H
#define MM_APP_RUN_RUN_H

#include "base/error.h"

enum mm_status mm_run_command(int argc, char **argv);

#endif
