// Divides the work among workgroups. A plan does not say which of its axes are independent, so this
// starts from the hope that every value can be divided, and gives that up for each value of which
// some part would need another's share. Every workgroup computes its own copy of such a value.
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
static bool find_whole_values(const Group *group) {
  bool has_found = false;
  for (int at = group->tasks.count - 1; at >= 0; at--) {
    const Task *task = &group->tasks.items[at];
    if (task_is_loop(task)) continue;
    Cut cut = cut_of(task, group->parts);
    for (const View *view = task->views; view < task->views + task->view_count; view++) {
      if (view->value->share == 0 || keeps_to_share(task, *view, cut, group->parts)) continue;
      view->value->share = 0;
      has_found = true;
    }
  }
  return has_found;
}

// All workgroups must take the same turns, or their copies of a whole value would differ. Taking
// turns that no one needs does no harm, but a loop that ends by its flags may allow very many.
static void keep_whole_flags(Group *group, Task *task) {
  enum { MOST_FLAGS = 16, MOST_IDLE_TURNS = 64 };
  int kept = 0;
  for (const View *flags = task->views; flags < task->views + task->view_count; flags++) {
    if (flags->value->share == 0 && flags->run <= MOST_FLAGS) task->views[kept++] = *flags;
  }
  if (kept < task->view_count && task->kernel->loop.turns > MOST_IDLE_TURNS) {
    group->refusal = "its members leave a loop at different turns";
  }
  task->input_count = task->view_count = kept;
}

void group_divide(Group *group) {
  int64_t parts = group->parts;
  for (int i = 0; i < group->values.count; i++) {
    Value *value = group->values.items[i];
    bool divides = parts > 1 && !value->known && value->period % parts == 0 &&
                   value->count % value->period == 0;
    value->share = divides ? value->period / parts : 0;
  }
  while (find_whole_values(group)) continue;
  for (Task *task = group->tasks.items; task < group->tasks.items + group->tasks.count; task++) {
    if (task_is_loop(task)) {
      keep_whole_flags(group, task);
      continue;
    }
    Cut cut = cut_of(task, parts);
    if ((task->divided_axis = cut.axis) == NONE) continue;
    cut_sizes(task->sizes, cut, parts);
    for (int i = 0; i < task->view_count; i++) cut_view(&task->views[i], cut, parts);
  }
}
