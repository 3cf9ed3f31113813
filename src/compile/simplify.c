// Rebuilds a function without dead nodes, repeated nodes or ops that do nothing.
#include "compile/passes.h"

typedef struct {
  Compilation *compilation;
  Node **image; // by node of the source
  IndexMap by_hash;
  IndexMap products_of; // how many products a transposed view has been the left operand of
} Rebuild;

static bool has_stand_in(const Node *node) {
  if (node->known || node->op == OP_COPY || node_kind(node) == KIND_ALIAS) return true;
  bool only_resizes = node->op == OP_SUM || node->op == OP_PAD || node->op == OP_CONCAT ||
                      (node_kind(node) == KIND_VIEW && node->op != OP_PERMUTE);
  return only_resizes && shape_equal(&node->shape, &node->operands[0]->shape);
}

// An earlier node with the same value.
static Node *stand_in(const Node *node) { return node->known ? node->known : node->operands[0]; }

static bool *find_live(Compilation *compilation) {
  bool *live = SCRATCH(compilation->module, bool, compilation->source->nodes.count);
  if (!live) return NULL;
  for (int i = 0; i < compilation->results.count; i++) {
    live[compilation->results.items[i].node->index] = true;
  }
  function_mark_needed(compilation->source, live);
  return live;
}

static uint64_t hash_of(const Node *node) {
  uint64_t hash = hash_bytes((uint64_t)node->position << 16 | node->dtype << 8 | node->op,
                             &node->attributes, sizeof node->attributes);
  hash = hash_bytes(hash, &node->number, sizeof node->number);
  return hash_bytes(hash, node->operands, (size_t)node->operand_count * sizeof(Node *));
}

static bool same_value(const Node *a, const Node *b) {
  bool same = a->op == b->op && a->dtype == b->dtype && a->position == b->position &&
              a->number == b->number && a->operand_count == b->operand_count &&
              attributes_equal(&a->attributes, &b->attributes);
  for (int i = 0; same && i < a->operand_count; i++) same = a->operands[i] == b->operands[i];
  return same;
}

// The node of the new function that is like `pattern`, added if there is none yet.
static Node *intern(Rebuild *rebuild, const Node *pattern) {
  Function *function = rebuild->compilation->function;
  uint64_t hash = hash_of(pattern);
  int found = index_map_get(&rebuild->by_hash, hash);
  if (found != NONE && same_value(function->nodes.items[found], pattern)) {
    return function->nodes.items[found];
  }
  Node *node = simplified_add(function, pattern->op, pattern->operands, pattern->operand_count,
                              &pattern->attributes);
  if (!node || !index_map_set(&rebuild->by_hash, hash, node->index)) return NULL;
  node->dtype = pattern->dtype;
  node->position = pattern->position;
  node->number = pattern->number;
  return node;
}

static Node *intern_unary(Rebuild *rebuild, Op op, Node *x, Attributes attributes) {
  Node pattern = {
      .op = op, .dtype = x->dtype, .attributes = attributes, .operands = &x, .operand_count = 1};
  return intern(rebuild, &pattern);
}

static bool follows_strides(const Rebuild *rebuild, const Node *node, int position,
                            const Node *operand) {
  OpKind kind = node_kind(node);
  if (kind == KIND_ATTENTION) return position <= ATTEND_V && operand->layout.strides[0] == 1;
  if (node->op == OP_CONCAT && rebuild->compilation->plan->place.device->is_host) {
    return layout_outer_step(operand, node->attributes.axis) != NONE;
  }
  return kind == KIND_ELEMENTWISE || kind == KIND_PRODUCT ||
         (kind == KIND_VIEW && node->op != OP_RESHAPE);
}

// A product packs a transposed left operand. One that many share, such as a recurrent layer's
// weight in the backward pass, is copied once instead.
static bool is_packed_often(Rebuild *rebuild, const Node *operand) {
  enum { OFTEN = 3 };
  if (operand->layout.strides[0] <= 1) return false;
  int count = (int)larger(index_map_get(&rebuild->products_of, (uint64_t)operand->index), 0) + 1;
  return count >= OFTEN || !index_map_set(&rebuild->products_of, (uint64_t)operand->index, count);
}

