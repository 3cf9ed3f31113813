// Turns a reduction into steps, of which the first has many results and so can be shared out.
#include "vulkan/groups/group.h"

static Task take_last(TaskList *list) { return list->tasks.items[--list->tasks.count]; }

// Each operand gives one total, and a last task adds those up.
bool split_square_sum(TaskList *list) {
  Task whole = take_last(list), total = whole;
  int64_t count = whole.input_count, members = whole.sizes[OUTER];
  Value *totals = task_list_add_value(list, count * members, whole.depth);
  if (!totals || !task_start(list, &total, TASK_SUM, 1, 1)) return false;
  total.sizes[INNER_BATCH] = members;
  total.sizes[DEPTH] = count;
  total.factors = 1;
  total.views[0] = (View){totals, .run = 1, .strides = {[INNER_BATCH] = count, [DEPTH] = 1}};
  total.views[1] = whole.views[count];
  total.views[1].strides[INNER_BATCH] = 1;
  for (int i = 0; i < count; i++) {
    Task task = whole;
    if (!task_start(list, &task, TASK_SUM, 2, 1)) return false;
    View *x = &task.views[0];
    *x = whole.views[i];
    task.sizes[INNER_BATCH] = members;
    task.sizes[DEPTH] = x->strides[INNER_BATCH] = x->run;
    x->strides[DEPTH] = x->run = 1;
    task.factors = 2;
    task.fills_a_piece = true;
    task.views[1] = *x;
    task.views[2] = (View){totals, i, 1, .strides = {[INNER_BATCH] = count}};
    if (!ARRAY_APPEND(list->tasks, task)) return false;
  }
  return ARRAY_APPEND(list->tasks, total);
}

// Each step but the last gives the winners of small heats: see shaders/group.comp.
bool split_argmax(TaskList *list) {
  enum { LARGEST_HEAT = 8, LARGEST_FINAL = 16 };
  Task final = take_last(list);
  AxisWork *axis = &final.axis;
  for (int64_t size; axis->inner == 1 && axis->length > LARGEST_FINAL &&
                     (size = largest_divisor(axis->length, LARGEST_HEAT)) > 1;) {
    Task heat = final;
    int64_t heats = axis->length / size;
    Value *winners = task_list_add_value(list, 2 * heats * final.sizes[OUTER], final.depth);
    if (!winners || !task_start(list, &heat, TASK_LINES, 1, 1)) return false;
    heat.axis = (AxisWork){1, size, .result_length = 2, .start = axis->start};
    heat.sizes[OUTER] = heats * final.sizes[OUTER];
    heat.views[0] = final.views[0];
    heat.views[0].strides[OUTER] = heat.views[0].run /= heats;
    heat.views[1] = (View){winners, .run = 2, .strides = {[OUTER] = 2}};
    final.views[0] = (View){winners, .run = 2 * heats, .strides = {[OUTER] = 2 * heats}};
    axis->length = heats;
    axis->start = larger(axis->start, 1) * size;
    if (!ARRAY_APPEND(list->tasks, heat)) return false;
  }
  return ARRAY_APPEND(list->tasks, final);
}

void cut_depth(const Task *whole, int axis, int64_t pieces, Task *first, Task *second) {
  View *firsts = first->views, *seconds = second->views;
  *first = *second = *whole;
  first->views = memcpy(firsts, whole->views, (size_t)whole->factors * sizeof(View));
  first->input_count = whole->factors;
  first->view_count = whole->factors + 1;
  first->finishes = first->fills_a_piece = false;
  first->sizes[axis] = pieces;
  first->sizes[DEPTH] /= pieces;
  for (View *factor = firsts; factor < firsts + whole->factors; factor++) {
    factor->strides[axis] = factor->strides[DEPTH] * (whole->is_woven ? 4 : first->sizes[DEPTH]);
  }
  second->views = seconds;
  seconds[0] = (View){.run = 1, .strides = {[ROWS] = 1, [COLUMNS] = whole->sizes[ROWS]}};
  memcpy(seconds + 1, whole->views + whole->factors,
         (size_t)(whole->view_count - whole->factors) * sizeof(View));
  second->factors = 1;
  second->is_woven = false;
  second->input_count -= whole->factors - 1;
  second->view_count -= whole->factors - 1;
  second->sizes[DEPTH] = pieces;
}

// A sum over a wide batch, such as a weight's gradient, is first taken over tiles of columns.
bool split_long_sum(TaskList *list) {
  enum { NARROWEST_TILE = 16 };
  const Task *last = &list->tasks.items[list->tasks.count - 1];
  int64_t rows = last->sizes[ROWS], columns = last->sizes[COLUMNS], depth = last->sizes[DEPTH];
  int64_t pieces = largest_divisor(depth, smaller(MOST_PIECES, depth / NARROWEST_TILE));
  bool is_plain = last->input_count == last->factors &&
                  (!last->finishes || last->kernel->product.epilogue == OP_COPY);
  bool shrinks = rows * columns * pieces <= (rows + columns) * depth;
  if (!is_plain || !shrinks || pieces == 1 || depth / pieces > LONGEST_RUN ||
      last->sizes[INNER_BATCH] * last->sizes[OUTER_BATCH] > 1) {
    return true;
  }
  Task whole = take_last(list), first = whole, second = whole;
  Value *sums = task_list_add_value(list, rows * columns * pieces, 0);
  if (!sums || !task_start(list, &first, TASK_SUM, whole.view_count, 0) ||
      !task_start(list, &second, TASK_SUM, 2, 0)) {
    return false;
  }
  cut_depth(&whole, OUTER_BATCH, pieces, &first, &second);
  first.views[first.factors] = (View){
      sums, .run = 1, .strides = {[ROWS] = 1, [COLUMNS] = rows, [OUTER_BATCH] = rows * columns}};
  second.views[0] = (View){sums, .run = 1, .strides = {[ROWS] = 1, [DEPTH] = rows * columns}};
  second.sizes[ROWS] = rows * columns;
  second.sizes[COLUMNS] = 1;
  return ARRAY_APPEND(list->tasks, first) && ARRAY_APPEND(list->tasks, second);
}
