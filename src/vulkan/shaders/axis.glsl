// The arguments of every op along an axis; ir/plan.h explains them.
layout(local_size_x = GROUP) in;

layout(push_constant) uniform Arguments {
  Floats x, second, result, lost;
  uint op, inner, length, result_length, outer, start, index_stride, variant;
  uint lanes, first, end, has_integers;
};

// The index for position `j` of outer position `o`, clamped to `0..limit - 1`.
uint clamped_index(uint j, uint o, uint limit) {
  uint bits = Words(second).at[o * index_stride + j];
  if (has_integers != 0) return min(uint(max(int(bits), 0)), limit - 1);
  float index = uintBitsToFloat(bits);
  return is_greater(index, 0) ? min(uint(min(index, float(limit))), limit - 1) : 0;
}

uint stored_position(uint position) {
  return has_integers != 0 ? position : floatBitsToUint(float(position));
}

uint loaded_position(uint bits) { return has_integers != 0 ? bits : uint(uintBitsToFloat(bits)); }

// Kahan's addition. `owed` is what rounding took from the total so far, and this puts it back.
float compensated_sum(float total, float term, inout float owed) {
  precise float addition = term + owed;
  precise float sum = total + addition;
  precise float left = addition - (sum - total);
  owed = is_finite(left) ? left : 0;
  return sum;
}
