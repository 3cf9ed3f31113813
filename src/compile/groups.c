// Decides whether the CPU's threads take a population or a batch through a loop in groups, and lays
// that out. Nothing here depends on the number of threads or on a clock, so no result does.
#include "compile/passes.h"
#include "transform/transform.h"

// Rough times on one core, in nanoseconds.
static const double KERNEL_START = 30, COPIED_BYTE = 0.04, WORTH_GROUPS = 1e5, SLICE = 5e8;

typedef struct {
  double work, kernel_runs;
} Cost;

// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
static Cost cost_of(const Plan *plan) {
  enum { LIKELY_TURNS = 16 }; // of a loop that ends early
  Cost cost = {0, plan->kernel_count};
  for (const Kernel *kernel = plan->kernels; kernel < plan->kernels + plan->kernel_count;
       kernel++) {
    if (kernel->kind != KIND_LOOP) {
      cost.work += kernel_nanoseconds(kernel);
      continue;
    }
    const Loop *loop = &kernel->loop;
    double turns =
        (double)(loop->goes_on == NONE ? loop->turns : smaller(loop->turns, LIKELY_TURNS));
    Cost turn = cost_of(loop->body);
    cost.work += turns * turn.work;
    cost.kernel_runs += turns * turn.kernel_runs;
  }
  return cost;
}

static double time_of(Cost cost) { return cost.work + KERNEL_START * cost.kernel_runs; }

static double bytes_carried(const Function *body) {
  double bytes = 0;
  for (int i = 0; i < body->parameters.count; i++) {
    const Node *node = body->parameters.items[i].node;
    if (body->parameters.items[i].passing != PASS_CARRIED) continue;
    bytes += (double)shape_count(&node->shape) * (double)dtype_bytes(node->dtype);
  }
  return bytes;
}

// A group reads every weight in each turn, so those must fit its cache, and it needs enough columns
// for a product's tile. A wider batch keeps all threads busy anyway.
int64_t batch_columns(const Function *body, int64_t *most) {
  enum {
    NARROWEST = 8,
    FEWEST_ELEMENTS = 512,
    WIDEST_BATCH = 512,
    MOST_GROUPS = 8,
    CACHED_BYTES = 512 << 10
  };
  int64_t columns = 0, elements = 0, bytes = 0;
  for (int i = 0; i < body->parameters.count; i++) {
    const Parameter *parameter = &body->parameters.items[i];
    const Shape *shape = &parameter->node->shape;
    if (parameter->passing == PASS_WHOLE) {
      bytes += shape_count(shape) * (int64_t)dtype_bytes(parameter->node->dtype);
    } else if (parameter->passing == PASS_CARRIED) {
      columns = larger(columns, shape->size[1]);
      elements = larger(elements, shape_count(shape));
    }
  }
  *most = smaller(smaller(columns / NARROWEST, elements / FEWEST_ELEMENTS), MOST_GROUPS);
  if (bytes > CACHED_BYTES || columns > WIDEST_BATCH) *most = 1;
  if (*most > 1) *most = largest_divisor(columns, *most);
  return *most > 1 ? columns : 0;
}

// Each group starts every kernel again. The first few groups are worth more of that than the rest,
// which only even out the threads' shares.
static bool can_afford(Cost turn, int64_t groups) {
  enum { FEW_GROUPS = 8 };
  double share = groups <= FEW_GROUPS ? 0.2 : 0.1;
  return (double)groups * KERNEL_START * turn.kernel_runs <= share * turn.work;
}

int64_t choose_group_count(const Node *loop, const Plan *body, int64_t most) {
  enum { MOST_GROUPS = 4096 };
  const LoopAttributes *attributes = &loop->attributes.loop;
  Cost turn = cost_of(body);
  if (attributes->goes_on != NONE || turn.work * (double)attributes->turns < WORTH_GROUPS) return 1;
  int64_t count = larger(smaller(most, MOST_GROUPS), 1);
  while (count > 1 && (most % count != 0 || !can_afford(turn, count))) count--;
  return count;
}

