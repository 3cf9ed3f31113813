// The passes that turn a trace into a plan, in the order they run. Each is linear in the size of
// the graph, and none after lowering reassociates arithmetic.
#pragma once

#include "graph/trace.h"
#include "ops/node.h"

// A value that outlives the plan.
typedef struct {
  Node *node;
  int slot;
  Node *overwrites; // the input that shares its slot, or NULL
} Result;

// What one kernel will do.
typedef struct {
  Node **members; // in the order they are computed
  Node **inputs, **outputs;
  int member_count, input_count, output_count;
  int level;
} Step;

// Where a node's value is kept.
typedef struct {
  int slot;
  size_t offset;
} Home;

typedef struct {
  const Trace *trace;
  Graph lowered, graph;
  ARRAY(Result) results;
  ARRAY(Step *) steps;
  Home *homes; // by node
  Plan *plan;
} Compilation;

// Expands the trace's composites and gradients into primitives, in `lowered`.
bool pass_lower(Compilation *compilation);

// Copies into `graph` what the results need, once each, and works out the layouts of views.
bool pass_simplify(Compilation *compilation);

// Groups nodes into steps: elementwise chains, and products with their epilogues.
bool pass_fuse(Compilation *compilation);

// Moves a chain up into the chain that it waits for.
bool pass_hoist(Compilation *compilation);

// Sends results to their slots and orders the steps into levels.
bool pass_schedule(Compilation *compilation);

// Places every other value in the arena, reusing the memory of those that are done with.
bool pass_allocate(Compilation *compilation);

// Writes the plan's kernels.
bool pass_emit(Compilation *compilation);

// Adds to the graph the gradient of the scalar `loss` for each of `leaves`.
bool differentiate(Node *loss, Node *const *leaves, int count, Node **gradients);

// Whether `node`'s elements lie in order with no gaps, and whether they are also all of its base.
bool layout_is_dense(const Node *node);
bool layout_is_whole(const Node *node);

// Adds a node to the simplified graph without looking for an equal one.
Node *simplified_add(Graph *graph, Op op, Node **operands, int count, const Attributes *attributes);

// Replaces a product's operands by views of the f16 values that they were widened from, if both
// were and that pays. The widening is then dead, unless something else reads it.
bool read_halves_in_place(Graph *graph, const Shape *result, Node *operands[2]);

// A step that computes `node` alone.
Step *step_of_node(Node *node);

// Memory that lasts as long as the compilation.
#define SCRATCH(compilation, type, count)                                                          \
  ((type *)region_zeroed(&(compilation)->lowered.region, (size_t)(count), sizeof(type)))
