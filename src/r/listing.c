// A recording in progress as R's list of primitives; R/export-listing.R describes its fields.
#include "r/glue.h"

typedef struct {
  Recording *recording;
  int input_count;
  Listing listing;
} Request;

static SEXP numbers_of(const int64_t *values, int count) {
  SEXP numbers = Rf_allocVector(REALSXP, count);
  for (int i = 0; i < count; i++) REAL(numbers)[i] = (double)values[i];
  return numbers;
}

// The number of the argument that an OP_INPUT is, or else the values that it holds.
static void describe_input(const Request *request, const Node *node, SEXP described, int field) {
  const Tensor *tensor = listing_tensor(recording_trace(request->recording), node);
  for (int i = 0; i < request->input_count; i++) {
    if (tensor != recording_input(request->recording, i)) continue;
    SET_VECTOR_ELT(described, field, Rf_ScalarInteger(i + 1));
    return;
  }
  int64_t count = shape_count(&tensor->shape);
  SEXP data = SET_VECTOR_ELT(described, field + 1, Rf_allocVector(REALSXP, count));
  must(tensor_check_ready(tensor) && tensor_download(tensor, 0, count, REAL(data), DTYPE_F64));
}

static SEXP describe_node(const Request *request, const Node *node) {
  enum { OP, OPERANDS, SHAPE, ATTRIBUTES, BASE, OFFSET, STRIDES, NUMBER, ARGUMENT };
  const char *names[] = {"op",      "operands", "shape",    "attributes", "base", "offset",
                         "strides", "number",   "argument", "data",       ""};
  SEXP described = PROTECT(Rf_mkNamed(VECSXP, names));
  SET_VECTOR_ELT(described, OP, Rf_mkString(op_table[node->op].name));
  SEXP operands = SET_VECTOR_ELT(described, OPERANDS, Rf_allocVector(INTSXP, node->operand_count));
  for (int i = 0; i < node->operand_count; i++) INTEGER(operands)[i] = node->operands[i]->index + 1;
  SET_VECTOR_ELT(described, SHAPE, numbers_of(node->shape.size, MAX_AXES));
  SET_VECTOR_ELT(described, ATTRIBUTES, attributes_of(node));
  SET_VECTOR_ELT(described, BASE, Rf_ScalarInteger(node->layout.base->index + 1));
  SET_VECTOR_ELT(described, OFFSET, numbers_of(&node->layout.offset, 1));
  SET_VECTOR_ELT(described, STRIDES, numbers_of(node->layout.strides, MAX_AXES));
  SET_VECTOR_ELT(described, NUMBER, Rf_ScalarReal(node->number));
  if (node->op == OP_INPUT) describe_input(request, node, described, ARGUMENT);
  UNPROTECT(1);
  return described;
}

static SEXP describe_request(void *data) {
  Request *request = data;
  const Compilation *listing = &request->listing.compilation;
  must(listing_make(&request->listing, recording_trace(request->recording)));
  SEXP described = PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"nodes", "results", ""}));
  SEXP nodes = SET_VECTOR_ELT(described, 0, Rf_allocVector(VECSXP, listing->function->nodes.count));
  SEXP results = SET_VECTOR_ELT(described, 1, Rf_allocVector(INTSXP, listing->results.count));
  for (int i = 0; i < listing->function->nodes.count; i++) {
    SET_VECTOR_ELT(nodes, i, describe_node(request, listing->function->nodes.items[i]));
  }
  for (int i = 0; i < listing->results.count; i++) {
    INTEGER(results)[i] = listing->results.items[i].node->index + 1;
  }
  UNPROTECT(1);
  return described;
}

static void release(void *request) { listing_free(&((Request *)request)->listing); }

SEXP describe_listing(Recording *recording, int input_count) {
  Request request = {.recording = recording, .input_count = input_count};
  return R_ExecWithCleanup(describe_request, &request, release, &request);
}
