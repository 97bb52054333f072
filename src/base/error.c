// Failing with a message, and the log.
#include "base/error.h"

#include "base/setting.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LOG_LINE_SIZE = 2048 };

void error_set(tw_error *error, const char *format, ...) {
    if (!error)
        return;
    // Written aside first, so that a new message can quote the old one.
    tw_error fresh;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    memcpy(error->message, fresh.message, strlen(fresh.message) + 1);
}

int log_level(void) {
    const char *setting = setting_text("TILEWRIGHT_LOG");
    if (!setting || strcmp(setting, "0") == 0)
        return 0;
    const int level = (int)strtol(setting, NULL, 10);
    return level > 1 ? level : 1;
}

void log_line(const char *format, ...) {
    if (log_level() == 0)
        return;
    char line[LOG_LINE_SIZE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    // One call, so that the lines of several threads do not mix.
    (void)fprintf(stderr, "tilewright: %s\n", line);
}
