#include <string.h>

#include <R_ext/Utils.h>

#include "r/glue.h"

const char *as_path(SEXP x, const char *argument) {
  bool is_one_string = TYPEOF(x) == STRSXP && XLENGTH(x) == 1 && STRING_ELT(x, 0) != NA_STRING;
  if (!is_one_string || LENGTH(STRING_ELT(x, 0)) == 0) {
    stop(FAILURE_ARGUMENT, "%s must be a single file name, not %s", argument, describe(x));
  }
  // R expands into one buffer, which the next expansion overwrites.
  const char *expanded = R_ExpandFileName(Rf_translateChar(STRING_ELT(x, 0)));
  size_t bytes = strlen(expanded) + 1;
  return memcpy(R_alloc(bytes, 1), expanded, bytes);
}
