// A quantized tensor is widened when it is read, as one in half precision is. A product with it on
// the left reads the codes instead, which leaves the widening dead unless another op needs it.
#include "base/failure.h"
#include "ir/build.h"
#include "ir/rules.h"

bool has_quantized_form(Op op, Node *const *operands, const Attributes *attributes) {
  if (op == OP_CAST) {
    return dtype_is_quantized(operands[0]->dtype) || dtype_is_quantized((DType)attributes->dtype);
  }
  // Once nodes have layouts it is too late: the other operand may be a view with strides.
  return op == OP_MATMUL && operands[0]->op == OP_DEQUANTIZE && !operands[0]->layout.base;
}

Node *quantized_form(Op op, Node *const *operands) {
  if (op == OP_MATMUL) return binary(OP_QUANTIZED_PRODUCT, operands[1], operands[0]->operands[0]);
  if (dtype_is_quantized(operands[0]->dtype)) return unary(OP_DEQUANTIZE, operands[0]);
  failure_record(FAILURE_ARGUMENT, "a quantized tensor cannot be changed");
  return NULL;
}

bool shape_of_quantized_product(const Signature *signature, Shape *result) {
  const Shape *as_written[] = {signature->operands[1], signature->operands[0]};
  return shape_of_matmul(&(Signature){as_written, 2, signature->attributes}, result);
}

Node *gradient_of_quantized_product(Node *node, Node *g, int operand) {
  (void)operand;
  return binary(OP_MATMUL, transpose(unary(OP_DEQUANTIZE, node->operands[1])), g);
}
