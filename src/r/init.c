#include <R_ext/Visibility.h>

#include "r/glue.h"

static SEXP exit_hook;

// A Vulkan call from atexit() or a destructor can find the driver gone, so R's exit does this.
static void shut_down(SEXP unused) {
  (void)unused;
  engine_stop();
}

static void unload(void) { R_RunWeakRefFinalizer(exit_hook); }

void attribute_visible R_init_ggmlR(DllInfo *library);

void R_init_ggmlR(DllInfo *library) {
  static const R_CallMethodDef routines[] = {
#define ROUTINE(name, count) {#name, (DL_FUNC)(void (*)(void))(name), count},
#include "r/routines.def"
      {NULL, NULL, 0}};
  // Without dynamic lookup, R finds the unload hook only if it is registered.
  static const R_CMethodDef hooks[] = {{"R_unload_ggmlR", (DL_FUNC)unload, 0, NULL},
                                       {NULL, NULL, 0, NULL}};
  R_registerRoutines(library, hooks, routines, NULL, NULL);
  R_useDynamicSymbols(library, FALSE);

  engine_start();
  conditions_start();
  handles_start(library);
  gradients_start(library);
  ops_start();
  tapes_start();
  optimizers_start();
  exit_hook = R_MakeWeakRefC(R_GlobalEnv, R_NilValue, shut_down, TRUE);
}
