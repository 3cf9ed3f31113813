// Fusion. A step runs at the position of its last member, and a node never joins a step after the
// first that reads it. So every other reader still comes later, and no cycle can form.
#include "compile/passes.h"

// Who reads a node's memory, directly or through views.
typedef struct {
  int count;
  Node *last;       // the last node that does
  Step *first_step; // the first step that does
  bool escapes;     // another step does too, or it is a result
} Readers;

typedef struct {
  Compilation *compilation;
  Readers *readers; // by node
  Step **step_of;   // by node
} Fusion;

static Node *last_member(const Step *step) { return step->members[step->member_count - 1]; }

static bool has_epilogue(const Node *node) {
  return node->op == OP_MATMUL || node->op == OP_CONVOLVE || node->op == OP_CONVOLVE_TO_INPUT;
}

Step *step_of_node(Node *node) {
  bool can_grow = node_kind(node) == KIND_ELEMENTWISE || has_epilogue(node);
  int members = can_grow ? MAX_INSTRUCTIONS : 1, outputs = can_grow ? MAX_OUTPUTS : 1;
  if (node->op == OP_LOOP) outputs = node->operand_count + loop_body(node)->outputs.count + 1;
  int inputs = can_grow ? MAX_INPUTS : node->operand_count;
  size_t bytes = sizeof(Step) + (size_t)(members + outputs + inputs) * sizeof(Node *);
  Step *step = region_zeroed(&node->function->module->region, 1, bytes);
  if (!step) return NULL;
  Node **room = (Node **)(step + 1);
  *step = (Step){.members = room, .outputs = room + members, .inputs = room + members + outputs};
  step->members[step->member_count++] = step->outputs[step->output_count++] = node;
  if (node->op == OP_LOOP) step->output_count = 0; // pass_fuse() adds its results
  for (int i = 0; i < node->operand_count; i++) {
    bool repeats = false;
    for (int j = 0; node_kind(node) == KIND_ELEMENTWISE && j < i; j++) {
      repeats |= node->operands[j] == node->operands[i];
    }
    if (!repeats) step->inputs[step->input_count++] = node->operands[i];
  }
  return step;
}

// ---- Epilogues ----

// The node that is alone in reading a step's value, and reads it as it is; or NULL. A convolution
// knows its sizes by its window, so that value may have been reshaped.
static Node *sole_reader(const Fusion *fusion, const Step *step) {
  const Node *node = last_member(step);
  const Readers *readers = &fusion->readers[node->index];
  Node *reader = readers->last;
  if (readers->count != 1 || readers->escapes || fusion->step_of[reader->index]) return NULL;
  const Node *read =
      reader->operands[reader->op == OP_ADD && reader->operands[0]->layout.base != node];
  bool is_direct = read == node || (node_kind(step->members[0]) == KIND_WINDOW &&
                                    read->layout.base == node && layout_is_whole(read));
  return is_direct && shape_equal(&reader->shape, &read->shape) ? reader : NULL;
}

static Node *other_operand(const Node *reader, const Node *node) {
  return reader->operand_count < 2 ? NULL
                                   : reader->operands[reader->operands[0]->layout.base == node];
}

// One number for each plane of a convolution's result.
static bool is_bias_of_planes(const Node *convolution, const Node *reader) {
  if (reader->op != OP_ADD) return false;
  const Window *window = &convolution->attributes.window;
  const Node *bias = other_operand(reader, convolution);
  bool is_forward = convolution->op == OP_CONVOLVE;
  int64_t planes = is_forward ? window->filters : window->channels;
  int axis = 0;
  while (axis < LAST_AXIS && bias->shape.size[axis] == 1) axis++;
  return shape_count(&bias->shape) == planes && bias->shape.size[axis] == planes &&
         layout_is_dense(bias) &&
         shape_span(&reader->shape, 0, axis) == area_of(is_forward ? window->result : window->size);
}

