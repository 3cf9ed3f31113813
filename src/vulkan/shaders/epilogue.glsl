// The arguments of a product, and what it does to each sum before it writes it.
#include "elementwise.glsl"

layout(constant_id = 0) const uint EPILOGUE = 0;

layout(push_constant) uniform Arguments {
  Floats a, b, result, bias, other, partial;
  uvec4 a_strides, b_strides;
  uint rows, columns, depth, inner_batches, count;
  uint tiles, splits, split_depth, has_bias, has_other;
  FIRST_GROUP;
};

// At 2, each batch has a bias of its own.
float bias_of(uint batch, uint row) {
  return has_bias == 0 ? 0 : bias.at[has_bias == 2 ? batch * rows + row : row];
}

// The ops before OP_ADD take one operand.
float other_of(uint element) {
  return EPILOGUE >= OP_ADD && has_other != 0 ? other.at[element] : 0;
}

float finished(uint element, uint row, float sum) {
  return apply(EPILOGUE, sum + bias_of(element / (rows * columns), row), other_of(element), 0);
}
