// Each update is a chain of elementwise ops, which fuses into one pass over a parameter.
#include "nn/optimizers.h"

#include "ir/build.h"
#include "ir/rules.h"

// The coefficients. A running mean keeps one share of itself and takes the other from a new value.
enum { STEP, DECAY, EPSILON, FIRST_KEEP, FIRST_TAKE, SECOND_KEEP, SECOND_TAKE, SECOND_CORRECTION };

// The states of each optimizer.
enum { VELOCITY = 0 };
enum { FIRST_MOMENT = 0, SECOND_MOMENT };
enum { SQUARE_AVERAGE = 0, MOMENTUM_BUFFER, GRADIENT_AVERAGE };

bool update_uses_state(Op op, unsigned terms, int state) {
  switch (op) {
  case OP_ADAM: return state <= SECOND_MOMENT;
  case OP_RMSPROP:
    return state == SQUARE_AVERAGE ||
           (terms & (state == MOMENTUM_BUFFER ? WITH_MOMENTUM : WITH_CENTERING)) != 0;
  default: return state == VELOCITY && (terms & WITH_MOMENTUM) != 0;
  }
}

static Node *one_less(Node *x) { return subtract(number(x, 1), x); }

// 1 - (1 - take)^step: how much of a running mean that began at 0 comes from real values.
static Node *filled_share(Node *take, Node *step) {
  return negate(unary(OP_EXPM1, multiply(step, unary(OP_LOG1P, negate(take)))));
}

EXPANSION(expand_coefficient) {
  bool is_adam = attributes->update == OP_ADAM;
  Node *step = x[SETTING_COUNT], *rate = x[SETTING_RATE], *decay = x[SETTING_WEIGHT_DECAY];
  Node *first = x[SETTING_FIRST_TAKE], *second = x[SETTING_SECOND_TAKE];
  switch (attributes->coefficient) {
  case STEP: return negate(is_adam ? divide(rate, filled_share(first, step)) : rate);
  case DECAY: return is_adam ? one_less(multiply(rate, decay)) : decay;
  case EPSILON: return x[SETTING_EPSILON];
  case FIRST_KEEP: return is_adam ? one_less(first) : x[SETTING_MOMENTUM];
  case FIRST_TAKE: return first;
  case SECOND_KEEP: return one_less(second);
  case SECOND_TAKE: return second;
  default: return divide(number(step, 1), unary(OP_SQRT, filled_share(second, step)));
  }
}

EXPANSION(expand_norm) { return unary(OP_SQRT, build(OP_SQUARE_SUM, x, count, NO_ATTRIBUTES)); }

EXPANSION(expand_clip_factor) {
  return binary(OP_MINIMUM, number(x[0], 1), divide(x[1], shift(x[0], 1e-6)));
}

typedef struct {
  Node **weight, **states, **c;
  Node *gradient, *guard;
  unsigned terms;
} Update;

static Update unpack(Node **operands, int count, const Attributes *attributes) {
  (void)count;
  unsigned terms = (unsigned)attributes->terms;
  Node *guard = operands[UPDATE_WEIGHT]->function->may_write;
  if (terms & WITH_GUARD) {
    guard = guard ? multiply(guard, operands[UPDATE_GUARD]) : operands[UPDATE_GUARD];
  }
  terms |= operands[UPDATE_WEIGHT]->function->may_write ? WITH_GUARD : 0U;
  return (Update){.weight = &operands[UPDATE_WEIGHT],
                  .states = &operands[UPDATE_STATES],
                  .c = &operands[UPDATE_COEFFICIENTS],
                  .gradient = operands[UPDATE_GRADIENT],
                  .guard = guard,
                  .terms = terms};
}

// Later ops use what this returns, which keeps the whole update one chain.
static Node *write(const Update *u, Node **target, Node *value) {
  return *target = u->terms & WITH_GUARD ? choose(u->guard, value, *target) : value;
}

// state = keep * state + addition
static Node *advance(const Update *u, int state, int keep, Node *addition) {
  return write(u, &u->states[state], multiply_add(u->c[keep], u->states[state], addition));
}

Node *expand_sgd(Node **operands, int count, const Attributes *attributes) {
  Update u = unpack(operands, count, attributes);
  Node *direction = u.gradient;
  if (u.terms & WITH_MOMENTUM) direction = advance(&u, VELOCITY, FIRST_KEEP, direction);
  return write(&u, u.weight, multiply_add(u.c[STEP], direction, *u.weight));
}

Node *expand_adam(Node **operands, int count, const Attributes *attributes) {
  Update u = unpack(operands, count, attributes);
  Node *m = advance(&u, FIRST_MOMENT, FIRST_KEEP, multiply(u.c[FIRST_TAKE], u.gradient));
  Node *v = advance(&u, SECOND_MOMENT, SECOND_KEEP, multiply(u.c[SECOND_TAKE], square(u.gradient)));
  Node *size = multiply_add(unary(OP_SQRT, v), u.c[SECOND_CORRECTION], u.c[EPSILON]);
  Node *decayed = u.terms & WITH_DECAY ? multiply(*u.weight, u.c[DECAY]) : *u.weight;
  return write(&u, u.weight, multiply_add(u.c[STEP], divide(m, size), decayed));
}

Node *expand_rmsprop(Node **operands, int count, const Attributes *attributes) {
  Update u = unpack(operands, count, attributes);
  Node *g = u.terms & WITH_DECAY ? multiply_add(u.c[DECAY], *u.weight, u.gradient) : u.gradient;
  Node *variance = advance(&u, SQUARE_AVERAGE, SECOND_KEEP, multiply(u.c[SECOND_TAKE], square(g)));
  if (u.terms & WITH_CENTERING) {
    Node *mean = advance(&u, GRADIENT_AVERAGE, SECOND_KEEP, multiply(u.c[SECOND_TAKE], g));
    // Rounding can take the difference below 0 when the gradient hardly changes.
    variance = unary(OP_RELU, subtract(variance, square(mean)));
  }
  Node *direction = divide(g, add(unary(OP_SQRT, variance), u.c[EPSILON]));
  if (u.terms & WITH_MOMENTUM) direction = advance(&u, MOMENTUM_BUFFER, FIRST_KEEP, direction);
  return write(&u, u.weight, multiply_add(u.c[STEP], direction, *u.weight));
}
