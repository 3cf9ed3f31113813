#include "ops/node.h"

void graph_free(Graph *graph) {
  region_free(&graph->region);
  memory_free(graph->nodes.items);
  *graph = (Graph){0};
}

Node *graph_add(Graph *graph, Op op, Node **operands, int count, const Attributes *attributes) {
  const Shape **shapes = region_zeroed(&graph->region, (size_t)count, sizeof(Shape *));
  for (int i = 0; shapes && i < count; i++) {
    if (!operands[i]) return NULL;
    shapes[i] = &operands[i]->shape;
  }
  Shape shape;
  if (!shapes || !op_table[op].shape(&(Signature){shapes, count, attributes}, &shape)) return NULL;
  if (has_quantized_form(op, operands, attributes)) return quantized_form(op, operands);
  if (op_table[op].expand) return op_table[op].expand(operands, count, attributes);

  Node *node = region_zeroed(&graph->region, 1, sizeof *node + (size_t)count * sizeof(Node *));
  if (!node || !ARRAY_APPEND(graph->nodes, node)) return NULL;
  *node = (Node){.graph = graph,
                 .index = graph->nodes.count - 1,
                 .op = op,
                 .dtype = op == OP_CAST ? (DType)attributes->at[0] : graph->dtype,
                 .shape = shape,
                 .attributes = *attributes,
                 .operands = (Node **)(node + 1),
                 .operand_count = count};
  for (int i = 0; i < count; i++) node->operands[i] = operands[i];
  return node;
}

Node *graph_constant(Graph *graph, double number) {
  Node *node = graph_add(graph, OP_CONSTANT, NULL, 0, &NO_ATTRIBUTES);
  if (node) node->number = number;
  return node;
}
