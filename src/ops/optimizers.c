// Each update is a chain of elementwise ops, which fuses into one pass over a parameter. Whatever
// depends only on the settings is worked out here, in double precision.
#include "ops/optimizers.h"

#include <math.h>

#include "ops/build.h"
#include "ops/rules.h"

// The coefficients. A running mean keeps one share of itself and takes the other from a new value.
enum { STEP, DECAY, EPSILON, FIRST_KEEP, FIRST_TAKE, SECOND_KEEP, SECOND_TAKE, SECOND_CORRECTION };

// The states of each optimizer.
enum { VELOCITY = 0 };
enum { FIRST_MOMENT = 0, SECOND_MOMENT };
enum { SQUARE_AVERAGE = 0, MOMENTUM_BUFFER, GRADIENT_AVERAGE };

static void set_adam(UpdateRule *rule, const double *settings, double step) {
  double beta1 = settings[SETTING_BETA1], beta2 = settings[SETTING_BETA2];
  double *c = rule->coefficients;
  c[STEP] /= 1 - pow(beta1, step);
  c[DECAY] = 1 - settings[SETTING_RATE] * settings[SETTING_WEIGHT_DECAY];
  c[FIRST_KEEP] = beta1;
  c[FIRST_TAKE] = 1 - beta1;
  c[SECOND_KEEP] = beta2;
  c[SECOND_TAKE] = 1 - beta2;
  c[SECOND_CORRECTION] = 1 / sqrt(1 - pow(beta2, step));
  rule->uses_state[FIRST_MOMENT] = rule->uses_state[SECOND_MOMENT] = true;
}

static void set_rmsprop(UpdateRule *rule, const double *settings) {
  rule->coefficients[SECOND_KEEP] = settings[SETTING_ALPHA];
  rule->coefficients[SECOND_TAKE] = 1 - settings[SETTING_ALPHA];
  rule->uses_state[SQUARE_AVERAGE] = true;
  rule->uses_state[MOMENTUM_BUFFER] = rule->terms & WITH_MOMENTUM;
  rule->uses_state[GRADIENT_AVERAGE] = rule->terms & WITH_CENTERING;
}

unsigned update_terms(const double settings[SETTING_COUNT]) {
  return (settings[SETTING_MOMENTUM] != 0 ? WITH_MOMENTUM : 0U) |
         (settings[SETTING_WEIGHT_DECAY] != 0 ? WITH_DECAY : 0U) |
         (settings[SETTING_CENTERED] != 0 ? WITH_CENTERING : 0U);
}

UpdateRule update_rule(Op op, const double settings[SETTING_COUNT], int64_t step) {
  UpdateRule rule = {.terms = update_terms(settings),
                     .coefficients = {[STEP] = -settings[SETTING_RATE],
                                      [DECAY] = settings[SETTING_WEIGHT_DECAY],
                                      [EPSILON] = settings[SETTING_EPSILON],
                                      [FIRST_KEEP] = settings[SETTING_MOMENTUM]}};
  switch (op) {
  case OP_ADAM: set_adam(&rule, settings, (double)step); break;
  case OP_RMSPROP: set_rmsprop(&rule, settings); break;
  default: rule.uses_state[VELOCITY] = rule.terms & WITH_MOMENTUM;
  }
  return rule;
}

typedef struct {
  Node **weight, **states, **c;
  Node *gradient, *guard;
  unsigned terms;
} Update;

static Update unpack(Node **operands, int count, const Attributes *attributes) {
  (void)count;
  return (Update){.weight = &operands[UPDATE_WEIGHT],
                  .states = &operands[UPDATE_STATES],
                  .c = &operands[UPDATE_COEFFICIENTS],
                  .gradient = operands[UPDATE_GRADIENT],
                  .guard = operands[UPDATE_GUARD],
                  .terms = (unsigned)attributes->at[0]};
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
  Node *spread = multiply_add(unary(OP_SQRT, v), u.c[SECOND_CORRECTION], u.c[EPSILON]);
  Node *decayed = u.terms & WITH_DECAY ? multiply(*u.weight, u.c[DECAY]) : *u.weight;
  return write(&u, u.weight, multiply_add(u.c[STEP], divide(m, spread), decayed));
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
