// Tasks on values: the form in which this folder sees a plan. Unlike a kernel, a task tells which
// elements it takes at each of its positions, and so whether workgroups can share it out.
#pragma once

#include "ir/plan.h"

enum { TASK_AXES = MAX_AXES + 1, DEEPEST_NESTING = 6, WORD = sizeof(float) };

// Invocations that a card runs in step. It guides the choices, and no result depends on it.
enum { WARP = 32 };

// Where a value lies, if not in a slot. A plan's own values are in its arena. A group's are in
// shared memory or in the workspace: memory of the device, of which each workgroup has a piece.
enum { HOME_SHARED = -1, HOME_WORKSPACE = SLOT_ARENA };

// An array that is given or computed. All sizes here are in words.
typedef struct Value {
  int index; // in its list
  int64_t count;
  int home;
  int64_t start;     // unless it has a slot to itself
  const char *known; // its elements, of which those from `first_known` on are constants
  int64_t first_known;
  int depth; // how many loops make it anew in each turn
  bool is_aligned;

  // parts.c. A value is a row of periods, and each part has a share of each. With a share of 0 it
  // is *whole*: every workgroup needs all of it. The period is 0 until a task has asked for one.
  int64_t period, share, earlier_period, earlier_share;
  bool is_written;

  // order.c
  int first_level, last_level, written_level;
  const Kernel *filler; // that wrote it last
  int free_level;       // after which that could
  int views;
  bool is_read_first, moves; // with the turns of a loop

  // homes.c
  double uses; // of each of its words

  bool is_cached; // fetches.c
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
  TASK_TOUCH, // loads its input only to have it in the cache
  TASK_SUM,   // over DEPTH: of one input, or of the products of two
  TASK_RANDOM,
  TASK_LINES, // an op along an axis
  TASK_OPEN_LOOP,
  TASK_CLOSE_LOOP,
  TASK_DISPATCH, // work of which only the operands matter
} TaskKind;

// The axes of a sum. The depth is divided into pieces if a second task adds up their results.
enum { ROWS, COLUMNS, INNER_BATCH, OUTER_BATCH, PIECES, DEPTH };

// The axes of an op along an axis: its outer positions, and the invocations that share each.
enum { OUTER, ITEMS };

// Work that needs no barrier. An invocation takes one tile of its positions at a time: an item.
typedef struct {
  TaskKind kind;
  const Kernel *kernel;
  int level, depth; // a barrier parts levels; loops are around it
  double runs;
  int64_t sizes[TASK_AXES], tile[TASK_AXES];
  int divided_axis; // among the parts, or NONE
  View *views;      // inputs, then outputs; for a loop, its flags
  int input_count, view_count;
  bool fills_a_piece; // of its result, whose rest comes from other tasks of its kernel
  int twins;          // how many of the tasks after it share its code
  AxisWork axis;
  int factors;   // of a sum. The inputs after them are those of the product's epilogue
  bool finishes; // a sum applies that epilogue
  bool is_woven; // its pieces take four steps of the depth each in turn, and are neighbours
  bool holds;    // its first factor in registers, which it loads once before its loop
  int64_t chunk; // of the depth that it loads at once
} Task;

typedef ARRAY(Task) Tasks;

// Tasks with their values. Functions that add to one give false or NULL if memory runs out.
typedef struct {
  Region region;
  ARRAY(Value *) values;
  Tasks tasks;
} TaskList;

Value *task_list_add_value(TaskList *list, int64_t count, int depth);
void task_list_free(TaskList *list);

// A value that a group which is already divided into parts writes, and each part has whole.
Value *task_list_add_temporary(TaskList *list, int64_t count, int depth);

// Keeps the task's kernel and its place in the order.
bool task_start(TaskList *list, Task *task, TaskKind kind, int input_count, int output_count);

// The axis along which neighbouring items move first (in turn 0), second, and so on.
int task_axis_in_turn(const Task *task, int turn);

// The words that the task takes of that view, in one turn.
int64_t view_words(const Task *task, const View *view);

// Those from its first to its last.
int64_t view_span(const Task *task, const View *view);

// The task that opens the innermost loop around this one, which must have one.
const Task *task_loop(const Task *task);

// Whether a task of that loop, or of one inside it, writes the value.
bool loop_writes(const Task *open, const Value *value);

// order.c. Gives each task the first level at which it may run, from 1 on, sorts them by it, and
// notes how each value is used.
void order_tasks(TaskList *list);
void sort_by_level(const Tasks *tasks);

// homes.c. Lets values share memory if they are not needed at the same levels.
typedef struct {
  ARRAY(const Value *) occupants; // by their starts
  int64_t unit, words;            // to which sizes are rounded; in use
} Space;

// Sets the value's start.
bool space_place(Space *space, Value *value);

static inline int64_t task_items(const Task *task) {
  int64_t items = 1;
  for (int axis = 0; axis < TASK_AXES; axis++) items *= task->sizes[axis] / task->tile[axis];
  return items;
}

static inline bool task_is_loop(const Task *task) {
  return task->kind == TASK_OPEN_LOOP || task->kind == TASK_CLOSE_LOOP;
}

static inline int64_t access_words(const Access *access) {
  return divide_up(access->count * (int64_t)dtype_bytes(access->dtype), WORD);
}

// For an op along an axis that takes or gives positions.
static inline bool has_integer_positions(const Kernel *kernel) {
  return (kernel->input_count > 1 ? &kernel->inputs[1] : kernel->outputs)->dtype == DTYPE_I32;
}

static inline bool value_is_in_slot(const Value *value) { return value->home > HOME_WORKSPACE; }

#define FOR_VIEWS(view, task)                                                                      \
  for (View * (view) = (task)->views; (view) < (task)->views + (task)->view_count; (view)++)

// With those of the loops inside it.
#define FOR_TASKS_OF_LOOP(task, open)                                                              \
  for (const Task *(task) = (open);                                                                \
       (task)->kind != TASK_CLOSE_LOOP || (task)->depth != (open)->depth; (task)++)

static inline bool view_is_output(const Task *task, const View *view) {
  return view >= task->views + task->input_count;
}
