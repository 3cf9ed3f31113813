// From a trace to a function of primitives.
//
// A function has no writes. So each entry has a latest value, which a write replaces, and an input
// whose value was replaced becomes a carried parameter.
//
// Arithmetic is in the place's dtype, so a value stored in half precision is widened when it is
// read and narrowed when it is written.
#include "ir/body.h"
#include "ir/build.h"
#include "transform/transform.h"

// A body that has been lowered. The tape repeats a loop, and the two are merged later only if they
// have the same function.
typedef struct {
  const Body *body;
  int64_t condition, failure, permission_members, members;
  Function *function;
} Lowered;

typedef struct {
  Module *module;
  bool unrolls, skips_branches;
  ARRAY(Lowered) bodies;
} Context;

typedef struct {
  Context *context;
  Function *function;
  const Entry *entries;
  const int *arguments;
  int count;
  bool is_body;
  Node **value;    // by entry: the latest value
  Node **stored;   // by entry: that value in the dtype of its tensor
  Node **input;    // by entry: what an input held at the start
  Node ***results; // by entry: those of a loop

  Node *permission; // NULL, or 0 where the loops and branches around it suspend writes
  int failure;      // NONE, or the entry that does so once it is not 0
  Node *failure_seen;
} Lowering;

static bool open_lowering(Lowering *lowering) {
  Module *module = lowering->context->module;
  return (lowering->function = function_new(module)) &&
         (lowering->value = SCRATCH(module, Node *, lowering->count)) &&
         (lowering->stored = SCRATCH(module, Node *, lowering->count)) &&
         (lowering->input = SCRATCH(module, Node *, lowering->count)) &&
         (lowering->results = SCRATCH(module, Node **, lowering->count));
}

// A view of a widened value loses nothing when it is narrowed again.
static bool is_view_of(const Node *node, DType stored) {
  if (node_kind(node) != KIND_VIEW && node->op != OP_DETACH) return false;
  const Node *viewed = node->operands[0];
  return viewed->op == OP_CAST && viewed->operands[0]->dtype == stored;
}

// An entry without a tensor keeps the dtype that it was computed in.
static DType dtype_of(const Lowering *lowering, int entry, const Node *node) {
  int dtype = lowering->entries[entry].dtype;
  return dtype == NONE        ? node->dtype
         : dtype == DTYPE_I32 ? lowering->context->module->integers
                              : (DType)dtype;
}

static bool set_value(Lowering *lowering, int entry, Node *node) {
  if (!node) return false;
  DType dtype = dtype_of(lowering, entry, node);
  Node *stored = lowering->stored[entry] = cast(node, dtype);
  lowering->value[entry] = dtype == DTYPE_I32 ? stored
                           : is_view_of(node, dtype)
                               ? node
                               : cast(stored, lowering->context->module->reals);
  return stored && lowering->value[entry];
}

// A body may be differentiated whole. As on a tape, no gradient then passes to a value that was
// written, and that of the new value adds to that of the old.
static bool write_value(Lowering *lowering, int entry, Node *node) {
  if (lowering->is_body) {
    node = ternary(OP_WITH_DERIVATIVE, node, lowering->value[entry], number(node, 1));
  }
  return set_value(lowering, entry, node);
}

static Node *both(Node *permission, Node *condition) {
  return permission ? multiply(permission, condition) : condition;
}

static bool renew_permission(Lowering *lowering) {
  if (lowering->failure == NONE) {
    lowering->function->may_write = lowering->permission;
    return true;
  }
  if (lowering->failure_seen == lowering->value[lowering->failure]) return true;
  lowering->failure_seen = lowering->value[lowering->failure];
  lowering->function->may_write = both(lowering->permission, is_zero(lowering->failure_seen));
  return lowering->function->may_write != NULL;
}

static bool lower_source(Lowering *lowering, int index) {
  const Entry *entry = &lowering->entries[index];
  if (lowering->value[index]) return true;
  Attributes attributes = entry->op == OP_CONSTANT ? NO_ATTRIBUTES : entry->attributes;
  Node *node = function_add(lowering->function, (Op)entry->op, NULL, 0, &attributes);
  if (!node) return false;
  if (entry->op == OP_CONSTANT) {
    memcpy(&node->number, entry->attributes.words, sizeof node->number);
  } else {
    node->position = entry->slot;
  }
  node->dtype = dtype_of(lowering, index, node);
  lowering->input[index] = node;
  return set_value(lowering, index, node);
}

static bool lower_call(Lowering *lowering, int index) {
  Function *function = lowering->function;
  const Entry *entry = &lowering->entries[index];
  const int *arguments = &lowering->arguments[entry->first_argument];
  int count = entry->argument_count, first_new_node = function->nodes.count;
  Node **operands = SCRATCH(function->module, Node *, 2 * count);
  if (!operands) return false;
  Node **before = operands + count;
  for (int i = 0; i < count; i++) operands[i] = before[i] = lowering->value[arguments[i]];

  Node *node = entry->op == OP_RESULT
                   ? lowering->results[arguments[0]][entry->attributes.position]
                   : function_add(function, (Op)entry->op, operands, count, &entry->attributes);
  for (int i = 0; node && i < count; i++) {
    if (operands[i] != before[i] && !write_value(lowering, arguments[i], operands[i])) return false;
  }
  if (node && entry->known != NONE) {
    node = cast(node, lowering->value[entry->known]->dtype);
    if (node && node->index < first_new_node) node = unary(OP_COPY, node);
    if (node) node->known = lowering->value[entry->known];
  }
  return set_value(lowering, index, node);
}

