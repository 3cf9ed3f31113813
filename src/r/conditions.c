#include <stdarg.h>

#include "base/system.h"
#include "r/glue.h"

#include <R_ext/GraphicsEngine.h> // declares R's interrupt flags
#include <R_ext/Utils.h>

#ifdef _WIN32
LibExtern int UserBreak;
#define R_interrupts_pending UserBreak
#endif

// R_CheckUserInterrupt() would run handlers and jump, in the middle of an engine call.
static bool has_interrupt(void) { return R_interrupts_pending && !R_interrupts_suspended; }

void conditions_start(void) { is_interrupt_pending = has_interrupt; }

// A symbol's text is never freed.
const char *lasting_text(SEXP string) {
  return CHAR(PRINTNAME(Rf_installChar(STRING_ELT(string, 0))));
}

SEXP call_package(const char *function, SEXP first, SEXP second) {
  // Quoted, since a user's value may be a symbol or a call.
  SEXP quoted = PROTECT(Rf_lang2(Rf_install("quote"), first));
  SEXP call = PROTECT(Rf_lang3(Rf_install(function), quoted, second));
  SEXP result = Rf_eval(call, package_namespace());
  UNPROTECT(2);
  return result;
}

const char *opening(const char *argument) {
  SEXP name = PROTECT(argument ? Rf_mkString(argument) : R_NilValue);
  SEXP words = PROTECT(call_package("message_opening", name, R_NilValue));
  const char *text = LENGTH(STRING_ELT(words, 0)) > 0 ? lasting_text(words) : "";
  UNPROTECT(2);
  return text;
}

typedef struct {
  char text[sizeof last_failure()->message];
} Message;

// A message is formatted before R is asked for its opening, which may change what it quotes.
#define FORMAT(message, format)                                                                    \
  va_list arguments;                                                                               \
  va_start(arguments, format);                                                                     \
  vsnprintf((message).text, sizeof(message).text, format, arguments);                              \
  va_end(arguments)

static void signal_in_r(const char *function, const char *kind, const char *start,
                        const Message *rest) {
  char whole[2 * sizeof *rest];
  snprintf(whole, sizeof whole, "%s%s%s", start, *start ? " " : "", rest->text);
  SEXP text = PROTECT(Rf_mkString(whole));
  call_package(function, text, PROTECT(Rf_mkString(kind)));
  UNPROTECT(2);
}

static _Noreturn void raise_error(FailureKind kind, const char *start, const Message *rest) {
  static const char *const kinds[] = {
      [FAILURE_ARGUMENT] = "argument", [FAILURE_SHAPE] = "shape",     [FAILURE_MEMORY] = "memory",
      [FAILURE_DEVICE] = "device",     [FAILURE_FREED] = "freed",     [FAILURE_CAPTURE] = "capture",
      [FAILURE_FILE] = "file",         [FAILURE_INTERRUPT] = "device"};
  if (kind == FAILURE_INTERRUPT) R_CheckUserInterrupt(); // returns only if a handler resumes
  signal_in_r("stop_engine", kinds[kind], start, rest);
  Rf_error("%s", rest->text); // not reached
}

void stop(FailureKind kind, const char *format, ...) {
  Message message;
  FORMAT(message, format);
  raise_error(kind, opening(NULL), &message);
}

void stop_for(const char *argument, FailureKind kind, const char *format, ...) {
  Message message;
  FORMAT(message, format);
  raise_error(kind, opening(argument), &message);
}

void stop_after(const char *start, FailureKind kind, const char *format, ...) {
  Message message;
  FORMAT(message, format);
  raise_error(kind, start, &message);
}

void warn(const char *kind, const char *format, ...) {
  Message message;
  FORMAT(message, format);
  signal_in_r("warn_engine", kind, opening(NULL), &message);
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
  SEXP vector = bytes < WORTH_CATCHING ? Rf_allocVector(type, length)
                : memory_could_hold(bytes)
                    ? R_tryCatchError(try_request, &(Request){type, length}, give_nothing, NULL)
                    : R_NilValue;
  if (vector == R_NilValue) memory_record_lack(bytes);
  must(vector != R_NilValue);
  system_prefer_large_pages(type == REALSXP ? (void *)REAL(vector) : RAW(vector), (size_t)bytes);
  return vector;
}
