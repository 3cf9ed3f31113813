// The sampler is a tree whose leaves are the slots' masses. A node is always computed afresh from
// its children, so its sum cannot drift. A batch walks the tree one level at a time, which lets its
// cache misses overlap.
#include "runtime/priorities.h"

#include <float.h>
#include <math.h>

#include "base/failure.h"
#include "runtime/queue.h"

// The children of node i start at FAN * i + 1. Unused nodes before the root make them share one
// cache line wherever the vector starts on one, as a large one does with glibc.
enum { FAN = 4, BEFORE_ROOT = FAN - 1 };

// All leaves are on one level, which ends with the last slot's siblings.
Sampler sampler_laid_out(int64_t capacity, double alpha) {
  Sampler sampler = {.capacity = capacity, .alpha = alpha};
  for (int64_t width = 1; width < capacity; width *= FAN) sampler.first_leaf += width;
  sampler.node_count = sampler.first_leaf + (capacity + FAN - 1) / FAN * FAN;
  return sampler;
}

int64_t sampler_tree_length(const Sampler *sampler) {
  return 2 * (BEFORE_ROOT + sampler->node_count);
}

void sampler_use_tree(Sampler *sampler, double *tree) {
  sampler->nodes = (MassNode *)(void *)tree + BEFORE_ROOT;
}

// A mass that underflows would hide its slot.
static MassNode leaf_for(double priority, double alpha) {
  double mass = pow(priority, alpha);
  if (mass < DBL_MIN) mass = DBL_MIN;
  return (MassNode){mass, mass};
}

bool sampler_check_priority(const Sampler *sampler, double priority) {
  return (isfinite(priority) &&
          isfinite(2 * (double)sampler->capacity * pow(priority, sampler->alpha))) ||
         FAIL(FAILURE_ARGUMENT, "a priority of %g is too large to sum at alpha %g", priority,
              sampler->alpha);
}

static inline void refresh(MassNode *nodes, int64_t parent) {
  const MassNode *children = &nodes[FAN * parent + 1];
  MassNode node = children[0];
#pragma GCC unroll 4
  for (int i = 1; i < FAN; i++) {
    node.sum += children[i].sum;
    node.least = children[i].least < node.least ? children[i].least : node.least;
  }
  nodes[parent] = node;
}

// Overwrites `slots`.
static void refresh_above(const Sampler *sampler, int64_t *slots, int64_t count) {
  for (int64_t i = 0; i < count; i++) slots[i] += sampler->first_leaf;
  while (count > 0 && slots[0] > 0) {
    int64_t kept = 0, previous = -1;
    for (int64_t i = 0; i < count; i++) {
      int64_t parent = slots[kept] = (slots[i] - 1) / FAN;
      kept += parent != previous; // draws are in order, so their paths soon merge
      previous = parent;
    }
    count = kept;
    for (int64_t i = 0; i < count; i++) refresh(sampler->nodes, slots[i]);
  }
}

// The child that covers `*position`, which becomes relative to it.
static inline int64_t descend(const MassNode *nodes, int64_t parent, double *position) {
  const MassNode *children = &nodes[FAN * parent + 1];
  double starts[FAN] = {0};
  int child = 0;
#pragma GCC unroll 4
  for (int i = 1; i < FAN; i++) {
    starts[i] = starts[i - 1] + children[i - 1].sum;
    child += starts[i] <= *position;
  }
  while (child > 0 && children[child].sum == 0) child--; // rounding went past the last mass
  *position -= starts[child];
  return FAN * parent + 1 + child;
}

void sampler_build(const Sampler *sampler) {
  for (int64_t i = -BEFORE_ROOT; i < sampler->node_count; i++) {
    sampler->nodes[i] = (MassNode){0, INFINITY};
  }
  *sampler->filled = 0;
  for (int64_t slot = 0; slot < sampler->capacity; slot++) {
    if (isnan(sampler->priorities[slot])) continue;
    sampler->nodes[sampler->first_leaf + slot] =
        leaf_for(sampler->priorities[slot], sampler->alpha);
    ++*sampler->filled;
  }
  for (int64_t i = smaller(sampler->first_leaf, (sampler->node_count - 1) / FAN); i-- > 0;) {
    refresh(sampler->nodes, i);
  }
}

void sampler_set(const Sampler *sampler, int64_t *slots, const double *priorities, int64_t count) {
  modes.writes += (double)count;
  for (int64_t i = 0; i < count; i++) {
    double priority = priorities ? priorities[i] : *sampler->largest;
    if (priority > *sampler->largest) *sampler->largest = priority;
    *sampler->filled += isnan(sampler->priorities[slots[i]]) != 0;
    sampler->priorities[slots[i]] = priority;
    sampler->nodes[sampler->first_leaf + slots[i]] = leaf_for(priority, sampler->alpha);
  }
  refresh_above(sampler, slots, count);
}

void sampler_draw(const Sampler *sampler, int count, double beta, int64_t *slots, double *weights) {
  const MassNode *nodes = sampler->nodes;
  double *positions = weights;
  int64_t *at = slots;
  for (int k = 0; k < count; k++) {
    positions[k] = (k + positions[k]) * (nodes[0].sum / count);
    at[k] = 0;
  }
  while (at[0] < sampler->first_leaf) {
    for (int k = 0; k < count; k++) __builtin_prefetch(&nodes[FAN * at[k] + 1]);
    for (int k = 0; k < count; k++) at[k] = descend(nodes, at[k], &positions[k]);
  }
  for (int k = 0; k < count; k++) {
    weights[k] = pow(nodes[at[k]].sum / nodes[0].least, -beta);
    slots[k] -= sampler->first_leaf;
    __builtin_prefetch(&sampler->priorities[slots[k]]); // for the update that follows
  }
}
