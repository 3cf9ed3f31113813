// Making a recording or a listing from an R function.
#include "r/wiring.h"

typedef struct {
  SEXP function, frame, inputs, params, pointer;
  BuilderKind kind;
  bool is_kept;
} Request;

static SEXP add_inputs(SEXP inputs) {
  SEXP tensors = PROTECT(Rf_allocVector(VECSXP, XLENGTH(inputs)));
  wiring->input_names = kept_for_wiring(Rf_getAttrib(inputs, R_NamesSymbol));
  Rf_setAttrib(tensors, R_NamesSymbol, wiring->input_names);
  for (R_xlen_t i = 0; i < XLENGTH(inputs); i++) {
    Shape shape = shape_of_numeric(VECTOR_ELT(inputs, i));
    Tensor *input = recording_add_input(wiring->recording, &shape, as_label(R_NilValue),
                                        TYPEOF(VECTOR_ELT(inputs, i)) == INTSXP && !is_listing());
    must(input);
    input->is_bool = TYPEOF(VECTOR_ELT(inputs, i)) == LGLSXP;
    input->traits = TRAIT_ARGUMENT;
    wiring->input_count++;
    wiring->input_elements += shape_count(&shape);
    SET_VECTOR_ELT(tensors, i, handle_sharing(input));
  }
  UNPROTECT(1);
  return tensors;
}

// `outputs` is a list of tensors: named, or unnamed if it stands for one tensor or for none.
static void add_outputs(SEXP outputs) {
  SEXP names = wiring->output_names = kept_for_wiring(Rf_getAttrib(outputs, R_NamesSymbol));
  wiring->output_count = Rf_length(outputs);
  for (int i = 0; i < wiring->output_count; i++) {
    if (names != R_NilValue && strcmp(CHAR(STRING_ELT(names, i)), "loss") == 0) {
      wiring->loss_output = i;
    }
    must(recording_add_output(wiring->recording, tensor_in(VECTOR_ELT(outputs, i))));
  }
}

static SEXP build(void *data) {
  Request *request = data;
  must((wiring->recording = recording_new()) != NULL);
  must(recording_begin(wiring->recording, request->kind));
  ffi_admit(request->params);
  SEXP call = PROTECT(Rf_lang2(request->function, PROTECT(add_inputs(request->inputs))));
  SEXP outputs = PROTECT(Rf_eval(call, request->frame));
  add_outputs(outputs);
  UNPROTECT(3);
  if (request->kind == BUILDS_LISTING) {
    return describe_listing(wiring->recording, wiring->input_count);
  }
  probes_lift();
  SEXP assigned = PROTECT(probes_examine(false));
  wiring->assumed = assumptions();
  must(recording_finish(wiring->recording));
  SEXP result = Rf_list2(request->pointer, assigned);
  request->is_kept = true;
  UNPROTECT(1);
  return result;
}

static void end_building(void *data) {
  const Request *request = data;
  probes_lift();
  probes_close();
  wiring_close();
  modes.absorbs = false;
  if (!request->is_kept) wiring_free(request->pointer);
}

static SEXP with_builder(Request request) {
  must(check_not_recording("making another recording"));
  request.pointer = PROTECT(wiring_open());
  probes_open();
  SEXP result = R_ExecWithCleanup(build, &request, end_building, &request);
  UNPROTECT(1);
  return result;
}

// `function` gets a tensor for each of the matrices in `inputs`, and gives a list of tensors. The
// result is the recording, and what the code has assigned to.
SEXP ffi_record(SEXP function, SEXP inputs, SEXP params, SEXP frame) {
  return with_builder((Request){function, frame, inputs, params, .kind = BUILDS_RECORDING});
}

// The same for a listing, which R/export-listing.R describes.
SEXP ffi_list(SEXP function, SEXP inputs, SEXP frame) {
  return with_builder((Request){function, frame, inputs, R_NilValue, .kind = BUILDS_LISTING});
}

SEXP ffi_record_free(SEXP pointer) {
  wiring_free(pointer);
  return R_NilValue;
}
