// What a replay buffer needs of its prioritized sampler.
#pragma once

#include "r/glue.h"

// A view of the sampler's R environment.
Sampler sampler_open(SEXP self);

// list(idx, weights) for a batch from `filled` slots, with the values undefined.
SEXP new_draws(SEXP batch, double filled);
