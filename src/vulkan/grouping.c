// Decides which loops of a recording run as groups, and in how many parts, and compiles them.
#include "vulkan/grouping.h"

#include <math.h>
#include <stdlib.h>

#include "vulkan/gpu.h"
#include "vulkan/groups/group.h"

// A fast card. Vulkan tells neither a device's clock nor how many processors it has.
static const double CYCLE_SECONDS = 0.6e-9, LEVEL_SECONDS = 2.8e-6, KERNEL_SECONDS = 0.5e-6;
enum { PROCESSORS = 128 };

// Estimates are rough, so one way must be at least this much quicker to replace another.
static const double CLEAR_GAIN = 0.9;

// A dispatch must end within a tenth of a second on a card that takes four times as long for a
// workgroup, and runs only so many at a time.
enum { SLOWDOWN = 4, FEWEST_PROCESSORS = 8 };
static const double LONGEST_SECONDS = 0.1 / SLOWDOWN;

typedef enum { GROUP_NEVER, GROUP_FOR_GAIN, GROUP_ALWAYS } Policy;

typedef struct {
  Gpu *gpu;
  const Plan *plan;
  Policy policy;
  Region region;
} Planner;

static Policy policy_of_environment(void) {
  const char *wish = getenv("GGMLR_GPU_GROUPS");
  if (wish && strcmp(wish, "never") == 0) return GROUP_NEVER;
  return wish && strcmp(wish, "always") == 0 ? GROUP_ALWAYS : GROUP_FOR_GAIN;
}

static const char *refusal_of_device(const Planner *planner) {
  if (planner->policy == GROUP_NEVER) return "GGMLR_GPU_GROUPS forbids it";
  if (!planner->gpu->has_memory_model) return "the device lacks Vulkan's memory model";
  bool is_in_vain = planner->policy == GROUP_FOR_GAIN && gpu_is_software(planner->gpu);
  return is_in_vain ? "a software GPU would not gain" : NULL;
}

// ---- One loop ----

// The passes that an estimate needs.
static bool draft(const Planner *planner, Group *group, const bool *is_aligned) {
  enum { MOST_INVOCATIONS = 512 }; // more would leave each too few registers
  const VkPhysicalDeviceLimits *limits = &planner->gpu->properties.limits;
  if (!group_list_tasks(group, is_aligned)) return false;
  if (group->refusal) return true;
  group_divide(group);
  return group->refusal ||
         group_tile(group, smaller(MOST_INVOCATIONS, smaller(limits->maxComputeWorkGroupInvocations,
                                                             limits->maxComputeWorkGroupSize[0])));
}

static double seconds_of_turn(const GroupedLoop *loop) {
  return loop->seconds * (double)divide_up(loop->parts, PROCESSORS);
}

