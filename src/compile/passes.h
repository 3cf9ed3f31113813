// The passes that turn a function into a plan, in the order they run. Each is linear in the size of
// the function, and none reassociates arithmetic.
#pragma once

#include "ir/function.h"
#include "ir/plan.h"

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
  struct Stretch *stretch; // NULL unless it runs in tiles
} Step;

// Where a node's value is kept.
typedef struct {
  int slot;
  size_t offset;
  Node *owner;     // of that memory, if the node changes another's value in place; else NULL
  bool is_in_lane; // `offset` is then in the lane of a tiling
} Home;

typedef struct {
  Module *module;
  const Function *source;
  Function *function; // the simplified copy that the later passes work on
  bool is_unfused;    // one kernel for each op: the reference that fusion is tested against
  bool is_for_group;  // of members or columns, which is not divided again
  int slot_count;
  ARRAY(Result) results;
  ARRAY(Step *) steps;
  Home *homes; // by node
  Plan *plan;
  Region *lasting; // for what the plan keeps
} Compilation;

// Makes the results those of `source`: what it writes, then its outputs.
bool list_results(Compilation *compilation);

// Copies into `function` what the results need, once each, and works out the layouts of views.
bool pass_simplify(Compilation *compilation);

// Groups nodes into steps: elementwise chains, and products with their epilogues.
bool pass_fuse(Compilation *compilation);

// Moves a chain up into the chain that it waits for.
bool pass_hoist(Compilation *compilation);

// On the CPU, brings steps together that can run on a tile of columns: see tiling.h.
bool pass_line_up(Compilation *compilation);

// Sends results to their slots and orders the steps into levels.
bool pass_schedule(Compilation *compilation);

// Sizes the tiles, and places the values that never leave one.
bool pass_tile(Compilation *compilation);

// Places every other value in the arena, reusing the memory of those that are done with.
bool pass_allocate(Compilation *compilation);

// What the body of a loop was compiled to.
typedef struct {
  const Plan *whole;
  const Function *source;  // that was divided
  const Function *grouped; // the rest is for one group, unless `slice_turns` is 0
  const Plan *group;
  int64_t group_count, slice_turns;
} BodyPlans;

// Writes the plan's kernels. `bodies` has the plans of each step that is a loop.
bool pass_emit(Compilation *compilation, const BodyPlans *bodies);

AxisWork axis_work_of(const Node *node);
bool emit_tiles(Compilation *compilation, const Step *step, Kernel *whole);

// The columns of the batch that a body without members carries, and the most groups that are worth
// making of them; 0 and 1 if none are.
int64_t batch_columns(const Function *body, int64_t *most);

// A divisor of `most`; 1 if groups would not pay.
int64_t choose_group_count(const Node *loop, const Plan *body, int64_t most);
int64_t choose_slice_turns(const Node *loop, const BodyPlans *plans);
bool emit_groups(Compilation *compilation, const Step *step, const BodyPlans *plans, Loop *whole);

// Whether `node`'s elements lie in order with no gaps, and whether they are also all of its base.
bool layout_is_dense(const Node *node);
bool layout_is_whole(const Node *node);

// The distance between a node's runs along the axes up to `axis`; NONE unless each of those is
// dense and they are evenly spaced, as some rows of a matrix are.
int64_t layout_outer_step(const Node *node, int64_t axis);

// Adds a node to the simplified function without looking for an equal one.
Node *simplified_add(Function *function, Op op, Node **operands, int count,
                     const Attributes *attributes);

// Replaces a product's operands by views of the f16 values that they were widened from, if both
// were and that pays. The widening is then dead, unless something else reads it.
bool read_halves_in_place(Function *function, const Shape *result, Node *operands[2]);

// Gives a node with the slice's value, which is the slice itself unless it is a small part of a
// widened tensor; NULL on failure.
Node *widen_alone(Function *function, Node *slice);

// A step that computes `node` alone.
Step *step_of_node(Node *node);

// The operand whose memory a node's kernel changes in place, by its position; or NONE.
int changed_operand(const Node *node);

static inline Node *owner_of(const Compilation *compilation, const Node *node) {
  Node *owner = compilation->homes[node->layout.base->index].owner;
  return owner ? owner : node->layout.base;
}
