#include "base/failure.h"

#include <stdarg.h>
#include <stdio.h>

static Failure latest;

bool (*is_interrupt_pending)(void);

void failure_record(FailureKind kind, const char *format, ...) {
  Failure failure = {.kind = kind};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(failure.message, sizeof failure.message, format, arguments);
  va_end(arguments);
  latest = failure;
}

const Failure *last_failure(void) { return &latest; }
