// What the tests need to make each allocation fail in turn, and to see that nothing leaks.
#include "r/glue.h"

SEXP ffi_inject_failures(SEXP allowed, SEXP refused) {
  return Rf_ScalarReal(
      (double)memory_inject_failures((int64_t)Rf_asReal(allowed), (int64_t)Rf_asReal(refused)));
}

// Gives the allocations and the bytes of tensors that are left.
SEXP ffi_drop_caches(void) {
  caller = "dropping the caches";
  must(check_not_recording(caller) && queue_flush());
  clear_tape();
  engine_drop_caches();
  SEXP left = Rf_mkNamed(REALSXP, (const char *[]){"allocations", "bytes", ""});
  REAL(left)[0] = (double)memory_live_count();
  REAL(left)[1] = (double)storage_bytes_in_use();
  return left;
}
