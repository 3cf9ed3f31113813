// Making a recording: what a captured function's R code adds to it, beyond ops.
#include "r/capture.h"

#include <math.h>

#include <R_ext/Random.h>

#include "base/index_map.h"

// The external pointer of the recording in progress, which R's record() keeps alive, and the last
// cell of its feeds.
static SEXP in_progress, last_feed;

static void set_detail(SEXP pointer, int which, SEXP value) {
  SET_VECTOR_ELT(R_ExternalPtrProtected(pointer), which, value);
}

static SEXP zeroed_bytes(size_t count) {
  SEXP bytes = Rf_allocVector(RAWSXP, (R_xlen_t)count);
  memset(RAW(bytes), 0, count);
  return bytes;
}

static void finalize(SEXP pointer) {
  recording_free(R_ExternalPtrAddr(pointer));
  R_ClearExternalPtr(pointer);
}

SEXP ffi_record_free(SEXP pointer) {
  finalize(pointer);
  return R_NilValue;
}

// Gives the recording, and a tensor for each of the matrices in `inputs`.
SEXP ffi_record_begin(SEXP inputs, SEXP params) {
  caller = "ag_capture";
  SEXP result = PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"recording", "tensors", ""}));
  SEXP details = PROTECT(Rf_allocVector(VECSXP, DETAIL_COUNT));
  SEXP pointer = SET_VECTOR_ELT(result, 0, R_MakeExternalPtr(NULL, R_NilValue, details));
  set_detail(pointer, INPUT_NAMES, Rf_getAttrib(inputs, R_NamesSymbol));
  set_detail(pointer, FACTS, zeroed_bytes(sizeof(Facts)));
  SEXP tensors = SET_VECTOR_ELT(result, 1, Rf_allocVector(VECSXP, XLENGTH(inputs)));
  R_RegisterCFinalizer(pointer, finalize);
  for (R_xlen_t i = 0; i < Rf_xlength(params); i++) handle_to_engine(VECTOR_ELT(params, i));

  Recording *recording = recording_new();
  must(recording);
  R_SetExternalPtrAddr(pointer, recording);
  for (R_xlen_t i = 0; i < Rf_xlength(params); i++) {
    must(recording_admit(recording, tensor_in(VECTOR_ELT(params, i))));
  }
  for (R_xlen_t i = 0; i < XLENGTH(inputs); i++) {
    Shape shape = shape_of_numeric(VECTOR_ELT(inputs, i));
    Tensor *input = recording_add_input(recording, &shape, as_label(R_NilValue));
    must(input);
    input->traits = traits_of_form(VECTOR_ELT(inputs, i));
    SET_VECTOR_ELT(tensors, i, handle_sharing(input));
  }
  must(recording_begin(recording)); // last: after a jump, nothing would end it
  in_progress = pointer;
  last_feed = NULL;
  UNPROTECT(2);
  return result;
}

static Feed *add_feed(SEXP optimizer, int position) {
  SEXP bytes = PROTECT(zeroed_bytes(sizeof(Feed)));
  SEXP cell = Rf_cons(PROTECT(Rf_cons(optimizer, bytes)), R_NilValue);
  if (last_feed) {
    SETCDR(last_feed, cell);
  } else {
    set_detail(in_progress, FEEDS, cell);
  }
  last_feed = cell;
  feed_in(cell)->position = position;
  UNPROTECT(2);
  return feed_in(cell);
}

void draw_key(double key[2]) {
  for (int i = 0; i < 2; i++) key[i] = floor(unif_rand() * 0x1p24); // all that an f32 holds
}

