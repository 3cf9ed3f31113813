// Writes a plan anew, with a KIND_GROUP for each group that groups/stages.c finds in it. Its
// kernels then run in another order, so its arena is laid out again.
#include "vulkan/rewrite.h"

// Each kernel of the new plan is first a step: a task on its operands, with its working memory as
// one more output.
typedef struct {
  Gpu *gpu;
  Regrouping *regrouping;
  Work work;
  Tasks steps; // the last first
} Rewriting;

static void *lasting(const Rewriting *rewriting, size_t count, size_t item_bytes) {
  return region_zeroed(&rewriting->regrouping->region, count, item_bytes);
}

// ---- Steps ----

// The copy has operands of its own, so that they can be moved.
static Kernel *copy_kernel(const Rewriting *rewriting, const Kernel *kernel) {
  size_t count = (size_t)kernel->input_count + (size_t)kernel->output_count;
  Kernel *copy = lasting(rewriting, 1, sizeof *copy);
  Access *operands = lasting(rewriting, count, sizeof(Access));
  if (!copy || !operands) return NULL;
  *copy = *kernel;
  copy->inputs = memcpy(operands, kernel->inputs, count * sizeof(Access));
  copy->outputs = copy->inputs + copy->input_count;
  if (kernel->kind != KIND_LOOP) return copy;
  copy->loop.slots = lasting(rewriting, (size_t)kernel->loop.slot_count, sizeof(LoopSlot));
  for (int i = 0; copy->loop.slots && i < kernel->loop.slot_count; i++) {
    LoopSlot slot = kernel->loop.slots[i];
    copy->loop.slots[i] = (LoopSlot){copy->inputs + (slot.access - kernel->inputs), slot.stride};
  }
  return copy->loop.slots ? copy : NULL;
}

static bool add_step(Rewriting *rewriting, const Kernel *kernel, const Task *operands,
                     int64_t scratch_words) {
  TaskList *list = &rewriting->work.list;
  Task step = {.kernel = kernel};
  Value *scratch = task_list_add_value(list, scratch_words, 0);
  if (!scratch || !task_start(list, &step, TASK_DISPATCH, operands->input_count,
                              operands->view_count - operands->input_count + 1)) {
    return false;
  }
  memcpy(step.views, operands->views, (size_t)operands->view_count * sizeof(View));
  step.views[operands->view_count].value = scratch;
  return ARRAY_APPEND(rewriting->steps, step);
}

static bool add_unit(Rewriting *rewriting, const Unit *unit) {
  Kernel *kernel = copy_kernel(rewriting, unit->operands.kernel);
  if (!kernel) return false;
  kernel->why_alone = unit->refusal ? unit->refusal : "a group would not gain";
  if (unit->body) kernel->loop.body = unit->body;
  size_t bytes =
      unit->body ? unit->body->arena_bytes : gpu_scratch_bytes(&rewriting->gpu->device, kernel);
  return add_step(rewriting, kernel, &unit->operands, divide_up((int64_t)bytes, WORD));
}

static Dispatches *new_group(Rewriting *rewriting, const Stage *stage) {
  enum { MOST_INVOCATIONS = 512 }; // more would leave each too few registers
  const VkPhysicalDeviceLimits *limits = &rewriting->gpu->properties.limits;
  Dispatches *how = lasting(rewriting, 1, sizeof *how);
  Group *group = lasting(rewriting, 1, sizeof *group);
  if (!how || !group) return NULL;
  *how = (Dispatches){rewriting->regrouping->groups, group, .turns = 1};
  rewriting->regrouping->groups = how;
  int64_t invocations = smaller(MOST_INVOCATIONS, smaller(limits->maxComputeWorkGroupInvocations,
                                                          limits->maxComputeWorkGroupSize[0]));
  if (!group_form(group, &rewriting->work, stage) || !group_add_relays(group) ||
      !group_tile(group, invocations) ||
      !group_find_homes(group, limits->maxComputeSharedMemorySize) || !group_fetch_early(group)) {
    return NULL;
  }
  group_find_twins(group);
  if (group->is_one_loop) how->turns = group->list.tasks.items->kernel->loop.turns;
  how->seconds = CYCLE_SECONDS * stage->cycles / (double)how->turns;
  size_dispatches(rewriting->gpu, how);
  return how;
}

