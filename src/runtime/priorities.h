// Prioritized sampling on the host: slots are drawn in proportion to their mass, priority^alpha.
// The caller owns all the memory, so that it can save it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  double sum, least; // of the masses below; 0 and Inf where there is none
} MassNode;

typedef struct {
  int64_t capacity, first_leaf, node_count;
  double alpha;
  double *priorities;       // NaN for a slot that has none
  double *largest, *filled; // the largest priority so far, and how many slots have one
  MassNode *nodes;
} Sampler;

// One without memory. Its tree needs so many doubles.
Sampler sampler_laid_out(int64_t capacity, double alpha);
int64_t sampler_tree_length(const Sampler *sampler);
void sampler_use_tree(Sampler *sampler, double *tree);

// Fails if the masses could overflow.
bool sampler_check_priority(const Sampler *sampler, double priority);

// Fills the tree from the priorities.
void sampler_build(const Sampler *sampler);

// Without `priorities`, the slots get the largest so far. It overwrites `slots`.
void sampler_set(const Sampler *sampler, int64_t *slots, const double *priorities, int64_t count);

// One draw from each of `count` equal parts of the total mass. `weights` has a uniform number for
// each, and gets the importance weights.
void sampler_draw(const Sampler *sampler, int count, double beta, int64_t *slots, double *weights);
