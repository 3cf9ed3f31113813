// The elementwise ops of ir/table.def. A constant `op` leaves only its own expression. Keep each
// `case` on one line: tools/shaders makes a function of it for generated code.
#include "integers.glsl"
#include "math.glsl"
#include "special.glsl"

// A driver can tell that x > x is 0 and that 1^x is 1. In a chain it may then drop a product with
// such a 0, though 0 times infinity is NaN, or a division by it. So op_functions.glsl hides from it
// the results that have this mark. The other ops pass a NaN on, which it cannot rule out.
#define HIDDEN

float apply(uint op, float a, float b, float c) {
  switch (op) {
  case OP_NEGATE:           return negated(a);
  case OP_ABS:              return magnitude(a);
  case OP_FLOOR:            return has_fraction(a) ? floor(a) : a;
  case OP_ROUND:            return has_fraction(a) ? roundEven(a) : a;
  case OP_SQRT:             return exact_sqrt(a);
  case OP_EXP:              return exact_exp(a);
  case OP_EXPM1:            return exact_expm1(a);
  case OP_LOG:              return exact_log(a);
  case OP_LOG1P:            return exact_log1p(a);
  case OP_SIN:
  case OP_COS:              return shifted_sin(a, uint(op == OP_COS));
  case OP_ATAN:             return exact_atan(a);
  case OP_ERF:              return error_function(a);
  case OP_RELU:             return relu(a);
  case OP_TANH:             return exact_tanh(a);
  case OP_SIGMOID:          return sigmoid(a);
  case OP_SOFTPLUS:         return softplus(a);
  case OP_ADD:              return exact_sum(a, b);
  case OP_SUBTRACT:         return exact_sum(a, negated(b));
  case OP_MULTIPLY:         return exact_product(a, b);
  case OP_DIVIDE:           return quotient(a, b);
  case OP_REMAINDER:        return exact_remainder(a, b);
  case OP_POWER:            return HIDDEN(exact_power(a, b));
  case OP_MINIMUM:          return is_greater(a, b) || is_nan(b) ? b : a;
  case OP_MAXIMUM:          return is_greater(b, a) || is_nan(b) ? b : a;
  case OP_GREATER:          return HIDDEN(float(is_greater(a, b)));
  case OP_GREATER_EQUAL:    return HIDDEN(float(is_greater(a, b) || is_equal(a, b)));
  case OP_EQUAL:            return HIDDEN(float(is_equal(a, b)));
  case OP_RELU_BACKWARD:    return is_greater(b, 0) || is_nan(b) ? a : 0;
  case OP_TANH_BACKWARD:    return a * (1 - b * b);
  case OP_SIGMOID_BACKWARD: return a * (b * (1 - b));
  case OP_MULTIPLY_ADD:     return fused(a, b, c);
  case OP_UNLESS_NAN:       return is_nan(b) || is_nan(c) ? NAN : a;
  case OP_AND:              return is_equal(a, 0) || is_equal(b, 0) ? 0 : is_nan(a) || is_nan(b) ? NAN : 1;
  case OP_ABSORB:           return is_nan(a) && is_equal(b, 0) ? 0 : a;
#ifdef HAS_SPECIAL_FUNCTIONS
  case OP_LGAMMA:           return log_gamma(a);
  case OP_DIGAMMA:          return polygamma(a, 0);
  case OP_POLYGAMMA:        return polygamma(a, b);
  case OP_LOG_NORMAL_CDF:   return log_normal_cdf(a);
  case OP_BINOMIAL:         return binomial(a, b, c);
#endif
  default:                  return a;
  }
}

// Any op, on the bits of its operands. Shaders call its cases as functions: see op_functions.glsl.
int apply_to_bits(uint op, int a, int b, int c) {
  switch (op) {
  case OP_COPY:              return a;
  case OP_CHOOSE:            return HIDDEN((a & 0x7fffffff) != 0 ? b : c);
  case OP_TO_REAL:           return floatBitsToInt(to_real(a));
  case OP_TO_INTEGER:        return to_integer(intBitsToFloat(a));
  case OP_INTEGER_ADD:       return integer_sum(a, b);
  case OP_INTEGER_SUBTRACT:  return integer_sum(a, -b);
  case OP_INTEGER_MULTIPLY:  return integer_product(a, b);
  case OP_INTEGER_DIVIDE:    return integer_quotient(a, b);
  case OP_INTEGER_REMAINDER: return integer_remainder(a, b);
  case OP_INTEGER_GREATER:   return HIDDEN(floatBitsToInt(float(a > b && b != MISSING)));
  case OP_INTEGER_EQUAL:     return HIDDEN(floatBitsToInt(float(a == b && b != MISSING)));
  default: return floatBitsToInt(apply(op, intBitsToFloat(a), intBitsToFloat(b), intBitsToFloat(c)));
  }
}
