// Copies the tasks of a stage into a group, as one part does them.
#include "vulkan/groups/group.h"

typedef struct {
  Value *copy;
  bool is_used_outside;
} Twin;

static bool copy_task(Group *group, Task task, Twin *twins) {
  TaskList *list = &group->list;
  View *views = region_zeroed(&list->region, (size_t)task.view_count, sizeof(View));
  if (!views) return false;
  task.views = memcpy(views, task.views, (size_t)task.view_count * sizeof(View));
  parts_cut(&task, group->parts);
  FOR_VIEWS(view, &task) {
    Value *value = view->value;
    Twin *twin = &twins[value->index];
    if (!twin->copy) {
      if (!(twin->copy = task_list_add_value(list, 0, 0))) return false;
      *twin->copy = *value;
      twin->copy->index = list->values.count - 1;
      if (value_is_in_slot(value) || twin->is_used_outside) {
        group->operands.views[group->operands.input_count++] = (View){.value = value};
        twin->copy->home = group->operands.input_count;
      }
    }
    view->value = twin->copy;
  }
  return ARRAY_APPEND(list->tasks, task);
}

// The operands that it writes are listed again, as its outputs.
static void list_outputs(Task *operands) {
  operands->view_count = operands->input_count;
  for (const View *view = operands->views; view < operands->views + operands->input_count; view++) {
    if (view->value->is_written) operands->views[operands->view_count++] = *view;
  }
}

bool group_form(Group *group, Work *work, const Stage *stage) {
  const Unit *units = work->units.items, *end = units + work->units.count;
  int own_units = 0, most_operands = 1; // with the scalars, which a loop does not list
  Twin *twins = memory_zeroed((size_t)work->list.values.count, sizeof(Twin));
  for (const Unit *unit = units; twins && unit < end; unit++) {
    if (unit->stage == stage->number) {
      group->is_one_loop = own_units++ == 0 && unit->operands.kernel->kind == KIND_LOOP;
      most_operands += unit->operands.view_count;
    } else {
      FOR_VIEWS(view, &unit->operands) twins[view->value->index].is_used_outside = true;
    }
  }
  group->parts = stage->parts;
  bool is_well =
      twins && task_start(&group->list, &group->operands, TASK_DISPATCH, 0, 2 * most_operands);
  for (const Unit *unit = units; unit < end; unit++) {
    for (int i = 0; is_well && unit->stage == stage->number && i < unit->task_count; i++) {
      is_well = copy_task(group, work->list.tasks.items[unit->first_task + i], twins);
    }
  }
  if (is_well) list_outputs(&group->operands);
  memory_free(twins);
  return is_well;
}

void group_free(Group *group) {
  task_list_free(&group->list);
  memory_free(group->fetches.items);
  memory_free(group->loads.items);
  memory_free(group->stores.items);
}
