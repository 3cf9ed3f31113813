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
  FAILURE_INTERRUPT,
} FailureKind;

typedef struct {
  FailureKind kind;
  char message[1024];
} Failure;

#ifdef __clang__
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))
#else // on Windows, GCC takes plain "printf" to be Microsoft's old dialect
#define PRINTF_LIKE(index) __attribute__((format(gnu_printf, index, (index) + 1)))
#endif

// Records a failure. The arguments may quote the previous one.
void failure_record(FailureKind kind, const char *format, ...) PRINTF_LIKE(2);

// Records a failure and gives false, for `return FAIL(...)`.
#define FAIL(...) (failure_record(__VA_ARGS__), false)

const Failure *last_failure(void);

// The host program may supply this. A long wait then ends in FAILURE_INTERRUPT once it gives true,
// if nothing is left half done by that. Any thread may call it.
extern bool (*is_interrupt_pending)(void);
