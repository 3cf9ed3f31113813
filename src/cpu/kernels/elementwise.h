// One elementwise op over a run of elements. Fused programs, epilogues and softmax are built on it.
#pragma once

#include "cpu/kernels/integers.h"
#include "cpu/kernels/special.h"

// An operand: consecutive elements if `step` is LANES; one vector, repeated, if it is 0.
typedef struct {
  const Real *data;
  int64_t step;
} Stream;

INLINED Stream run_of(const Real *data) { return (Stream){data, LANES}; }

INLINED Vector next_vector(Stream *stream) {
  Vector x = load(stream->data);
  stream->data += stream->step;
  return x;
}

INLINED Vector unless_nan(Vector x, Vector a, Vector b) {
  return WHERE((a != a) | (b != b), splat((Real)NAN), x);
}

// X(op, operands, expression of `a`, `b` and `c`). A light op takes a few instructions, so a
// program runs it on registers; a heavy one hides the cost of memory.
// clang-format off
#define LIGHT_OPS(X) \
  X(OP_COPY,             1, a) \
  X(OP_NEGATE,           1, -a) \
  X(OP_ABS,              1, magnitude(a)) \
  X(OP_SQRT,             1, square_root(a)) \
  X(OP_RELU,             1, at_least(a, 0)) \
  X(OP_ADD,              2, a + b) \
  X(OP_SUBTRACT,         2, a - b) \
  X(OP_MULTIPLY,         2, a * b) \
  X(OP_DIVIDE,           2, a / b) \
  X(OP_MINIMUM,          2, WHERE((b < a) | (b != b), b, a)) \
  X(OP_MAXIMUM,          2, WHERE((b > a) | (b != b), b, a)) \
  X(OP_GREATER,          2, WHERE(a > b, splat(1), splat(0))) \
  X(OP_GREATER_EQUAL,    2, WHERE(a >= b, splat(1), splat(0))) \
  X(OP_EQUAL,            2, WHERE(a == b, splat(1), splat(0))) \
  X(OP_RELU_BACKWARD,    2, relu_backward(a, b)) \
  X(OP_TANH_BACKWARD,    2, tanh_backward(a, b)) \
  X(OP_SIGMOID_BACKWARD, 2, a * (b * (1 - b))) \
  X(OP_TO_REAL,          1, to_real(a)) \
  X(OP_TO_INTEGER,       1, to_integer(a)) \
  X(OP_INTEGER_ADD,      2, integer_sum(a, b)) \
  X(OP_UNLESS_NAN,       3, unless_nan(a, b, c)) \
  X(OP_AND,              2, WHERE((a == 0) | (b == 0), splat(0), unless_nan(splat(1), a, b))) \
  X(OP_ABSORB,           2, WHERE((a != a) & (b == 0), splat(0), a)) \
  X(OP_MULTIPLY_ADD,     3, fused(a, b, c)) \
  X(OP_CHOOSE,           3, WHERE(a != 0, b, c))

#define HEAVY_OPS(X) \
  X(OP_FLOOR,            1, vector_floor(a)) \
  X(OP_ROUND,            1, vector_round(a)) \
  X(OP_EXP,              1, vector_exp(a)) \
  X(OP_EXPM1,            1, with_sign_of(vector_expm1(a), a)) \
  X(OP_LOG,              1, vector_log(a)) \
  X(OP_LOG1P,            1, with_sign_of(vector_log1p(a), a)) \
  X(OP_SIN,              1, vector_sine(a, 0)) \
  X(OP_COS,              1, vector_sine(a, 1)) \
  X(OP_ATAN,             1, each_lane(BY_DTYPE(atanf, atan), a)) \
  X(OP_ERF,              1, vector_erf(a)) \
  X(OP_TANH,             1, vector_tanh(a)) \
  X(OP_SIGMOID,          1, vector_sigmoid(a)) \
  X(OP_SOFTPLUS,         1, vector_softplus(a)) \
  X(OP_LGAMMA,           1, vector_log_gamma(a)) \
  X(OP_DIGAMMA,          1, vector_digamma(a)) \
  X(OP_POLYGAMMA,        2, each_pair(polygamma, a, b)) \
  X(OP_LOG_NORMAL_CDF,   1, each_lane(log_normal_cdf, a)) \
  X(OP_BINOMIAL,         3, vector_binomial(a, b, c)) \
  X(OP_INTEGER_SUBTRACT, 2, integer_sum(a, integer_negation(b))) \
  X(OP_INTEGER_MULTIPLY, 2, integer_product(a, b)) \
  X(OP_INTEGER_DIVIDE,   2, integer_quotient(a, b)) \
  X(OP_INTEGER_REMAINDER, 2, integer_remainder(a, b)) \
  X(OP_INTEGER_GREATER,  2, WHERE(integer_greater(a, b), splat(1), splat(0))) \
  X(OP_INTEGER_EQUAL,    2, WHERE(integer_equal(a, b), splat(1), splat(0))) \
  X(OP_REMAINDER,        2, vector_remainder(a, b)) \
  X(OP_POWER,            2, each_pair(BY_DTYPE(powf, pow), a, b))
// clang-format on

// Loads that an expression does not use are dropped.
#define CASE(op, operand_count, expression)                                                        \
  case op:                                                                                         \
    for (; result < end; result += LANES) {                                                        \
      Vector a = next_vector(&first), b = next_vector(&second), c = next_vector(&third);           \
      (void)b, (void)c;                                                                            \
      store(result, expression);                                                                   \
    }                                                                                              \
    break;

KERNEL void apply_to_vectors(Op op, Real *result, const Real *end, const Stream *operands) {
  Stream first = operands[0], second = operands[1], third = operands[2];
  switch (op) {
    LIGHT_OPS(CASE)
    HEAVY_OPS(CASE)
  default: break;
  }
}

#undef CASE

KERNEL Vector apply_to_vector(Op op, Vector a, Vector b, Vector c) {
  Real lanes[MAX_OPERANDS][LANES];
  store(lanes[0], a), store(lanes[1], b), store(lanes[2], c);
  apply_to_vectors(op, lanes[0], lanes[0] + LANES,
                   (Stream[]){run_of(lanes[0]), run_of(lanes[1]), run_of(lanes[2])});
  return load(lanes[0]);
}

// All three operands must be readable. The result may be one of them.
KERNEL void apply(Op op, Real *result, int64_t count, const Stream *operands) {
  int rest = (int)(count % LANES);
  int64_t whole = count - rest;
  if (whole > 0) apply_to_vectors(op, result, result + whole, operands);
  if (rest == 0) return;
  Vector last[MAX_OPERANDS];
  for (int i = 0; i < MAX_OPERANDS; i++) {
    last[i] = load_first(operands[i].data + (operands[i].step ? whole : 0), rest);
  }
  store_first(result + whole, apply_to_vector(op, last[0], last[1], last[2]), rest);
}

INLINED void apply_in_place(Op op, Real *x, const Real *other, int64_t count) {
  apply(op, x, count, (Stream[]){run_of(x), run_of(other), run_of(x)});
}
