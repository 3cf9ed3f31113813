// Making a wiring, and the fields and keys that pass through it.
#include "r/wiring.h"

#include <limits.h>
#include <math.h>

#include <R_ext/Random.h>

Wiring *wiring;

// The positions of the variables of `wiring`.
static IndexMap variable_of;

void wiring_close(void) { wiring = NULL; }

void wiring_free(SEXP pointer) {
  Wiring *wired = R_ExternalPtrAddr(pointer);
  if (!wired) return;
  R_ClearExternalPtr(pointer);
  R_SetExternalPtrProtected(pointer, R_NilValue);
  recording_free(wired->recording);
  memory_free(wired->guards.items);
  memory_free(wired->variables.items);
  memory_free(wired->keys.items);
  memory_free(wired->sites.items);
  memory_free((void *)wired->followers.items);
  memory_free(wired);
}

SEXP wiring_open(void) {
  SEXP pointer = PROTECT(R_MakeExternalPtr(NULL, R_NilValue, R_NilValue));
  R_RegisterCFinalizer(pointer, wiring_free);
  Wiring *wired = memory_zeroed(1, sizeof *wired);
  must(wired);
  *wired = (Wiring){.pointer = pointer, .input_names = R_NilValue, .output_names = R_NilValue};
  R_SetExternalPtrAddr(pointer, wiring = wired);
  index_map_free(&variable_of);
  UNPROTECT(1);
  return pointer;
}

SEXP kept_for_wiring(SEXP object) {
  R_SetExternalPtrProtected(wiring->pointer,
                            Rf_cons(object, R_ExternalPtrProtected(wiring->pointer)));
  return object;
}

void admit(SEXP handle) {
  Tensor *tensor = handle_to_engine(handle);
  if (is_building()) must(index_map_set(&outermost_builder()->admitted, tensor->serial, 0));
}

SEXP ffi_admit(SEXP handles) {
  for (R_xlen_t i = 0; i < Rf_xlength(handles); i++) admit(VECTOR_ELT(handles, i));
  return R_NilValue;
}

SEXP ffi_after_each_run(SEXP call) {
  for (int i = 0; i < wiring->followers.count; i++) {
    if (R_compute_identical(wiring->followers.items[i], call, IDENT_USE_CLOENV)) return R_NilValue;
  }
  kept_for_wiring(call);
  must(ARRAY_APPEND(wiring->followers, call));
  return R_NilValue;
}

static SEXP new_variable(int64_t rows, int64_t members, DType label) {
  SEXP handle = kept_for_wiring(handle_to_come());
  Tensor *tensor = variable_new(outermost_builder()->trace.place, rows, members, label);
  must(tensor);
  tensor->placed_at = modes.switches;
  handle_attach(handle, tensor);
  return handle;
}

// ---- Fields ----

static double number_in(SEXP value, R_xlen_t at) {
  if (TYPEOF(value) == REALSXP) return REAL_RO(value)[at];
  return INTEGER_RO(value)[at] == NA_INTEGER ? NA_REAL : INTEGER_RO(value)[at];
}

static bool fill_variable(const Variable *variable) {
  const Tensor *tensor = R_ExternalPtrAddr(variable->handle);
  if (variable->use & FIELD_IS_TALLY) {
    memset(tensor->storage.host, 0, tensor->storage.bytes);
    return true;
  }
  SEXP value = Rf_eval(variable->symbol, variable->object);
  if ((TYPEOF(value) != REALSXP && TYPEOF(value) != INTSXP) || Rf_isObject(value)) return false;
  int64_t count = tensor->shape.size[0] * tensor->shape.members, length = XLENGTH(value);
  if (length != count && length != 1) return false;
  for (int64_t i = 0; i < count; i++) {
    double number = number_in(value, length == 1 ? 0 : i);
    if (!(number >= 0 && number < INFINITY) &&
        !(isnan(number) && (variable->use & FIELD_MAY_BE_NA))) {
      return false;
    }
    if ((variable->use & FIELD_IS_WHOLE) && (number > floor(number) || number > INT_MAX)) {
      return false;
    }
    if (variable->use & FIELD_IS_COMPLEMENT) number = 1 - number;
    if (number < 0 || (number == 0 && (variable->use & FIELD_IS_POSITIVE))) return false;
    dtype_store(tensor->storage.host, tensor->dtype, i, isnan(number) ? -1 : number);
  }
  return true;
}

bool fill_variables(const Wiring *wired) {
  for (int i = 0; i < wired->variables.count; i++) {
    if (!fill_variable(&wired->variables.items[i])) return false;
  }
  return true;
}

// A count that all members share is one number.
static void write_back(const Variable *variable) {
  const Tensor *tensor = R_ExternalPtrAddr(variable->handle);
  int64_t count = tensor->shape.size[0] * tensor->shape.members;
  SEXP earlier = PROTECT(
      variable->use & FIELD_IS_TALLY ? Rf_eval(variable->symbol, variable->object) : R_NilValue);
  SEXP value = PROTECT(Rf_allocVector(INTSXP, count));
  bool is_shared = tensor->shape.members > 1;
  for (int64_t i = 0; i < count; i++) {
    double number = dtype_load(tensor->storage.host, tensor->dtype, i);
    if (earlier != R_NilValue) number += number_in(earlier, XLENGTH(earlier) == 1 ? 0 : i);
    INTEGER(value)[i] = number < 0 ? NA_INTEGER : (int)fmin(number, INT_MAX);
    is_shared &= INTEGER(value)[i] == INTEGER(value)[0];
  }
  Rf_defineVar(variable->symbol, PROTECT(is_shared ? Rf_ScalarInteger(INTEGER(value)[0]) : value),
               variable->object);
  UNPROTECT(3);
}

