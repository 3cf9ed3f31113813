// GGUF's types, and vectors and tensors of them. R has checked the types and the sizes.
#include "formats/blocks.h"
#include "r/glue.h"

// The columns of the table of types, by type number from 0. A number with no type has no name.
SEXP ffi_block_types(void) {
  const char *names[] = {"type_name", "type_size", "block_size", "needs_importance", ""};
  const SEXPTYPE kinds[] = {STRSXP, INTSXP, INTSXP, LGLSXP};
  SEXP table = PROTECT(Rf_mkNamed(VECSXP, names)), columns[LENGTH_OF(kinds)];
  for (int i = 0; i < LENGTH_OF(kinds); i++) {
    columns[i] = SET_VECTOR_ELT(table, i, Rf_allocVector(kinds[i], BLOCK_TYPE_COUNT));
  }
  for (int id = 0; id < BLOCK_TYPE_COUNT; id++) {
    BlockType type = block_type(id) ? *block_type(id) : (BlockType){0};
    SET_STRING_ELT(columns[0], id, type.name ? Rf_mkChar(type.name) : NA_STRING);
    INTEGER(columns[1])[id] = type.bytes;
    INTEGER(columns[2])[id] = type.values;
    LOGICAL(columns[3])[id] = type.needs_importance;
  }
  UNPROTECT(1);
  return table;
}

SEXP ffi_encode_blocks(SEXP id, SEXP values, SEXP row_count, SEXP row_length, SEXP importance) {
  const BlockType *type = block_type(Rf_asInteger(id));
  int64_t rows = (int64_t)Rf_asReal(row_count), length = (int64_t)Rf_asReal(row_length);
  SEXP bytes = PROTECT(Rf_allocVector(RAWSXP, rows * length / type->values * type->bytes));
  if (!blocks_encode(type, RAW(bytes), REAL_RO(values), rows, length,
                     importance == R_NilValue ? NULL : REAL_RO(importance))) {
    stop_after("quantizing:", last_failure()->kind, "%s", last_failure()->message);
  }
  UNPROTECT(1);
  return bytes;
}

SEXP ffi_decode_blocks(SEXP id, SEXP source, SEXP offset, SEXP length) {
  const BlockType *type = block_type(Rf_asInteger(id));
  must(blocks_check_readable(type));
  int64_t count = (int64_t)Rf_asReal(length);
  const uint8_t *bytes = bytes_in(source, offset, count / type->values * type->bytes);
  SEXP values = PROTECT(Rf_allocVector(REALSXP, count));
  blocks_decode(type, REAL(values), bytes, count);
  UNPROTECT(1);
  return values;
}

// From the q8_0 or q4_0 blocks of each row in turn.
SEXP ffi_quantized_tensor(SEXP id, SEXP source, SEXP offset, SEXP sizes) {
  const BlockType *type = block_type(Rf_asInteger(id));
  int64_t rows = INTEGER(sizes)[0], columns = INTEGER(sizes)[1];
  const uint8_t *bytes = bytes_in(source, offset, rows * columns / type->values * type->bytes);
  Shape shape = shape_matrix(rows, columns);
  must(check_not_recording("reading R data") && quantized_check_shape(&shape));
  follow_fast_option();
  DType dtype = type->codes.low.bits == 8 ? DTYPE_Q8_0 : DTYPE_Q4_0;
  // In a parameter's role it follows the device, and recordings may use it.
  SEXP handle = PROTECT(handle_new(modes.place, &shape, dtype, ROLE_PARAMETER));
  Tensor *tensor = tensor_in(handle);
  QuantizedMatrix matrix = {memory_zeroed(tensor_bytes(tensor), 1), dtype, rows, columns};
  must(matrix.words);
  BlockFields fields;
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t block = 0; block < columns / QUANTIZED_BLOCK; block++, bytes += type->bytes) {
      block_unpack(type, bytes, &fields);
      quantized_set_block(&matrix, row, block, fields.d, fields.codes);
    }
  }
  bool done = tensor_upload(tensor, 0, shape_count(&shape), matrix.words, dtype);
  memory_free(matrix.words);
  must(done);
  UNPROTECT(1);
  return handle;
}
