#include <string.h>

#include "base/system.h"
#include "r/glue.h"

const char *as_path(SEXP x, const char *argument) {
  bool is_one_string = TYPEOF(x) == STRSXP && XLENGTH(x) == 1 && STRING_ELT(x, 0) != NA_STRING;
  if (!is_one_string || LENGTH(STRING_ELT(x, 0)) == 0) {
    stop_for(argument, FAILURE_ARGUMENT, "must be a single file name, not %s", describe(x));
  }
  SEXP expanded = PROTECT(Rf_eval(PROTECT(Rf_lang2(Rf_install("path.expand"), x)), R_BaseEnv));
  const char *path =
      (PATHS_ARE_UTF8 ? Rf_translateCharUTF8 : Rf_translateChar)(STRING_ELT(expanded, 0));
  size_t bytes = strlen(path) + 1;
  path = memcpy(R_alloc(bytes, 1), path, bytes);
  UNPROTECT(2);
  return path;
}

SEXP ffi_is_special_file(SEXP path) {
  return Rf_ScalarLogical(system_is_special(as_path(path, "path")));
}

// A lock is an external pointer, whose tag is its path and whose protected value has its file.
SEXP ffi_unlock(SEXP lock) {
  const SystemFile *file = R_ExternalPtrAddr(lock);
  if (file) system_unlock(CHAR(R_ExternalPtrTag(lock)), *file);
  R_ClearExternalPtr(lock);
  return R_NilValue;
}

static void finalize_lock(SEXP lock) { ffi_unlock(lock); }

// NULL if another holds it.
SEXP ffi_lock(SEXP path) {
  SEXP name = PROTECT(Rf_mkChar(as_path(path, "path")));
  SEXP bytes = PROTECT(Rf_allocVector(RAWSXP, sizeof(SystemFile)));
  SEXP lock = PROTECT(R_MakeExternalPtr(NULL, name, bytes));
  R_RegisterCFinalizer(lock, finalize_lock);
  bool is_held = system_lock(CHAR(name), (SystemFile *)(void *)RAW(bytes));
  if (is_held) R_SetExternalPtrAddr(lock, RAW(bytes));
  UNPROTECT(3);
  return is_held ? lock : R_NilValue;
}
