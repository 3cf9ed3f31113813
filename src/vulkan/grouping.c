// Decides whether a recording gets groups at all, and compiles those that it has.
#include <math.h>
#include <stdlib.h>

#include "vulkan/rewrite.h"

// A dispatch must fit a submit on a card that takes four times as long for a workgroup, and runs
// only a few at a time.
enum { SLOWDOWN = 4 };
#define LONGEST_SECONDS (SUBMIT_SECONDS / SLOWDOWN)

double group_slow_seconds(const Gpu *gpu, const Kernel *group, int64_t parts, int64_t turns) {
  return SLOWDOWN * group->grouped.dispatches->seconds * (double)turns *
         (double)divide_up(parts, slow_card_like(gpu).processors);
}

static bool is_wished(const char *wish) {
  const char *given = getenv("GGMLR_GPU_GROUPS");
  return given && strcmp(given, wish) == 0;
}

static Wishes wishes_for(const Gpu *gpu) {
  return (Wishes){.is_eager = is_wished("always") || is_wished("divided"),
                  .slowness = is_wished("divided") ? 1000 : 1,
                  .longest =
                      gpu_is_software(gpu) ? SOFTWARE_LOOP_LIMIT : LONGEST_SECONDS / CYCLE_SECONDS};
}

static const char *refusal_of_device(const Gpu *gpu, const Plan *plan, const Wishes *wishes) {
  if (is_wished("never")) return "GGMLR_GPU_GROUPS forbids it";
  if (!gpu->has_memory_model) return "the device lacks Vulkan's memory model";
  if (!gpu->has_i64) return "the device lacks 64-bit integers";
  if (plan->place.dtype != DTYPE_F32) return "a value is not 32-bit";
  if (gpu_is_software(gpu) && !wishes->is_eager) return "a software GPU would not gain";
  return refusal_of_plan(plan);
}

void size_dispatches(const Gpu *gpu, Dispatches *how) {
  const Group *group = how->group;
  double rounds =
      fmax(1, floor(LONGEST_SECONDS / how->seconds)); // of workgroups, each for one turn
  double turns =
      fmax(1, floor(rounds / (double)divide_up(group->parts, slow_card_like(gpu).processors)));
  if (gpu_is_software(gpu)) {
    turns = fmin(turns, floor(SOFTWARE_LOOP_LIMIT / group_iterations(group, how->turns)));
  }
  how->turns_at_once = (int64_t)fmin(turns, (double)how->turns);
  int64_t parts =
      (int64_t)fmin(rounds * (double)slow_card_like(gpu).processors, MOST_GROUPS_PER_AXIS);
  how->parts_at_once = parts > PROCESSORS ? parts - parts % PROCESSORS : parts;
}

static bool order_pipeline(Gpu *gpu, Dispatches *how) {
  const Group *group = how->group;
  Variant variant = {
      .constants = {(uint32_t)group->invocations, (uint32_t)larger(group->shared_words, 4),
                    (uint32_t)group_address_count(group), (uint32_t)group_fetch_rounds(group)}};
  size_t bytes;
  uint32_t *words = group_write(group, &bytes);
  bool done = words && pipeline_of_code(gpu, words, bytes, &variant, &how->pipeline);
  memory_free(words);
  return done;
}

// Groups were also made for the bodies of loops that then became one shader. This skips those.
// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
static bool for_all_groups(Gpu *gpu, const Plan *plan, bool (*test)(Gpu *, Dispatches *)) {
  for (const Kernel *each = plan->kernels; each < plan->kernels + plan->kernel_count; each++) {
    const Kernel *kernel = each->kind == KIND_LOOP && each->loop.shader ? each->loop.shader : each;
    if ((kernel->kind == KIND_GROUP && !test(gpu, kernel->grouped.dispatches)) ||
        (kernel->kind == KIND_LOOP && !for_all_groups(gpu, kernel->loop.body, test))) {
      return false;
    }
  }
  return true;
}

static bool is_within_limits(Gpu *gpu, Dispatches *how) {
  enum { LARGEST_WORKSPACE = INT32_MAX / WORD }; // drivers compute offsets in 32 bits
  (void)gpu;
  return how->turns_at_once > 0 &&
         how->group->workspace_words * how->group->parts <= LARGEST_WORKSPACE;
}

static const Plan *rewrite_whole(Gpu *gpu, Regrouping *regrouping, const Wishes *wishes,
                                 const Plan *plan, const Storage *slots) {
  int count = FIRST_TENSOR_SLOT;
  for (const Kernel *kernel = plan->kernels; kernel < plan->kernels + plan->kernel_count;
       kernel++) {
    for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
      count = (int)larger(count, kernel->inputs[i].slot + 1);
    }
  }
  SlotFacts *facts = region_zeroed(&regrouping->region, (size_t)count, sizeof *facts);
  for (int i = 0; facts && i < count; i++) {
    facts[i] = (SlotFacts){divide_up((int64_t)slots[i].bytes, WORD), true};
  }
  double cycles;
  return facts ? rewrite_plan(gpu, regrouping, wishes, plan, facts, count, &cycles) : NULL;
}

static bool make_room(Gpu *gpu, Storage *arena, size_t bytes) {
  Storage larger_one;
  if (bytes <= arena->bytes) return true;
  if (!storage_allocate(&larger_one, &gpu->device, bytes, MEMORY_RESIDENT)) return false;
  storage_release(arena);
  *arena = larger_one;
  return true;
}

bool regroup(Gpu *gpu, Regrouping *regrouping, const Plan *plan, Storage *slots) {
  Wishes wishes = wishes_for(gpu);
  *regrouping =
      (Regrouping){gpu->regroupings, plan, .refusal = refusal_of_device(gpu, plan, &wishes)};
  gpu->regroupings = regrouping;
  if (regrouping->refusal) return true;
  const Plan *rewritten = rewrite_whole(gpu, regrouping, &wishes, plan, slots);
  bool is_well = rewritten != NULL;
  if (is_well && !for_all_groups(gpu, rewritten, is_within_limits)) {
    regrouping->refusal = "a group would be too large for one dispatch";
  } else if (is_well && !make_room(gpu, &slots[SLOT_ARENA], rewritten->arena_bytes)) {
    regrouping->refusal = "groups would need too much memory";
  } else if (is_well) {
    regrouping->plan = rewritten;
    is_well = for_all_groups(gpu, rewritten, order_pipeline);
  }
  return is_well;
}

static void destroy_pipelines(Gpu *gpu, const Regrouping *regrouping) {
  for (Dispatches *how = regrouping->groups; how; how = how->next) {
    if (how->pipeline && gpu_is_ours(gpu)) vk.DestroyPipeline(gpu->handle, how->pipeline, NULL);
    how->pipeline = VK_NULL_HANDLE;
  }
}

void regrouping_forget(Gpu *gpu, Regrouping *regrouping) {
  destroy_pipelines(gpu, regrouping);
  Regrouping **link = &gpu->regroupings;
  while (*link && *link != regrouping) link = &(*link)->next;
  if (*link) *link = regrouping->next;
  for (Dispatches *how = regrouping->groups; how; how = how->next) group_free(how->group);
  region_free(&regrouping->region);
}

void groups_close(Gpu *gpu) {
  for (; gpu->regroupings; gpu->regroupings = gpu->regroupings->next) {
    destroy_pipelines(gpu, gpu->regroupings);
  }
}
