// Decides which results are written in place, and which steps can run side by side.
#include "compile/passes.h"

// How the steps use a node. Positions are in the list of steps.
typedef struct {
  int writer, last_reader;
  int reads_there; // by the last reader
  bool is_result, is_overwritten;
} Usage;

static Usage *find_usage(const Compilation *compilation, int node_count) {
  Usage *usage = SCRATCH(compilation->module, Usage, node_count);
  for (int at = 0; usage && at < compilation->steps.count; at++) {
    const Step *step = compilation->steps.items[at];
    for (int i = 0; i < step->input_count; i++) {
      Usage *read = &usage[owner_of(compilation, step->inputs[i])->index];
      read->reads_there = read->last_reader == at ? read->reads_there + 1 : 1;
      read->last_reader = at;
    }
    for (int i = 0; i < step->output_count; i++) usage[step->outputs[i]->index].writer = at;
  }
  for (int i = 0; usage && i < compilation->results.count; i++) {
    const Result *result = &compilation->results.items[i];
    usage[result->node->index].is_result = true;
    if (result->overwrites) usage[result->overwrites->index].is_overwritten = true;
  }
  return usage;
}

// Adds a step that copies `*node`, and makes that the copy.
static bool append_copy(Compilation *compilation, Node **node) {
  *node = simplified_add(compilation->function, OP_COPY, node, 1, &NO_ATTRIBUTES);
  Step *copy = *node ? step_of_node(*node) : NULL;
  return copy && ARRAY_APPEND(compilation->steps, copy);
}

// Whether step `at` is the last to need `input`, and so may change it in place.
static bool is_free_after(const Usage *usage, const Node *input, int at) {
  const Node *base = input->layout.base;
  const Usage *own = &usage[base->index];
  return layout_is_whole(input) && own->last_reader == at && own->reads_there == 1 &&
         !own->is_result && (node_kind(base) != KIND_SOURCE || own->is_overwritten);
}

// A loop or a scatter changes an operand in place. It gets a copy of one that is still needed.
static bool place_changes(Compilation *compilation) {
  int count = compilation->steps.count;
  const Usage *usage = find_usage(compilation, compilation->function->nodes.count);
  Step **steps = SCRATCH(compilation->module, Step *, count);
  if (!usage || !steps) return false;
  for (int at = 0; at < count; at++) steps[at] = compilation->steps.items[at];
  compilation->steps.count = 0;
  for (int at = 0; at < count; at++) {
    for (int i = 0; i < steps[at]->output_count; i++) {
      int operand = changed_operand(steps[at]->outputs[i]);
      if (operand == NONE) continue;
      Node **input = &steps[at]->inputs[operand];
      if (!is_free_after(usage, *input, at) && !append_copy(compilation, input)) return false;
      compilation->homes[steps[at]->outputs[i]->index].owner = owner_of(compilation, *input);
    }
    if (!ARRAY_APPEND(compilation->steps, steps[at])) return false;
  }
  return true;
}

// An elementwise step may overwrite an input if it reads each element only for its own result.
static bool can_overwrite(const Compilation *compilation, const Step *step, const Node *input) {
  if (node_kind(step->members[0]) != KIND_ELEMENTWISE) return false;
  for (int i = 0; i < step->input_count; i++) {
    const Node *read = step->inputs[i];
    if (owner_of(compilation, read) != input) continue;
    if (!layout_is_whole(read) || !shape_equal(&read->shape, &step->members[0]->shape)) {
      return false;
    }
  }
  return true;
}

// A result goes straight to its slot, unless that would destroy an old value that is still to be
// read. It is then computed in the arena and copied after every other step.
static bool place_results(Compilation *compilation) {
  const Usage *usage = find_usage(compilation, compilation->function->nodes.count);
  for (int i = 0; usage && i < compilation->results.count; i++) {
    Result *result = &compilation->results.items[i];
    const Node *owner = compilation->homes[result->node->index].owner;
    int writer = usage[result->node->index].writer;
    int reader = result->overwrites ? usage[result->overwrites->index].last_reader : NONE;
    bool is_safe =
        owner ? owner == result->overwrites
              : reader < writer || (reader == writer &&
                                    can_overwrite(compilation, compilation->steps.items[writer],
                                                  result->overwrites));
    if (!is_safe && !append_copy(compilation, &result->node)) return false;
    compilation->homes[result->node->index].slot = result->slot;
    compilation->plan->overwrites |= result->overwrites != NULL;
  }
  return usage != NULL;
}

