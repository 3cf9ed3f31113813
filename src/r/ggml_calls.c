// The ggml_* calls that an environment makes at every step. A few of R's function calls cost more
// than a small graph does, so the usual case is all here, and R is left with the rest.
#include <string.h>

#include "r/ggml.h"

static Field KIND = {"kind", NULL}, IS_FREED = {"is_freed", NULL}, OWNER = {"owner", NULL},
             BASE = {"base", NULL}, STORE = {"store", NULL}, LAYOUT = {"layout", NULL},
             IS_DENSE = {"is_dense", NULL}, PROGRAM = {"program", NULL}, PLACE = {"place", NULL},
             IS_SCHEDULED = {"is_scheduled", NULL}, HAS_GRAPH = {"has_graph", NULL},
             THREADS = {"threads", NULL}, CONTEXTS = {"contexts", NULL},
             REVISIONS = {"revisions", NULL}, REVISION = {"revision", NULL},
             REPLAY = {"replay", NULL}, INBOUND = {"inbound", NULL}, OUTBOUND = {"outbound", NULL},
             HAS_INTEGER_STORES = {"has_integer_stores", NULL};

// ---- The objects of R/ggml-handles.R ----

SEXP live_or_null(SEXP handle, const char *kind) {
  SEXP object = ffi_unwrap(handle), found = field_or_null(object, &KIND);
  bool is_live = TYPEOF(found) == STRSXP && strcmp(CHAR(STRING_ELT(found, 0)), kind) == 0 &&
                 !is_set(object, &IS_FREED) && !is_set(field_or_null(object, &OWNER), &IS_FREED);
  return is_live ? object : R_NilValue;
}

static SEXP live_object(SEXP handle, const char *kind) {
  SEXP object = live_or_null(handle, kind);
  if (object != R_NilValue) return object;
  object = call_package("stand_in_or_refuse", handle, PROTECT(Rf_mkString(kind)));
  UNPROTECT(1);
  return object;
}

SEXP ffi_live_object(SEXP handle, SEXP kind) {
  return live_object(handle, CHAR(STRING_ELT(kind, 0)));
}

// ---- Data. These give NULL unless the tensor is contiguous and has its store already ----

static SEXP plain_store(SEXP node) {
  if (!is_set(node, &IS_DENSE)) return R_NilValue;
  SEXP store = field_or_null(field_value(node, &BASE), &STORE);
  return store == R_NilValue || store_is_outdated(node, store) ? R_NilValue : store;
}

SEXP ffi_plain_write(SEXP tensor, SEXP data, SEXP offset) {
  SEXP node = live_or_null(tensor, "tensor"), store = plain_store(node);
  if (store == R_NilValue) return R_NilValue;
  ffi_store_write(store, field_value(node, &LAYOUT), data, offset);
  return tensor;
}

SEXP ffi_plain_read(SEXP tensor, SEXP offset, SEXP count) {
  SEXP node = live_or_null(tensor, "tensor"), store = plain_store(node);
  if (store == R_NilValue) return R_NilValue;
  return ffi_store_read(store, field_value(node, &LAYOUT), offset, count);
}

// ---- The programs of R/ggml-program.R ----

// One that release 0.9.0 saved is bound to outdated stores, so it never is.
static bool is_current(SEXP program, SEXP runner) {
  if (!is_set(program, &HAS_INTEGER_STORES) ||
      is_set(program, &IS_SCHEDULED) != is_set(runner, &IS_SCHEDULED) ||
      !R_compute_identical(field_value(program, &PLACE), field_value(runner, &PLACE), 0)) {
    return false;
  }
  SEXP contexts = field_value(program, &CONTEXTS);
  const double *revisions = REAL_RO(field_value(program, &REVISIONS));
  for (R_xlen_t i = 0; i < XLENGTH(contexts); i++) {
    if (Rf_asReal(field_value(VECTOR_ELT(contexts, i), &REVISION)) != revisions[i]) return false;
  }
  return true;
}

SEXP ffi_current_program(SEXP runner, SEXP graph_handle) {
  SEXP graph = live_object(graph_handle, "graph"), program = field_or_null(graph, &PROGRAM);
  if (!is_current(program, runner)) program = call_package("compile_graph", graph, runner);
  field_set(runner, &HAS_GRAPH, Rf_ScalarLogical(TRUE));
  return program;
}

// What a replay changes for its duration, as it was before.
typedef struct {
  Visit visit;
  int threads;
} Settings;

static SEXP evaluate(void *call) { return Rf_eval(call, R_BaseEnv); }

static void restore(void *settings) {
  Settings *before = settings;
  visit_end(&before->visit);
  if (cpu_thread_count() != before->threads) cpu_set_thread_count(before->threads);
}

// `threads` is the most to use, or NULL.
static SEXP replay_program(SEXP program, SEXP threads) {
  SEXP call = PROTECT(Rf_lang1(field_value(program, &REPLAY)));
  Settings before = {visit_begin(field_value(program, &PLACE)), cpu_thread_count()};
  if (threads != R_NilValue && Rf_asReal(threads) < before.threads) {
    cpu_set_thread_count(Rf_asInteger(threads));
  }
  SEXP faults = R_ExecWithCleanup(evaluate, call, restore, &before);
  UNPROTECT(1);
  return faults;
}

static void copy_mirrors(const char *copy, SEXP mirrors) {
  if (Rf_xlength(mirrors) > 0) call_package(copy, mirrors, R_NilValue);
}

SEXP ffi_compute_graph(SEXP runner_handle, SEXP kind, SEXP graph) {
  SEXP runner = ffi_live_object(runner_handle, kind);
  SEXP backend = is_set(runner, &IS_SCHEDULED) ? field_value(runner, &OWNER) : runner;
  SEXP program = PROTECT(ffi_current_program(runner, graph));
  copy_mirrors("copy_in", field_value(program, &INBOUND));
  SEXP faults = PROTECT(replay_program(program, field_or_null(backend, &THREADS)));
  if (faults != R_NilValue && Rf_asReal(faults) > 0) {
    call_package("check_faults", faults, R_NilValue);
  }
  copy_mirrors("copy_out", field_value(program, &OUTBOUND));
  UNPROTECT(2);
  return Rf_ScalarInteger(0);
}
