// The map over a population. Ops and gradients are written for one member. Here the members become
// the last axis, and each op's map rule builds it for all of them. A node without members keeps a
// last axis of size 1, which most ops broadcast.
#include "base/failure.h"
#include "ir/build.h"
#include "ir/rules.h"
#include "transform/transform.h"

static Shape with_axis(const Shape *shape) {
  if (shape->members == 1) return *shape;
  return shape_with_members(shape_resized(*shape, LAST_AXIS, shape->members), 1);
}

static Node *stretched(Node *x, int64_t members) {
  if (!x) return NULL;
  Shape shape = shape_resized(x->shape, LAST_AXIS, members);
  return shape_equal(&shape, &x->shape) ? x : expand(x, &shape);
}

static Node *as_result_of(const Node *node, Node *x) {
  Shape shape = with_axis(&node->shape);
  return reshape(x, &shape);
}

static Node *lack_of_axes(const Node *node) {
  failure_record(FAILURE_SHAPE, "%s needs all six axes, so it has none left for a population",
                 shape_text(&node->shape).text);
  return NULL;
}

// ---- The rules ----

Node *map_as_it_is(const Node *node, Node **operands) {
  return build(node->op, operands, node->operand_count, node->attributes);
}

Node *map_alias(const Node *node, Node **operands) {
  return stretched(operands[0], with_axis(&node->shape).size[LAST_AXIS]);
}

Node *map_resize(const Node *node, Node **operands) {
  return build(node->op, operands, 1, (Attributes){.shape = with_axis(&node->shape)});
}

Node *map_permute(const Node *node, Node **operands) {
  return node->attributes.order[LAST_AXIS] == LAST_AXIS ? map_as_it_is(node, operands)
                                                        : lack_of_axes(node);
}

// For an op along one axis, whose operands must agree on the later ones.
Node *map_along(const Node *node, Node **operands) {
  if (node->attributes.axis == LAST_AXIS) return lack_of_axes(node);
  for (int i = 0; i < node->operand_count; i++) {
    operands[i] = stretched(operands[i], node->shape.members);
  }
  return map_as_it_is(node, operands);
}

Node *map_sum(const Node *node, Node **operands) {
  int64_t first = node->attributes.axis;
  return build(OP_SUM, operands, 1,
               (Attributes){.axis = first,
                            .axis_count = smaller(node->attributes.axis_count, LAST_AXIS - first)});
}

Node *map_square_sum(const Node *node, Node **operands) {
  for (int i = 0; i < node->operand_count; i++) {
    operands[i] = stretched(operands[i], node->shape.members);
  }
  return build(OP_SQUARE_SUM, operands, node->operand_count, (Attributes){.keeps_last_axis = true});
}

// A product has at most two axes of batches. If it has both already, they become one.
Node *map_matmul(const Node *node, Node **operands) {
  int64_t batches = shape_span(&node->shape, 2, MAX_AXES), longest = 1;
  for (int axis = 2; axis < MAX_AXES; axis++) longest = larger(longest, node->shape.size[axis]);
  for (int i = 0; longest != batches && i < 2; i++) {
    Shape own = operands[i]->shape, joined = shape_matrix(own.size[0], own.size[1]);
    if (shape_span(&own, 2, LAST_AXIS) == 1) continue;
    for (int axis = 2; axis < LAST_AXIS; axis++) own.size[axis] = node->shape.size[axis];
    joined = shape_resized(shape_resized(joined, 2, batches), LAST_AXIS, own.size[LAST_AXIS]);
    operands[i] = reshape(expand(operands[i], &own), &joined);
  }
  Node *product = map_as_it_is(node, operands);
  return longest == batches ? product : as_result_of(node, product);
}

// The members one after the other along `axis`, which is the last that has elements.
static Node *folded(Node *x, int64_t axis) {
  Shape shape = shape_resized(x->shape, axis, x->shape.size[axis] * x->shape.size[LAST_AXIS]);
  shape.size[LAST_AXIS] = 1;
  return reshape(x, &shape);
}

// An index has all of x's later axes or none. With none it serves every member as it is.
Node *map_scatter_add(const Node *node, Node **operands) {
  int axis = (int)node->attributes.axis;
  if (axis == LAST_AXIS) return lack_of_axes(node);
  if (!(operands[0] = stretched(operands[0], node->shape.members))) return NULL;
  Shape shape = operands[1]->shape;
  if (shape_span(&shape, axis + 1, MAX_AXES) != 1) {
    for (int later = axis + 1; later < MAX_AXES; later++) {
      shape.size[later] = operands[0]->shape.size[later];
    }
    operands[1] = expand(operands[1], &shape);
  }
  return map_as_it_is(node, operands);
}

Node *map_scatter_into(const Node *node, Node **operands) {
  operands[2] = stretched(operands[2], node->shape.members);
  return map_scatter_add(node, operands);
}

// A table that the members share is not repeated for each.
Node *map_gather(const Node *node, Node **operands) {
  int axis = (int)node->attributes.axis;
  bool is_shared = axis < LAST_AXIS && shape_span(&operands[0]->shape, axis + 1, MAX_AXES) == 1;
  if (!is_shared) return map_scatter_add(node, operands);
  return as_result_of(node, gather(operands[0], folded(operands[1], axis), axis));
}

