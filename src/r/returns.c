// Advantages of plain matrices: the op runs on R's own memory.
#include "nn/returns.h"
#include "r/glue.h"

// R has checked the operands, which are doubles.
SEXP ffi_advantages(SEXP given) {
  const Place place = {cpu_device(), DTYPE_F64};
  Tensor tensors[ADVANTAGES_OPERAND_COUNT], result;
  Operand operands[ADVANTAGES_OPERAND_COUNT];
  for (int i = 0; i < ADVANTAGES_OPERAND_COUNT; i++) {
    Shape shape = shape_of_numeric(VECTOR_ELT(given, i));
    tensor_borrow(&tensors[i], place, &shape, DTYPE_F32, (void *)REAL_RO(VECTOR_ELT(given, i)));
    operands[i] = (Operand){&tensors[i], 0};
  }
  SEXP advantages = new_matrix(&tensors[ADVANTAGES_REWARD].shape);
  tensor_borrow(&result, place, &tensors[ADVANTAGES_REWARD].shape, DTYPE_F32, REAL(advantages));
  must(call_aside(&(Call){OP_ADVANTAGES, operands, ADVANTAGES_OPERAND_COUNT, .place = place},
                  &result));
  return advantages;
}
