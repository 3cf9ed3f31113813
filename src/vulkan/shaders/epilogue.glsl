// The arguments of a product, and what it does to each sum before it writes it.
#include "elementwise.glsl"

layout(constant_id = 0) const uint EPILOGUE = 0;

layout(push_constant) uniform Arguments {
  Floats a, b, result, bias, other, partial;
  uvec4 a_strides, b_strides;
  uint rows, columns, depth, inner_batches, count;
  uint tiles, splits, split_depth, has_bias, has_other, first_group;
};

float finished(uint element, uint row, float sum) {
  if (has_bias == 1) sum += bias.at[row];
  if (has_bias == 2) sum += bias.at[element / (rows * columns) * rows + row]; // one for each batch
  return apply(EPILOGUE, sum, has_other != 0 ? other.at[element] : 0, 0);
}
