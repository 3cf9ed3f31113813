#include "ir/function.h"

#include "ir/plan.h"
#include "ir/types.h"

void module_free(Module *module) {
  for (int i = 0; i < module->functions.count; i++) {
    Function *function = module->functions.items[i];
    memory_free((void *)function->nodes.items);
    memory_free(function->parameters.items);
    memory_free(function->outputs.items);
  }
  memory_free((void *)module->functions.items);
  region_free(&module->region);
  *module = (Module){0};
}

Function *function_new(Module *module) {
  Function *function = SCRATCH(module, Function, 1);
  if (!function || !ARRAY_APPEND(module->functions, function)) return NULL;
  function->module = module;
  return function;
}

Node *function_add(Function *function, Op op, Node **operands, int count,
                   const Attributes *attributes) {
  Module *module = function->module;
  const Shape **shapes = SCRATCH(module, const Shape *, count);
  for (int i = 0; shapes && i < count; i++) {
    if (!operands[i]) return NULL;
    shapes[i] = &operands[i]->shape;
  }
  Shape shape;
  if (!shapes || !op_shape(op, &(Signature){shapes, count, attributes}, &shape)) return NULL;
  if (has_quantized_form(op, operands, attributes)) return quantized_form(op, operands);
  if (op == OP_TO_INTEGER && operands[0]->dtype == DTYPE_I32) op = OP_COPY;
  if (op_table[op].expand) return op_table[op].expand(operands, count, attributes);

  Node *node = region_zeroed(&module->region, 1, sizeof *node + (size_t)count * sizeof(Node *));
  if (!node) return NULL;
  *node = (Node){.function = function,
                 .op = op,
                 .shape = shape,
                 .attributes = *attributes,
                 .operands = (Node **)(node + 1),
                 .operand_count = count};
  for (int i = 0; i < count; i++) node->operands[i] = operands[i];
  if (function->absorbs && op_can_absorb(op)) node->attributes.absorbs = true;
  if (!convert_operands(module, op, node->operands, count, attributes, &node->dtype) ||
      !ARRAY_APPEND(function->nodes, node)) {
    return NULL;
  }
  node->index = function->nodes.count - 1;
  module->has_members |= shape.members != 1;
  return node;
}

Node *function_constant(Function *function, double number) {
  Node *node = function_add(function, OP_CONSTANT, NULL, 0, &NO_ATTRIBUTES);
  if (node) node->number = number;
  return node;
}

Node *function_parameter(Function *function, const Shape *shape, DType dtype, Passing passing) {
  Node *node = function_add(function, OP_INPUT, NULL, 0, &(Attributes){.shape = *shape});
  if (!node) return NULL;
  node->position = FIRST_TENSOR_SLOT + function->parameters.count;
  node->dtype = dtype;
  return ARRAY_APPEND(function->parameters, ((Parameter){node, node, passing})) ? node : NULL;
}

int function_output(Function *function, Node *node) {
  for (int i = 0; i < function->outputs.count; i++) {
    if (function->outputs.items[i].node == node) return i;
  }
  return node && ARRAY_APPEND(function->outputs, ((Output){node, NONE}))
             ? function->outputs.count - 1
             : NONE;
}

Node *function_copy(Function *function, const Node *original, Node *const *image) {
  Node **operands = SCRATCH(function->module, Node *, original->operand_count);
  if (!operands) return NULL;
  for (int i = 0; i < original->operand_count; i++) {
    operands[i] = image[original->operands[i]->index];
  }
  Node *node = function_add(function, original->op, operands, original->operand_count,
                            &original->attributes);
  if (!node) return NULL;
  node->dtype = original->dtype;
  node->position = original->position;
  node->number = original->number;
  node->known = original->known ? image[original->known->index] : NULL;
  return node;
}

void function_mark_needed(const Function *function, bool *is_needed) {
  for (int index = function->nodes.count - 1; index >= 0; index--) {
    const Node *node = function->nodes.items[index];
    if (!is_needed[index]) continue;
    if (node->known) {
      is_needed[node->known->index] = true;
      continue;
    }
    int count = node_kind(node) == KIND_ALIAS ? 1 : node->operand_count;
    for (int i = 0; i < count; i++) is_needed[node->operands[i]->index] = true;
  }
}

Node *loop_result(Node *loop, int position) {
  if (!loop || position == NONE) return NULL;
  const Function *body = loop_body(loop);
  int output = position - body->parameters.count;
  const Node *each =
      output < 0 ? body->parameters.items[position].node : body->outputs.items[output].node;
  Shape shape =
      output < 0 ? each->shape : shape_of_turns(&each->shape, loop->attributes.loop.turns);
  Node *result = function_add(loop->function, OP_RESULT, &loop, 1, &(Attributes){.shape = shape});
  if (!result) return NULL;
  result->position = position;
  result->dtype = each->dtype;
  return result;
}
