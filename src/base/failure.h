// How the core reports errors. A function that can fail returns false or NULL and leaves the cause
// here; the core never aborts, prints or jumps. Only the thread that calls the engine can fail.
#pragma once

#include <stdbool.h>

typedef enum {
  FAILURE_ARGUMENT,
  FAILURE_SHAPE,
  FAILURE_MEMORY,
  FAILURE_DEVICE,
  FAILURE_FREED,
  FAILURE_CAPTURE,
  FAILURE_FILE,
} FailureKind;

typedef struct {
  FailureKind kind;
  char message[1024];
} Failure;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

// Records a failure. The arguments may quote the previous one.
void failure_record(FailureKind kind, const char *format, ...) PRINTF_LIKE(2);

// Records a failure and gives false, for `return FAIL(...)`.
#define FAIL(...) (failure_record(__VA_ARGS__), false)

const Failure *last_failure(void);
