// From a trace to a graph of primitives. Arithmetic is in the place's dtype, so a value stored in
// half precision is widened when it is read and narrowed when it is written.
#include "graph/passes.h"
#include "ops/build.h"

typedef struct {
  Compilation *compilation;
  const Entry *entries;
  const int *arguments;
  Node **value;  // by entry: the latest value, which a write replaces
  Node **stored; // by entry: that value in the dtype of its tensor
  Node **input;  // by entry: what an input held at the start
} Lowering;

// A view of a widened value loses nothing when it is narrowed again.
static bool is_view_of(const Node *node, DType stored) {
  if (!node || (node_kind(node) != KIND_VIEW && node->op != OP_DETACH)) return false;
  const Node *viewed = node->operands[0];
  return viewed->op == OP_CAST && viewed->operands[0]->dtype == stored;
}

static bool set_value(Lowering *lowering, int entry, Node *node) {
  DType dtype = (DType)lowering->entries[entry].dtype;
  Node *stored = lowering->stored[entry] = cast(node, dtype);
  lowering->value[entry] =
      is_view_of(node, dtype) ? node : cast(stored, lowering->compilation->lowered.dtype);
  return stored && lowering->value[entry];
}

static bool lower_source(Lowering *lowering, int index) {
  const Entry *entry = &lowering->entries[index];
  Attributes attributes = entry->op == OP_CONSTANT ? NO_ATTRIBUTES : entry->attributes;
  Node *node = graph_add(&lowering->compilation->lowered, (Op)entry->op, NULL, 0, &attributes);
  if (!node) return false;
  if (entry->op == OP_CONSTANT) {
    memcpy(&node->number, entry->attributes.at, sizeof node->number);
  } else {
    node->position = entry->slot;
  }
  node->dtype = (DType)entry->dtype;
  lowering->input[index] = node;
  return set_value(lowering, index, node);
}

static bool lower_call(Lowering *lowering, int index) {
  Graph *graph = &lowering->compilation->lowered;
  const Entry *entry = &lowering->entries[index];
  const int *arguments = &lowering->arguments[entry->first_argument];
  int count = entry->argument_count, first_new_node = graph->nodes.count;
  Node **operands = SCRATCH(lowering->compilation, Node *, 2 * count);
  if (!operands) return false;
  Node **before = operands + count;
  for (int i = 0; i < count; i++) operands[i] = before[i] = lowering->value[arguments[i]];

  Node *node = graph_add(graph, (Op)entry->op, operands, count, &entry->attributes);
  for (int i = 0; node && i < count; i++) {
    if (operands[i] != before[i] && !set_value(lowering, arguments[i], operands[i])) return false;
  }
  if (node && entry->known != NONE) {
    if (node->index < first_new_node) node = unary(OP_COPY, node);
    if (node) node->known = lowering->value[entry->known];
  }
  return set_value(lowering, index, node);
}

// Lowers the run of gradient entries that starts at `*index`, and leaves that on the last of them.
static bool lower_gradients(Lowering *lowering, int *index) {
  int first = *index, count = 0, end = lowering->compilation->trace->entries.count;
  const int *pairs = &lowering->arguments[lowering->entries[first].first_argument];
  while (first + count < end && lowering->entries[first + count].op == ENTRY_GRADIENT &&
         pairs[2 * (int64_t)count] == pairs[0] && pairs[2 * count + 1] < first) {
    count++;
  }
  Node **leaves = SCRATCH(lowering->compilation, Node *, 2 * count);
  if (!leaves) return false;
  Node **gradients = leaves + count;
  for (int i = 0; i < count; i++) leaves[i] = lowering->value[pairs[2 * i + 1]];
  if (!differentiate(lowering->value[pairs[0]], leaves, count, gradients)) return false;
  for (int i = 0; i < count; i++) {
    if (!set_value(lowering, first + i, gradients[i])) return false;
  }
  *index += count - 1;
  return true;
}

bool pass_lower(Compilation *compilation) {
  const Trace *trace = compilation->trace;
  int count = trace->entries.count;
  Lowering lowering = {compilation,
                       trace->entries.items,
                       trace->arguments.items,
                       SCRATCH(compilation, Node *, count),
                       SCRATCH(compilation, Node *, count),
                       SCRATCH(compilation, Node *, count)};
  if (!lowering.value || !lowering.stored || !lowering.input) return false;
  for (int i = 0; i < count; i++) {
    int op = lowering.entries[i].op;
    bool done = op == ENTRY_GRADIENT               ? lower_gradients(&lowering, &i)
                : op_table[op].kind == KIND_SOURCE ? lower_source(&lowering, i)
                                                   : lower_call(&lowering, i);
    if (!done) return false;
  }
  for (int i = 0; i < count; i++) {
    Result result = {lowering.stored[i], lowering.entries[i].slot, lowering.input[i]};
    bool is_kept = result.slot != NONE && result.node != result.overwrites;
    if (is_kept && !ARRAY_APPEND(compilation->results, result)) return false;
  }
  return true;
}