static bool is_bias_for(const Node *product, const Node *reader) {
  if (reader->op != OP_ADD) return false;
  Node *bias = other_operand(reader, product);
  Shape column = shape_matrix(product->shape.size[0], 1), columns = product->shape;
  columns.size[1] = 1;
  return (shape_equal(&bias->shape, &column) || shape_equal(&bias->shape, &columns)) &&
         layout_is_dense(bias);
}

// The list is short because each epilogue costs a GPU a pipeline.
static bool is_epilogue_for(const Node *value, const Node *reader) {
  switch (reader->op) {
  case OP_RELU:
  case OP_TANH:
  case OP_SIGMOID: return true;
  case OP_ADD:
  case OP_RELU_BACKWARD:
  case OP_TANH_BACKWARD:
  case OP_SIGMOID_BACKWARD: {
    Node *other = other_operand(reader, value);
    return shape_equal(&other->shape, &reader->shape) && layout_is_dense(other);
  }
  default: return false;
  }
}

static bool is_epilogue_of_planes(const Node *value, const Node *reader) {
  return (reader->op == OP_RELU || reader->op == OP_ADD || reader->op == OP_RELU_BACKWARD) &&
         is_epilogue_for(value, reader);
}

static bool is_narrowing(const Node *value, const Node *reader) {
  (void)value;
  return reader->op == OP_CAST && reader->dtype == DTYPE_F16;
}

static void absorb_if(Fusion *fusion, Step *step, bool (*fits)(const Node *, const Node *)) {
  Node *value = last_member(step), *reader = sole_reader(fusion, step);
  if (!reader || !fits(value, reader)) return;
  Node *other = other_operand(reader, value);
  if (other) step->inputs[step->input_count++] = other;
  step->members[step->member_count++] = step->outputs[0] = reader;
  fusion->step_of[reader->index] = step;
}

static bool fuse_products(Fusion *fusion) {
  const Function *function = fusion->compilation->function;
  for (int i = 0; i < function->nodes.count; i++) {
    if (!has_epilogue(function->nodes.items[i])) continue;
    Step *step = fusion->step_of[i] = step_of_node(function->nodes.items[i]);
    if (!step) return false;
    bool is_product = step->members[0]->op == OP_MATMUL;
    absorb_if(fusion, step, is_product ? is_bias_for : is_bias_of_planes);
    absorb_if(fusion, step, is_product ? is_epilogue_for : is_epilogue_of_planes);
    if (step->inputs[0]->dtype == DTYPE_F16) absorb_if(fusion, step, is_narrowing);
  }
  return true;
}

// ---- Elementwise chains ----

// Puts `node` at the start of the chain `step`, if it fits.
static bool join(Step *step, Node *node, bool escapes) {
  if (node_kind(step->members[0]) != KIND_ELEMENTWISE || node_kind(node) != KIND_ELEMENTWISE ||
      !shape_equal(&step->members[0]->shape, &node->shape) ||
      step->member_count == MAX_INSTRUCTIONS || step->output_count + escapes > MAX_OUTPUTS) {
    return false;
  }
  Node *inputs[MAX_INPUTS + MAX_OPERANDS];
  int count = 0;
  for (int i = 0; i < step->input_count; i++) {
    if (step->inputs[i] == node) continue;
    if (step->inputs[i]->layout.base == node) return false; // a view needs all of it in memory
    inputs[count++] = step->inputs[i];
  }
  for (int i = 0; i < node->operand_count; i++) {
    int at = 0;
    while (at < count && inputs[at] != node->operands[i]) at++;
    if (at == count) inputs[count++] = node->operands[i];
  }
  if (count > MAX_INPUTS) return false;

  memcpy(step->inputs, inputs, (size_t)count * sizeof(Node *));
  step->input_count = count;
  memmove(step->members + 1, step->members, (size_t)step->member_count++ * sizeof(Node *));
  step->members[0] = node;
  if (escapes) step->outputs[step->output_count++] = node;
  return true;
}

