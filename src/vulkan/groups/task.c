#include "vulkan/groups/task.h"

Value *task_list_add_value(TaskList *list, int64_t count, int depth) {
  Value *value = region_zeroed(&list->region, 1, sizeof *value);
  if (!value || !ARRAY_APPEND(list->values, value)) return NULL;
  *value =
      (Value){list->values.count - 1, count, HOME_WORKSPACE, .depth = depth, .is_aligned = true};
  return value;
}

Value *task_list_add_temporary(TaskList *list, int64_t count, int depth) {
  Value *value = task_list_add_value(list, count, depth);
  if (value) value->period = count, value->is_written = true;
  return value;
}

void task_list_free(TaskList *list) {
  region_free(&list->region);
  memory_free((void *)list->values.items);
  memory_free(list->tasks.items);
}

bool task_start(TaskList *list, Task *task, TaskKind kind, int input_count, int output_count) {
  *task = (Task){kind,
                 task->kernel,
                 task->level,
                 task->depth,
                 task->runs,
                 .divided_axis = NONE,
                 .input_count = input_count,
                 .view_count = input_count + output_count};
  for (int axis = 0; axis < TASK_AXES; axis++) task->sizes[axis] = task->tile[axis] = 1;
  task->views = region_zeroed(&list->region, (size_t)task->view_count, sizeof(View));
  return task->views != NULL;
}

// Neighbouring items should touch neighbouring elements.
int task_axis_in_turn(const Task *task, int turn) {
  if (task->kind == TASK_LINES && turn <= ITEMS) return ITEMS - turn;
  if (task->is_woven && turn <= PIECES) return turn == 0 ? PIECES : turn - 1;
  return turn;
}

int64_t view_words(const Task *task, const View *view) {
  int64_t words = view->run;
  for (int axis = 0; axis < TASK_AXES; axis++) words *= view->strides[axis] ? task->sizes[axis] : 1;
  if (task->kind != TASK_LINES || task->kernel->op == OP_SCATTER_ADD) return words;
  // Indices pick only some of a table.
  int64_t picked = task->kernel->op == OP_GATHER ? task->axis.result_length : task->axis.length;
  return task->input_count > 1 ? smaller(words, task->sizes[OUTER] * task->axis.inner * picked)
                               : words;
}

int64_t view_span(const Task *task, const View *view) {
  int64_t span = view->run;
  for (int axis = 0; axis < TASK_AXES; axis++) {
    span += (task->sizes[axis] - 1) * view->strides[axis];
  }
  if (task->is_woven && view < task->views + task->factors) {
    span += (task->sizes[DEPTH] - 4) * (task->sizes[PIECES] - 1) * view->strides[DEPTH];
  }
  return span;
}

const Task *task_loop(const Task *task) {
  const Task *open = task;
  while (open->kind != TASK_OPEN_LOOP || open->depth != task->depth) open--;
  return open;
}

bool loop_writes(const Task *open, const Value *value) {
  FOR_TASKS_OF_LOOP(task, open) {
    FOR_VIEWS(view, task) {
      if (view->value == value && view_is_output(task, view)) return true;
    }
  }
  return false;
}
