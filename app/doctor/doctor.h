/* minimoe doctor: which transports can run here, and what the others lack. */
#ifndef MM_APP_DOCTOR_DOCTOR_H
#define MM_APP_DOCTOR_DOCTOR_H

#include "base/error.h"

enum mm_status mm_doctor_command(int argc, char **argv);

#endif
