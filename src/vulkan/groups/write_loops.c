// Writes the start and the end of a loop, with what it loads before its tasks need it.
#include "vulkan/groups/writer.h"

// Each turn would wait for its own inputs to come from the device's memory. So each invocation
// loads one word of the next turn's, and the cache has them by then.
typedef struct {
  Id home, start, stride; // all 0 if there is nothing to load
  int64_t sectors;
} Lookahead;

static void look_ahead_at(Writer *writer, const Task *task, const View *view, Lookahead *all) {
  Spirv *spirv = &writer->spirv;
  int64_t stride = placement_of(writer->group, task, view).turn_strides[task->depth - 1],
          sectors = divide_up(span_to_cache(task, view), SECTOR);
  if (stride == 0 || sectors == 0 || all->sectors + sectors > writer->group->invocations ||
      loop_writes(task_loop(task), view->value)) {
    return;
  }
  Task alone = *task;
  alone.twins = 0;
  Cursor cursor = cursor_of(writer, &alone, view, NULL);
  Id sector = spirv_remainder(spirv, writer->invocation, sectors);
  Lookahead own = {cursor.home,
                   spirv_add(spirv, cursor.start, spirv_multiply(spirv, sector, SECTOR)),
                   spirv_constant(spirv, stride), all->sectors + sectors};
  if (all->sectors > 0) {
    Id is_taken = spirv_is_below(spirv, writer->invocation, spirv_constant(spirv, all->sectors));
    own.home = spirv_select(spirv, is_taken, all->home, own.home);
    own.start = spirv_select(spirv, is_taken, all->start, own.start);
    own.stride = spirv_select(spirv, is_taken, all->stride, own.stride);
  }
  *all = own;
}

static Lookahead prepare_loads(Writer *writer, const Task *open) {
  Lookahead ahead = {0};
  writer->held_count = 0;
  FOR_TASKS_OF_LOOP(task, open) {
    if (task->depth > open->depth || task->kind == TASK_TOUCH) continue;
    if (task->holds) write_holding(writer, task);
    FOR_VIEWS(view, task) look_ahead_at(writer, task, view, &ahead);
  }
  writer->held_count = 0;
  return ahead;
}

static Id turn_after(Spirv *spirv, const Loop *loop, Id done) {
  if (!loop->is_reversed) return done;
  return spirv_subtract(spirv, spirv_constant(spirv, loop->turns - 1), done);
}

OpenLoop write_loop_start(Writer *writer, const Task *open) {
  Spirv *spirv = &writer->spirv;
  const Loop *turns = &open->kernel->loop;
  Lookahead ahead = prepare_loads(writer, open);
  Id address = ahead.home ? spirv_call(spirv, "address_of", IDS(ahead.home)) : 0;
  bool is_outermost = writer->depth == 0 && writer->group->is_one_loop;
  Id first = is_outermost ? spirv_call(spirv, "first_of_turns", NULL, 0) : spirv_constant(spirv, 0);
  Id end = is_outermost ? spirv_call(spirv, "end_of_turns", NULL, 0)
                        : spirv_constant(spirv, turns->turns);
  SpirvLoop loop = spirv_loop(spirv, first, NULL, 0);
  Id goes_on = spirv_is_below(spirv, loop.counter, end);
  FOR_VIEWS(view, open) {
    Cursor cursor = cursor_of(writer, open, view, NULL);
    Id flags = cursor_run(writer, &cursor), count = spirv_constant(spirv, view->run);
    goes_on = spirv_both(spirv, goes_on, spirv_call(spirv, "is_any_set", IDS(flags, count)));
  }
  spirv_loop_while(spirv, &loop, goes_on);
  writer->turns[writer->depth++] = turn_after(spirv, turns, loop.counter);
  if (!address) return (OpenLoop){loop, 0};
  Id next = spirv_add(spirv, loop.counter, spirv_constant(spirv, 1));
  next = spirv_select(spirv, spirv_is_below(spirv, next, end), next, loop.counter);
  Id distance = spirv_product(spirv, turn_after(spirv, turns, next), ahead.stride);
  Id position = spirv_add(spirv, ahead.start, distance);
  return (OpenLoop){loop, spirv_call(spirv, "load_global", IDS(address, position))};
}

void write_loop_end(Writer *writer, const OpenLoop *open) {
  if (open->loaded_ahead) spirv_call(&writer->spirv, "pretend_to_use", &open->loaded_ahead, 1);
  spirv_end_loop(&writer->spirv, &open->loop, 1, NULL);
  writer->depth--;
}
