/* minimoe project: the modelled times of a layer on a cluster that need not exist. */
#ifndef MM_APP_PROJECT_PROJECT_H
#define MM_APP_PROJECT_PROJECT_H

#include "base/error.h"

enum mm_status mm_project_command(int argc, char **argv);

#endif
