/* minimoe micro */
#ifndef MM_APP_MICRO_COMMAND_H
#define MM_APP_MICRO_COMMAND_H

#include "base/error.h"

enum mm_status mm_micro_command(int argc, char **argv);

#endif
