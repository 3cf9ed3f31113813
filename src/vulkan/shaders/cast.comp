#version 460
// Between f32 and half precision, two elements for each invocation, so that no 16-bit storage
// feature is needed. Rounding is by hand: packHalf2x16 may truncate.
#include "common.glsl"

layout(local_size_x = GROUP) in;

layout(push_constant) uniform Arguments {
  Words source, target;
  uint count, narrows, is_bf16;
  FIRST_GROUP;
};

uint shift_to_nearest_even(uint bits, uint shift) {
  return (bits + (1u << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

// f16's exponent bias is 112 below f32's, and its fraction is 13 bits shorter.
uint narrow(uint bits) {
  if (is_nan(uintBitsToFloat(bits))) return 0x7fff;
  if (is_bf16 != 0) return shift_to_nearest_even(bits, 16);
  uint size = bits & 0x7fffffffu;
  uint result = size >= floatBitsToUint(65520.0) ? 0x7c00
                : size < 113u << 23 ? uint(roundEven(uintBitsToFloat(size) * 16777216.0))
                                    : shift_to_nearest_even(size - (112u << 23), 13);
  return result | ((bits >> 16) & 0x8000);
}

uint widen(uint bits) {
  if (is_bf16 != 0) return bits << 16;
  uint size = bits & 0x7fff;
  uint result = size >= 0x7c00 ? 0x7f800000u | size << 13
                : size >= 0x400 ? (size << 13) + (112u << 23)
                                : floatBitsToUint(float(size) * (1.0 / 16777216.0));
  return result | (bits & 0x8000) << 16;
}

void main() {
  uint pair = invocation_index(), low = 2 * pair;
  if (low >= count) return;
  bool has_high = low + 1 < count;
  if (narrows != 0) {
    target.at[pair] = narrow(source.at[low]) | (has_high ? narrow(source.at[low + 1]) << 16 : 0);
  } else {
    target.at[low] = widen(source.at[pair] & 0xffff);
    if (has_high) target.at[low + 1] = widen(source.at[pair] >> 16);
  }
}
