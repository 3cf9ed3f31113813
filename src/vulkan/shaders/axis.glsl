// The arguments of every op along an axis; ir/plan.h explains them.
layout(local_size_x = GROUP) in;

layout(push_constant) uniform Arguments {
  Floats x, second, result, lost;
  uint op, inner, length, result_length, outer, start, index_stride, variant;
  uint lanes, first, end;
};

// The index for position `j` of outer position `o`, clamped to `0..limit - 1`.
uint clamped_index(uint j, uint o, uint limit) {
  float index = second.at[o * index_stride + j];
  return is_greater(index, 0) ? min(uint(min(index, float(limit))), limit - 1) : 0;
}

// Kahan's addition. `owed` is what rounding took from the total so far, and this puts it back.
float compensated_sum(float total, float term, inout float owed) {
  precise float addition = term + owed;
  precise float sum = total + addition;
  precise float left = addition - (sum - total);
  owed = is_finite(left) ? left : 0;
  return sum;
}