static bool place_sources(Compilation *compilation) {
  Plan *plan = compilation->plan;
  const Function *function = compilation->function;
  int constants = 0;
  for (int i = 0; i < function->nodes.count; i++) {
    constants += function->nodes.items[i]->op == OP_CONSTANT;
  }
  plan->constants = region_zeroed(compilation->lasting, (size_t)constants, sizeof(double));
  if (!plan->constants) return false;
  for (int i = 0; i < function->nodes.count; i++) {
    const Node *node = function->nodes.items[i];
    Home *home = &compilation->homes[i];
    size_t bytes = dtype_bytes(function->module->reals);
    if (node->op == OP_INPUT) {
      home->slot = node->position;
    } else if (node->op == OP_SCALAR) {
      *home = (Home){SLOT_SCALARS, .offset = (size_t)node->position * bytes};
    } else if (node->op == OP_CONSTANT) {
      *home = (Home){SLOT_SCALARS,
                     .offset = (size_t)(plan->scalar_count + plan->constant_count) * bytes};
      dtype_store(plan->constants, node->dtype, plan->constant_count++, node->number);
    }
  }
  return true;
}

// A step's level is the first after those that write what it reads or read what it overwrites.
// Gives the number of levels, or NONE.
static int assign_levels(Compilation *compilation) {
  int level_count = 0;
  int *ready = SCRATCH(compilation->module, int, compilation->function->nodes.count);
  int *changeable = SCRATCH(compilation->module, int, compilation->function->nodes.count);
  int *writable = SCRATCH(compilation->module, int, compilation->slot_count);
  if (!ready || !changeable || !writable) return NONE;
  for (int at = 0; at < compilation->steps.count; at++) {
    Step *step = compilation->steps.items[at];
    for (int i = 0; i < step->input_count; i++) {
      step->level = (int)larger(step->level, ready[step->inputs[i]->layout.base->index]);
    }
    for (int i = 0; i < step->output_count; i++) {
      int owner = owner_of(compilation, step->outputs[i])->index,
          slot = compilation->homes[owner].slot;
      step->level =
          (int)larger(step->level, slot == SLOT_ARENA ? changeable[owner] : writable[slot]);
    }
    for (int i = 0; i < step->input_count; i++) {
      int owner = owner_of(compilation, step->inputs[i])->index,
          slot = compilation->homes[owner].slot;
      changeable[owner] = (int)larger(changeable[owner], step->level + 1);
      writable[slot] = (int)larger(writable[slot], step->level + 1);
    }
    for (int i = 0; i < step->output_count; i++) ready[step->outputs[i]->index] = step->level + 1;
    level_count = (int)larger(level_count, step->level + 1);
  }
  return level_count;
}

static bool sort_by_level(Compilation *compilation, int level_count) {
  int count = compilation->steps.count;
  int *next = SCRATCH(compilation->module, int, level_count + 1);
  Step **sorted = SCRATCH(compilation->module, Step *, count);
  if (!next || !sorted) return false;
  for (int i = 0; i < count; i++) next[compilation->steps.items[i]->level + 1]++;
  for (int level = 1; level < level_count; level++) next[level] += next[level - 1];
  for (int i = 0; i < count; i++) {
    sorted[next[compilation->steps.items[i]->level]++] = compilation->steps.items[i];
  }
  for (int i = 0; i < count; i++) compilation->steps.items[i] = sorted[i];
  return true;
}

bool pass_schedule(Compilation *compilation) {
  // Each result, and each node that is changed in place, may add one copy to the function.
  int most_nodes = compilation->function->nodes.count + compilation->results.count;
  for (int i = 0; i < compilation->function->nodes.count; i++) {
    most_nodes += changed_operand(compilation->function->nodes.items[i]) != NONE;
  }
  compilation->homes = SCRATCH(compilation->module, Home, most_nodes);
  if (!compilation->homes || !place_changes(compilation) || !place_results(compilation) ||
      !place_sources(compilation)) {
    return false;
  }
  if (compilation->plan->place.device->is_host) {
    // Program order reads a value soon after it is written, while it is still in the cache.
    for (int i = 0; i < compilation->steps.count; i++) compilation->steps.items[i]->level = i;
    return true;
  }
  int level_count = assign_levels(compilation);
  return level_count != NONE && sort_by_level(compilation, level_count);
}
