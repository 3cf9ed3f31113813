// Writes a group's `main`: its barriers, and which invocations take each task.
#include "vulkan/groups/writer.h"

#include "vulkan/compiled/group.inc"

// Whether the task or a twin uses memory of the device through which invocations may pass values.
static bool passes_through_device(const Task *first) {
  for (const Task *task = first; task <= first + first->twins; task++) {
    FOR_VIEWS(view, task) {
      const Value *value = view->value;
      if (value->home == HOME_WORKSPACE) return true;
      if (value->home != HOME_SHARED && value->is_written && value->views > 1) return true;
    }
  }
  return false;
}

static void meet(Writer *writer, bool is_through_device) {
  spirv_call(&writer->spirv, is_through_device ? "meet" : "meet_in_shared", NULL, 0);
}

// Small tasks start at different warps, so that they run side by side. Gives where the next starts.
static int64_t write_task(Writer *writer, const Task *task, int64_t first) {
  Spirv *spirv = &writer->spirv;
  int64_t invocations = writer->group->invocations, items = 0;
  if (task->holds) first = 0;
  for (int i = 0; i <= task->twins; i++) items += task_items(&task[i]);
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

static void write_levels(Writer *writer) {
  const Tasks *tasks = &writer->group->list.tasks;
  const Task *end = tasks->items + tasks->count;
  OpenLoop loops[DEEPEST_NESTING];
  int64_t first = 0;
  bool is_through_device = false;
  for (const Task *task = tasks->items; task < end; task++) {
    int depth = writer->depth;
    if (task->kind == TASK_OPEN_LOOP) {
      loops[depth] = write_loop_start(writer, task);
    } else if (task->kind == TASK_CLOSE_LOOP) {
      write_loop_end(writer, &loops[depth - 1]);
    } else {
      first = write_task(writer, task, first);
      is_through_device |= passes_through_device(task);
      task += task->twins;
      if (task + 1 < end ? task[1].level == task->level : writer->group->stores.count == 0) {
        continue;
      }
      meet(writer, is_through_device);
      first = 0, is_through_device = false;
    }
  }
}

// ---- Before and after the levels ----

// Those of one level.
static void write_copies(Writer *writer, const Tasks *copies, int level) {
  int64_t first = 0;
  for (const Task *copy = copies->items; copy < copies->items + copies->count;
       copy += 1 + copy->twins) {
    if (copy->level == level) first = write_task(writer, copy, first);
  }
}

static void write_operands_in(Writer *writer) {
  const Tasks *loads = &writer->group->loads;
  spirv_call(&writer->spirv, "fetch_operands", NULL, 0);
  write_copies(writer, loads, 0);
  if (loads->count > 0) meet(writer, writer->group->workspace_words > 0);
}

static bool has_storer(const Group *group, Storer storer) {
  for (int i = 0; i < group->stores.count; i++) {
    if (group->stores.items[i].level == (int)storer) return true;
  }
  return false;
}

static void write_operands_out(Writer *writer, Id ticket) {
  Spirv *spirv = &writer->spirv;
  const Group *group = writer->group;
  write_copies(writer, &group->stores, STORED_BY_EACH);
  for (Storer storer = STORED_BY_FIRST; storer <= STORED_BY_LAST; storer++) {
    if (!has_storer(group, storer)) continue;
    Id parts = spirv_constant(spirv, group->parts);
    Id after = spirv_if(spirv, storer == STORED_BY_FIRST
                                   ? spirv_is_below(spirv, writer->part, spirv_constant(spirv, 1))
                                   : spirv_call(spirv, "is_last_part", IDS(ticket, parts)));
    write_copies(writer, &group->stores, (int)storer);
    spirv_end_if(spirv, after);
  }
}

uint32_t *group_write(const Group *group, size_t *bytes) {
  Writer writer = {.group = group};
  Spirv *spirv = &writer.spirv;
  spirv_open(spirv, group_code, sizeof group_code);
  writer.part =
      group->parts > 1 ? spirv_call(spirv, "own_part", NULL, 0) : spirv_constant(spirv, 0);
  writer.invocation = spirv_call(spirv, "own_invocation", NULL, 0);
  writer.zero = spirv_call(spirv, "hidden_zero", NULL, 0);
  write_operands_in(&writer);
  Id ticket = has_storer(group, STORED_BY_LAST) ? spirv_call(spirv, "take_ticket", NULL, 0) : 0;
  write_levels(&writer);
  write_operands_out(&writer, ticket);
  return spirv_close(spirv, bytes);
}
