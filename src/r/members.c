// Populations. Most ops broadcast over the members as over any axis; here the others learn to.
#include "r/glue.h"

static int64_t members_of(Operand operand) {
  return operand.tensor ? shape_members(&operand.tensor->shape) : 1;
}

// Sizes that hold one member reshape each.
static void reshape_each(Call *call) {
  int64_t *sizes = call->attributes.at, members = members_of(call->operands[0]);
  if (members == 1 || sizes[MEMBER_AXIS] != 1) return;
  double count = (double)members;
  for (int axis = 0; axis < MEMBER_AXIS; axis++) count *= (double)sizes[axis];
  if (count == (double)shape_count(&call->operands[0].tensor->shape)) sizes[MEMBER_AXIS] = members;
}

SEXP repeat_for_members(Operand *operand, int64_t members) {
  if (members_of(*operand) != 1 || members == 1) return R_NilValue;
  Shape shape = operand->tensor ? operand->tensor->shape : shape_scalar();
  shape = shape_with_members(shape, members);
  SEXP handle =
      run_call(&(Call){OP_EXPAND, operand, 1, attributes_of_shape(&shape),
                       .is_exact = !operand->tensor || operand->tensor->dtype == DTYPE_F32});
  *operand = (Operand){tensor_in(handle), 0};
  return handle;
}

SEXP fit_to_members(Call *call) {
  if (call->op == OP_RESHAPE) reshape_each(call);
  if (call->op != OP_CONCAT && call->op != OP_GATHER && call->op != OP_CLASS_CROSS_ENTROPY) {
    return R_NilValue;
  }
  int64_t members = 1;
  for (int i = 0; i < call->count; i++) members = larger(members, members_of(call->operands[i]));
  // One list of positions serves every member as it is.
  bool is_shared =
      call->op == OP_GATHER && call->operands[1].tensor &&
      shape_span(&call->operands[1].tensor->shape, (int)call->attributes.at[0] + 1, MAX_AXES) == 1;
  if (members == 1 || is_shared || call->attributes.at[0] == MEMBER_AXIS) return R_NilValue;
  SEXP handles = PROTECT(Rf_allocVector(VECSXP, call->count));
  Operand *operands = (Operand *)(void *)R_alloc((size_t)call->count, sizeof(Operand));
  for (int i = 0; i < call->count; i++) {
    operands[i] = call->operands[i];
    SET_VECTOR_ELT(handles, i, repeat_for_members(&operands[i], members));
  }
  call->operands = operands;
  UNPROTECT(1);
  return handles;
}

SEXP members_side_by_side(SEXP handle) {
  const Shape *shape = &tensor_in(handle)->shape;
  if (shape_members(shape) == 1) return handle;
  return reshaped_exactly(handle, shape_matrix(shape->size[0], shape_span(shape, 1, MAX_AXES)));
}

// A table that the members share is not repeated for each.
SEXP take_columns(Tensor *table, SEXP indices) {
  const Shape *wanted = &tensor_in(indices)->shape;
  bool is_shared = shape_members(&table->shape) == 1 && shape_members(wanted) > 1;
  indices = PROTECT(is_shared ? members_side_by_side(indices) : indices);
  Call call = {OP_GATHER, (Operand[]){{table, 0}, {tensor_in(indices), 0}}, 2, .attributes = {{1}}};
  if (table->role == ROLE_BUFFER) call.place = modes.place;
  SEXP columns = PROTECT(run_with_indices(&call, table->shape.size[1]));
  if (is_shared) {
    Shape shape = *wanted;
    shape.size[0] = table->shape.size[0];
    columns = run_on(columns, OP_RESHAPE, attributes_of_shape(&shape));
  }
  UNPROTECT(2);
  return columns;
}
