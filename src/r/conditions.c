#include <stdarg.h>

#include "r/glue.h"

const char *caller = "ggmlR";

// A symbol's text is never freed.
void set_caller(SEXP name) { caller = CHAR(PRINTNAME(Rf_installChar(STRING_ELT(name, 0)))); }

SEXP call_package(const char *function, SEXP first, SEXP second) {
  const char *before = caller;
  SEXP name = PROTECT(Rf_mkString("ggmlR"));
  SEXP package = PROTECT(R_FindNamespace(name));
  // Quoted, since a user's value may be a symbol or a call.
  SEXP quoted = PROTECT(Rf_lang2(Rf_install("quote"), first));
  SEXP call = PROTECT(Rf_lang3(Rf_install(function), quoted, second));
  SEXP result = Rf_eval(call, package);
  UNPROTECT(4);
  caller = before;
  return result;
}

void stop(FailureKind kind, const char *format, ...) {
  static const char *const kinds[] = {
      [FAILURE_ARGUMENT] = "argument", [FAILURE_SHAPE] = "shape", [FAILURE_MEMORY] = "memory",
      [FAILURE_DEVICE] = "device",     [FAILURE_FREED] = "freed", [FAILURE_CAPTURE] = "capture",
      [FAILURE_FILE] = "file"};
  char message[sizeof last_failure()->message];
  int used = snprintf(message, sizeof message, "%s: ", caller);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + used, sizeof message - (size_t)used, format, arguments);
  va_end(arguments);
  SEXP text = PROTECT(Rf_mkString(message));
  call_package("stop_engine", text, PROTECT(Rf_mkString(kinds[kind])));
  Rf_error("%s", message); // not reached
}
