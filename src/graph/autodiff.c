// Reverse-mode differentiation: one sweep back over the graph, with no recursion.
#include "graph/passes.h"
#include "ops/build.h"

// Undoes broadcasting, with one sum for each run of axes that were stretched.
static Node *sum_to_shape(Node *g, const Shape *shape) {
  for (int first = 0; g && first < MAX_AXES; first++) {
    if (g->shape.size[first] == shape->size[first]) continue;
    int end = first + 1;
    while (end < MAX_AXES && shape->size[end] == 1) end++;
    g = build(OP_SUM, &g, 1, (Attributes){{first, end - first}});
  }
  return g;
}

// Of the nodes from `first` on, by `index - first`.
typedef struct {
  int first;
  bool *varies; // with some leaf
  Node **gradient;
} Sweep;

static bool operand_varies(const Sweep *sweep, const Node *node, int operand) {
  int at = node->operands[operand]->index - sweep->first;
  return at >= 0 && sweep->varies[at] && op_is_differentiable(node->op, operand);
}

static bool pass_back(Sweep *sweep, Node *node, Node *g) {
  for (int i = 0; i < node->operand_count; i++) {
    if (!operand_varies(sweep, node, i)) continue;
    Node *operand = node->operands[i];
    Node *share = sum_to_shape(op_table[node->op].gradient(node, g, i), &operand->shape);
    Node **total = &sweep->gradient[operand->index - sweep->first];
    *total = *total ? add(*total, share) : share;
    if (!*total) return false;
  }
  return true;
}

bool differentiate(Node *loss, Node *const *leaves, int count, Node **gradients) {
  Graph *graph = loss->graph;
  Sweep sweep = {.first = loss->index};
  for (int i = 0; i < count; i++) sweep.first = (int)smaller(sweep.first, leaves[i]->index);
  int length = graph->nodes.count - sweep.first;
  sweep.varies = region_zeroed(&graph->region, (size_t)length, sizeof(bool));
  sweep.gradient = region_zeroed(&graph->region, (size_t)length, sizeof(Node *));
  if (!sweep.varies || !sweep.gradient) return false;

  for (int i = 0; i < count; i++) sweep.varies[leaves[i]->index - sweep.first] = true;
  for (int at = 0; at < length; at++) {
    const Node *node = graph->nodes.items[sweep.first + at];
    for (int i = 0; i < node->operand_count; i++)
      sweep.varies[at] |= operand_varies(&sweep, node, i);
  }

  Node *seed = number(loss, 1);
  if (!seed) return false;
  sweep.gradient[loss->index - sweep.first] = seed;
  for (int at = loss->index - sweep.first; at >= 0; at--) {
    Node *g = sweep.gradient[at];
    if (g && !pass_back(&sweep, graph->nodes.items[sweep.first + at], g)) return false;
  }

  for (int i = 0; i < count; i++) {
    Node *g = sweep.gradient[leaves[i]->index - sweep.first];
    gradients[i] = g ? g : expand(number(loss, 0), &leaves[i]->shape);
    if (!gradients[i]) return false;
  }
  return true;
}
