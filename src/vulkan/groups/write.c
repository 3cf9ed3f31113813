// Writes a group's `main`: its loops, its barriers, and which invocations take each task.
#include "vulkan/groups/writer.h"

#include "vulkan/compiled/group.inc"

static void meet(Writer *writer) { spirv_call(&writer->spirv, "meet", NULL, 0); }

// Small tasks start at different warps, so that they run side by side. Gives where the next starts.
static int64_t write_task(Writer *writer, const Task *task, int64_t first) {
  Spirv *spirv = &writer->spirv;
  int64_t invocations = writer->group->invocations, items = task_items(task);
  Id item = spirv_add(spirv, writer->invocation, spirv_constant(spirv, invocations - first));
  item = spirv_remainder(spirv, item, invocations);
  Id end = spirv_constant(spirv, items);
  if (items <= invocations) {
    Id after = spirv_if(spirv, spirv_is_below(spirv, item, end));
    write_item(writer, task, item);
    spirv_end_if(spirv, after);
  } else {
    SpirvLoop loop = spirv_loop(spirv, item, NULL, 0);
    spirv_loop_while(spirv, &loop, spirv_is_below(spirv, loop.counter, end));
    write_item(writer, task, loop.counter);
    spirv_end_loop(spirv, &loop, invocations, NULL);
  }
  return (first + round_up(items, WARP)) % invocations;
}

static SpirvLoop open_loop(Writer *writer, const Task *task) {
  Spirv *spirv = &writer->spirv;
  const Loop *turns = &task->kernel->loop;
  bool is_outermost = writer->depth == 0;
  Id first = is_outermost ? spirv_call(spirv, "first_of_turns", NULL, 0) : spirv_constant(spirv, 0);
  Id end = is_outermost ? spirv_call(spirv, "end_of_turns", NULL, 0)
                        : spirv_constant(spirv, turns->turns);
  SpirvLoop loop = spirv_loop(spirv, first, NULL, 0);
  Id goes_on = spirv_is_below(spirv, loop.counter, end);
  for (const View *view = task->views; view < task->views + task->view_count; view++) {
    Cursor cursor = cursor_of(writer, task, view, NULL);
    Id flags = cursor_run(writer, &cursor), count = spirv_constant(spirv, view->run);
    goes_on = spirv_both(spirv, goes_on, spirv_call(spirv, "is_any_set", IDS(flags, count)));
  }
  spirv_loop_while(spirv, &loop, goes_on);
  writer->turns[writer->depth++] =
      turns->is_reversed
          ? spirv_subtract(spirv, spirv_constant(spirv, turns->turns - 1), loop.counter)
          : loop.counter;
  return loop;
}

static void write_turns(Writer *writer) {
  const Tasks *tasks = &writer->group->tasks;
  SpirvLoop loops[DEEPEST_NESTING];
  int64_t first = 0;
  for (const Task *task = tasks->items; task < tasks->items + tasks->count; task++) {
    int depth = writer->depth;
    if (task->kind == TASK_OPEN_LOOP) {
      loops[depth] = open_loop(writer, task);
    } else if (task->kind == TASK_CLOSE_LOOP) {
      writer->depth = --depth;
      spirv_end_loop(&writer->spirv, &loops[depth], 1, NULL);
    } else {
      first = write_task(writer, task, first);
      if (task[1].level == task->level && task[1].phase == task->phase) continue;
      meet(writer);
      first = 0;
    }
  }
}

static bool is_in_every_part(const Group *group, const Task *copy) {
  return group->parts > 1 && copy->views->value->share == 0;
}

// A value that every part has computed goes back only once no part can still need the old one.
static void write_stores_back(Writer *writer) {
  const Group *group = writer->group;
  const Task *stores = group->stores.items;
  int64_t first = 0, common = 0;
  for (int i = 0; i < group->stores.count; i++) {
    if (is_in_every_part(group, &stores[i])) {
      common++;
    } else {
      first = write_task(writer, &stores[i], first);
    }
  }
  if (common == 0) return;
  Spirv *spirv = &writer->spirv;
  Id parts = spirv_constant(spirv, group->parts);
  Id after = spirv_if(spirv, spirv_call(spirv, "finishes_last", IDS(parts)));
  for (int i = 0; i < group->stores.count; i++) {
    if (is_in_every_part(group, &stores[i])) first = write_task(writer, &stores[i], first);
  }
  spirv_end_if(spirv, after);
}

uint32_t *group_write(const Group *group, size_t *bytes) {
  Writer writer = {.group = group};
  Spirv *spirv = &writer.spirv;
  spirv_open(spirv, group_code, sizeof group_code);
  writer.part =
      group->parts > 1 ? spirv_call(spirv, "own_part", NULL, 0) : spirv_constant(spirv, 0);
  writer.invocation = spirv_call(spirv, "own_invocation", NULL, 0);
  writer.zero = spirv_call(spirv, "hidden_zero", NULL, 0);
  spirv_call(spirv, "fetch_addresses", NULL, 0);
  int64_t first = 0;
  for (int i = 0; i < group->loads.count; i++) {
    first = write_task(&writer, &group->loads.items[i], first);
  }
  meet(&writer);
  write_turns(&writer);
  write_stores_back(&writer);
  return spirv_close(spirv, bytes);
}
