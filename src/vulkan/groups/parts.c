// Divides a group's work among workgroups. A plan does not say which of its axes are independent,
// so this hopes that every value can be divided, and gives that up for each value of which some
// part would need another's share. Every workgroup computes its own copy of such a value.
#include "vulkan/groups/group.h"

// The positions that one part takes of an axis, before those of the next part.
typedef struct {
  int axis;
  int64_t length;
} Cut;

// The cut that gives each part its share of the result, if there is one.
static Cut cut_of(const Task *task, int64_t parts) {
  Cut none = {NONE, 0};
  for (int i = task->input_count; i < task->view_count; i++) {
    if (task->views[i].value->share == 0) return none;
  }
  const View *result = &task->views[task->input_count];
  for (int axis = 0; axis < TASK_AXES; axis++) {
    int64_t stride = result->strides[axis], size = task->sizes[axis];
    if (size == 1 || stride == 0 || result->value->share % stride != 0) continue;
    int64_t length = result->value->share / stride;
    // Only an elementwise task has an axis to spare, for the positions after those of all parts.
    bool has_spare = task->kind == TASK_PROGRAM || task->kind == TASK_COPY;
    if (has_spare ? size % (length * parts) == 0 : size == length * parts) {
      return (Cut){axis, length};
    }
  }
  return none;
}

static void cut_sizes(int64_t *sizes, Cut cut, int64_t parts) {
  sizes[TASK_AXES - 1] = sizes[cut.axis] / (cut.length * parts);
  sizes[cut.axis] = cut.length;
}

static void cut_view(View *view, Cut cut, int64_t parts) {
  view->part_stride = view->strides[cut.axis] * cut.length;
  view->strides[TASK_AXES - 1] = view->part_stride * parts;
}

// Whether each part stays within its own share of the value, in every period that it reaches.
static bool keeps_to_share(const Task *task, View view, Cut cut, int64_t parts) {
  if (cut.axis == NONE) return false;
  int64_t sizes[TASK_AXES], period = view.value->period;
  memcpy(sizes, task->sizes, sizeof sizes);
  cut_sizes(sizes, cut, parts);
  cut_view(&view, cut, parts);
  int64_t end = view.offset % period + view.run;
  for (int axis = 0; axis < TASK_AXES; axis++) {
    if (view.strides[axis] % period != 0) end += (sizes[axis] - 1) * view.strides[axis];
  }
  for (int depth = 0; depth < DEEPEST_NESTING; depth++) {
    if (view.turn_strides[depth] % period != 0) return false;
  }
  return view.part_stride == view.value->share && end <= view.value->share;
}

// Gives whether it found any. A value's readers decide about its writers, so this goes backwards.
static bool find_whole_values(const Task *tasks, int count, int64_t parts) {
  bool has_found = false;
  for (const Task *task = tasks + count; task-- > tasks;) {
    if (task_is_loop(task)) continue;
    Cut cut = cut_of(task, parts);
    FOR_VIEWS(view, task) {
      if (view->value->share == 0 || keeps_to_share(task, *view, cut, parts)) continue;
      view->value->share = 0;
      has_found = true;
    }
  }
  return has_found;
}

// A loop takes one period in each turn. A product with too few columns can divide its rows.
static void ask_for_period(const Task *task, const View *view, int64_t parts) {
  Value *value = view->value;
  int64_t period = value->period ? value->period : value->count;
  for (int depth = 0; depth < task->depth; depth++) {
    if (view->turn_strides[depth] > 0) period = smaller(period, view->turn_strides[depth]);
  }
  bool is_whole_result = task->kind == TASK_SUM && task->depth == 0 && view_is_output(task, view) &&
                         task->sizes[ROWS] * task->sizes[COLUMNS] == value->count;
  if (is_whole_result && task->sizes[COLUMNS] % parts != 0) period = task->sizes[ROWS];
  bool divides = parts > 1 && !value->known && period % parts == 0 && value->count % period == 0;
  value->period = period;
  value->share = divides ? period / parts : 0;
}

// All workgroups must take the same turns, or their copies of a whole value would differ.
static bool can_heed(const View *flags) {
  enum { MOST_FLAGS = 16 };
  return flags->value->share == 0 && flags->run <= MOST_FLAGS;
}

#define FOR_ALL_VIEWS(view)                                                                        \
  for (const Task *task = tasks; task < tasks + count; task++) FOR_VIEWS(view, task)

void parts_forget(const Task *tasks, int count) {
  FOR_ALL_VIEWS(view) {
    Value *value = view->value;
    value->period = value->share = value->earlier_period = value->earlier_share = 0;
    value->is_written = false;
  }
}

const char *parts_try(const Task *tasks, int count, int64_t parts) {
  // Taking turns that no one needs does no harm, but a loop that ends by its flags may allow many.
  enum { MOST_IDLE_TURNS = 64 };
  FOR_ALL_VIEWS(view) {
    if (view->value->earlier_period == 0) ask_for_period(task, view, parts);
  }
  while (find_whole_values(tasks, count, parts)) continue;
  FOR_ALL_VIEWS(view) {
    const Value *value = view->value;
    if (value->is_written && value->share != value->earlier_share) return "its parts would meet";
    if (task_is_loop(task) && !can_heed(view) && task->kernel->loop.turns > MOST_IDLE_TURNS) {
      return "its members leave a loop at different turns";
    }
  }
  return NULL;
}

void parts_keep(const Task *tasks, int count) {
  FOR_ALL_VIEWS(view) {
    Value *value = view->value;
    value->earlier_period = value->period, value->earlier_share = value->share;
    value->is_written |= view_is_output(task, view);
  }
}

void parts_undo(const Task *tasks, int count) {
  FOR_ALL_VIEWS(view) {
    Value *value = view->value;
    value->period = value->earlier_period, value->share = value->earlier_share;
  }
}

int parts_axis(const Task *task, int64_t parts) { return cut_of(task, parts).axis; }

void parts_cut(Task *task, int64_t parts) {
  if (task_is_loop(task)) {
    int kept = 0;
    FOR_VIEWS(flags, task) {
      if (can_heed(flags)) task->views[kept++] = *flags;
    }
    task->input_count = task->view_count = kept;
    return;
  }
  Cut cut = cut_of(task, parts);
  if ((task->divided_axis = cut.axis) == NONE) return;
  cut_sizes(task->sizes, cut, parts);
  FOR_VIEWS(view, task) cut_view(view, cut, parts);
}