SEXP ffi_key(void) {
  caller = "ag_key";
  follow_fast_option();
  Shape pair = shape_matrix(2, 1);
  if (!queue_is_diverted()) {
    SEXP words = PROTECT(Rf_allocVector(REALSXP, 2));
    GetRNGstate();
    draw_key(REAL(words));
    PutRNGstate();
    SEXP key = handle_of_numeric(words, &pair, modes.place, DTYPE_F32, ROLE_VALUE);
    UNPROTECT(1);
    return key;
  }
  Recording *recording = R_ExternalPtrAddr(in_progress);
  SEXP key = PROTECT(handle_for_result(modes.place, &pair, DTYPE_F32));
  int position = recording_scalar_count(recording);
  must(recording_add_scalars(recording, tensor_in(key)));
  add_feed(R_NilValue, position);
  facts_of(in_progress)->key_count++;
  UNPROTECT(1);
  return key;
}

void capture_check_norm(Tensor *norm) {
  must(recording_add_check(R_ExternalPtrAddr(in_progress), norm));
  facts_of(in_progress)->check_count++;
}

Tensor *capture_checks(void) { return recording_checks(R_ExternalPtrAddr(in_progress)); }

// Gives an object's field. A recording in progress is replayed only while the field has this value.
static SEXP watched(SEXP object, SEXP symbol) {
  SEXP value = PROTECT(Rf_eval(symbol, object));
  if (queue_is_diverted()) {
    SEXP watch = PROTECT(Rf_cons(object, value));
    MARK_NOT_MUTABLE(value);
    set_detail(in_progress, WATCHES, Rf_cons(watch, detail_of(in_progress, WATCHES)));
    SET_TAG(detail_of(in_progress, WATCHES), symbol);
    UNPROTECT(1);
  }
  UNPROTECT(1);
  return value;
}

void capture_note_step(SEXP optimizer, const StepSettings *step) {
  int end = recording_scalar_count(R_ExternalPtrAddr(in_progress));
  Feed *feed = add_feed(optimizer, end - step_scalar_count(step));
  feed->checks_before = facts_of(in_progress)->check_count;
  feed->structure = step_structure(step);
  feed->has_limit = step->max_norm > 0;
  facts_of(in_progress)->step_count++;
}

static void number_steps(SEXP feeds) {
  static IndexMap counts; // of each optimizer's steps; static, so that an error leaks nothing
  index_map_clear(&counts);
  for (SEXP cell = feeds; cell != R_NilValue; cell = CDR(cell)) {
    SEXP optimizer = optimizer_in(cell);
    if (optimizer == R_NilValue) continue;
    int earlier = index_map_get(&counts, (uintptr_t)optimizer);
    if (earlier == NONE) watched(optimizer, Rf_install("params"));
    feed_in(cell)->earlier = earlier == NONE ? 0 : earlier;
    must(index_map_set(&counts, (uintptr_t)optimizer, feed_in(cell)->earlier + 1));
  }
  for (SEXP cell = feeds; cell != R_NilValue; cell = CDR(cell)) {
    feed_in(cell)->in_run = index_map_get(&counts, (uintptr_t)optimizer_in(cell));
  }
}

SEXP ffi_record_watch(SEXP layer, SEXP name) {
  return watched(layer, Rf_installChar(STRING_ELT(name, 0)));
}

// `outputs` is a list of tensors: named, or unnamed if it stands for one tensor or for none.
SEXP ffi_record_finish(SEXP pointer, SEXP outputs) {
  caller = "ag_capture";
  Recording *recording = R_ExternalPtrAddr(pointer);
  facts_of(pointer)->assumed = assumptions();
  facts_of(pointer)->output_count = Rf_length(outputs);
  set_detail(pointer, OUTPUT_NAMES, Rf_getAttrib(outputs, R_NamesSymbol));
  for (int i = 0; i < Rf_length(outputs); i++) {
    SEXP names = detail_of(pointer, OUTPUT_NAMES);
    if (names != R_NilValue && strcmp(CHAR(STRING_ELT(names, i)), "loss") == 0) {
      facts_of(pointer)->loss_output = i;
    }
    must(recording_add_output(recording, tensor_in(VECTOR_ELT(outputs, i))));
  }
  number_steps(detail_of(pointer, FEEDS));
  must(recording_finish(recording));
  return R_NilValue;
}