// Keeps that many parts if they are the quickest so far.
static bool try_parts(const Planner *planner, GroupedLoop *best, int64_t parts,
                      const bool *is_aligned) {
  Group group = {best->kernel, .parts = parts};
  bool is_well = draft(planner, &group, is_aligned);
  if (is_well && !group.refusal) {
    GroupedLoop trial = {.parts = parts, .seconds = CYCLE_SECONDS * group_cycles(&group)};
    if (best->parts == 0 || seconds_of_turn(&trial) < CLEAR_GAIN * seconds_of_turn(best)) {
      best->parts = parts;
      best->seconds = trial.seconds;
    }
  }
  best->refusal = best->parts == 0 ? group.refusal : NULL;
  group_free(&group);
  return is_well;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
static const Access *largest_result(const Plan *body, const Access *largest) {
  for (const Kernel *kernel = body->kernels; kernel < body->kernels + body->kernel_count;
       kernel++) {
    if (kernel->kind == KIND_LOOP) {
      largest = largest_result(kernel->loop.body, largest);
    } else if (!largest || kernel->outputs->count > largest->count) {
      largest = kernel->outputs;
    }
  }
  return largest;
}

// The largest result tells what might be divided: its members, or else its columns.
static bool choose_parts(const Planner *planner, GroupedLoop *loop, const bool *is_aligned) {
  const Access *largest = largest_result(loop->kernel->loop.body, NULL);
  bool is_well = try_parts(planner, loop, 1, is_aligned);
  if (!is_well || !largest) return is_well;
  int64_t members = largest->shape.size[LAST_AXIS], columns = largest->shape.size[1];
  if (members > 1) return try_parts(planner, loop, members, is_aligned);
  for (int64_t parts = 2; is_well && parts <= smaller(columns, PROCESSORS); parts++) {
    if (columns % parts == 0) is_well = try_parts(planner, loop, parts, is_aligned);
  }
  return is_well;
}

static void plan_dispatches(const Gpu *gpu, GroupedLoop *loop, const Group *group) {
  double rounds = floor(LONGEST_SECONDS / loop->seconds); // of workgroups, each for one turn
  double turns =
      fmax(fmin(rounds, 1), floor(rounds / (double)divide_up(loop->parts, FEWEST_PROCESSORS)));
  if (gpu_is_software(gpu)) {
    turns = fmin(turns, floor(SOFTWARE_LOOP_LIMIT / group_iterations(group)));
  }
  loop->turns_at_once = (int64_t)fmin(turns, (double)loop->kernel->loop.turns);
  loop->parts_at_once = (int64_t)fmin(rounds * FEWEST_PROCESSORS, MOST_GROUPS_PER_AXIS);
  if (loop->turns_at_once == 0) loop->refusal = "one turn is too long for a dispatch";
}

double group_slow_seconds(const GroupedLoop *group, int64_t parts, int64_t turns) {
  return SLOWDOWN * group->seconds * (double)turns * (double)divide_up(parts, FEWEST_PROCESSORS);
}

static bool compile_group(Gpu *gpu, GroupedLoop *loop, const Group *group) {
  enum { LARGEST_WORKSPACE = INT32_MAX }; // drivers compute offsets in 32 bits
  size_t workspace = (size_t)(group->workspace_words * group->parts) * sizeof(float), bytes;
  bool fits_arena = workspace <= loop->kernel->loop.body->arena_bytes;
  if (workspace > LARGEST_WORKSPACE || (!fits_arena && workspace > gpu->largest_allocation)) {
    loop->refusal = "it needs too much memory";
    return true;
  }
  if (!fits_arena &&
      !storage_allocate(&loop->workspace, &gpu->device, workspace, MEMORY_RESIDENT)) {
    return false;
  }
  Variant variant = {.constants = {(uint32_t)group->invocations,
                                   (uint32_t)larger(group->shared_words, 4),
                                   (uint32_t)group_address_count(group)}};
  uint32_t *words = group_write(group, &bytes);
  loop->is_written = words && pipeline_of_code(gpu, words, bytes, &variant, &loop->pipeline);
  memory_free(words);
  return loop->is_written;
}

static bool make_group(const Planner *planner, GroupedLoop *loop, const bool *is_aligned) {
  Gpu *gpu = planner->gpu;
  Group group = {loop->kernel, .parts = loop->parts};
  bool is_well = draft(planner, &group, is_aligned) &&
                 group_find_homes(&group, gpu->properties.limits.maxComputeSharedMemorySize);
  loop->refusal = group.refusal;
  if (is_well && !loop->refusal) plan_dispatches(gpu, loop, &group);
  is_well = is_well && (loop->refusal || compile_group(gpu, loop, &group));
  group_free(&group);
  return is_well;
}

// ---- A plan. It is walked twice: inner loops are estimated first, and outer ones compiled first
// ----

static GroupedLoop *decision_for(const Gpu *gpu, const Kernel *kernel) {
  GroupedLoop *loop = gpu->grouped_loops;
  while (loop && loop->kernel != kernel) loop = loop->next;
  return loop;
}

// For each slot of a loop's body, whether it is always at a multiple of 16 bytes. `around` says
// that of the slots around the loop; NULL stands for whole storages, which all are.
static bool *find_alignment(Planner *planner, const Loop *loop, const bool *around) {
  bool *is_aligned =
      region_zeroed(&planner->region, FIRST_TENSOR_SLOT + (size_t)loop->slot_count, sizeof(bool));
  if (is_aligned) is_aligned[SLOT_ARENA] = true;
  for (int i = 0; is_aligned && i < loop->slot_count; i++) {
    const LoopSlot *slot = &loop->slots[i];
    is_aligned[FIRST_TENSOR_SLOT + i] =
        (!around || around[slot->access->slot]) && (slot->access->offset | slot->stride) % 16 == 0;
  }
  return is_aligned;
}

// As an ordinary dispatch, spread over all processors.
static double seconds_of_kernel(const Kernel *kernel) {
  enum { PRODUCTS_PER_CYCLE = 48, ELEMENTS_PER_CYCLE = 2 };
  double cycles = 0;
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    cycles += (double)smaller(kernel->inputs[i].count, kernel->outputs->count) / ELEMENTS_PER_CYCLE;
  }
  if (kernel->kind == KIND_PRODUCT) {
    cycles += (double)kernel->outputs->count * (double)kernel->product.depth / PRODUCTS_PER_CYCLE;
  }
  return KERNEL_SECONDS + CYCLE_SECONDS * cycles / PROCESSORS;
}

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static bool estimate_plan(Planner *planner, const Plan *plan, const bool *is_aligned,
                          double *seconds);

