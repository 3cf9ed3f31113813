// Gives each value its memory. Those that are used most for their size go to shared memory. Of the
// rest, the loop's operands stay where they are and the others go to the workspace.
#include <stdlib.h>

#include "vulkan/groups/group.h"

typedef ARRAY(const Value *) Occupants; // by their starts

// In whole vectors of four.
static int64_t words_of(const Value *value) {
  return round_up(value->share ? value->count / value->period * value->share : value->count, 4);
}

static int by_worth(const void *first, const void *second) {
  const Value *a = *(Value *const *)first, *b = *(Value *const *)second;
  double lead = a->uses * (double)words_of(b) - b->uses * (double)words_of(a);
  if (lead != 0) return lead > 0 ? -1 : 1;
  return a->first_level != b->first_level ? a->first_level - b->first_level : a->home - b->home;
}

// The first place that no other value needs at the same time.
static int64_t first_gap(const Occupants *occupants, const Value *value) {
  int64_t start = 0;
  for (int i = 0; i < occupants->count; i++) {
    const Value *other = occupants->items[i];
    if (other->last_level < value->first_level || value->last_level < other->first_level) continue;
    if (start + words_of(value) <= other->start) break;
    start = larger(start, other->start + words_of(other));
  }
  return start;
}

static bool occupy(Occupants *occupants, const Value *value, int64_t *words) {
  if (!ARRAY_RESERVE(*occupants, 1)) return false;
  int at = occupants->count++;
  for (; at > 0 && occupants->items[at - 1]->start > value->start; at--) {
    occupants->items[at] = occupants->items[at - 1];
  }
  occupants->items[at] = value;
  *words = larger(*words, value->start + words_of(value));
  return true;
}

static bool add_copy(Group *group, Tasks *tasks, Value *from, Value *to) {
  Task task = {.runs = 1};
  if (!task_start(group, &task, TASK_COPY, 1, 1)) return false;
  task.sizes[0] = from->share ? from->share : from->count;
  task.sizes[1] = from->share ? from->count / from->period : 1;
  for (int i = 0; i < 2; i++) {
    task.views[i] = (View){i == 0 ? from : to, .run = 1, .strides = {1, from->period},
                           .part_stride = from->share};
  }
  return ARRAY_APPEND(*tasks, task);
}

// For an operand of the loop that is about to get another home.
static bool add_copies(Group *group, Value *value) {
  Value *origin = region_zeroed(&group->region, 1, sizeof *origin);
  if (!origin) return false;
  *origin = *value;
  value->is_aligned = true;
  return add_copy(group, &group->loads, origin, value) &&
         (!value->is_written || add_copy(group, &group->stores, value, origin));
}

static bool find_home(Group *group, Value *value, int64_t room, Occupants *shared,
                      Occupants *workspace) {
  enum { USES_WORTH_A_COPY = 4 };
  bool is_given = value_is_in_slot(value);
  // Workgroups do not keep step, so each needs its own copy of a value that all of them write.
  bool may_stay = is_given && !(value->is_written && value->share == 0 && group->parts > 1);
  bool is_worth_moving = !value->known && !value->moves &&
                         value->uses * (double)group->loop->loop.turns >= USES_WORTH_A_COPY;
  int64_t start = first_gap(shared, value);
  bool fits = start + words_of(value) <= room;
  if (may_stay && !(fits && is_worth_moving)) return true;
  if (is_given && !add_copies(group, value)) return false;
  value->home = fits ? HOME_SHARED : HOME_WORKSPACE;
  value->start = fits ? start : first_gap(workspace, value);
  return fits ? occupy(shared, value, &group->shared_words)
              : occupy(workspace, value, &group->workspace_words);
}

bool group_find_homes(Group *group, int64_t shared_bytes) {
  enum { RESERVED_BYTES = 64, ADDRESS_BYTES = 8 }; // for the other variables of shaders/group.comp
  int64_t room =
      (shared_bytes - RESERVED_BYTES - ADDRESS_BYTES * (int64_t)group_address_count(group)) / 4;
  if (room < 4) {
    group->refusal = "it has too many operands";
    return true;
  }
  for (int at = 0; at < group->tasks.count; at++) {
    const Task *task = &group->tasks.items[at];
    for (int i = 0; i < task->view_count; i++) task->views[i].value->uses += task->runs;
  }
  qsort((void *)group->values.items, (size_t)group->values.count, sizeof(Value *), by_worth);
  Occupants shared = {0}, workspace = {0};
  bool is_well = true;
  for (int i = 0; is_well && i < group->values.count; i++) {
    is_well = find_home(group, group->values.items[i], room, &shared, &workspace);
  }
  memory_free((void *)shared.items);
  memory_free((void *)workspace.items);
  return is_well;
}
