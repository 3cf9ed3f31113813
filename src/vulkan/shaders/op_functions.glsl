// A function for each elementwise op, which spares the driver a whole switch at each call.
#include "elementwise.glsl"

// A 0 that the driver cannot know when it compiles.
uint hidden_zero();

int hidden(const int bits) { return bits | int(hidden_zero()); }
float hidden(const float x) { return uintBitsToFloat(floatBitsToUint(x) | hidden_zero()); }

#undef HIDDEN
#define HIDDEN hidden

#define REAL_OP(name, expression)                                                                  \
  uint bits_of_##name(const uint x, const uint y, const uint z) {                                  \
    const uint op = name;                                                                          \
    float a = uintBitsToFloat(x), b = uintBitsToFloat(y), c = uintBitsToFloat(z);                  \
    return floatBitsToUint(expression);                                                            \
  }
#define BITS_OP(name, expression)                                                                  \
  uint bits_of_##name(const uint x, const uint y, const uint z) {                                  \
    int a = int(x), b = int(y), c = int(z);                                                        \
    return uint(expression);                                                                       \
  }
#include "generated/op_cases.glsl"
#undef REAL_OP
#undef BITS_OP
