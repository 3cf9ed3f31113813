// What a replay buffer needs of its prioritized sampler.
#pragma once

#include "r/glue.h"

typedef struct {
  double sum, least; // of the masses below; 0 and Inf where there is none
} MassNode;

// A view of the sampler's R environment.
typedef struct {
  int64_t capacity, first_leaf, node_count;
  double alpha;
  double *priorities, *largest, *filled;
  MassNode *nodes;
} Sampler;

Sampler sampler_open(SEXP self);

// Gives valid slots the largest priority so far. It overwrites `slots`, and cannot fail.
void sampler_add(const Sampler *sampler, int64_t *slots, int64_t count);

// list(idx, weights) for a batch from `filled` slots, with the values undefined.
SEXP new_draws(SEXP batch, double filled);
