// One elementwise op over a run of elements. Fused programs, epilogues and softmax are built on it.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/math.h"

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

// The expression sees the operands as `a`, `b` and `c`; loads that it does not use are dropped.
#define CASE(op, expression)                                                                       \
  case op:                                                                                         \
    for (; result < end; result += LANES) {                                                        \
      Vector a = next_vector(&first), b = next_vector(&second), c = next_vector(&third);           \
      (void)b, (void)c;                                                                            \
      store(result, expression);                                                                   \
    }                                                                                              \
    break;

KERNEL void apply_to_vectors(Op op, Real *result, const Real *end, const Stream *operands) {
  Stream first = operands[0], second = operands[1], third = operands[2];
  const Vector zero = splat(0), one = splat(1);
  // clang-format off
  switch (op) {
  CASE(OP_COPY,             a)
  CASE(OP_NEGATE,           -a)
  CASE(OP_ABS,              magnitude(a))
  CASE(OP_FLOOR,            vector_floor(a))
  CASE(OP_ROUND,            vector_round(a))
  CASE(OP_SQRT,             square_root(a))
  CASE(OP_EXP,              vector_exp(a))
  CASE(OP_EXPM1,            vector_expm1(a))
  CASE(OP_LOG,              vector_log(a))
  CASE(OP_LOG1P,            vector_log1p(a))
  CASE(OP_SIN,              each_lane(BY_DTYPE(sinf, sin), a))
  CASE(OP_COS,              each_lane(BY_DTYPE(cosf, cos), a))
  CASE(OP_ATAN,             each_lane(BY_DTYPE(atanf, atan), a))
  CASE(OP_ERF,              vector_erf(a))
  CASE(OP_RELU,             at_least(a, 0))
  CASE(OP_TANH,             vector_tanh(a))
  CASE(OP_SIGMOID,          vector_sigmoid(a))
  CASE(OP_SOFTPLUS,         vector_softplus(a))
  CASE(OP_ADD,              a + b)
  CASE(OP_SUBTRACT,         a - b)
  CASE(OP_MULTIPLY,         a * b)
  CASE(OP_DIVIDE,           a / b)
  CASE(OP_POWER,            vector_power(a, b))
  CASE(OP_MINIMUM,          WHERE((b < a) | (b != b), b, a))
  CASE(OP_MAXIMUM,          WHERE((b > a) | (b != b), b, a))
  CASE(OP_GREATER,          WHERE(a > b, one, zero))
  CASE(OP_GREATER_EQUAL,    WHERE(a >= b, one, zero))
  CASE(OP_EQUAL,            WHERE(a == b, one, zero))
  CASE(OP_RELU_BACKWARD,    WHERE(b > 0, a, zero))
  CASE(OP_TANH_BACKWARD,    a * fused(-b, b, one))
  CASE(OP_SIGMOID_BACKWARD, a * (b * (1 - b)))
  CASE(OP_MULTIPLY_ADD,     fused(a, b, c))
  CASE(OP_CHOOSE,           WHERE(a != 0, b, c))
  default: break;
  }
  // clang-format on
}

#undef CASE

// All three operands must be readable. The result may be one of them.
KERNEL void apply(Op op, Real *result, int64_t count, const Stream *operands) {
  int rest = (int)(count % LANES);
  int64_t whole = count - rest;
  if (whole > 0) apply_to_vectors(op, result, result + whole, operands);
  if (rest == 0) return;
  Real last[MAX_OPERANDS][LANES];
  for (int i = 0; i < MAX_OPERANDS; i++) {
    store(last[i], load_first(operands[i].data + (operands[i].step ? whole : 0), rest));
  }
  apply_to_vectors(op, last[0], last[0] + LANES,
                   (Stream[]){run_of(last[0]), run_of(last[1]), run_of(last[2])});
  store_first(result + whole, load(last[0]), rest);
}

INLINED void apply_in_place(Op op, Real *x, const Real *other, int64_t count) {
  apply(op, x, count, (Stream[]){run_of(x), run_of(other), run_of(x)});
}
