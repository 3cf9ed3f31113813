// A group: a loop, with all that it holds, as one shader. A workgroup takes one part of the work,
// such as a member or some columns, through many turns, and never waits for another workgroup.
// The passes below run in the order in which they are declared.
#pragma once

#include "ir/plan.h"

enum { TASK_AXES = MAX_AXES + 1, DEEPEST_NESTING = 6 };

// Invocations that a card runs in step. It guides the choices, and no result depends on it.
enum { WARP = 32 };

// Where a value lies, if not in a slot of the loop. The workspace is memory of the device, of which
// each workgroup has its own piece. It takes the place of the body's arena.
enum { HOME_SHARED = -1, HOME_WORKSPACE = SLOT_ARENA };

// An array that the loop is given or computes. All sizes here are in elements.
typedef struct {
  int64_t count;
  int64_t period; // the least that a loop takes of it in a turn
  int64_t share;  // that each part has of a period; 0 if every workgroup needs the whole
  int home;
  int64_t start; // in shared memory or the workspace
  int first_level, last_level;
  double uses;       // by tasks, in one turn
  const char *known; // the elements of a constant
  bool is_written, is_aligned, moves;
} Value;

// The elements of a value that a task takes: `run` of them at each of its positions.
typedef struct {
  Value *value;
  int64_t offset, run;
  int64_t strides[TASK_AXES], turn_strides[DEEPEST_NESTING], part_stride;
} View;

typedef enum {
  TASK_PROGRAM,
  TASK_COPY,
  TASK_SUM,        // over DEPTH: of one input, or of the products of two
  TASK_SQUARE_SUM, // until the tiling makes sums of it
  TASK_RANDOM,
  TASK_LINES, // an op along an axis
  TASK_OPEN_LOOP,
  TASK_CLOSE_LOOP,
} TaskKind;

// The axes of a sum. The depth is divided into pieces if a second task adds up their results.
enum { ROWS, COLUMNS, INNER_BATCH, OUTER_BATCH, PIECES, DEPTH };

// The axes of an op along an axis: its outer positions, and the invocations that share each.
enum { OUTER, ITEMS };

// Work that needs no barrier. An invocation takes one tile of its positions at a time.
typedef struct {
  TaskKind kind;
  const Kernel *kernel;
  int level, phase; // a barrier parts tasks that differ in either
  double runs;      // in one turn of the group's loop
  int64_t sizes[TASK_AXES], tile[TASK_AXES];
  int divided_axis; // among the parts, or NONE
  View *views;      // inputs, then outputs; for a loop, its flags
  int input_count, view_count;
  AxisWork axis;
  int factors;   // of a sum. The inputs after them are those of the product's epilogue
  bool finishes; // a sum applies that epilogue
  int64_t chunk; // of the depth that a sum loads at once
} Task;

typedef ARRAY(Task) Tasks;

typedef struct {
  const Kernel *loop;
  int64_t parts;
  int64_t invocations; // of a workgroup: a power of two
  Region region;
  ARRAY(Value *) values;
  Tasks tasks;
  Tasks loads, stores; // copy values to their homes before the turns, and back after them
  int64_t shared_words, workspace_words; // of each workgroup
  const char *refusal;                   // why the loop cannot be a group
} Group;

// The passes give false only if memory runs out.

// tasks.c. `is_aligned` says which slots of the body always start at a multiple of 16 bytes.
bool group_list_tasks(Group *group, const bool *is_aligned);
Value *group_add_value(Group *group, int64_t count, int level);
bool task_start(Group *group, Task *task, TaskKind kind, int input_count, int output_count);
void group_free(Group *group);

// parts.c
void group_divide(Group *group);

// tiles.c
bool group_tile(Group *group, int64_t most_invocations);

// homes.c
bool group_find_homes(Group *group, int64_t shared_bytes);

// write.c. The caller frees the words.
uint32_t *group_write(const Group *group, size_t *bytes);

// costs.c: estimates for one workgroup, in cycles of a fast card.
double task_cycles(const Task *task, int64_t invocations);
double group_cycles(const Group *group);

// No invocation passes more often through the ends of loops in one turn.
double group_iterations(const Group *group);

static inline int64_t task_items(const Task *task) {
  int64_t items = 1;
  for (int axis = 0; axis < TASK_AXES; axis++) items *= task->sizes[axis] / task->tile[axis];
  return items;
}

static inline bool task_is_loop(const Task *task) {
  return task->kind == TASK_OPEN_LOOP || task->kind == TASK_CLOSE_LOOP;
}

static inline bool value_is_in_slot(const Value *value) { return value->home > HOME_WORKSPACE; }

// The addresses that the shader is given: one for each slot of the body.
static inline int group_address_count(const Group *group) {
  return FIRST_TENSOR_SLOT + group->loop->loop.slot_count;
}
