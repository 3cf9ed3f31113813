// Buffers: tables without gradient that follow the current device. Their entries are columns.
#include <limits.h>

#include "r/glue.h"

static Tensor *as_any_buffer(SEXP x) {
  if (!is_buffer(x)) stop(FAILURE_ARGUMENT, "buf is not an ag_buffer but %s", describe(x));
  return tensor_in(x);
}

static Tensor *as_buffer(SEXP x) {
  Tensor *buffer = as_any_buffer(x);
  follow_fast_option();
  must(is_listing() || tensor_move(buffer, modes.place));
  return buffer;
}

static void check_room(double bytes) {
  const double SHARE = 0.85; // leaves room for the networks that learn from it
  Device *device = modes.place.device;
  MemoryReport report;
  if (device->is_host) return;
  for (int attempt = 0; attempt < 2; attempt++) {
    if (attempt > 0) call_package("collect_garbage", Rf_ScalarLogical(TRUE), R_NilValue);
    must(device->report_memory(device, &report));
    if (bytes <= SHARE * report.free) return;
  }
  stop(FAILURE_MEMORY, "%.0f MB is more than %.0f%% of the GPU's %.0f MB of free memory",
       bytes / 1e6, 100 * SHARE, report.free / 1e6);
}

SEXP ffi_buffer(SEXP rows, SEXP capacity) {
  follow_fast_option();
  Shape shape = shape_matrix(as_count(rows, "rows", 1), as_count(capacity, "capacity", 1));
  must(check_not_recording("making a buffer"));
  if (larger(shape.size[0], shape.size[1]) > INT_MAX) {
    stop(FAILURE_ARGUMENT, "rows and capacity must be below 2^31");
  }
  check_room((double)shape.size[0] * (double)shape.size[1] * sizeof(float));
  SEXP handle = handle_new(modes.place, &shape, DTYPE_F32, ROLE_BUFFER);
  must(tensor_fill_zeros(tensor_in(handle)));
  return handle;
}

SEXP ffi_buffer_state(SEXP buf, SEXP as_a_use) {
  const Tensor *buffer = as_any_buffer(buf);
  if (LOGICAL(as_a_use)[0] && buffer->state == TENSOR_READY) as_buffer(buf);
  SEXP result =
      PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"is_freed", "generation", "address", ""}));
  SET_VECTOR_ELT(result, 0, Rf_ScalarLogical(buffer->state == TENSOR_FREED));
  SET_VECTOR_ELT(result, 1, Rf_ScalarReal(buffer->generation));
  if (buffer->storage.address) {
    SET_VECTOR_ELT(result, 2, Rf_ScalarReal((double)buffer->storage.address));
  }
  UNPROTECT(1);
  return result;
}

static void check_columns(const Tensor *buffer, int64_t first, int64_t count) {
  if (first + count <= buffer->shape.size[1]) return;
  stop(FAILURE_ARGUMENT, "%.0f columns from col_offset %.0f reach outside the buffer, which is %s",
       (double)count, (double)first, shape_text(&buffer->shape).text);
}

SEXP ffi_buffer_write(SEXP buf, SEXP data, SEXP col_offset) {
  Tensor *buffer = as_buffer(buf);
  data = PROTECT(Rf_coerceVector(PROTECT(as_plain_numeric(data, "data")), REALSXP));
  Shape shape = shape_of_numeric(data);
  if (shape.members != 1) {
    stop(FAILURE_ARGUMENT, "data must be a numeric matrix, not %s", describe(data));
  }
  if (shape.size[0] != buffer->shape.size[0]) {
    stop(FAILURE_SHAPE, "data has %.0f rows, but the buffer is %s", (double)shape.size[0],
         shape_text(&buffer->shape).text);
  }
  int64_t first = as_count(col_offset, "col_offset", 0);
  check_columns(buffer, first, shape.size[1]);
  must(tensor_write(buffer, first * shape.size[0], XLENGTH(data), REAL_RO(data), DTYPE_F64));
  UNPROTECT(2);
  return buf;
}

