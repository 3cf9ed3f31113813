// Puts tasks into levels, and finds from when to when each value is needed.
#include "vulkan/groups/task.h"

// The tasks that fill pieces of one value do not wait for each other.
static bool fills_with(const Task *task, const Value *value) {
  return task->fills_a_piece && value->filler == task->kernel;
}

static void place(Task *task, int floor) {
  task->level = floor;
  FOR_VIEWS(view, task) {
    const Value *value = view->value;
    int after = !view_is_output(task, view) ? value->written_level
                : fills_with(task, value)   ? value->free_level
                                            : value->last_level;
    task->level = (int)larger(task->level, after + 1);
  }
}

static void note_uses(const Task *task) {
  FOR_VIEWS(view, task) {
    Value *value = view->value;
    if (view_is_output(task, view)) {
      if (!fills_with(task, value)) value->free_level = value->last_level;
      value->filler = task->kernel;
      value->written_level = (int)larger(value->written_level, task->level);
    }
    if (value->views++ == 0) {
      value->first_level = task->level;
      value->is_read_first = !view_is_output(task, view) || task->depth > value->depth;
    }
    value->first_level = (int)smaller(value->first_level, task->level);
    value->last_level = (int)larger(value->last_level, task->level);
    for (int depth = 0; depth < task->depth; depth++) value->moves |= view->turn_strides[depth] > 0;
  }
}

// What a loop does not make anew, each of its turns needs again.
static void keep_through_loop(const Task *close) {
  const Task *open = task_loop(close);
  for (const Task *task = open; task < close; task++) {
    FOR_VIEWS(view, task) {
      Value *value = view->value;
      if (value->depth >= close->depth) continue;
      value->first_level = (int)smaller(value->first_level, open->level);
      value->last_level = close->level;
    }
  }
}

// Most tasks are in order already.
void sort_by_level(const Tasks *tasks) {
  for (int i = 1; i < tasks->count; i++) {
    Task task = tasks->items[i], *at = &tasks->items[i];
    for (; at > tasks->items && at[-1].level > task.level; at--) *at = at[-1];
    *at = task;
  }
}

// No task passes the start or the end of a loop.
void order_tasks(TaskList *list) {
  int floor = 1, highest = 0;
  for (int i = 0; i < list->tasks.count; i++) {
    Task *task = &list->tasks.items[i];
    place(task, task_is_loop(task) ? highest + 1 : floor);
    note_uses(task);
    highest = (int)larger(highest, task->level);
    if (task_is_loop(task)) floor = highest + 1;
    if (task->kind == TASK_CLOSE_LOOP) keep_through_loop(task);
  }
  sort_by_level(&list->tasks);
}
