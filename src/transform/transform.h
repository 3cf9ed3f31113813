// Transforms make one function from another: its gradient, or its form for a whole population.
// Lowering makes the first from a trace. Each gives NULL or false on failure.
#pragma once

#include "ir/trace.h"

// Expands a trace's composites, gradients and writes into a function of primitives, without
// members. If it `unrolls`, that has a copy of a loop's body for each turn, and no loops.
Function *lower_trace(Module *module, const Trace *trace, bool unrolls);

// Applies a function's ops to all members at once, which become the last axis.
Function *map_function(Function *function);

// Into how many equal groups the members of a loop's body can be divided; 0 if it has none.
int64_t most_groups(const Function *body);

// Sets `grouped` to the body for one of so many groups, whose number is one more parameter; or to
// NULL if they depend on each other. They divide the members, or else a batch of so many `columns`.
bool group_function(Function *body, int64_t groups, int64_t columns, Function **grouped);

// Adds to a function the gradient of the scalar `loss` for each of `leaves`.
bool differentiate(Node *loss, Node *const *leaves, int count, Node **gradients);

// A value, and the gradient that it gets from outside.
typedef struct {
  Node *value, *gradient;
} Seed;

// As differentiate(), from several values. A leaf that none depends on gets NULL.
bool pull_back(const Seed *seeds, int seed_count, Node *const *leaves, int count, Node **gradients);

// Sets the gradient, or NULL, of each operand of a loop that `varies`. `given` has those of its
// first `count` results, or NULL.
bool pull_back_loop(Node *loop, Node *const *given, int count, const bool *varies,
                    Node **gradients);

// Adds a copy of `body` to `function` for each turn, and sets the loop's `results`.
bool unroll_loop(Function *function, const LoopAttributes *loop, Node *const *operands,
                 Node **results);
