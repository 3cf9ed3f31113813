// A loop's body for one group of a population's members, which a thread can then run on its own.
//
// A value with members is cut to those of the group. One without is computed by every group, unless
// it holds the members' elements side by side, as random numbers do before they are dealt out. A
// group then computes only its part: one of equal runs along the last axis that has elements.
//
// A body without members can be divided by the columns of its batch instead, as a recurrent layer's
// can. A group is then given only its part of what has those columns.
#include "ir/build.h"
#include "transform/transform.h"

typedef struct {
  int64_t groups;
  int64_t columns; // of the batch, if that is what is divided; else 0
  Function *function;
  Node *group;  // its number, from 0
  Node **image; // by node; NULL if it depends on other groups
  Node **part;  // by node without members; NULL if none has been made
  bool has_failed;
} Grouping;

static Node *made(Grouping *grouping, Node *node) {
  grouping->has_failed |= !node;
  return node;
}

static int64_t own_members(const Grouping *grouping, const Node *node) {
  return node->shape.members == 1 ? 1 : node->shape.members / grouping->groups;
}

static Node *rebuilt(Grouping *grouping, const Node *old, Node **operands, int count,
                     Attributes attributes) {
  for (int i = 0; i < count; i++) {
    if (!operands[i]) return NULL;
  }
  Node *node = function_add(grouping->function, old->op, operands, count, &attributes);
  if (!made(grouping, node)) return NULL;
  node->dtype = old->dtype;
  node->number = old->number;
  return node;
}

// ---- Parts ----

static bool has_parts(const Grouping *grouping, const Node *node) {
  return node->shape.members == 1 && shape_count(&node->shape) > 0 &&
         node->shape.size[shape_last_axis(&node->shape)] % grouping->groups == 0;
}

static Shape shape_of_part(const Grouping *grouping, const Node *node) {
  int axis = shape_last_axis(&node->shape);
  return shape_resized(node->shape, axis, node->shape.size[axis] / grouping->groups);
}

// Where there is no better way, the group computes the whole and takes its part of that.
static Node *part_of(Grouping *grouping, const Node *node) {
  Node *whole = grouping->image[node->index];
  if (grouping->part[node->index] || !whole || !has_parts(grouping, node)) {
    return grouping->part[node->index];
  }
  Shape part = shape_of_part(grouping, node),
        parts = shape_matrix(shape_count(&part), grouping->groups);
  return made(grouping, reshape(gather(reshape(whole, &parts), grouping->group, 1), &part));
}

static Node *broadcast_part(Grouping *grouping, const Node *node) {
  int axis = shape_last_axis(&node->shape);
  Node *operands[MAX_OPERANDS];
  for (int i = 0; i < node->operand_count; i++) {
    const Node *operand = node->operands[i];
    operands[i] = operand->shape.size[axis] == 1 ? grouping->image[operand->index]
                                                 : part_of(grouping, operand);
  }
  Attributes attributes = node->attributes;
  if (node->op == OP_EXPAND) attributes.shape = shape_of_part(grouping, node);
  return rebuilt(grouping, node, operands, node->operand_count, attributes);
}

static bool is_of_batch(const Grouping *grouping, const Node *node) {
  return grouping->columns > 0 && shape_last_axis(&node->shape) == 1 &&
         node->shape.size[1] == grouping->columns;
}

static bool treats_columns_apart(const Node *node) {
  switch (node->op) {
  case OP_MATMUL: return node->operands[0]->shape.size[1] < 1024; // deeper sums go by the shape
  case OP_LOG_SOFTMAX:
  case OP_LOG_SOFTMAX_BACKWARD: return true;
  case OP_SUM: return node->attributes.axis == 0 && node->attributes.axis_count == 1;
  case OP_SLICE:
  case OP_PAD:
  case OP_CONCAT: return node->attributes.axis == 0;
  default: return false;
  }
}

static Node *columns_part(Grouping *grouping, const Node *node) {
  Node **operands = SCRATCH(grouping->function->module, Node *, node->operand_count);
  if (!operands) return made(grouping, NULL);
  for (int i = 0; i < node->operand_count; i++) {
    const Node *operand = node->operands[i];
    if (node->op == OP_MATMUL && i == 0) {
      operands[i] = grouping->image[operand->index];
    } else if (is_of_batch(grouping, operand)) {
      operands[i] = part_of(grouping, operand);
    }
  }
  return rebuilt(grouping, node, operands, node->operand_count, node->attributes);
}

