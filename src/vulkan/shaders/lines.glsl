// What ops along an axis do with single elements.

uint clamp_index(const uint bits, const bool is_integer, const uint limit) {
  if (is_integer) return min(uint(max(int(bits), 0)), limit - 1);
  float index = uintBitsToFloat(bits);
  return is_greater(index, 0) ? min(uint(min(index, float(limit))), limit - 1) : 0;
}

uint position_bits(const uint position, const bool is_integer) {
  return is_integer ? position : floatBitsToUint(float(position));
}

// Sorts as the number does, with NaN last.
uint sorting_rank(const float value) {
  uint bits = floatBitsToUint(value);
  return is_nan(value) ? ~0u : bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

// The test keeps an infinite maximum from giving NaN: a column of -Inf is uniform.
float shifted(float value, float largest) { return is_equal(value, largest) ? 0 : value - largest; }

// Kahan's addition. `owed` is what rounding took from the total so far, and this puts it back.
float compensated_sum(float total, float term, inout float owed) {
  precise float addition = term + owed;
  precise float sum = total + addition;
  precise float left = addition - (sum - total);
  owed = is_finite(left) ? left : 0;
  return sum;
}

// One step of OP_RECURRENCE from `y`.
float recur(const float y, const float gain, const float added, const bool is_first,
            inout float owed) {
  bool starts = is_first || magnitude_bits(gain) == 0;
  owed = starts || magnitude_bits(owed) == 0 ? 0 : gain * owed;
  return starts ? added : compensated_sum(gain * y, added, owed);
}