void finish_run(const Wiring *wired) {
  for (int i = 0; i < wired->variables.count; i++) {
    if (wired->variables.items[i].use & (FIELD_IS_STATE | FIELD_IS_TALLY)) {
      write_back(&wired->variables.items[i]);
    }
  }
  for (int i = 0; i < wired->followers.count; i++) Rf_eval(wired->followers.items[i], R_BaseEnv);
}

// R's own copy of a field that the program changes is out of date until the run is over.
static void hide_field(const Variable *variable) {
  bool can_stand_in = !(variable->use & (FIELD_IS_TALLY | FIELD_IS_COMPLEMENT));
  bool was_read =
      probes_replace(variable->object, variable->symbol, can_stand_in ? variable->handle : NULL);
  if (was_read && builder->runs > 1) {
    stop(FAILURE_CAPTURE,
         "$%s changes from turn to turn, but was read as one R number. Read it after the call that "
         "changes it, where it is a tensor",
         CHAR(PRINTNAME(variable->symbol)));
  }
}

SEXP field_variable(SEXP object, SEXP symbol, unsigned use, int64_t rows, int64_t members) {
  const unsigned CHANGES = FIELD_IS_CHANGED | FIELD_IS_STATE | FIELD_IS_TALLY;
  bool was_assigned;
  SEXP value = probes_peek(object, symbol, &was_assigned);
  if (is_tensor(value)) {
    if (tensor_in(value)->state == TENSOR_READY) admit(value);
    return Rf_eval(symbol, object);
  }
  if (was_assigned && (use & CHANGES)) {
    stop(FAILURE_CAPTURE,
         "$%s is counted by the program, so an assignment to it is outside the graph",
         CHAR(PRINTNAME(symbol)));
  }
  if (was_assigned) return R_NilValue;
  uint64_t key = hash_bytes(use & FIELD_IS_TALLY, (SEXP[]){object, symbol}, 2 * sizeof(SEXP));
  int found = index_map_get(&variable_of, key);
  if (found == NONE) {
    Variable variable = {
        kept_for_wiring(object), symbol,
        new_variable(rows, members,
                     use & (FIELD_IS_WHOLE | FIELD_IS_TALLY) ? DTYPE_I32 : DTYPE_F32),
        use};
    found = wiring->variables.count;
    must(ARRAY_APPEND(wiring->variables, variable) && index_map_set(&variable_of, key, found));
  }
  wiring->variables.items[found].use |= use;
  if (use & CHANGES) hide_field(&wiring->variables.items[found]);
  return wiring->variables.items[found].handle;
}

// `uses` are the words of R's field_tensor(). Gives NULL if the code has assigned to the field.
SEXP ffi_field_variable(SEXP object, SEXP name, SEXP uses, SEXP sizes) {
  static const char *const words[] = {"changed", "state",      "tally",   "whole",
                                      "NA",      "complement", "positive"};
  unsigned use = 0;
  for (int i = 0; i < LENGTH_OF(words); i++) {
    for (int j = 0; j < Rf_length(uses); j++) {
      use |= strcmp(CHAR(STRING_ELT(uses, j)), words[i]) == 0 ? 1U << i : 0;
    }
  }
  return field_variable(object, Rf_installChar(STRING_ELT(name, 0)), use, (int64_t)REAL(sizes)[0],
                        (int64_t)REAL(sizes)[1]);
}

SEXP ffi_peek(SEXP object, SEXP name) {
  SEXP symbol = Rf_installChar(STRING_ELT(name, 0));
  return peek_field(object, symbol);
}

SEXP peek_field(SEXP object, SEXP symbol) {
  bool was_assigned;
  return wiring ? probes_peek(object, symbol, &was_assigned) : Rf_eval(symbol, object);
}

SEXP own_field(SEXP object, SEXP symbol, SEXP first) {
  probes_replace(object, symbol, kept_for_wiring(first));
  return Rf_eval(symbol, object);
}

// ---- Keys ----

void draw_key(double key[2]) {
  for (int i = 0; i < 2; i++) key[i] = floor(unif_rand() * 0x1p24); // all that an f32 holds
}

static SEXP key_for_each_run(void) {
  Shape pair = shape_matrix(2, 1);
  must(ARRAY_RESERVE(wiring->keys, 1));
  Key key = {NONE, wiring->recording
                       ? kept_for_wiring(handle_for_result(builder->trace.place, &pair, DTYPE_F32))
                       : new_variable(2, 1, DTYPE_F32)};
  if (wiring->recording) {
    must((key.position = recording_add_scalars(wiring->recording, tensor_in(key.handle))) != NONE);
  }
  wiring->keys.items[wiring->keys.count++] = key;
  return key.handle;
}

// Inside loops, a key is drawn once for each run and then varied by their turns.
SEXP ffi_key(void) {
  follow_fast_option();
  if (is_building()) {
    SEXP key = PROTECT(handle_to_come());
    Tensor *varied = loop_vary_key(tensor_in(key_for_each_run()));
    must(varied);
    handle_attach(key, varied);
    UNPROTECT(1);
    return key;
  }
  Shape pair = shape_matrix(2, 1);
  SEXP words = PROTECT(Rf_allocVector(REALSXP, 2));
  GetRNGstate();
  draw_key(REAL(words));
  PutRNGstate();
  SEXP key = handle_of_numeric(words, &pair, modes.place, DTYPE_F32, ROLE_VALUE);
  UNPROTECT(1);
  return key;
}