static bool is_constant(const Node *node) { return node->layout.base->op == OP_CONSTANT; }

static bool is_one(const Node *node) { return is_constant(node) && node->layout.base->number == 1; }

static double as_stored(double number, DType dtype) {
  return dtype == DTYPE_F32 ? (float)number : number;
}

// A backward pass starts with arithmetic on constants, for which nothing should have to wait. Only
// ops that round the same everywhere are done here. Gives whether `pattern` was one of them.
static bool fold_constants(Rebuild *rebuild, const Node *pattern, Node **folded) {
  if (node_kind(pattern) != KIND_ELEMENTWISE) return false;
  const Node *first = pattern->operands[0], *last = pattern->operands[pattern->operand_count - 1];
  if (!is_constant(first) || !is_constant(last)) return false;
  double a = as_stored(first->layout.base->number, pattern->dtype),
         b = as_stored(last->layout.base->number, pattern->dtype);
  Node constant = {.op = OP_CONSTANT, .dtype = pattern->dtype};
  switch (pattern->op) {
  case OP_NEGATE: constant.number = -a; break;
  case OP_ADD: constant.number = a + b; break;
  case OP_MULTIPLY: constant.number = a * b; break;
  case OP_DIVIDE: constant.number = a / b; break;
  default: return false;
  }
  *folded = intern(rebuild, &constant);
  if (*folded) {
    *folded = intern_unary(rebuild, OP_EXPAND, *folded, attributes_of_shape(&pattern->shape));
  }
  return true;
}

// A loop changes every value that it carries, whether or not that is read afterwards.
static Node *intern_loop(Rebuild *rebuild, const Node *pattern) {
  Node *loop = intern(rebuild, pattern);
  const Function *body = loop_body(pattern);
  for (int i = 0; loop && i < body->parameters.count; i++) {
    const Parameter *parameter = &body->parameters.items[i];
    Node result = {.op = OP_RESULT,
                   .dtype = parameter->node->dtype,
                   .attributes = {.shape = parameter->node->shape},
                   .operands = &loop,
                   .operand_count = 1,
                   .position = i};
    if (parameter->passing == PASS_CARRIED && !intern(rebuild, &result)) return NULL;
  }
  return loop;
}

// Whether it joins neighbouring slices of one tensor, as when a sequence comes as a list of steps.
static bool rejoins_slices(const Node *node) {
  if (node->op != OP_CONCAT || node->operands[0]->op != OP_SLICE) return false;
  const Node *whole = node->operands[0]->operands[0];
  int64_t next = node->operands[0]->attributes.start;
  for (int i = 0; i < node->operand_count; i++) {
    const Node *part = node->operands[i];
    if (part->op != OP_SLICE || part->operands[0] != whole ||
        part->attributes.axis != node->attributes.axis || part->attributes.start != next) {
      return false;
    }
    next += part->attributes.length;
  }
  return true;
}

