// Entropies, densities and samplers.
#include "ir/build.h"
#include "ir/rules.h"

// A masked action adds nothing, though its log-probability is -Inf.
EXPANSION(expand_entropy) {
  Node *log_p = unary(OP_LOG_SOFTMAX, x[0]), *p = unary(OP_EXP, log_p);
  return negate(sum_columns(multiply(p, unless(is_zero(p), log_p))));
}

EXPANSION(expand_normal_log_density) {
  Node *z = multiply(subtract(x[0], x[1]), unary(OP_EXP, negate(x[2])));
  return sum_columns(subtract(scale(square(z), -0.5), shift(x[2], LOG_ROOT_TWO_PI)));
}

EXPANSION(expand_gumbel) {
  return negate(unary(OP_LOG, negate(unary(OP_LOG, build(OP_UNIFORM, x, 1, *attributes)))));
}

// Box and Muller's transform of the generator's first two words.
EXPANSION(expand_normal) {
  Attributes second_word = *attributes;
  second_word.word = 1;
  Node *first = build(OP_UNIFORM, x, 1, *attributes),
       *second = build(OP_UNIFORM, x, 1, second_word);
  return multiply(unary(OP_SQRT, scale(unary(OP_LOG, first), -2)),
                  unary(OP_COS, scale(second, 6.283185307179586)));
}
