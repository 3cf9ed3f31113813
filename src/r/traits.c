// What a tensor's numbers and type do not say about it, such as that it has been rounded. Traits
// keep such facts from the data, through the ops that keep them true, to where they matter.
#include <math.h>

#include "r/glue.h"

// Whole numbers up to this are exact.
static double exact_limit(DType dtype) {
  return dtype == DTYPE_F16 ? 0x1p11 : dtype == DTYPE_BF16 ? 0x1p8 : 0x1p24;
}

static double number_at(SEXP data, R_xlen_t at) {
  return TYPEOF(data) == REALSXP ? REAL_RO(data)[at] : INTEGER_RO(data)[at];
}

static bool is_all_whole(SEXP data) {
  for (R_xlen_t i = 0; TYPEOF(data) == REALSXP && i < XLENGTH(data); i++) {
    if (REAL_RO(data)[i] != floor(REAL_RO(data)[i])) return false;
  }
  return true;
}

// Whether storing it as `dtype` changes a number by so much that it is another whole number.
static bool loses_units(SEXP data, DType dtype) {
  for (R_xlen_t i = 0; TYPEOF(data) != LGLSXP && i < XLENGTH(data); i++) {
    double number = number_at(data, i), back;
    if (!(fabs(number) > exact_limit(dtype))) continue;
    float stored;
    dtype_convert(&stored, dtype, &number, DTYPE_F64, 1);
    dtype_convert(&back, DTYPE_F64, &stored, dtype, 1);
    if (back != number) return true;
  }
  return false;
}

DType label_for_data(SEXP data, Place place) {
  DType label = as_label(R_NilValue);
  bool would_round = !place.device->is_host && dtype_is_half(label) && loses_units(data, label);
  return would_round && is_all_whole(data) ? DTYPE_F32 : label;
}

// In f32 only a key is searched: an index that large is refused in any case.
unsigned traits_of_data(SEXP data, const Tensor *tensor) {
  bool is_half = dtype_is_half(tensor->dtype);
  bool is_searched = is_half || shape_count_each(&tensor->shape) == 2;
  bool is_rounded = is_searched && loses_units(data, is_half ? tensor->dtype : DTYPE_F32);
  return is_rounded && tensor->label != DTYPE_I32 ? TRAIT_ROUNDED : 0U;
}

static bool only_moves(Op op) {
  return op_table[op].kind == KIND_VIEW || op == OP_DETACH || op == OP_COPY || op == OP_CONCAT ||
         op == OP_GATHER;
}

void inherit_traits(const Call *call, Tensor *result) {
  Op op = call->op;
  unsigned in_any = 0;
  bool has_halves = false;
  for (int i = 0; i < (op == OP_GATHER ? 1 : call->count); i++) {
    const Tensor *operand = call->operands[i].tensor;
    in_any |= operand ? operand->traits : 0;
    has_halves |= operand && dtype_is_half(operand->dtype);
  }
  bool moves = only_moves(op), is_elementwise = op_table[op].kind == KIND_ELEMENTWISE;
  // A recording's arguments are f32 whatever their label, and a part of one must stay exact.
  if (moves && !has_halves && result->state == TENSOR_SYMBOLIC && dtype_is_half(result->dtype)) {
    result->dtype = DTYPE_F32;
  }
  if (moves) result->traits |= in_any & TRAIT_ROUNDED;
  if (moves || is_elementwise) result->traits |= in_any & TRAIT_ARGUMENT;
  const Tensor *first = call->operands[0].tensor;
  if (first && (moves || op == OP_TO_REAL) && op != OP_CONCAT) {
    result->index_limit = first->index_limit;
  }
  if (first && (op == OP_ARGMAX || op == OP_ARGSORT)) {
    result->index_limit = (int)smaller(first->shape.size[call->attributes.axis], INT32_MAX);
  }
  if (!moves && dtype_is_half(result->dtype)) result->traits |= TRAIT_ROUNDED;
}

void warn_of_pairing(const Call *call) {
  int64_t length = call->shape.size[0];
  if (length != call->shape.size[1] || length < 2 || op_table[call->op].kind != KIND_ELEMENTWISE) {
    return;
  }
  bool has_vector = false, has_row = false;
  for (int i = 0; i < call->count; i++) {
    const Tensor *operand = call->operands[i].tensor;
    if (!operand) continue;
    int64_t rows = operand->shape.size[0], columns = operand->shape.size[1];
    if (rows > 1 && columns > 1) return;
    has_vector |= rows > 1 && operand->shape.rank == 1;
    has_row |= columns > 1;
  }
  if (has_vector && has_row) {
    warn("broadcast",
         "a plain vector is a column, so it and a row of the same length broadcast to %s, with "
         "every pair. Use t() to match them one to one, or matrix() if every pair is meant",
         shape_text(&call->shape).text);
  }
}

void check_exact_indices(const Tensor *indices, int64_t limit) {
  if (!(indices->traits & TRAIT_ROUNDED) || !dtype_is_half(indices->label) ||
      (double)limit - 1 <= exact_limit(indices->label)) {
    return;
  }
  stop(FAILURE_ARGUMENT,
       "indices up to %.0f do not fit in %s, which is exact up to %.0f; make them with dtype = "
       "\"f32\"",
       (double)limit - 1, dtype_name(indices->label), exact_limit(indices->label));
}

void warn_of_key(DType dtype) {
  warn("key",
       "the key is rounded to %s, so neighbouring keys give the same numbers; keep its two parts "
       "whole and at most %.0f",
       dtype_name(dtype), exact_limit(dtype));
}

SEXP ffi_use_key(SEXP key) {
  Tensor *tensor = as_tensor(key, "key");
  tensor->traits |= TRAIT_KEY;
  if (tensor->traits & TRAIT_ROUNDED) {
    warn_of_key(dtype_is_half(tensor->dtype) ? tensor->dtype : DTYPE_F32);
  }
  return key;
}

bool is_rounded_key(SEXP data, const Tensor *input) {
  return (input->traits & TRAIT_KEY) && loses_units(data, DTYPE_F32);
}

// "logical", "integer" or "double", as for R's own data.
SEXP ffi_type_of(SEXP x) {
  const Tensor *tensor = as_tensor(x, "x");
  return Rf_mkString(tensor->is_bool                                            ? "logical"
                     : tensor->label == DTYPE_I32 || tensor->dtype == DTYPE_I32 ? "integer"
                                                                                : "double");
}