static bool estimate_loop(Planner *planner, const Kernel *kernel, const bool *around,
                          double *seconds) {
  Gpu *gpu = planner->gpu;
  GroupedLoop *loop = memory_zeroed(1, sizeof *loop);
  if (!loop) return false;
  *loop = (GroupedLoop){gpu->grouped_loops, planner->plan, kernel,
                        .refusal = refusal_of_device(planner)};
  gpu->grouped_loops = loop;
  if (loop->refusal) return true;
  const bool *is_aligned = find_alignment(planner, &kernel->loop, around);
  double turns = (double)kernel->loop.turns, each = 0;
  if (!is_aligned || !estimate_plan(planner, kernel->loop.body, is_aligned, &each) ||
      !choose_parts(planner, loop, is_aligned)) {
    return false;
  }
  double grouped = LEVEL_SECONDS + turns * seconds_of_turn(loop);
  if (!loop->refusal && planner->policy == GROUP_FOR_GAIN && grouped >= CLEAR_GAIN * turns * each) {
    loop->refusal = "it would not gain";
  }
  *seconds += loop->refusal ? turns * each : grouped;
  return true;
}

static bool estimate_plan(Planner *planner, const Plan *plan, const bool *is_aligned,
                          double *seconds) {
  for (const Kernel *kernel = plan->kernels; kernel < plan->kernels + plan->kernel_count;
       kernel++) {
    if (kernel == plan->kernels || kernel->level != kernel[-1].level) *seconds += LEVEL_SECONDS;
    if (kernel->kind != KIND_LOOP) {
      *seconds += seconds_of_kernel(kernel);
    } else if (!estimate_loop(planner, kernel, is_aligned, seconds)) {
      return false;
    }
  }
  return true;
}

static bool compile_plan(Planner *planner, const Plan *plan, const bool *around) {
  for (const Kernel *kernel = plan->kernels; kernel < plan->kernels + plan->kernel_count;
       kernel++) {
    GroupedLoop *loop = kernel->kind == KIND_LOOP ? decision_for(planner->gpu, kernel) : NULL;
    if (!loop) continue;
    const bool *is_aligned = find_alignment(planner, &kernel->loop, around);
    if (!is_aligned || (!loop->refusal && !make_group(planner, loop, is_aligned)) ||
        (loop->refusal && !compile_plan(planner, kernel->loop.body, is_aligned))) {
      return false;
    }
  }
  return true;
}
// NOLINTEND(misc-no-recursion)

bool groups_prepare(Gpu *gpu, const Plan *plan) {
  Planner planner = {gpu, plan, .policy = policy_of_environment()};
  double seconds = 0;
  bool done = estimate_plan(&planner, plan, NULL, &seconds) && compile_plan(&planner, plan, NULL);
  region_free(&planner.region);
  return done;
}

void groups_forget(Gpu *gpu, const Plan *plan) {
  for (GroupedLoop **link = &gpu->grouped_loops, *loop; (loop = *link);) {
    if (plan && loop->plan != plan) {
      link = &loop->next;
      continue;
    }
    *link = loop->next;
    if (loop->pipeline && gpu_is_ours(gpu)) vk.DestroyPipeline(gpu->handle, loop->pipeline, NULL);
    storage_release(&loop->workspace);
    memory_free(loop);
  }
}

const GroupedLoop *group_of(const Gpu *gpu, const Kernel *loop) {
  const GroupedLoop *decision = decision_for(gpu, loop);
  return decision && decision->is_written ? decision : NULL;
}

int64_t vulkan_loop_workgroups(const Device *device, const Kernel *loop, const char **refusal) {
  const GroupedLoop *decision = decision_for((const Gpu *)device, loop);
  *refusal = decision ? decision->refusal : "the GPU has been closed";
  return decision && decision->pipeline ? decision->parts : 0;
}
