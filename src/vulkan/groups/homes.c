// Gives each value of a group its memory. Those that are used most for their size go to shared
// memory. Of the rest, the operands stay where they are and the others go to the workspace.
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "vulkan/groups/group.h"

static int64_t words_of(const Value *value) {
  return value->share ? value->count / value->period * value->share : value->count;
}

// The first place that no other value needs at the same time.
static int64_t first_gap(const Space *space, const Value *value) {
  int64_t start = 0;
  for (int i = 0; i < space->occupants.count; i++) {
    const Value *other = space->occupants.items[i];
    if (other->last_level < value->first_level || value->last_level < other->first_level) continue;
    if (start + words_of(value) <= other->start) break;
    start = larger(start, round_up(other->start + words_of(other), space->unit));
  }
  return start;
}

bool space_place(Space *space, Value *value) {
  if (!ARRAY_RESERVE(space->occupants, 1)) return false;
  value->start = first_gap(space, value);
  const Value **occupants = space->occupants.items;
  int at = space->occupants.count++;
  for (; at > 0 && occupants[at - 1]->start > value->start; at--) occupants[at] = occupants[at - 1];
  occupants[at] = value;
  space->words = larger(space->words, round_up(value->start + words_of(value), space->unit));
  return true;
}

// Being used saves time for each word, and a little for each use however small.
static int by_worth(const void *first, const void *second) {
  const Value *a = *(Value *const *)first, *b = *(Value *const *)second;
  double lead = a->uses / sqrt((double)words_of(a)) - b->uses / sqrt((double)words_of(b));
  if (lead != 0) return lead > 0 ? -1 : 1;
  return a->first_level != b->first_level ? a->first_level - b->first_level : a->index - b->index;
}

static bool add_copy(Group *group, Tasks *tasks, Value *from, Value *to, int level) {
  Task task = {.level = level, .runs = 1};
  if (!task_start(&group->list, &task, TASK_COPY, 1, 1)) return false;
  task.sizes[0] = from->share ? from->share : from->count;
  task.sizes[1] = from->share ? from->count / from->period : 1;
  if (task.sizes[0] % 4 == 0 && task.sizes[0] > group->invocations) task.tile[0] = 4;
  for (int i = 0; i < 2; i++) {
    task.views[i] = (View){i == 0 ? from : to, .run = 1, .strides = {1, from->period},
                           .part_stride = from->share};
  }
  return ARRAY_APPEND(*tasks, task);
}

// For an operand that is about to get another home.
static bool add_copies(Group *group, Value *value) {
  Value *origin = region_zeroed(&group->list.region, 1, sizeof *origin);
  if (!origin) return false;
  *origin = *value;
  value->is_aligned = true;
  Storer storer = value->is_read_first ? STORED_BY_LAST : STORED_BY_FIRST;
  if (group->parts == 1 || value->share > 0) storer = STORED_BY_EACH;
  return (!value->is_read_first || add_copy(group, &group->loads, origin, value, 0)) &&
         (!value->is_written || add_copy(group, &group->stores, value, origin, (int)storer));
}

static bool is_worth_moving(const Value *operand) {
  enum { SMALL = 4 * WARP };
  if (operand->known || operand->moves) return false;
  if (!operand->is_written) return operand->uses >= 4 || words_of(operand) <= SMALL;
  return operand->uses >= (operand->is_read_first ? 5 : 2);
}

static bool find_home(Group *group, Value *value, int64_t room, Space *shared, Space *workspace) {
  bool is_operand = value_is_in_slot(value);
  // Workgroups do not keep step, so each needs its own copy of a value that all of them write.
  bool may_stay = is_operand && !(value->is_written && value->share == 0 && group->parts > 1);
  if (is_operand && value->is_read_first) value->first_level = 0;
  if (is_operand && value->is_written) value->last_level = INT_MAX;
  bool fits = first_gap(shared, value) + words_of(value) <= room;
  if (may_stay && !(fits && is_worth_moving(value))) return true;
  if (is_operand && !add_copies(group, value)) return false;
  value->home = fits ? HOME_SHARED : HOME_WORKSPACE;
  return space_place(fits ? shared : workspace, value);
}

bool group_find_homes(Group *group, int64_t shared_bytes) {
  enum { RESERVED_BYTES = 64, ADDRESS_BYTES = 8 }; // for the other variables of shaders/group.comp
  int64_t room =
      (shared_bytes - RESERVED_BYTES - ADDRESS_BYTES * (int64_t)group_address_count(group)) / WORD;
  const Tasks *tasks = &group->list.tasks;
  for (const Task *task = tasks->items; task < tasks->items + tasks->count; task++) {
    FOR_VIEWS(view, task) {
      bool is_held = task->holds && view == task->views;
      view->value->uses += (is_held ? 1 : task->runs) * (double)view_words(task, view) /
                           (double)words_of(view->value);
    }
  }
  Value **values = group->list.values.items;
  qsort((void *)values, (size_t)group->list.values.count, sizeof(Value *), by_worth);
  Space shared = {.unit = 4}, workspace = {.unit = WARP};
  bool is_well = true;
  for (int i = 0; is_well && i < group->list.values.count; i++) {
    is_well = find_home(group, values[i], room, &shared, &workspace);
  }
  sort_by_level(&group->stores);
  group->shared_words = shared.words, group->workspace_words = workspace.words;
  memory_free((void *)shared.occupants.items);
  memory_free((void *)workspace.occupants.items);
  return is_well;
}
