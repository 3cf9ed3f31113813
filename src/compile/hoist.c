// Joins an elementwise chain to the earlier one that it waits for. Fusion cannot, where a value of
// the first is also read in between, as a loss's terms are by the sum before the backward pass.
#include "compile/passes.h"

typedef struct {
  Step *writer;
  int position, depth; // of that step: in the list, and behind how many others
  bool overwrites;     // it is a result that replaces an input
} Origin;

static bool contains(Node *const *nodes, int count, const Node *node) {
  for (int i = 0; i < count; i++) {
    if (nodes[i] == node) return true;
  }
  return false;
}

static bool is_chain(const Step *step) { return node_kind(step->members[0]) == KIND_ELEMENTWISE; }

// `first` must not have to wait any longer for it, nor an input be overwritten any sooner.
static bool can_join(const Origin *origins, const Origin *first, const Step *step) {
  const Step *chain = first->writer;
  if (!chain || !is_chain(chain) || !is_chain(step) ||
      !shape_equal(&chain->members[0]->shape, &step->members[0]->shape) ||
      chain->member_count + step->member_count > MAX_INSTRUCTIONS ||
      chain->output_count + step->output_count > MAX_OUTPUTS) {
    return false;
  }
  int input_count = chain->input_count;
  for (int i = 0; i < step->input_count; i++) {
    const Node *input = step->inputs[i];
    const Origin *origin = &origins[input->layout.base->index];
    if (origin->writer == chain ? input != input->layout.base : origin->depth >= first->depth) {
      return false;
    }
    input_count += origin->writer != chain && !contains(chain->inputs, chain->input_count, input);
  }
  for (int i = 0; i < step->output_count; i++) {
    if (origins[step->outputs[i]->index].overwrites) return false;
  }
  return input_count <= MAX_INPUTS;
}

static void join(Step *chain, const Step *step) {
  for (int i = 0; i < step->input_count; i++) {
    Node *input = step->inputs[i];
    if (!contains(chain->outputs, chain->output_count, input) &&
        !contains(chain->inputs, chain->input_count, input)) {
      chain->inputs[chain->input_count++] = input;
    }
  }
  for (int i = 0; i < step->member_count; i++) {
    chain->members[chain->member_count++] = step->members[i];
  }
  for (int i = 0; i < step->output_count; i++) {
    chain->outputs[chain->output_count++] = step->outputs[i];
  }
}

// A value that only the joined chain read need not reach memory any more.
static bool drop_unread_outputs(Compilation *compilation) {
  bool *is_read = SCRATCH(compilation->module, bool, compilation->function->nodes.count);
  if (!is_read) return false;
  for (int i = 0; i < compilation->results.count; i++) {
    is_read[compilation->results.items[i].node->index] = true;
  }
  for (int at = compilation->steps.count - 1; at >= 0; at--) {
    Step *step = compilation->steps.items[at];
    int kept = 0;
    for (int i = 0; i < step->output_count; i++) {
      if (is_read[step->outputs[i]->index] || !is_chain(step)) {
        step->outputs[kept++] = step->outputs[i];
      }
    }
    step->output_count = kept;
    for (int i = 0; i < step->input_count; i++) is_read[step->inputs[i]->layout.base->index] = true;
  }
  return true;
}

bool pass_hoist(Compilation *compilation) {
  if (compilation->is_unfused) return true;
  Origin *origins = SCRATCH(compilation->module, Origin, compilation->function->nodes.count);
  if (!origins) return false;
  for (int i = 0; i < compilation->results.count; i++) {
    const Result *result = &compilation->results.items[i];
    origins[result->node->index].overwrites = result->overwrites != NULL;
  }
  int kept = 0;
  for (int at = 0; at < compilation->steps.count; at++) {
    Step *step = compilation->steps.items[at];
    Origin latest = {0}, own = {step, kept + 1, 1, false};
    for (int i = 0; i < step->input_count; i++) {
      const Origin *origin = &origins[step->inputs[i]->layout.base->index];
      if (origin->position > latest.position) latest = *origin;
      own.depth = (int)larger(own.depth, origin->depth + 1);
    }
    if (can_join(origins, &latest, step)) {
      join(latest.writer, step);
      own = latest;
    } else {
      compilation->steps.items[kept++] = step;
    }
    for (int i = 0; i < step->output_count; i++) origins[step->outputs[i]->index] = own;
  }
  compilation->steps.count = kept;
  return drop_unread_outputs(compilation);
}