static bool add_group(Rewriting *rewriting, const Stage *stage) {
  const Work *work = &rewriting->work;
  Dispatches *how = new_group(rewriting, stage);
  if (!how) return false;
  const Group *group = how->group;
  const Unit *last = work->units.items;
  int count = group->operands.input_count, member_count = 0;
  for (int i = 0; i < work->units.count; i++) {
    member_count += work->units.items[i].stage == stage->number;
  }
  const Kernel **members =
      (const Kernel **)lasting(rewriting, (size_t)member_count, sizeof(Kernel *));
  Kernel *kernel = lasting(rewriting, 1, sizeof *kernel);
  Access *operands = lasting(rewriting, (size_t)count, sizeof(Access));
  if (!members || !kernel || !operands) return false;
  for (int i = 0, at = 0; i < work->units.count; i++) {
    if (work->units.items[i].stage != stage->number) continue;
    last = &work->units.items[i];
    members[at++] = last->operands.kernel;
  }
  for (int i = 0; i < count; i++) operands[i].slot = group->operands.views[i].value->home;
  *kernel = (Kernel){KIND_GROUP,           OP_LOOP,
                     .inputs = operands,   .outputs = last->operands.kernel->outputs,
                     .input_count = count, .grouped = {members, member_count, group->parts, how}};
  int64_t workspace = group->workspace_words * group->parts;
  if (!group->is_one_loop) return add_step(rewriting, kernel, &group->operands, workspace);
  Kernel *around = copy_kernel(rewriting, last->operands.kernel);
  if (around) around->loop.shader = kernel;
  return around && add_step(rewriting, around, &last->operands, workspace);
}

static bool take_stage(void *context, const Stage *stage) {
  Rewriting *rewriting = context;
  if (stage->parts > 0) return add_group(rewriting, stage);
  const Unit *units = rewriting->work.units.items;
  for (const Unit *unit = units + rewriting->work.units.count; unit-- > units;) {
    if (unit->stage == stage->number && !add_unit(rewriting, unit)) return false;
  }
  return true;
}

// ---- The plan ----

static bool place_values(TaskList *list, Plan *plan) {
  Space arena = {.unit = CACHE_LINE / WORD};
  bool is_well = true;
  for (int i = 0; is_well && i < list->values.count; i++) {
    Value *value = list->values.items[i];
    if (value->views > 0 && value->count > 0 && !value_is_in_slot(value)) {
      is_well = space_place(&arena, value);
    }
  }
  plan->arena_bytes = (size_t)arena.words * WORD;
  memory_free((void *)arena.occupants.items);
  return is_well;
}

static void move_operands(Kernel *kernel, const Task *operands, size_t scratch) {
  kernel->scratch = scratch;
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    const View *view = &operands->views[i];
    Access *access = &kernel->inputs[i];
    if (access->slot != SLOT_ARENA) continue;
    access->offset = (size_t)(view->value->start + view->offset) * WORD + access->offset % WORD;
  }
}

static void count_runs(Plan *plan, const Kernel *kernel) {
  plan->kernels_in_all++, plan->kernel_runs++;
  if (kernel->kind != KIND_LOOP) return;
  const Loop *loop = &kernel->loop;
  if (loop->shader) {
    int64_t turns_at_once = larger(loop->shader->grouped.dispatches->turns_at_once, 1);
    plan->kernel_runs += (double)divide_up(loop->turns, turns_at_once);
  } else {
    plan->kernels_in_all += loop->body->kernels_in_all;
    plan->kernel_runs += (double)loop->turns * loop->body->kernel_runs;
  }
}

