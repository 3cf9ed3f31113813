// What a recording is made of, for ag_profile() and for printing.
#include <stdarg.h>

#include "r/wiring.h"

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

// How many of each op there are, with all elementwise chains as one kind.
static Text ops_of_group(const Grouped *group) {
  int counts[OP_COUNT] = {0}, chains = 0;
  for (int i = 0; i < group->member_count; i++) {
    const Kernel *member = group->members[i];
    ++*(member->kind == KIND_ELEMENTWISE ? &chains : &counts[member->op]);
  }
  Text ops = {"group"};
  for (int op = 0; op < OP_COUNT; op++) {
    if (counts[op] > 0) append(&ops, ", %d %s", counts[op], op_table[op].name + strlen("OP_"));
  }
  if (chains > 0) append(&ops, ", %d elementwise", chains);
  return ops;
}

static Text ops_of(const Kernel *kernel) {
  Text ops = {""};
  if (kernel->kind == KIND_GROUP) return ops_of_group(&kernel->grouped);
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

static void append_shader(Text *text, const Grouped *group) {
  append(text, "as one shader on %.0f workgroup%s", (double)group->workgroups,
         group->workgroups == 1 ? "" : "s");
}

// `refusal` is why a GPU has made no groups at all, if so.
static Text shapes_of_loop(const Kernel *kernel, const char *refusal) {
  const Loop *loop = &kernel->loop;
  Text shapes = {""};
  append(&shapes, "%.0f turns of %d kernels", (double)loop->turns, loop->body->kernels_in_all);
  if (loop->groups) append(&shapes, ", in %d groups", loop->groups->count);
  if (kernel->why_alone) refusal = kernel->why_alone;
  if (refusal) append(&shapes, ", not as one shader: %s", refusal);
  if (loop->shader) append(&shapes, ", "), append_shader(&shapes, &loop->shader->grouped);
  return shapes;
}

static Text shapes_of(const Kernel *kernel, const char *refusal) {
  if (kernel->kind == KIND_LOOP) return shapes_of_loop(kernel, refusal);
  Text shapes = {""};
  if (kernel->kind == KIND_GROUP) {
    append_shader(&shapes, &kernel->grouped);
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
  if (kernel->why_alone) append(&shapes, ", in no group: %s", kernel->why_alone);
  return shapes;
}

SEXP profile_recording(Recording *recording, int runs) {
  const char *refusal;
  const Plan *plan = recording_running_plan(recording, &refusal);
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
    SET_STRING_ELT(shapes, i, Rf_mkChar(shapes_of(&plan->kernels[i], refusal).text));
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
