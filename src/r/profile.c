// What a recording is made of, for ag_profile() and for printing.
#include <stdarg.h>

#include "r/wiring.h"
#include "vulkan/gpu.h"

typedef struct {
  char text[640];
} Text;

static PRINTF_LIKE(2) void append(Text *text, const char *format, ...) {
  size_t used = strlen(text->text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text->text + used, sizeof text->text - used, format, arguments);
  va_end(arguments);
}

static void append_op(Text *text, Op op) {
  append(text, "%s%s", *text->text ? ", " : "", op_table[op].name + strlen("OP_"));
}

static Text ops_of(const Kernel *kernel) {
  Text ops = {""};
  if (kernel->kind != KIND_ELEMENTWISE) append_op(&ops, kernel->op);
  for (int i = 0; kernel->kind == KIND_ELEMENTWISE && i < kernel->program.length; i++) {
    append_op(&ops, kernel->program.code[i].op);
  }
  bool is_product = kernel->kind == KIND_PRODUCT;
  if (!is_product && kernel->kind != KIND_WINDOW) return ops;
  if (is_product ? kernel->product.has_bias : kernel->has_bias) append(&ops, ", bias");
  Op epilogue = is_product ? kernel->product.epilogue : kernel->epilogue;
  if (epilogue != OP_COPY) append_op(&ops, epilogue);
  return ops;
}

static void append_grouping(Text *text, const Device *device, const Kernel *loop) {
  const char *refusal;
  int64_t workgroups = vulkan_loop_workgroups(device, loop, &refusal);
  if (workgroups == 0) {
    append(text, ", not as one shader: %s", refusal);
  } else {
    append(text, ", as one shader on %.0f workgroup%s", (double)workgroups,
           workgroups == 1 ? "" : "s");
  }
}

static Text shapes_of(const Device *device, const Kernel *kernel) {
  Text shapes = {""};
  if (kernel->kind == KIND_LOOP) {
    append(&shapes, "%.0f turns of %d kernels", (double)kernel->loop.turns,
           kernel->loop.body->kernels_in_all);
    if (kernel->loop.groups) append(&shapes, ", in %d groups", kernel->loop.groups->count);
    if (!device->is_host) append_grouping(&shapes, device, kernel);
    return shapes;
  }
  for (int i = 0; kernel->kind != KIND_ELEMENTWISE && i < smaller(kernel->input_count, 2); i++) {
    append(&shapes, "%s%s", i ? ", " : "", shape_text(&kernel->inputs[i].shape).text);
  }
  if (kernel->kind != KIND_ELEMENTWISE) {
    append(&shapes, kernel->kind != KIND_PRODUCT && kernel->input_count > 2 ? ", ... -> " : " -> ");
  }
  append(&shapes, "%s", shape_text(&kernel->outputs->shape).text);
  if (kernel->tiling) append(&shapes, ", in %.0f tiles", (double)kernel->tiling->tiles);
  return shapes;
}

SEXP profile_recording(Recording *recording, int runs) {
  const Plan *plan = recording_plan(recording);
  int count = plan->kernel_count;
  SEXP result =
      PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"level", "ops", "shapes", "seconds", ""}));
  int *levels = INTEGER(SET_VECTOR_ELT(result, 0, Rf_allocVector(INTSXP, count)));
  SEXP ops = SET_VECTOR_ELT(result, 1, Rf_allocVector(STRSXP, count));
  SEXP shapes = SET_VECTOR_ELT(result, 2, Rf_allocVector(STRSXP, count));
  double *seconds = REAL(SET_VECTOR_ELT(result, 3, Rf_allocMatrix(REALSXP, count, runs)));
  for (int i = 0; i < count; i++) {
    levels[i] = plan->kernels[i].level;
    SET_STRING_ELT(ops, i, Rf_mkChar(ops_of(&plan->kernels[i]).text));
    SET_STRING_ELT(shapes, i, Rf_mkChar(shapes_of(plan->place.device, &plan->kernels[i]).text));
  }
  must(recording_time_kernels(recording, runs, seconds));
  UNPROTECT(1);
  return result;
}

// All NA if it can no longer be replayed.
SEXP ffi_record_costs(SEXP pointer) {
  const Wiring *wired = R_ExternalPtrAddr(pointer);
  const Recording *recording = wired ? wired->recording : NULL;
  SEXP result = Rf_mkNamed(REALSXP, (const char *[]){"kernels", "dispatches", "bytes", ""});
  bool is_current = recording && recording_is_current(recording);
  REAL(result)[0] = is_current ? recording_plan(recording)->kernels_in_all : NA_REAL;
  REAL(result)[1] = is_current ? recording_dispatch_count(recording) : NA_REAL;
  REAL(result)[2] = is_current ? (double)recording_bytes(recording) : NA_REAL;
  return result;
}

SEXP ffi_allocation_count(void) { return Rf_ScalarReal((double)memory_allocation_count()); }
