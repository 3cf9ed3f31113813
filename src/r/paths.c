#include <string.h>

#include "base/system.h"
#include "r/glue.h"

const char *as_path(SEXP x, const char *argument) {
  bool is_one_string = TYPEOF(x) == STRSXP && XLENGTH(x) == 1 && STRING_ELT(x, 0) != NA_STRING;
  if (!is_one_string || LENGTH(STRING_ELT(x, 0)) == 0) {
    stop(FAILURE_ARGUMENT, "%s must be a single file name, not %s", argument, describe(x));
  }
  SEXP expanded = PROTECT(Rf_eval(PROTECT(Rf_lang2(Rf_install("path.expand"), x)), R_BaseEnv));
  const char *path =
      (PATHS_ARE_UTF8 ? Rf_translateCharUTF8 : Rf_translateChar)(STRING_ELT(expanded, 0));
  size_t bytes = strlen(path) + 1;
  path = memcpy(R_alloc(bytes, 1), path, bytes);
  UNPROTECT(2);
  return path;
}
