#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[MM_MESSAGE_BYTES];

void mm_set_error_message(const char *format, ...)
{
    char composed[MM_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(composed, sizeof composed, format, arguments);
    va_end(arguments);
    memcpy(message, composed, strlen(composed) + 1);
}

const char *mm_error_message(void)
{
    return message;
}
