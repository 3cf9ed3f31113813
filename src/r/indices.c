// Ops that take or give indices. The kernels clamp a bad one; checks.c finds it.
#include <math.h>

#include "r/glue.h"

static Shape as_line(const Shape *shape, int axis) {
  Shape line = shape_with_members(shape_matrix(1, 1), shape->members);
  return shape_resized(line, axis, shape_count_each(shape));
}

SEXP as_indices(SEXP x, const char *argument, int axis) {
  if (is_tensor(x)) {
    if (dtype_is_quantized(tensor_in(x)->dtype)) {
      stop_for(argument, FAILURE_ARGUMENT, "must be positions, not quantized weights");
    }
    const Shape *given = &tensor_in(x)->shape;
    Shape shape = as_line(given, axis);
    return shape_equal(&shape, given) ? x : reshaped_exactly(x, shape);
  }
  if (TYPEOF(x) == LGLSXP && Rf_asLogical(x) != NA_LOGICAL) {
    stop_for(argument, FAILURE_ARGUMENT, "must be numeric positions from 0, not logical");
  }
  x = PROTECT(as_plain_numeric(x, argument));
  Shape given = shape_of_numeric(x), shape = as_line(&given, axis);
  // In f64, so that the checks see the numbers that were given.
  SEXP handle =
      handle_of_numeric(x, &shape, (Place){cpu_device(), DTYPE_F64}, DTYPE_I32, ROLE_VALUE);
  UNPROTECT(1);
  return handle;
}

// Gives the handle to protect. Even one number becomes a tensor, so that it has a shape to ask for.
static SEXP as_matrix_operand(SEXP x, const char *argument, Operand *operand) {
  SEXP handle = as_operand(x, argument, NULL, operand);
  if (operand->tensor) return handle;
  handle = run_call(&(Call){OP_COPY, operand, .count = 1});
  *operand = (Operand){tensor_in(handle), 0};
  return handle;
}

SEXP ffi_argmax(SEXP x, SEXP as_tensor) {
  bool keeps_tensor = as_flag(as_tensor, "as_tensor");
  Operand operand;
  PROTECT(as_matrix_operand(x, "x", &operand));
  SEXP result = PROTECT(run_call(&(Call){OP_ARGMAX, &operand, 1, .name = "ag_argmax"}));
  if (!keeps_tensor) {
    const double *positions = REAL(PROTECT(matrix_of(tensor_in(result))));
    const Shape *shape = &operand.tensor->shape;
    result = shape->members == 1
                 ? Rf_allocVector(INTSXP, shape->size[1])
                 : Rf_alloc3DArray(INTSXP, 1, (int)shape->size[1], (int)shape->members);
    for (R_xlen_t i = 0; i < XLENGTH(result); i++) INTEGER(result)[i] = (int)positions[i];
    UNPROTECT(1);
  }
  UNPROTECT(2);
  return result;
}

// Runs `op` on `x` and one row index for each of its columns.
static SEXP run_per_column(Op op, Operand x, SEXP index, const char *argument) {
  Tensor *indices = tensor_in(PROTECT(as_indices(index, argument, 1)));
  const Shape *shape = &x.tensor->shape;
  if (indices->shape.size[1] != shape->size[1]) {
    stop(FAILURE_SHAPE,
         is_tensor(index) ? "%s has %.0f elements, but needs one for each column of %s"
                          : "%s has length %.0f, but needs one for each column of %s",
         argument, (double)indices->shape.size[1], shape_text(shape).text);
  }
  if (is_tensor(index)) check_exact_indices(tensor_in(index), shape->size[0]);
  check_indices(is_tensor(index) ? tensor_in(index) : indices, argument, shape->size[0],
                op == OP_GATHER);
  SEXP result =
      run_call(&(Call){op, (Operand[]){x, {indices, 0}}, 2,
                       .name = op == OP_GATHER ? "ag_gather" : "ag_softmax_cross_entropy_loss"});
  UNPROTECT(1);
  return result;
}

SEXP ffi_gather(SEXP x, SEXP index) {
  Operand operand;
  PROTECT(as_matrix_operand(x, "x", &operand));
  SEXP result = run_per_column(OP_GATHER, operand, index, "index");
  UNPROTECT(1);
  return result;
}

// For `[`, which has checked the positions.
SEXP ffi_select(SEXP x, SEXP axis, SEXP positions) {
  int along = Rf_asInteger(axis);
  Operand operands[] = {{as_tensor(x, "x"), 0},
                        {tensor_in(PROTECT(as_indices(positions, "the index", along))), 0}};
  SEXP result = run_call(&(Call){OP_GATHER, operands, 2, {.axis = along}, .name = "["});
  UNPROTECT(1);
  return result;
}

SEXP take_columns(Tensor *table, SEXP indices) {
  Call call = {OP_GATHER,
               (Operand[]){{table, 0}, {tensor_in(indices), 0}},
               2,
               {.axis = 1},
               .name = "take columns"};
  if (table->role == ROLE_BUFFER) call.place = place_settle(modes.place);
  return run_call(&call);
}

SEXP ffi_take_columns(SEXP table, SEXP index) {
  Tensor *columns = as_tensor(table, "x");
  SEXP indices = PROTECT(as_indices(index, "index", 1));
  if (is_tensor(index)) check_exact_indices(tensor_in(index), columns->shape.size[1]);
  check_indices(tensor_in(is_tensor(index) ? index : indices), "index", columns->shape.size[1],
                false);
  SEXP result = take_columns(columns, indices);
  UNPROTECT(1);
  return result;
}

// Labels shaped like the logits are weights; anything else holds one class for each column.
SEXP ffi_softmax_cross_entropy(SEXP logits, SEXP target) {
  Operand operands[2];
  PROTECT(as_matrix_operand(logits, "logits", &operands[0]));
  target = PROTECT(is_tensor(target) ? target : as_plain_numeric(target, "target"));
  const Shape *shape = &operands[0].tensor->shape;
  Shape given = is_tensor(target) ? tensor_in(target)->shape : shape_of_numeric(target);
  bool is_flat = !is_tensor(target) && is_vector(target);
  bool has_classes = (is_flat || shape->size[0] > 1) && shape_count_each(&given) == shape->size[1];
  SEXP result;
  if (has_classes || (is_flat && !shape_equal(&given, shape))) {
    result = run_per_column(OP_CLASS_CROSS_ENTROPY, operands[0], target, "target");
  } else {
    if (given.members == 1) given = shape_with_members(given, shape->members);
    if (!shape_equal(&given, shape)) {
      stop(FAILURE_SHAPE,
           "target is %s, but must be %s like the logits, or one class for each column",
           shape_text(&given).text, shape_text(shape).text);
    }
    PROTECT(as_operand(target, "target", NULL, &operands[1]));
    result = run_call(
        &(Call){OP_SOFTMAX_CROSS_ENTROPY, operands, 2, .name = "ag_softmax_cross_entropy_loss"});
    UNPROTECT(1);
  }
  UNPROTECT(2);
  return result;
}
