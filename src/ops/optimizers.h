// The optimizers: what they can be set to, and the operands of their update ops.
#pragma once

#include "ops/op.h"

// Hyperparameters. Each optimizer reads some of them.
typedef enum {
  SETTING_RATE,
  SETTING_MOMENTUM,
  SETTING_BETA1,
  SETTING_BETA2,
  SETTING_ALPHA,
  SETTING_EPSILON,
  SETTING_WEIGHT_DECAY,
  SETTING_CENTERED,
  SETTING_COUNT,
} Setting;

enum { MAX_STATES = 3, MAX_COEFFICIENTS = 8 };

// The first attribute of an update op: which terms it has. They change its structure, whereas the
// coefficients are data.
enum {
  WITH_MOMENTUM = 1,
  WITH_DECAY = 2,
  WITH_CENTERING = 4,
  WITH_GUARD = 8, // nothing is written unless UPDATE_GUARD is true
};

// The operands of an update op. It writes the weight and the states in use, and ignores the rest.
enum {
  UPDATE_WEIGHT,
  UPDATE_GRADIENT,
  UPDATE_GUARD,
  UPDATE_STATES,
  UPDATE_COEFFICIENTS = UPDATE_STATES + MAX_STATES,
  UPDATE_OPERAND_COUNT = UPDATE_COEFFICIENTS + MAX_COEFFICIENTS,
};

// What an update op is given for one step.
typedef struct {
  unsigned terms;
  bool uses_state[MAX_STATES];
  double coefficients[MAX_COEFFICIENTS];
} UpdateRule;

unsigned update_terms(const double settings[SETTING_COUNT]);

// The rule of OP_SGD, OP_ADAM or OP_RMSPROP for step number `step`, counted from 1.
UpdateRule update_rule(Op op, const double settings[SETTING_COUNT], int64_t step);