// What the members share is computed by every group, and all that a loop carries is copied for each
// slice. Gives 0 if either costs too much.
int64_t choose_slice_turns(const Node *loop, const BodyPlans *plans) {
  const double MOST_SLOWDOWN = 1.25, WORK_PER_COPY = 10, MOST_COPIED_BYTES = 1 << 30;
  double turns = (double)loop->attributes.loop.turns, count = (double)plans->group_count;
  double turn = count * time_of(cost_of(plans->group));
  double copied = count * bytes_carried(plans->grouped);
  double least = WORK_PER_COPY * COPIED_BYTE * copied;
  if (turn > MOST_SLOWDOWN * time_of(cost_of(plans->whole)) || turns * turn < least ||
      copied > MOST_COPIED_BYTES) {
    return 0;
  }
  double wanted = (least > SLICE ? least : SLICE) / turn;
  return wanted < turns ? (int64_t)wanted + 1 : (int64_t)turns;
}

// ---- The layout ----

static size_t take(size_t *used, size_t bytes) {
  size_t start = *used;
  *used += (size_t)round_up((int64_t)bytes, CACHE_LINE);
  return start;
}

// `node` has the shape of one turn's value for all groups, and `own` for one.
static void add_slot(Groups *groups, const LoopSlot *whole, const Node *node, const Node *own,
                     GroupRole role) {
  Loop *loop = &groups->kernel.loop;
  int at = loop->slot_count++;
  bool is_shared = node->shape.members == 1 && shape_equal(&node->shape, &own->shape);
  int64_t count = shape_count(&node->shape) / (is_shared ? 1 : groups->count);
  GroupSlot *slot = &groups->slots[at];
  *slot = (GroupSlot){whole, role, is_shared, (size_t)count * dtype_bytes(node->dtype), 0};
  bool is_own = role == GROUP_NUMBER || (role == GROUP_WRITES && is_shared);
  if (is_own || role == GROUP_CARRIES) slot->copy = take(&groups->bytes_each, slot->bytes);
  groups->kernel.inputs[at] = (Access){.slot = FIRST_TENSOR_SLOT + at, .count = count};
  loop->slots[at] = (LoopSlot){&groups->kernel.inputs[at], is_own ? 0 : whole->stride};
  groups->first_slots[at] = (LoopSlot){&groups->kernel.inputs[at], whole ? whole->stride : 0};
}

bool emit_groups(Compilation *compilation, const Step *step, const BodyPlans *plans, Loop *whole) {
  const Function *source = plans->source, *grouped = plans->grouped;
  Region *region = compilation->lasting;
  size_t count = (size_t)whole->slot_count + 1;
  Groups *groups = region_zeroed(region, 1, sizeof *groups);
  if (!groups) return false;
  Cost turn = cost_of(plans->group);
  *groups = (Groups){.count = (int)plans->group_count,
                     .slice_turns = plans->slice_turns,
                     .is_of_columns = most_groups(source) == 0,
                     .kernel_nanoseconds = turn.work / (turn.kernel_runs + 1),
                     .slots = region_zeroed(region, count, sizeof(GroupSlot)),
                     .first_slots = region_zeroed(region, count, sizeof(LoopSlot)),
                     .kernel = {.kind = KIND_LOOP,
                                .op = OP_LOOP,
                                .inputs = region_zeroed(region, count, sizeof(Access)),
                                .loop = {.body = plans->group,
                                         .turns = whole->turns,
                                         .is_reversed = whole->is_reversed,
                                         .condition = NONE,
                                         .failure = whole->failure,
                                         .goes_on = NONE,
                                         .slots = region_zeroed(region, count, sizeof(LoopSlot))}}};
  if (!groups->slots || !groups->first_slots || !groups->kernel.inputs ||
      !groups->kernel.loop.slots) {
    return false;
  }
  const LoopSlot *slot = whole->slots;
  for (int i = 0; i < source->parameters.count; i++) {
    const Parameter *parameter = &source->parameters.items[i];
    bool is_changed = parameter->passing == PASS_CARRIED || i == whole->failure;
    add_slot(groups, slot++, parameter->node, grouped->parameters.items[i].node,
             is_changed ? GROUP_CARRIES : GROUP_READS);
  }
  const Node *number = grouped->parameters.items[source->parameters.count].node;
  add_slot(groups, NULL, number, number, GROUP_NUMBER);
  for (int i = 0; i < step->output_count; i++) {
    int output = step->outputs[i]->position - source->parameters.count;
    if (output < 0) continue;
    add_slot(groups, slot++, source->outputs.items[output].node,
             grouped->outputs.items[output].node, GROUP_WRITES);
  }
  whole->groups = groups;
  return true;
}