// For an op whose kernel takes no batch: it runs once for each member.
Node *map_one_by_one(const Node *node, Node **operands) {
  int members = (int)node->shape.members;
  Node **parts = SCRATCH(node->function->module, Node *, members);
  for (int member = 0; parts && member < members; member++) {
    Node *own[MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++) {
      bool is_shared = node->operands[i]->shape.members == 1;
      own[i] = is_shared ? operands[i] : slice(operands[i], LAST_AXIS, member, 1);
    }
    parts[member] = map_as_it_is(node, own);
  }
  return parts && members > 0 ? build(OP_CONCAT, parts, members, (Attributes){.axis = LAST_AXIS})
                              : NULL;
}

// For an op that treats its first operand's columns apart. If the members share the weights, theirs
// are just more columns.
Node *map_columns(const Node *node, Node **operands) {
  bool is_shared = node->operand_count == 1 || node->operands[1]->shape.members == 1;
  if (!is_shared || shape_span(&node->operands[0]->shape, 2, MAX_AXES) != 1) {
    return map_one_by_one(node, operands);
  }
  operands[0] = folded(operands[0], 1);
  return as_result_of(node, map_as_it_is(node, operands));
}

// ---- Loops. A turn's elements lie together, so the members must come before the turns ----

static Node *exchanged(Node *x, int64_t each, int64_t second, int64_t third) {
  Shape shape = shape_resized(shape_matrix(each, second), 2, third);
  x = reshape(x, &shape);
  return build(OP_PERMUTE, &x, 1, (Attributes){.order = {0, 2, 1, 3, 4, 5}});
}

Node *map_result(const Node *node, Node **operands) {
  Node *result = loop_result(operands[0], node->position);
  int64_t turns = operands[0]->attributes.loop.turns, members = node->shape.members;
  if (members != 1 && node->position >= operands[0]->operand_count) {
    result = exchanged(result, shape_count_each(&node->shape) / turns, members, turns);
  }
  return result && shape_equal(&result->shape, &node->shape) ? result : as_result_of(node, result);
}

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static Node *map_whole_loop(Function *function, const Node *node, Node **operands) {
  Attributes attributes = node->attributes;
  for (int i = 0; i < node->operand_count; i++) {
    const Parameter *parameter = &loop_body(node)->parameters.items[i];
    const Shape *each = &parameter->node->shape;
    if (parameter->passing != PASS_BY_TURN || each->members == 1) continue;
    operands[i] =
        exchanged(operands[i], shape_count_each(each), attributes.loop.turns, each->members);
  }
  if (!(attributes.loop.body.function = map_function(loop_body(node)))) return NULL;
  return function_add(function, OP_LOOP, operands, node->operand_count, &attributes);
}

static Node *map_node(Function *function, const Node *node, Node *const *image) {
  if (node->known) return map_alias(node, &(Node *){image[node->known->index]});
  if (node->shape.members != 1 && node->shape.size[LAST_AXIS] != 1) return lack_of_axes(node);
  if (node->op == OP_INPUT || node->op == OP_SCALAR) {
    Node source = *node;
    source.attributes.shape = with_axis(&node->shape);
    return function_copy(function, &source, image);
  }
  bool is_special = node_kind(node) == KIND_ALIAS || node->op == OP_LOOP || node->op == OP_RESULT;
  if (node->shape.members == 1 && !is_special) return function_copy(function, node, image);
  Node **operands = SCRATCH(function->module, Node *, node->operand_count);
  if (!operands) return NULL;
  for (int i = 0; i < node->operand_count; i++) operands[i] = image[node->operands[i]->index];
  return node->op == OP_LOOP ? map_whole_loop(function, node, operands)
                             : op_table[node->op].map(node, operands);
}

Function *map_function(Function *function) {
  if (function->mapped) return function->mapped;
  Module *module = function->module;
  Function *mapped = function_new(module);
  Node **image = SCRATCH(module, Node *, function->nodes.count);
  bool *is_needed = SCRATCH(module, bool, function->nodes.count);
  if (!mapped || !image || !is_needed ||
      !ARRAY_RESERVE(mapped->parameters, function->parameters.count) ||
      !ARRAY_RESERVE(mapped->outputs, function->outputs.count)) {
    return NULL;
  }
  for (int i = 0; i < function->parameters.count; i++) {
    const Parameter *parameter = &function->parameters.items[i];
    is_needed[parameter->node->index] = is_needed[parameter->next->index] = true;
  }
  for (int i = 0; i < function->outputs.count; i++) {
    is_needed[function->outputs.items[i].node->index] = true;
  }
  function_mark_needed(function, is_needed);
  for (int at = 0; at < function->nodes.count; at++) {
    if (is_needed[at] && !(image[at] = map_node(mapped, function->nodes.items[at], image))) {
      return NULL;
    }
  }
  for (int i = 0; i < function->parameters.count; i++) {
    Parameter old = function->parameters.items[i];
    mapped->parameters.items[mapped->parameters.count++] =
        (Parameter){image[old.node->index], image[old.next->index], old.passing};
  }
  for (int i = 0; i < function->outputs.count; i++) {
    Output old = function->outputs.items[i];
    mapped->outputs.items[mapped->outputs.count++] = (Output){image[old.node->index], old.slot};
  }
  mapped->unmapped = function;
  return function->mapped = mapped;
}
// NOLINTEND(misc-no-recursion)