// Lowers the run of gradient entries that starts at `*index`, and leaves that on the last of them.
static bool lower_gradients(Lowering *lowering, int *index) {
  int first = *index, count = 0;
  const int *pairs = &lowering->arguments[lowering->entries[first].first_argument];
  while (first + count < lowering->count && lowering->entries[first + count].op == ENTRY_GRADIENT &&
         pairs[2 * (int64_t)count] == pairs[0] && pairs[2 * count + 1] < first) {
    count++;
  }
  Node **leaves = SCRATCH(lowering->context->module, Node *, 2 * count);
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

// ---- Loops ----

static const Entry *input_of(const Body *body, int parameter) {
  return &body->entries.items[body->parameters.items[parameter].entry];
}

// A branch that is not taken may compute NaN, so gates keep its gradients from what came before.
static bool add_parameters(Lowering *inner, const LoopAttributes *loop, Node *const *operands) {
  const Body *body = loop->body.recorded;
  for (int i = 0; i < body->parameters.count; i++) {
    const BodyParameter *parameter = &body->parameters.items[i];
    Shape shape =
        shape_with_members(input_of(body, i)->attributes.shape, operands[i]->shape.members);
    Node *node = inner->input[parameter->entry] = function_parameter(
        inner->function, &shape, operands[i]->dtype, (Passing)parameter->passing);
    if (i == loop->condition) inner->permission = node;
    if (node && dtype_is_quantized(node->dtype)) {
      if (!set_value(inner, parameter->entry, node)) return false;
      continue;
    }
    if (!parameter->has_gradient) {
      node = unary(OP_DETACH, node);
    } else if (inner->permission) {
      node = binary(OP_GATE, node, inner->permission);
    }
    if (!(inner->value[parameter->entry] = node)) return false;
  }
  return true;
}

static bool add_results(const Lowering *inner, const Body *body) {
  Function *function = inner->function;
  for (int i = 0; i < body->parameters.count; i++) {
    Parameter *parameter = &function->parameters.items[i];
    if (parameter->passing != PASS_CARRIED) continue;
    Node *next = cast(inner->value[body->parameters.items[i].next], parameter->node->dtype);
    parameter->next = spread(next, parameter->node->shape.members);
    if (!parameter->next) return false;
  }
  for (int i = 0; i < body->outputs.count; i++) {
    if (!ARRAY_APPEND(function->outputs, ((Output){inner->value[body->outputs.items[i]], NONE}))) {
      return false;
    }
  }
  return true;
}

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static bool lower_entries(Lowering *lowering);

// `operands` ends with the permission to write, if `key` says that there is one.
static Function *lower_body(Context *context, Lowered key, const LoopAttributes *loop,
                            Node *const *operands) {
  for (const Lowered *known = context->bodies.items;
       known < context->bodies.items + context->bodies.count; known++) {
    if (memcmp(known, &key, offsetof(Lowered, function)) == 0) return known->function;
  }
  const Body *body = key.body;
  Lowering inner = {context,
                    NULL,
                    body->entries.items,
                    body->arguments.items,
                    body->entries.count,
                    true,
                    .failure =
                        loop->failure == NONE ? NONE : body->parameters.items[loop->failure].entry};
  if (!open_lowering(&inner) || !add_parameters(&inner, loop, operands)) return NULL;
  if (key.permission_members > 0) {
    const Node *given = operands[body->parameters.count];
    Node *outer = function_parameter(inner.function, &given->shape, given->dtype, PASS_WHOLE);
    if (!outer || !(inner.permission = both(inner.permission, outer))) return NULL;
  }
  key.function = inner.function;
  return lower_entries(&inner) && add_results(&inner, body) && ARRAY_APPEND(context->bodies, key)
             ? inner.function
             : NULL;
}

// Behind a gate, a value may have members that it lacked when it was recorded. So may, then,
// whatever a loop carries. Gives their number.
static int64_t gather_operands(const Lowering *lowering, const Body *body, const int *arguments,
                               Node **operands) {
  int64_t members = 1;
  for (int i = 0; i < body->parameters.count; i++) {
    bool is_quantized = dtype_is_quantized((DType)input_of(body, i)->dtype);
    operands[i] = (is_quantized ? lowering->stored : lowering->value)[arguments[i]];
    if (!is_quantized) {
      const Module *module = lowering->context->module;
      operands[i] = cast(operands[i],
                         input_of(body, i)->dtype == DTYPE_I32 ? module->integers : module->reals);
    }
    int64_t recorded = input_of(body, i)->attributes.shape.members;
    if (!(operands[i] = spread(operands[i], recorded))) return NONE;
    if (operands[i]->shape.members != recorded) members = operands[i]->shape.members;
  }
  for (int i = 0; i < body->parameters.count; i++) {
    const BodyParameter *parameter = &body->parameters.items[i];
    if (parameter->passing != PASS_CARRIED || body_writes(parameter)) continue;
    if (!(operands[i] = spread(operands[i], members))) return NONE;
  }
  return members;
}

// A gradient may have given the body more outputs than the `output_count` that were recorded.
static bool add_loop(Function *function, const Attributes *attributes, Node **operands,
                     int output_count, Node **results) {
  const Function *body = attributes->loop.body.function;
  int count = body->parameters.count;
  Node *loop = function_add(function, OP_LOOP, operands, count, attributes);
  for (int i = 0; loop && i < count + output_count; i++) {
    bool has_result = i >= count || body->parameters.items[i].passing == PASS_CARRIED;
    if (has_result && !(results[i] = loop_result(loop, i))) return false;
  }
  return loop != NULL;
}

static bool lower_loop(Lowering *lowering, int index) {
  Context *context = lowering->context;
  const LoopAttributes *recorded = &lowering->entries[index].attributes.loop;
  const Body *body = recorded->body.recorded;
  const int *arguments = &lowering->arguments[lowering->entries[index].first_argument];
  int count = body->parameters.count;
  Node **operands = SCRATCH(context->module, Node *, count + 1);
  Node **results = lowering->results[index] =
      SCRATCH(context->module, Node *, count + 1 + body->outputs.count);
  if (!operands || !results) return false;
  Lowered key = {body,
                 recorded->condition,
                 recorded->failure,
                 0,
                 gather_operands(lowering, body, arguments, operands),
                 NULL};
  for (int i = 0; lowering->function->may_write && i < count; i++) {
    if (!body_writes(&body->parameters.items[i])) continue;
    operands[count] = lowering->function->may_write;
    key.permission_members = operands[count]->shape.members;
  }
  Attributes attributes = {.loop = *recorded};
  attributes.loop.writes = false;
  if (key.members == NONE ||
      !(attributes.loop.body.function = lower_body(context, key, recorded, operands))) {
    return false;
  }
  if (context->unrolls && recorded->turns == INT32_MAX) {
    return FAIL(FAILURE_CAPTURE, "a loop of unknown length cannot be exported");
  }
  bool unrolls = context->unrolls || (recorded->condition != NONE && !context->skips_branches);
  if (!(unrolls
            ? unroll_loop(lowering->function, &attributes.loop, operands, results)
            : add_loop(lowering->function, &attributes, operands, body->outputs.count, results))) {
    return false;
  }
  if (key.permission_members > 0) { // the trace's positions do not count that parameter
    memmove((void *)(results + count), (void *)(results + count + 1),
            (size_t)body->outputs.count * sizeof(Node *));
  }
  for (int i = 0; recorded->writes && i < count; i++) {
    if (body_writes(&body->parameters.items[i]) &&
        !write_value(lowering, arguments[i], results[i])) {
      return false;
    }
  }
  return true;
}

static bool lower_entries(Lowering *lowering) {
  for (int i = 0; i < lowering->count; i++) {
    int op = lowering->entries[i].op;
    bool done = renew_permission(lowering) &&
                (op == ENTRY_GRADIENT               ? lower_gradients(lowering, &i)
                 : op == OP_LOOP                    ? lower_loop(lowering, i)
                 : op_table[op].kind == KIND_SOURCE ? lower_source(lowering, i)
                                                    : lower_call(lowering, i));
    if (!done) return false;
  }
  return true;
}
// NOLINTEND(misc-no-recursion)

static bool add_signature(const Lowering *lowering) {
  Function *function = lowering->function;
  for (int i = 0; i < lowering->count; i++) {
    Node *input = lowering->input[i], *last = lowering->stored[i];
    int slot = lowering->entries[i].slot;
    if (slot == NONE || lowering->entries[i].op == OP_SCALAR) continue;
    Passing passing = last == input ? PASS_WHOLE : PASS_CARRIED;
    bool is_added = input ? ARRAY_APPEND(function->parameters, ((Parameter){input, last, passing}))
                          : ARRAY_APPEND(function->outputs, ((Output){last, slot}));
    if (!is_added) return false;
  }
  return true;
}

Function *lower_trace(Module *module, const Trace *trace, bool unrolls) {
  Context context = {module, unrolls, trace->place.device->is_host, {0}};
  Lowering lowering = {&context,
                       NULL,
                       trace->entries.items,
                       trace->arguments.items,
                       trace->entries.count,
                       .failure = trace->can_fail ? trace->failure : NONE};
  bool done = open_lowering(&lowering) &&
              (!trace->can_fail || lower_source(&lowering, trace->failure)) &&
              lower_entries(&lowering) && add_signature(&lowering);
  memory_free(context.bodies.items);
  return !done ? NULL : module->has_members ? map_function(lowering.function) : lowering.function;
}