static Node *new_part(Grouping *grouping, const Node *node) {
  if (node->known) return part_of(grouping, node->known);
  if (node->operand_count == 0) return NULL;
  const Node *first = node->operands[0];
  Node *image = grouping->image[first->index];
  Shape shape = shape_of_part(grouping, node);
  if (node->op == OP_FROM_MEMBERS && first->shape.members != 1) {
    return rebuilt(grouping, node, &image, 1, NO_ATTRIBUTES);
  }
  if (node_kind(node) == KIND_ALIAS || node->op == OP_RESHAPE) {
    Node *part = part_of(grouping, first);
    return part ? made(grouping, reshape(part, &shape)) : NULL;
  }
  if (node->op == OP_UNIFORM && shape_count(&first->shape) == 2) {
    Attributes attributes = node->attributes;
    attributes.rows = shape.size[0];
    attributes.columns = shape.size[1];
    return rebuilt(grouping, node, (Node *[]){image, grouping->group}, 2, attributes);
  }
  if (is_of_batch(grouping, node) && treats_columns_apart(node)) {
    return columns_part(grouping, node);
  }
  bool broadcasts = node->op == OP_EXPAND || node_kind(node) == KIND_ELEMENTWISE;
  return broadcasts ? broadcast_part(grouping, node) : NULL;
}

// ---- Whole values ----

static Node *alias_image(Grouping *grouping, const Node *node) {
  const Node *source = node->known ? node->known : node->operands[0];
  Node *image = grouping->image[source->index];
  if (!node->known && node->op == OP_FROM_MEMBERS && source->shape.members != 1) return NULL;
  if (!node->known && node->op == OP_TO_MEMBERS && node->shape.members != 1) {
    return rebuilt(grouping, node, &(Node *){part_of(grouping, source)}, 1, NO_ATTRIBUTES);
  }
  return image ? made(grouping, spread(image, own_members(grouping, node))) : NULL;
}

// A check looks for the first bad member among all, and a group among its own. It still reports the
// member's true number, so no two groups can fail and agree.
static Node *check_image(Grouping *grouping, const Node *node, Node **operands) {
  for (int i = 0; i < node->operand_count; i++) {
    if (!operands[i]) operands[i] = grouping->part[node->operands[i]->index];
  }
  Node *image = rebuilt(grouping, node, operands, node->operand_count, node->attributes);
  if (!image || node->op != OP_FLOOR) return image;
  int64_t members = node->attributes.checked_members / grouping->groups;
  return made(grouping, add(image, scale(grouping->group, (double)members)));
}

static bool is_part_of_check(const Node *node) {
  return (node->op == OP_ARGMAX || node->op == OP_GATHER || node->op == OP_FLOOR) &&
         node->attributes.checked_members > 1;
}

static bool has_members(const Node *loop, int64_t operand) {
  return operand != NONE && loop->operands[operand]->shape.members != 1;
}

// A group skips turns that its members do not need. It then lacks shared outputs that others have.
static Node *result_image(Grouping *grouping, const Node *node, Node *image_of_loop) {
  const Node *loop = node->operands[0];
  bool is_output = node->position >= loop->operand_count; // and so behind the group's number
  bool may_skip = has_members(loop, loop->attributes.loop.condition) ||
                  has_members(loop, loop->attributes.loop.goes_on);
  if (is_output && may_skip && node->shape.members == 1) return NULL;
  return made(grouping, loop_result(image_of_loop, node->position + is_output));
}

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static Node *loop_image(Grouping *grouping, const Node *node, Node **operands) {
  Attributes attributes = node->attributes;
  grouping->has_failed |=
      !group_function(loop_body(node), grouping->groups, 0, &attributes.loop.body.function);
  if (!attributes.loop.body.function) return NULL;
  operands[node->operand_count] = grouping->group;
  return rebuilt(grouping, node, operands, node->operand_count + 1, attributes);
}