static const Plan *write_plan(Rewriting *rewriting, const Plan *old) {
  TaskList *list = &rewriting->work.list;
  Tasks *steps = &list->tasks;
  Plan *plan = lasting(rewriting, 1, sizeof *plan);
  Kernel *kernels = lasting(rewriting, (size_t)rewriting->steps.count, sizeof(Kernel));
  steps->count = 0;
  if (!plan || !kernels || !ARRAY_RESERVE(*steps, rewriting->steps.count)) return NULL;
  while (rewriting->steps.count > 0) {
    steps->items[steps->count++] = rewriting->steps.items[--rewriting->steps.count];
  }
  *plan = *old;
  plan->kernels = kernels, plan->kernel_count = steps->count;
  plan->kernels_in_all = 0, plan->kernel_runs = 0;
  parts_forget(steps->items, steps->count);
  order_tasks(list);
  if (!place_values(list, plan)) return NULL;
  for (int i = 0; i < steps->count; i++) {
    const Task *step = &steps->items[i];
    size_t scratch = (size_t)step->views[step->view_count - 1].value->start * WORD;
    kernels[i] = *step->kernel;
    kernels[i].level = step->level;
    move_operands(&kernels[i], step, scratch);
    if (kernels[i].kind == KIND_LOOP && kernels[i].loop.shader) {
      Kernel *shader = kernels[i].loop.shader;
      move_operands(shader, &shader->grouped.dispatches->group->operands, scratch);
    }
    count_runs(plan, &kernels[i]);
  }
  return plan;
}

const char *refusal_of_plan(const Plan *plan) {
  enum { MOST_KERNELS = 2048 }; // the search takes more than linear time
  if (plan->kernel_count > MOST_KERNELS) return "the plan has too many kernels";
  for (const Kernel *kernel = plan->kernels; kernel < plan->kernels + plan->kernel_count;
       kernel++) {
    for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
      if (kernel->inputs[i].count == 0) return "a value is empty";
    }
  }
  return NULL;
}

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static bool rewrite_body(Rewriting *rewriting, const Wishes *wishes, Unit *unit) {
  const Kernel *kernel = unit->operands.kernel;
  const Loop *loop = &kernel->loop;
  int count = FIRST_TENSOR_SLOT + loop->slot_count;
  SlotFacts *slots = region_zeroed(&rewriting->work.list.region, (size_t)count, sizeof *slots);
  for (int i = 0; slots && i < loop->slot_count; i++) {
    const LoopSlot *slot = &loop->slots[i];
    const Value *value = unit->operands.views[slot->access - kernel->inputs].value;
    slots[FIRST_TENSOR_SLOT + i] =
        (SlotFacts){slot->stride ? (int64_t)slot->stride / WORD : access_words(slot->access),
                    value->is_aligned && (slot->access->offset | slot->stride) % 16 == 0};
  }
  unit->body = slots ? rewrite_plan(rewriting->gpu, rewriting->regrouping, wishes, loop->body,
                                    slots, count, &unit->work)
                     : NULL;
  unit->work *= (double)loop->turns;
  return unit->body != NULL;
}

const Plan *rewrite_plan(Gpu *gpu, Regrouping *regrouping, const Wishes *wishes, const Plan *plan,
                         const SlotFacts *slots, int slot_count, double *cycles) {
  if (refusal_of_plan(plan)) return plan;
  Rewriting rewriting = {.gpu = gpu, .regrouping = regrouping};
  Work *work = &rewriting.work;
  bool is_well = list_work(work, plan, slots, slot_count);
  for (int i = 0; is_well && i < work->units.count; i++) {
    Unit *unit = &work->units.items[i];
    if (unit->operands.kernel->kind == KIND_LOOP) {
      is_well = rewrite_body(&rewriting, wishes, unit);
    } else if (!unit->needs_group) {
      unit->work = cycles_of_kernel(unit->operands.kernel);
    }
  }
  is_well = is_well && find_stages(work, wishes, take_stage, &rewriting, cycles);
  plan = is_well ? write_plan(&rewriting, plan) : NULL;
  task_list_free(&work->list);
  memory_free(work->units.items);
  memory_free(rewriting.steps.items);
  return plan;
}
// NOLINTEND(misc-no-recursion)
