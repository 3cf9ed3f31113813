// One optimizer step over all parameters, as one batch: accumulation, clipping and the updates.
#pragma once

#include "graph/queue.h"
#include "ops/optimizers.h"

typedef struct {
  Op op;                          // OP_SGD, OP_ADAM or OP_RMSPROP
  double settings[SETTING_COUNT]; // of one that differs among a population's members, the largest
  const double *by_member[SETTING_COUNT]; // those that differ; else NULL
  int64_t members;                        // 1 if none does
  int64_t step;                           // the number of this update, from 1
  double max_norm;  // 0 for no clipping. With it, a norm that is not finite cancels the step
  int window;       // how many calls make one update
  int calls_before; // in this window
  bool averages;    // over the window
  Tensor *checks;   // NULL, or an OP_COUNT_FINITE count, which cancels the step if it is negative
} StepSettings;

// A parameter and what its optimizer keeps for it. What a step does not use may be NULL.
typedef struct {
  Tensor *weight;
  Tensor *gradient;
  Tensor *states[MAX_STATES];
  Tensor *master; // an f32 copy of a weight stored in half precision
  Tensor *sum;    // of the window's gradients; without it, `gradient` is that sum already
} Trainee;

// Writes the gradients' joint norm to `norm` when clipping.
bool update_parameters(const StepSettings *step, const Trainee *trainees, int count, Place place,
                       Tensor *norm);

// The numbers of a step that are data, in the order that it adds them to a trace's scalars.
int step_scalar_count(const StepSettings *step);
void step_scalars(const StepSettings *step, double *scalars);

// Two steps can share a recording if this is equal.
int64_t step_structure(const StepSettings *step);
