// One optimizer step over all parameters, as one batch: accumulation, clipping and the updates.
//
// A step's counts may be tensors, which it then advances itself. So it can stand in a loop or a
// branch, and the host need not know how often it has been applied.
#pragma once

#include "nn/optimizers.h"
#include "runtime/queue.h"

typedef struct {
  Op op;                           // OP_SGD, OP_ADAM or OP_RMSPROP
  unsigned terms;                  // WITH_MOMENTUM, WITH_DECAY and WITH_CENTERING
  Operand settings[SETTING_COUNT]; // each one value, or one for each member

  // So many updates have been applied: `earlier_steps`, plus `steps` if that is given.
  Operand earlier_steps;
  Tensor *steps;

  int window;    // how many calls make one update
  Operand calls; // how many of them there have been
  bool averages; // over the window

  Tensor *norm;       // NULL for no clipping. Else it gets the gradients' joint norm, and a member
  Operand max_norm;   // whose norm is not finite skips the step
  Tensor *is_allowed; // NULL, or 0 for the members that skip it
  Tensor *is_applied; // NULL, or it gets whether the call has made an update
} OptimizerStep;

// A parameter and what its optimizer keeps for it. What a step does not use may be NULL.
typedef struct {
  Tensor *weight;
  Tensor *gradient;
  Tensor *states[MAX_STATES];
  Tensor *master;  // an f32 copy of a weight stored in half precision
  Tensor *sum;     // of the window's gradients
  Tensor *has_sum; // whether there has been one; a parameter without any is left alone
} Trainee;

bool update_parameters(const OptimizerStep *step, const Trainee *trainees, int count, Place place);