static void note_reads(Fusion *fusion, const Node *node, Step *step) {
  for (int i = 0; i < node->operand_count; i++) {
    Readers *readers = &fusion->readers[node->operands[i]->layout.base->index];
    const Step *first = readers->first_step;
    if (first && first != step) readers->escapes = true;
    if (!first || last_member(step)->index < last_member(first)->index) readers->first_step = step;
  }
}

static bool is_computed(const Node *node) { return node_kind(node) >= KIND_ELEMENTWISE; }

static bool is_read(const Fusion *fusion, const Node *node) {
  return fusion->readers[node->index].first_step || fusion->readers[node->index].escapes;
}

static bool shares_an_input(const Step *step, const Node *node) {
  for (int i = 0; i < step->input_count; i++) {
    for (int j = 0; j < node->operand_count; j++) {
      if (step->inputs[i] == node->operands[j] &&
          shape_equal(&step->inputs[i]->shape, &node->shape)) {
        return true;
      }
    }
  }
  return false;
}

// The first step that reads `node`; or else `newest`, the first after it, if they share an input or
// are too small to be worth two kernels.
static Step *chain_for(Node *node, const Readers *readers, Step *newest) {
  if (readers->first_step && join(readers->first_step, node, readers->escapes)) {
    return readers->first_step;
  }
  bool is_sibling = newest && newest != readers->first_step &&
                    (shape_count(&node->shape) == 1 || shares_an_input(newest, node));
  return is_sibling && join(newest, node, true) ? newest : NULL;
}

// Goes backwards, so that a node's readers have their steps when its turn comes.
static bool fuse_chains(Fusion *fusion, bool may_join) {
  const Function *function = fusion->compilation->function;
  Step *newest = NULL;
  for (int i = function->nodes.count - 1; i >= 0; i--) {
    Node *node = function->nodes.items[i];
    bool is_dead = !is_read(fusion, node);
    if (node->op == OP_RESULT && !is_dead) fusion->readers[node->operands[0]->index].escapes = true;
    if (!is_computed(node) || (is_dead && !fusion->step_of[i])) continue;
    if (!fusion->step_of[i]) {
      Step *chain = may_join ? chain_for(node, &fusion->readers[i], newest) : NULL;
      fusion->step_of[i] = chain ? chain : step_of_node(node);
      if (!fusion->step_of[i]) return false;
    }
    if (last_member(fusion->step_of[i]) == node) newest = fusion->step_of[i];
    note_reads(fusion, node, fusion->step_of[i]);
  }
  return true;
}

static void count_readers(Fusion *fusion) {
  const Compilation *compilation = fusion->compilation;
  for (int index = 0; index < compilation->function->nodes.count; index++) {
    Node *node = compilation->function->nodes.items[index];
    for (int i = 0; is_computed(node) && i < node->operand_count; i++) {
      Readers *readers = &fusion->readers[node->operands[i]->layout.base->index];
      readers->count++;
      readers->last = node;
    }
  }
  for (int i = 0; i < compilation->results.count; i++) {
    fusion->readers[compilation->results.items[i].node->index].escapes = true;
  }
}

bool pass_fuse(Compilation *compilation) {
  int count = compilation->function->nodes.count;
  Fusion fusion = {compilation, SCRATCH(compilation->module, Readers, count),
                   SCRATCH(compilation->module, Step *, count)};
  if (!fusion.readers || !fusion.step_of) return false;
  count_readers(&fusion);
  bool may_fuse = !compilation->is_unfused;
  if ((may_fuse && !fuse_products(&fusion)) || !fuse_chains(&fusion, may_fuse)) return false;
  for (int i = 0; i < count; i++) {
    Node *node = compilation->function->nodes.items[i];
    Step *step = fusion.step_of[i];
    Step *loop = node->op == OP_RESULT ? fusion.step_of[node->operands[0]->index] : NULL;
    if (loop && (is_read(&fusion, node) || changed_operand(node) != NONE)) {
      loop->outputs[loop->output_count++] = node;
    }
    if (step && last_member(step)->index == i && !ARRAY_APPEND(compilation->steps, step)) {
      return false;
    }
  }
  return true;
}
