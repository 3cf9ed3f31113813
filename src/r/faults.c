// What the tests need to make each allocation fail in turn, and to see that nothing leaks.
#include "r/glue.h"

SEXP ffi_inject_failures(SEXP allowed, SEXP refused) {
  return Rf_ScalarReal(
      (double)memory_inject_failures((int64_t)Rf_asReal(allowed), (int64_t)Rf_asReal(refused)));
}

SEXP ffi_drop_caches(void) {
  must(check_not_recording("dropping the caches") && queue_flush());
  clear_tape();
  engine_drop_caches();
  return R_NilValue;
}

SEXP ffi_holdings(void) {
  SEXP held = Rf_mkNamed(REALSXP, (const char *[]){"allocations", "bytes", ""});
  REAL(held)[0] = (double)memory_live_count();
  REAL(held)[1] = (double)storage_bytes_in_use();
  return held;
}