static Node *rebuild_node(Rebuild *rebuild, const Node *old) {
  if (has_stand_in(old)) return rebuild->image[stand_in(old)->index];
  if (rejoins_slices(old)) {
    const Node *first = old->operands[0];
    Attributes window = first->attributes;
    window.length = old->shape.size[window.axis];
    return intern_unary(rebuild, OP_SLICE, rebuild->image[first->operands[0]->index], window);
  }

  Node pattern = *old;
  pattern.operands = SCRATCH(rebuild->compilation->module, Node *, old->operand_count);
  if (!pattern.operands) return NULL;
  for (int i = 0; i < old->operand_count; i++) {
    Node *operand = rebuild->image[old->operands[i]->index];
    bool wants_dense = !follows_strides(rebuild, old, i, operand) ||
                       (old->op == OP_MATMUL && i == 0 && is_packed_often(rebuild, operand));
    if (wants_dense && !layout_is_dense(operand)) {
      operand = intern_unary(rebuild, OP_COPY, operand, NO_ATTRIBUTES);
    }
    if (!operand) return NULL;
    pattern.operands[i] = operand;
  }
  if (old->op == OP_LOOP) return intern_loop(rebuild, &pattern);
  Compilation *compilation = rebuild->compilation;
  if (old->op == OP_MATMUL && compilation->plan->place.device->multiplies_halves &&
      !read_halves_in_place(compilation->function, &old->shape, pattern.operands)) {
    return NULL;
  }
  Node *folded = NULL;
  if (fold_constants(rebuild, &pattern, &folded)) return folded;
  // Every backward pass starts with a product by its seed of 1.
  for (int i = 0; old->op == OP_MULTIPLY && i < 2; i++) {
    if (!is_one(pattern.operands[i])) continue;
    Node *kept = pattern.operands[1 - i];
    if (shape_equal(&kept->shape, &old->shape)) return kept;
    return intern_unary(rebuild, OP_EXPAND, kept, attributes_of_shape(&old->shape));
  }
  Node *node = intern(rebuild, &pattern);
  return node && old->op == OP_SLICE ? widen_alone(compilation->function, node) : node;
}

// The value whose memory `node` has taken over, through any number of changes in place.
static const Node *origin_of(const Node *node) {
  for (int operand; (operand = changed_operand(node)) != NONE;) {
    node = (node->op == OP_RESULT ? node->operands[0] : node)->operands[operand]->layout.base;
  }
  return node;
}

// A result needs a computed node of its own, which a kernel can write straight to its slot.
static Node *node_for_result(Function *function, const Result *result, bool *is_taken,
                             int shared_count) {
  Node *node = result->node, *base = node->layout.base;
  const Node *origin = origin_of(base);
  bool is_computed = node_kind(base) != KIND_SOURCE && base->index < shared_count &&
                     (origin == base || origin == result->overwrites);
  if (is_computed && layout_is_whole(node) && !is_taken[base->index]) {
    is_taken[base->index] = true;
    return base;
  }
  if (node->op == OP_CAST) {
    return simplified_add(function, OP_CAST, node->operands, 1, &node->attributes);
  }
  return simplified_add(function, OP_COPY, &node, 1, &NO_ATTRIBUTES);
}

static bool rebuild_all(Rebuild *rebuild, const bool *live) {
  Compilation *compilation = rebuild->compilation;
  for (int i = 0; i < compilation->source->nodes.count; i++) {
    if (!live[i]) continue;
    rebuild->image[i] = rebuild_node(rebuild, compilation->source->nodes.items[i]);
    if (!rebuild->image[i]) return false;
  }
  int shared_count = compilation->function->nodes.count;
  bool *is_taken = SCRATCH(compilation->module, bool, shared_count);
  for (int i = 0; is_taken && i < compilation->results.count; i++) {
    Result *result = &compilation->results.items[i];
    result->node = rebuild->image[result->node->index];
    if (result->overwrites) result->overwrites = rebuild->image[result->overwrites->index];
    if (result->node == result->overwrites) { // as a loop's value that a turn leaves alone
      compilation->results.items[i--] = compilation->results.items[--compilation->results.count];
    } else if (!(result->node =
                     node_for_result(compilation->function, result, is_taken, shared_count))) {
      return false;
    }
  }
  return is_taken != NULL;
}

bool pass_simplify(Compilation *compilation) {
  Rebuild rebuild = {compilation,
                     SCRATCH(compilation->module, Node *, compilation->source->nodes.count),
                     {0},
                     {0}};
  const bool *live = find_live(compilation);
  compilation->function = function_new(compilation->module);
  bool done = compilation->function && live && rebuild.image && rebuild_all(&rebuild, live);
  index_map_free(&rebuild.by_hash);
  index_map_free(&rebuild.products_of);
  return done;
}
