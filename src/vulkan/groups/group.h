// A group: kernels, and whole loops, that run as one generated shader. Each workgroup takes one
// part of their work, such as a member or some columns, and never waits for another workgroup.
// The passes below run in the order in which they are declared.
#pragma once

#include "vulkan/groups/task.h"

// Times are in cycles of a fast card. A level of dispatches takes the first of these before any of
// its work, and each dispatch the second. Vulkan tells neither a clock nor a number of processors.
enum { LEVEL_CYCLES = 4500, DISPATCH_CYCLES = 900, PROCESSORS = 128 };
static const double CYCLE_SECONDS = 0.6e-9;

enum { CACHED_WORDS = 32 << 10 }; // by one processor

// ---- From a plan to groups ----

// What goes into a group as a whole or not at all: a kernel, or one step of a kernel that was
// split.
typedef struct {
  Task operands;              // a view for each of its kernel's
  int first_task, task_count; // in the list
  const char *refusal;        // why no group takes it
  bool needs_group;           // it has no dispatch of its own, or only a slower one
  const Plan *body;           // that a loop runs outside a group
  double work;                // its cycles outside a group, without those of its dispatch
  double least;               // its cycles in the group that suits it best
  int stage;                  // 0 until it has one; the last is 1
} Unit;

typedef struct {
  TaskList list;
  ARRAY(Unit) units;
} Work;

typedef struct {
  int64_t words;
  bool is_aligned; // always at a multiple of 16 bytes
} SlotFacts;

// list.c
bool list_work(Work *work, const Plan *plan, const SlotFacts *slots, int slot_count);

// split.c. Each replaces the list's last task by several, if that gives more to do side by side.
// With a sum that is only of use where the results of its pieces can pass between groups.
bool split_square_sum(TaskList *list);
bool split_argmax(TaskList *list);
bool split_long_sum(TaskList *list);

// Makes `first` sum pieces of the depth, along that axis, and `second` add those up. Each has room
// for its views. The caller gives them the value that passes between them.
void cut_depth(const Task *whole, int axis, int64_t pieces, Task *first, Task *second);

// A longer run of additions would lose more digits than an ordinary dispatch does.
enum { LONGEST_RUN = 1024, MOST_PIECES = 256 };

// parts.c. Units join a group last first. Gives why these tasks cannot, or NULL. Then either keep
// what it has found or undo it.
void parts_forget(const Task *tasks, int count);
const char *parts_try(const Task *tasks, int count, int64_t parts);
void parts_keep(const Task *tasks, int count);
void parts_undo(const Task *tasks, int count);

// The axis that the parts divide, or NONE; and the task as one part does it.
int parts_axis(const Task *task, int64_t parts);
void parts_cut(Task *task, int64_t parts);

// stages.c. A stage is a group, or units that stay as they are.
typedef struct {
  int number;    // that its units have
  int64_t parts; // 0 if it is no group
  double cycles; // of one part
} Stage;

typedef struct {
  bool is_eager;   // for tests: makes a group even where it would not gain
  double slowness; // for tests: of a processor, so that small work is divided too; else 1
  double longest;  // the most cycles of a part, but for a loop that is alone
} Wishes;

// Calls `take` for each stage, the last first, while the values are divided as it needs them. Gives
// the cycles of all.
typedef bool TakeStage(void *context, const Stage *stage);
bool find_stages(Work *work, const Wishes *wishes, TakeStage *take, void *context, double *cycles);

// ---- One group ----

// What a warp loads of an operand before the first task: some words that it puts in shared memory,
// or else the first word of some sectors, only so that the cache has those.
typedef struct {
  int operand;                 // in the order of their slots
  int64_t offset, part_stride; // in words
  int64_t count;               // of words or sectors, up to WARP
  int64_t place;               // in shared memory, or NONE
} Fetch;

enum { SECTOR = 8, MOST_FETCH_ROUNDS = 16 };

// A value that every part has computed is stored by one. If they also read the old value, that must
// be the last to have done so.
typedef enum { STORED_BY_EACH, STORED_BY_FIRST, STORED_BY_LAST } Storer;

typedef struct Group {
  TaskList list;
  int64_t parts;
  int64_t invocations; // of a workgroup: a power of two
  bool is_one_loop;    // which may take several dispatches
  Task operands;       // the plan's values that it is given, in the order of their slots
  ARRAY(Fetch) fetches;
  Tasks loads, stores; // of operands, before and after the other tasks. A store's level is a Storer
  int64_t shared_words, workspace_words; // of each workgroup
} Group;

// form.c
bool group_form(Group *group, Work *work, const Stage *stage);
void group_free(Group *group);

// relays.c
bool group_add_relays(Group *group);

// tiles.c
enum { TALLEST_TILE = 4, WIDEST_TILE = 8, MOST_CHUNK = 16 };
enum { MOST_HELD = 64 }; // words of each invocation, in one loop
int64_t items_of_lines(const Task *task, int64_t invocations); // that share one outer position
bool group_tile(Group *group, int64_t most_invocations);

// homes.c
bool group_find_homes(Group *group, int64_t shared_bytes);

// fetches.c. Makes fetches of small loads, and has the cache take in what else will be read.
bool group_fetch_early(Group *group);

// The words from the view's first to its last; 0 unless it is worth having them all in the cache.
int64_t span_to_cache(const Task *task, const View *view);

static inline int64_t group_fetch_rounds(const Group *group) {
  return divide_up(group->fetches.count, group->invocations / WARP);
}

// twins.c. Puts the tasks of a level side by side that differ only in where their values lie.
enum { MOST_TWINS = 15 };
void group_find_twins(Group *group);

// A view as it lies in its value's home.
typedef struct {
  int64_t offset, part_stride, strides[TASK_AXES], turn_strides[DEEPEST_NESTING];
  bool is_aligned;  // the first of these are multiples of four words, from such a start
  bool is_constant; // it is one element, whose bits are known
  uint32_t bits;
} Placement;

Placement placement_of(const Group *group, const Task *task, const View *view);

// write.c. The caller frees the words.
uint32_t *group_write(const Group *group, size_t *bytes);

// The addresses that the shader is given: the workspace's, and one for each operand.
static inline int group_address_count(const Group *group) {
  return 1 + group->operands.input_count;
}

// ---- costs.c ----

typedef struct {
  double latency; // how long it takes with a processor to spare
  double load;    // how long it keeps a processor from other work
} Estimate;

// For tasks that parts_try() has accepted, before they have tiles.
Estimate estimate_tasks(const Task *tasks, int count, int64_t parts);
double cycles_of_parts(Estimate each, int64_t parts);
double cycles_of_kernel(const Kernel *kernel);

// For a task with its tile.
double cycles_of_tiled(const Task *task, const Group *group);

// No invocation passes more often through the ends of loops, in one of so many turns.
double group_iterations(const Group *group, int64_t turns);
