#include <R_ext/Visibility.h>

#include "base/system.h"
#include "r/glue.h"

// A Vulkan call from atexit() or a destructor can find the driver gone, so R's exit does this.
static void shut_down(SEXP unused) {
  (void)unused;
  engine_stop();
}

#define ENTRY(name, count) {#name, (DL_FUNC)(void (*)(void))(name), count},
#define NO_ENTRY(name, count)

static const R_CallMethodDef routines[] = {
#define ROUTINE ENTRY
#define SCOPE NO_ENTRY
#include "r/routines.def"
#undef ROUTINE
#undef SCOPE
    {NULL, NULL, 0}};

static const R_ExternalMethodDef scopes[] = {
#define ROUTINE NO_ENTRY
#define SCOPE ENTRY
#include "r/routines.def"
    {NULL, NULL, 0}};

void attribute_visible R_init_ggmlR(DllInfo *library);

// Tensors and their finalizers point into this library, and may outlive dyn.unload(). So it stays
// in memory, and a later load finds the engine as it was left.
void R_init_ggmlR(DllInfo *library) {
  static bool has_started;
  R_registerRoutines(library, NULL, routines, NULL, scopes);
  R_useDynamicSymbols(library, FALSE);
  saved_start(library);
  gradients_start(library);
  if (has_started) return;
  has_started = true;
  system_pin_library();
  engine_start();
  conditions_start();
  handles_start();
  ops_start();
  tapes_start();
  optimizers_start();
  R_RegisterCFinalizerEx(R_GlobalEnv, shut_down, TRUE);
}
