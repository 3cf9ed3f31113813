// Copies the tasks of a stage into a group, as one part does them.
#include "vulkan/groups/group.h"

// What the group knows of one of the plan's values.
typedef struct {
  Value *copy;
  bool is_used_outside;
} ValueNote;

static bool copy_task(Group *group, Task task, ValueNote *notes) {
  TaskList *list = &group->list;
  View *views = region_zeroed(&list->region, (size_t)task.view_count, sizeof(View));
  if (!views) return false;
  task.views = memcpy(views, task.views, (size_t)task.view_count * sizeof(View));
  parts_cut(&task, group->parts);
  FOR_VIEWS(view, &task) {
    Value *value = view->value;
    ValueNote *note = &notes[value->index];
    if (!note->copy) {
      if (!(note->copy = task_list_add_value(list, 0, 0))) return false;
      *note->copy = *value;
      note->copy->index = list->values.count - 1;
      if (value_is_in_slot(value) || note->is_used_outside) {
        group->operands.views[group->operands.input_count++] = (View){.value = value};
        note->copy->home = group->operands.input_count;
      }
    }
    view->value = note->copy;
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
  ValueNote *notes = memory_zeroed((size_t)work->list.values.count, sizeof(ValueNote));
  for (const Unit *unit = units; notes && unit < end; unit++) {
    if (unit->stage == stage->number) {
      group->is_one_loop = own_units++ == 0 && unit->operands.kernel->kind == KIND_LOOP;
      most_operands += unit->operands.view_count;
    } else {
      FOR_VIEWS(view, &unit->operands) notes[view->value->index].is_used_outside = true;
    }
  }
  group->parts = stage->parts;
  bool is_well =
      notes && task_start(&group->list, &group->operands, TASK_DISPATCH, 0, 2 * most_operands);
  for (const Unit *unit = units; unit < end; unit++) {
    for (int i = 0; is_well && unit->stage == stage->number && i < unit->task_count; i++) {
      is_well = copy_task(group, work->list.tasks.items[unit->first_task + i], notes);
    }
  }
  if (is_well) list_outputs(&group->operands);
  memory_free(notes);
  return is_well;
}

void group_free(Group *group) {
  task_list_free(&group->list);
  memory_free(group->fetches.items);
  memory_free(group->loads.items);
  memory_free(group->stores.items);
}