// A NULL `k` reads to the end.
SEXP ffi_buffer_read(SEXP buf, SEXP col_offset, SEXP k) {
  const Tensor *buffer = as_buffer(buf);
  int64_t rows = buffer->shape.size[0], first = as_count(col_offset, "col_offset", 0);
  Shape shape = shape_matrix(rows, k == R_NilValue ? larger(buffer->shape.size[1] - first, 0)
                                                   : as_count(k, "k", 0));
  check_columns(buffer, first, shape.size[1]);
  SEXP matrix = new_matrix(&shape);
  must(queue_flush() &&
       tensor_read(buffer, first * rows, shape_count(&shape), REAL(matrix), DTYPE_F64));
  return matrix;
}

// Unless it `waits` for the queue, the memory goes when the queue next runs.
SEXP ffi_buffer_free(SEXP buf, SEXP waits) {
  Tensor *buffer = as_any_buffer(buf);
  must(check_not_recording("freeing a buffer") && (!LOGICAL(waits)[0] || queue_flush()));
  tensor_discard(buffer);
  return R_NilValue;
}

static SEXP as_columns(SEXP idx, const Tensor *buffer) {
  if (is_tensor(idx) && dtype_bytes(tensor_in(idx)->dtype) < sizeof(float)) {
    stop(FAILURE_ARGUMENT, "idx must be an f32 tensor: %s cannot hold indices exactly",
         dtype_name(tensor_in(idx)->dtype));
  }
  SEXP handle = as_indices(idx, "idx", 1);
  int64_t capacity = buffer->shape.size[1];
  double value = 0;
  if (tensor_in(handle)->shape.size[1] == 0) stop(FAILURE_ARGUMENT, "idx is empty");
  if (find_bad_index(tensor_in(handle), capacity, &value)) {
    stop(FAILURE_ARGUMENT, "idx must be whole numbers in 0..%.0f, not %.15g", (double)capacity - 1,
         value);
  }
  PROTECT(handle);
  if (is_building()) check_indices(tensor_in(is_tensor(idx) ? idx : handle), "idx", capacity, true);
  UNPROTECT(1);
  return handle;
}

SEXP ffi_get_rows(SEXP buf, SEXP idx) {
  Tensor *buffer = as_buffer(buf);
  SEXP result = take_columns(buffer, PROTECT(as_columns(idx, buffer)));
  UNPROTECT(1);
  return result;
}

static void check_distinct(const Tensor *columns) {
  if (!columns->storage.device->is_host || (is_building() && !(columns->traits & TRAIT_CONSTANT))) {
    return;
  }
  SEXP values = PROTECT(Rf_allocVector(REALSXP, shape_count(&columns->shape)));
  must(tensor_download(columns, 0, XLENGTH(values), REAL(values), DTYPE_F64));
  R_xlen_t repeat = Rf_any_duplicated(values, FALSE);
  if (repeat) stop(FAILURE_ARGUMENT, "idx has the repeated index %.0f", REAL(values)[repeat - 1]);
  UNPROTECT(1);
}

// The columns of all members as one matrix.
static SEXP members_side_by_side(Tensor *tensor) {
  Shape shape = shape_matrix(tensor->shape.size[0], tensor->shape.size[1] * tensor->shape.members);
  SEXP joined =
      PROTECT(run_call(&(Call){OP_FROM_MEMBERS, &(Operand){tensor, 0}, 1, .is_exact = true}));
  joined = reshaped_exactly(joined, shape);
  UNPROTECT(1);
  return joined;
}

SEXP ffi_set_rows(SEXP buf, SEXP idx, SEXP x) {
  Tensor *buffer = as_buffer(buf);
  idx = PROTECT(as_columns(idx, buffer));
  check_distinct(tensor_in(idx));
  const Shape *columns = &tensor_in(idx)->shape;
  Shape shape =
      shape_with_members(shape_matrix(buffer->shape.size[0], columns->size[1]), columns->members);
  Operand operands[] = {{0}, {0}, {buffer, 0}};
  PROTECT(as_operand(x, "x", &shape, &operands[0]));
  if (operands[0].tensor && operands[0].tensor->shape.members != columns->members) {
    operands[0].tensor = tensor_in(PROTECT(members_side_by_side(operands[0].tensor)));
    operands[1].tensor = tensor_in(PROTECT(members_side_by_side(tensor_in(idx))));
  } else {
    operands[1].tensor = tensor_in(PROTECT(PROTECT(idx)));
  }
  must(call_write(
      &(Call){OP_SET_SLICES, operands, 3, {.axis = 1}, "ag_set_rows", .place = modes.place}, 2));
  UNPROTECT(4);
  return buf;
}
