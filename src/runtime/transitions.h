// A replay memory as the host fills it: a ring of transitions, each a column of one table. The
// caller owns all the memory, so that it can save it.
#pragma once

#include "base/tensor.h"
#include "runtime/priorities.h"

typedef struct {
  Tensor *table;
  int64_t terminated_row, truncated_row;
  int64_t environments;    // which take turns in adding a transition
  int64_t position, size;  // the next slot, and how many are filled
  int32_t *episode_starts; // for each slot, that in which its episode began
  int32_t *running_starts; // the same for each environment's episode, or MISSING_INTEGER
  const Sampler *sampler;  // or NULL
} Ring;

// Adds whole steps of all environments. `slots` gets theirs, unless the sampler overwrites them.
bool ring_add(Ring *ring, const double *columns, int64_t count, int64_t *slots);
