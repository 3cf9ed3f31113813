// The optimizers: what they can be set to, and the operands of their update ops.
#pragma once

#include "ir/op.h"

// Hyperparameters. Each optimizer reads some of them. A running mean is given by the share that it
// takes from a new value, which is 1 - beta: f32 holds that more exactly than a beta near 1.
typedef enum {
  SETTING_RATE,
  SETTING_MOMENTUM,
  SETTING_FIRST_TAKE,  // for the mean of the gradients
  SETTING_SECOND_TAKE, // for the mean of their squares
  SETTING_EPSILON,
  SETTING_WEIGHT_DECAY,
  SETTING_COUNT,
} Setting;

// An update reads coefficients, which OP_COEFFICIENT works out once for all parameters.
enum { MAX_STATES = 3, MAX_COEFFICIENTS = 8 };

// The `terms` of an update op. They change its structure, whereas the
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

// Whether OP_SGD, OP_ADAM or OP_RMSPROP with these terms keeps that state for each parameter.
bool update_uses_state(Op op, unsigned terms, int state);