static Node *new_image(Grouping *grouping, const Node *node) {
  if (node->op == OP_SCALAR) return NULL;
  if (node->known || node_kind(node) == KIND_ALIAS) return alias_image(grouping, node);
  Node **operands = SCRATCH(grouping->function->module, Node *, node->operand_count + 1);
  if (!operands) return made(grouping, NULL);
  for (int i = 0; i < node->operand_count; i++) {
    operands[i] = grouping->image[node->operands[i]->index];
  }
  if (node->op == OP_LOOP) return loop_image(grouping, node, operands);
  if (node->op == OP_RESULT) return operands[0] ? result_image(grouping, node, operands[0]) : NULL;
  if (is_part_of_check(node)) return check_image(grouping, node, operands);
  return rebuilt(grouping, node, operands, node->operand_count, node->attributes);
}

static bool add_parameters(Grouping *grouping, const Function *body) {
  for (int i = 0; i < body->parameters.count; i++) {
    const Parameter *parameter = &body->parameters.items[i];
    const Node *old = parameter->node;
    bool is_cut = parameter->passing != PASS_WHOLE && is_of_batch(grouping, old);
    Shape shape = is_cut ? shape_of_part(grouping, old)
                         : shape_with_members(old->shape, own_members(grouping, old));
    Node *node = function_parameter(grouping->function, &shape, old->dtype, parameter->passing);
    if (!node) return false;
    bool can_be_cut = old->shape.members == 1 || !dtype_is_quantized(old->dtype);
    (is_cut ? grouping->part : grouping->image)[old->index] = can_be_cut ? node : NULL;
  }
  Shape scalar = shape_scalar();
  grouping->group =
      function_parameter(grouping->function, &scalar, body->module->reals, PASS_WHOLE);
  return grouping->group != NULL;
}

static Node *left_by_group(Grouping *grouping, const Node *node) {
  return is_of_batch(grouping, node) ? part_of(grouping, node) : grouping->image[node->index];
}

// Gives whether the group can compute all that the body leaves.
static bool add_results(Grouping *grouping, const Function *body) {
  Function *function = grouping->function;
  for (int i = 0; i < body->parameters.count; i++) {
    const Parameter *old = &body->parameters.items[i];
    Parameter *own = &function->parameters.items[i];
    own->next = old->passing == PASS_WHOLE ? grouping->image[old->next->index]
                                           : left_by_group(grouping, old->next);
    if (!own->next) return false;
  }
  for (int i = 0; i < body->outputs.count; i++) {
    Node *output = left_by_group(grouping, body->outputs.items[i].node);
    if (!output) return false;
    function->outputs.items[function->outputs.count++] = (Output){output, NONE};
  }
  return true;
}

bool group_function(Function *body, int64_t groups, int64_t columns, Function **grouped) {
  bool is_known = columns == 0 && body->groups == groups;
  *grouped = is_known ? body->grouped : NULL;
  if (is_known) return true;
  Module *module = body->module;
  Grouping grouping = {groups, columns, function_new(module),
                       .image = SCRATCH(module, Node *, body->nodes.count),
                       .part = SCRATCH(module, Node *, body->nodes.count)};
  if (!grouping.function || !grouping.image || !grouping.part || !add_parameters(&grouping, body) ||
      !ARRAY_RESERVE(grouping.function->outputs, body->outputs.count)) {
    return false;
  }
  for (int i = 0; i < body->nodes.count && !grouping.has_failed; i++) {
    const Node *node = body->nodes.items[i];
    if (node->op == OP_INPUT) continue;
    grouping.image[i] = new_image(&grouping, node);
    if (has_parts(&grouping, node)) grouping.part[i] = new_part(&grouping, node);
  }
  if (!grouping.has_failed && add_results(&grouping, body)) *grouped = grouping.function;
  if (grouping.has_failed) return false;
  if (columns == 0) body->groups = groups, body->grouped = *grouped;
  return true;
}

static int64_t common_divisor(int64_t a, int64_t b) {
  return b == 0 ? a : common_divisor(b, a % b);
}

int64_t most_groups(const Function *body) {
  int64_t most = 0;
  for (int i = 0; i < body->nodes.count; i++) {
    const Node *node = body->nodes.items[i];
    if (node->shape.members == 0) return 1;
    if (node->shape.members != 1) most = common_divisor(most, node->shape.members);
    if (node->op == OP_LOOP) most = common_divisor(most, most_groups(loop_body(node)));
  }
  return most;
}
// NOLINTEND(misc-no-recursion)
