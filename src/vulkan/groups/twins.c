// Code that runs once in a turn comes from afar, at several cycles for each instruction, and a
// driver takes long to compile it. Yet much of it is the same, such as the update of each weight,
// or the layers of two networks. Such tasks are twins, and are written once.
#include "vulkan/groups/group.h"

// A workgroup's own copy of a divided value holds only its share of each period.
static int64_t distance_at_home(const Value *value, int64_t distance) {
  if (value->share == 0 || value_is_in_slot(value)) return distance;
  return distance / value->period * value->share + distance % value->period;
}

Placement placement_of(const Group *group, const Task *task, const View *view) {
  const Value *value = view->value;
  Placement place = {.offset = value->start + distance_at_home(value, view->offset)};
  if (value->home == HOME_WORKSPACE) place.part_stride = group->workspace_words;
  if (value->share == 0 || value_is_in_slot(value)) place.part_stride += view->part_stride;
  place.is_aligned = value->is_aligned && place.offset % 4 == 0 && place.part_stride % 4 == 0;
  place.is_constant = value->known && view->offset >= value->first_known && view->part_stride == 0;
  for (int depth = 0; depth < DEEPEST_NESTING; depth++) {
    place.turn_strides[depth] = distance_at_home(value, view->turn_strides[depth]);
  }
  for (int axis = 0; axis < TASK_AXES; axis++) {
    place.strides[axis] = task->sizes[axis] > 1 ? distance_at_home(value, view->strides[axis]) : 0;
    place.is_constant &= place.strides[axis] == 0;
  }
  if (place.is_constant) {
    memcpy(&place.bits, value->known + (size_t)(view->offset - value->first_known) * WORD, WORD);
  }
  return place;
}

#define IS_SAME(a, b, field) (memcmp(&(a)->field, &(b)->field, sizeof(a)->field) == 0)

static bool have_same_program(const Program *a, const Program *b) {
  for (int at = 0; at < a->length && a->length == b->length; at++) {
    const Instruction *x = &a->code[at], *y = &b->code[at];
    if (x->op != y->op || x->result != y->result || !IS_SAME(x, y, operands)) return false;
  }
  return a->length == b->length;
}

static bool do_the_same(const Task *a, const Task *b) {
  const Kernel *x = a->kernel, *y = b->kernel;
  switch (a->kind) {
  case TASK_PROGRAM: return have_same_program(&x->program, &y->program);
  case TASK_SUM:
    return a->factors == b->factors && a->chunk == b->chunk && a->is_woven == b->is_woven &&
           !a->holds && !b->holds && a->finishes == b->finishes &&
           (!a->finishes || (x->product.epilogue == y->product.epilogue &&
                             x->product.has_bias == y->product.has_bias));
  case TASK_RANDOM: return a->divided_axis == b->divided_axis;
  case TASK_LINES:
    return x->op == y->op && has_integer_positions(x) == has_integer_positions(y) &&
           a->axis.inner == b->axis.inner && a->axis.length == b->axis.length &&
           a->axis.result_length == b->axis.result_length && a->axis.start == b->axis.start &&
           a->axis.is_reversed == b->axis.is_reversed;
  default: return !task_is_loop(a);
  }
}

// Along a single axis, a shorter task simply ends sooner.
static bool is_flat(const Task *task) {
  return (task->kind == TASK_PROGRAM || task->kind == TASK_COPY) &&
         task_items(task) == task->sizes[0] / task->tile[0];
}

static bool can_follow(const Group *group, const Task *first, const Task *task) {
  bool fits = IS_SAME(first, task, sizes) ||
              (is_flat(first) && is_flat(task) && task->sizes[0] < first->sizes[0]);
  if (!fits || first->kind != task->kind || !IS_SAME(first, task, tile) ||
      first->input_count != task->input_count || first->view_count != task->view_count ||
      !do_the_same(first, task)) {
    return false;
  }
  bool is_single = task_items(task) == 1 && task->tile[0] == 1 && is_flat(task);
  for (int i = 0; i < task->view_count; i++) {
    Placement a = placement_of(group, first, &first->views[i]),
              b = placement_of(group, task, &task->views[i]);
    if ((first->views[i].value->home == HOME_SHARED) !=
            (task->views[i].value->home == HOME_SHARED) ||
        a.is_constant != b.is_constant || a.bits != b.bits || !IS_SAME(&a, &b, turn_strides) ||
        (!is_single && !IS_SAME(&a, &b, strides)) ||
        (a.is_aligned != b.is_aligned && task_items(task) > WARP &&
         !(is_flat(task) && task->tile[0] == 1))) {
      return false;
    }
  }
  return true;
}

// Those between them keep their order.
static void move_back(Task *from, Task *to) {
  Task moved = *from;
  memmove(to + 1, to, (size_t)(from - to) * sizeof moved);
  *to = moved;
}

static void find_twins(const Group *group, const Tasks *tasks) {
  Task *end = tasks->items + tasks->count;
  for (Task *first = tasks->items; first < end; first += 1 + first->twins) {
    for (Task *task = first + 1; task < end && task->level == first->level; task++) {
      if (task->sizes[0] > first->sizes[0] && can_follow(group, task, first)) {
        move_back(task, first);
      }
    }
    for (Task *task = first + 1; task < end && task->level == first->level; task++) {
      if (first->twins < MOST_TWINS && can_follow(group, first, task)) {
        first->twins++;
        move_back(task, first + first->twins);
      }
    }
  }
}

void group_find_twins(Group *group) {
  find_twins(group, &group->loads);
  find_twins(group, &group->list.tasks);
  find_twins(group, &group->stores);
}
