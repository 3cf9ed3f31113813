#include <stdarg.h>

#include "r/glue.h"

#include <R_ext/GraphicsEngine.h> // declares R's interrupt flags
#include <R_ext/Utils.h>

const char *caller = "ggmlR";

#ifdef _WIN32
LibExtern int UserBreak;
#define R_interrupts_pending UserBreak
#endif

// R_CheckUserInterrupt() would run handlers and jump, in the middle of an engine call.
static bool has_interrupt(void) { return R_interrupts_pending && !R_interrupts_suspended; }

void conditions_start(void) { is_interrupt_pending = has_interrupt; }

// A symbol's text is never freed.
void set_caller(SEXP name) { caller = CHAR(PRINTNAME(Rf_installChar(STRING_ELT(name, 0)))); }

SEXP call_package(const char *function, SEXP first, SEXP second) {
  const char *before = caller;
  // Quoted, since a user's value may be a symbol or a call.
  SEXP quoted = PROTECT(Rf_lang2(Rf_install("quote"), first));
  SEXP call = PROTECT(Rf_lang3(Rf_install(function), quoted, second));
  SEXP result = Rf_eval(call, package_namespace());
  UNPROTECT(2);
  caller = before;
  return result;
}

static void signal_in_r(const char *function, const char *kind, const char *format,
                        va_list arguments) {
  char message[sizeof last_failure()->message];
  int used = snprintf(message, sizeof message, "%s: ", caller);
  vsnprintf(message + used, sizeof message - (size_t)used, format, arguments);
  SEXP text = PROTECT(Rf_mkString(message));
  call_package(function, text, PROTECT(Rf_mkString(kind)));
  UNPROTECT(2);
}

void stop(FailureKind kind, const char *format, ...) {
  static const char *const kinds[] = {
      [FAILURE_ARGUMENT] = "argument", [FAILURE_SHAPE] = "shape",     [FAILURE_MEMORY] = "memory",
      [FAILURE_DEVICE] = "device",     [FAILURE_FREED] = "freed",     [FAILURE_CAPTURE] = "capture",
      [FAILURE_FILE] = "file",         [FAILURE_INTERRUPT] = "device"};
  if (kind == FAILURE_INTERRUPT) R_CheckUserInterrupt(); // returns only if a handler resumes
  va_list arguments;
  va_start(arguments, format);
  signal_in_r("stop_engine", kinds[kind], format, arguments);
  va_end(arguments);
  Rf_error("%s", format); // not reached
}

void warn(const char *kind, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  signal_in_r("warn_engine", kind, format, arguments);
  va_end(arguments);
}

typedef struct {
  SEXPTYPE type;
  R_xlen_t length;
} Request;

static SEXP try_request(void *request) {
  return Rf_allocVector(((Request *)request)->type, ((Request *)request)->length);
}

static SEXP give_nothing(SEXP error, void *unused) {
  (void)error, (void)unused;
  return R_NilValue;
}

SEXP allocate_vector(SEXPTYPE type, R_xlen_t length) {
  const double WORTH_CATCHING = 16e6; // bytes; catching R's error costs tens of microseconds
  double bytes = (double)length * (type == REALSXP ? 8 : 1);
  if (bytes < WORTH_CATCHING) return Rf_allocVector(type, length);
  const char *before = caller;
  SEXP vector = memory_could_hold(bytes)
                    ? R_tryCatchError(try_request, &(Request){type, length}, give_nothing, NULL)
                    : R_NilValue;
  caller = before;
  if (vector == R_NilValue) memory_record_lack(bytes);
  must(vector != R_NilValue);
  return vector;
}
