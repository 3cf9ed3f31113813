// A loop often keeps a result of each turn, and also uses it in that turn. Reading it back from the
// device's memory would take as long as several small tasks. So a small one is made in a value of
// the group's own, its relay, and copied from there.
#include "vulkan/groups/group.h"

enum { LARGEST_RELAY = 1024 }; // in words

static bool has_same_steps(const View *a, const View *b) {
  return a->part_stride == b->part_stride &&
         memcmp(a->turn_strides, b->turn_strides, sizeof a->turn_strides) == 0;
}

// Gives how many words a turn fills from `kept` on, if it also reads them and no others; else 0.
static int64_t words_to_relay(const Task *open, const View *kept) {
  int64_t filled = 0, end = 0;
  bool is_read = false;
  FOR_TASKS_OF_LOOP(task, open) {
    FOR_VIEWS(view, task) {
      if (view->value != kept->value) continue;
      bool writes = view_is_output(task, view);
      if (!has_same_steps(view, kept) || view->offset < kept->offset ||
          (writes ? is_read || task->depth > open->depth : filled == 0)) {
        return 0;
      }
      if (writes && (task->kernel->op == OP_SCATTER_INTO || task->kernel->op == OP_ADD_INTO)) {
        return 0;
      }
      filled += writes ? view_words(task, view) : 0;
      end = larger(end, view->offset + view_span(task, view));
      is_read |= !writes;
    }
  }
  return is_read && filled == end - kept->offset && filled <= LARGEST_RELAY ? filled : 0;
}

static bool add_relay(Group *group, const Task *open, View kept, int64_t words) {
  Value *relay = task_list_add_temporary(&group->list, words, open->depth);
  Task copy = *open;
  if (!relay || !task_start(&group->list, &copy, TASK_COPY, 1, 1)) return false;
  FOR_TASKS_OF_LOOP(task, open) {
    FOR_VIEWS(view, task) {
      if (view->value != kept.value) continue;
      view->value = relay, view->offset -= kept.offset, view->part_stride = 0;
      memset(view->turn_strides, 0, sizeof view->turn_strides);
    }
  }
  copy.sizes[0] = words;
  copy.views[0] = (View){relay, .run = 1, .strides = {1}};
  copy.views[1] = kept;
  copy.views[1].run = 1;
  memcpy(copy.views[1].strides, copy.views[0].strides, sizeof kept.strides);
  return ARRAY_APPEND(group->list.tasks, copy);
}

bool group_add_relays(Group *group) {
  Tasks given = group->list.tasks;
  group->list.tasks = (Tasks){0};
  bool is_well = true;
  for (const Task *close = given.items; is_well && close < given.items + given.count; close++) {
    const Task *open = close->kind == TASK_CLOSE_LOOP ? task_loop(close) : close;
    for (const Task *task = open; task < close; task++) {
      FOR_VIEWS(view, task) {
        if (task->depth != open->depth || !view_is_output(task, view) ||
            view->turn_strides[open->depth - 1] == 0) {
          continue;
        }
        int64_t words = words_to_relay(open, view);
        if (words > 0) is_well = is_well && add_relay(group, open, *view, words);
      }
    }
    is_well = is_well && ARRAY_APPEND(group->list.tasks, *close);
  }
  memory_free(given.items);
  return is_well;
}
