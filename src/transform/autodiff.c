// Reverse-mode differentiation: one sweep back over a function's nodes.
//
// A value that is used many times in the same way, as in an R loop over time, gets its gradient
// in one piece: its slices' gradients are concatenated rather than each padded to full size, and
// the thin products for a shared weight become one deep product.
#include <math.h>
#include <stdlib.h>

#include "ir/build.h"
#include "transform/transform.h"

typedef enum { USE_SLICE, USE_WEIGHT, USE_BIAS, USE_OTHER } Use;

// The gradient `g` of `user`, put aside until the sweep reaches the value that it used.
typedef struct {
  Node *user, *g;
} Share;

typedef struct {
  bool varies; // with some leaf
  Node *gradient;
  int uses[USE_OTHER], share_count[USE_OTHER];
  Share *shares[USE_OTHER];
  Node **of_results; // a loop's: the gradients of its results
  int result_count;
} Progress;

typedef struct {
  Module *module;
  int first;
  Progress *progress; // of the nodes from `first` on
} Sweep;

static Progress *progress_of(const Sweep *sweep, const Node *node) {
  return &sweep->progress[node->index - sweep->first];
}

static bool operand_varies(const Sweep *sweep, const Node *node, int operand) {
  const Node *x = node->operands[operand];
  return x->index >= sweep->first && progress_of(sweep, x)->varies &&
         op_is_differentiable(node->op, operand);
}

static Use use_of(const Node *user, int operand) {
  enum { THIN = 64 };
  if (user->op == OP_SLICE) return USE_SLICE;
  const Shape *x = &user->operands[operand]->shape, *y = &user->shape;
  if (y->size[1] > THIN || shape_span(y, 2, MAX_AXES) != 1 || x->members != y->members ||
      user->operands[user->operand_count - 1]->shape.members != y->members) {
    return USE_OTHER;
  }
  if (user->op == OP_MATMUL && operand == 0) return USE_WEIGHT;
  return user->op == OP_ADD && x->size[0] == y->size[0] && x->size[1] == 1 && y->size[1] > 1
             ? USE_BIAS
             : USE_OTHER;
}

// Undoes broadcasting, with one sum for each run of axes that were stretched.
static Node *sum_to_shape(Node *g, const Shape *shape) {
  for (int first = 0; g && first < MAX_AXES; first++) {
    if (g->shape.size[first] == shape->size[first]) continue;
    int end = first + 1;
    while (end < MAX_AXES && shape->size[end] == 1) end++;
    g = build(OP_SUM, &g, 1, (Attributes){.axis = first, .axis_count = end - first});
  }
  if (!g || g->shape.members == 1 || shape->members != 1) return spread(g, shape->members);
  g = unary(OP_FROM_MEMBERS, g);
  return build(OP_SUM, &g, 1, (Attributes){.axis = LAST_AXIS, .axis_count = 1});
}

static bool is_sparse(const Node *g) {
  enum { FEW = 64 };
  if (g->op != OP_SCATTER_ADD) return false;
  int64_t slices = g->operands[0]->shape.size[g->attributes.axis];
  return slices <= FEW && 4 * slices <= g->attributes.length;
}

static bool is_carried(const Node *x) {
  if (x->op == OP_SCATTER_INTO || x->op == OP_ADD_INTO) return true;
  int position = x->position - FIRST_TENSOR_SLOT;
  if (x->op != OP_INPUT) return false;
  const Function *function = x->function;
  return position < 0 || (position < function->parameters.count &&
                          function->parameters.items[position].passing == PASS_CARRIED);
}

// A loop that reads a few elements of a long vector in each turn must not add up all of it.
// That holds for a vector that it carries; transform/loops.c takes the sums of the others apart.
static Node *sum_of_gradients(const Node *x, Node *a, Node *b) {
  Node *sparse = !is_carried(x) ? NULL : is_sparse(b) ? b : is_sparse(a) ? a : NULL;
  if (!sparse) return add(a, b);
  Node *operands[] = {sparse->operands[0], sparse->operands[1], sparse == b ? a : b};
  return build(OP_ADD_INTO, operands, 3, (Attributes){.axis = sparse->attributes.axis});
}

static bool accumulate(const Sweep *sweep, const Node *node, Node *g) {
  Node **total = &progress_of(sweep, node)->gradient;
  g = sum_to_shape(g, &node->shape);
  *total = *total && g ? sum_of_gradients(node, *total, g) : g;
  return *total != NULL;
}

// ---- Gradients in one piece ----

static Node *concatenate(Node **parts, int count, int64_t axis) {
  return count == 1 ? parts[0] : build(OP_CONCAT, parts, count, (Attributes){.axis = axis});
}

static int by_window(const void *a, const void *b) {
  const Node *first = ((const Share *)a)->user, *second = ((const Share *)b)->user;
  const Attributes *p = &first->attributes, *q = &second->attributes;
  int64_t gap = p->axis != q->axis     ? p->axis - q->axis
                : p->start != q->start ? p->start - q->start
                                       : p->length - q->length;
  if (gap != 0) return gap < 0 ? -1 : 1;
  return first->index - second->index;
}

// Each run of slices that follow one another without a gap is padded once.
static bool merge_slices(const Sweep *sweep, Node *x, Share *shares, int count, Node **parts) {
  qsort(shares, (size_t)count, sizeof *shares, by_window);
  for (int next = 0; next < count;) {
    const Attributes *run = &shares[next].user->attributes;
    int part_count = 0;
    for (int64_t end = run->start; next < count; next++) {
      const Attributes *slice = &shares[next].user->attributes;
      if (slice->axis != run->axis || slice->start != end) break;
      parts[part_count++] = shares[next].g;
      end += slice->length;
    }
    Node *joined = concatenate(parts, part_count, run->axis);
    if (!accumulate(sweep, x,
                    build(OP_PAD, &joined, 1,
                          (Attributes){.axis = run->axis,
                                       .start = run->start,
                                       .length = x->shape.size[run->axis]}))) {
      return false;
    }
  }
  return true;
}

static bool merge_shares(const Sweep *sweep, Node *x, Use use) {
  Share *shares = progress_of(sweep, x)->shares[use];
  int count = progress_of(sweep, x)->share_count[use];
  Node **parts = SCRATCH(sweep->module, Node *, count);
  if (!parts) return false;
  if (use == USE_SLICE) return merge_slices(sweep, x, shares, count, parts);
  for (int i = 0; i < count; i++) parts[i] = shares[i].g;
  Node *g = concatenate(parts, count, 1);
  if (use == USE_BIAS) return accumulate(sweep, x, g);
  for (int i = 0; i < count; i++) parts[i] = shares[i].user->operands[1];
  return accumulate(sweep, x, binary(OP_MATMUL, g, transpose(concatenate(parts, count, 1))));
}

// ---- The sweep ----

// The gradient of an op that absorbs does so too, for the sake of a second derivative.
static Node *gradient_by_rule(Node *user, Node *g, int operand) {
  bool absorbs = op_can_absorb(user->op) && user->attributes.absorbs;
  user->function->absorbs = absorbs;
  Node *gradient = op_table[user->op].gradient(user, g, operand);
  user->function->absorbs = false;
  bool is_scaling = user->op == OP_MULTIPLY && user->operands[1 - operand]->op == OP_CONSTANT &&
                    isfinite(user->operands[1 - operand]->number);
  return absorbs && !is_scaling ? binary(OP_ABSORB, gradient, g) : gradient;
}

static bool pass_to(const Sweep *sweep, Node *user, int operand, Node *g) {
  static const int fewest_to_merge[USE_OTHER] = {[USE_SLICE] = 2, [USE_WEIGHT] = 4, [USE_BIAS] = 4};
  Progress *x = progress_of(sweep, user->operands[operand]);
  Use use = use_of(user, operand);
  if (use == USE_OTHER || x->uses[use] < fewest_to_merge[use]) {
    return accumulate(sweep, user->operands[operand], gradient_by_rule(user, g, operand));
  }
  if (!x->shares[use]) {
    x->shares[use] = SCRATCH(sweep->module, Share, x->uses[use]);
  }
  if (x->shares[use]) x->shares[use][x->share_count[use]++] = (Share){user, g};
  return x->shares[use] != NULL;
}

static bool pass_to_loop(const Sweep *sweep, const Node *result, Node *g) {
  const Function *body = loop_body(result->operands[0]);
  Progress *loop = progress_of(sweep, result->operands[0]);
  if (!loop->of_results) {
    loop->result_count = body->parameters.count + body->outputs.count;
    if (!(loop->of_results = SCRATCH(sweep->module, Node *, loop->result_count))) return false;
  }
  Node **total = &loop->of_results[result->position];
  return (*total = *total ? add(*total, g) : g) != NULL;
}

static bool pass_through_loop(const Sweep *sweep, Node *loop) {
  const Progress *progress = progress_of(sweep, loop);
  bool *varies = SCRATCH(sweep->module, bool, loop->operand_count);
  Node **gradients = SCRATCH(sweep->module, Node *, loop->operand_count);
  if (!varies || !gradients) return false;
  for (int i = 0; i < loop->operand_count; i++) varies[i] = operand_varies(sweep, loop, i);
  if (!pull_back_loop(loop, progress->of_results, progress->result_count, varies, gradients)) {
    return false;
  }
  for (int i = 0; i < loop->operand_count; i++) {
    if (gradients[i] && !accumulate(sweep, loop->operands[i], gradients[i])) return false;
  }
  return true;
}

static bool pass_back(const Sweep *sweep, Node *node) {
  const Progress *progress = progress_of(sweep, node);
  for (Use use = 0; use < USE_OTHER; use++) {
    if (progress->share_count[use] > 0 && !merge_shares(sweep, node, use)) return false;
  }
  if (progress->of_results) return pass_through_loop(sweep, node);
  if (node->op == OP_RESULT && progress->gradient && operand_varies(sweep, node, 0)) {
    return pass_to_loop(sweep, node, progress->gradient);
  }
  for (int i = 0; progress->gradient && i < node->operand_count; i++) {
    if (operand_varies(sweep, node, i) && !pass_to(sweep, node, i, progress->gradient)) {
      return false;
    }
  }
  return true;
}

static void look_forward(const Sweep *sweep, const Node *node) {
  for (int i = 0; i < node->operand_count; i++) {
    if (!operand_varies(sweep, node, i)) continue;
    progress_of(sweep, node)->varies = true;
    Use use = use_of(node, i);
    if (use != USE_OTHER) progress_of(sweep, node->operands[i])->uses[use]++;
  }
}

bool pull_back(const Seed *seeds, int seed_count, Node *const *leaves, int count,
               Node **gradients) {
  if (seed_count == 0) return true;
  const Function *function = seeds->value->function;
  Sweep sweep = {function->module, seeds->value->index, NULL};
  int last = 0;
  for (int i = 0; i < count + seed_count; i++) {
    int index = (i < count ? leaves[i] : seeds[i - count].value)->index;
    sweep.first = (int)smaller(sweep.first, index);
    last = (int)larger(last, index);
  }
  sweep.progress = SCRATCH(sweep.module, Progress, last + 1 - sweep.first);
  if (!sweep.progress) return false;

  for (int i = 0; i < count; i++) progress_of(&sweep, leaves[i])->varies = true;
  for (int at = sweep.first; at <= last; at++) look_forward(&sweep, function->nodes.items[at]);
  for (int i = 0; i < seed_count; i++) {
    if (!accumulate(&sweep, seeds[i].value, seeds[i].gradient)) return false;
  }
  for (int at = last; at >= sweep.first; at--) {
    if (!pass_back(&sweep, function->nodes.items[at])) return false;
  }
  for (int i = 0; i < count; i++) gradients[i] = progress_of(&sweep, leaves[i])->gradient;
  return true;
}

bool differentiate(Node *loss, Node *const *leaves, int count, Node **gradients) {
  Seed seed = {loss, expand(number(loss, 1), &loss->shape)};
  if (!pull_back(&seed, 1, leaves, count, gradients)) return false;
  for (int i = 0; i < count; i++) {
    if (!gradients[i] && !(gradients[i] = zeros_like(loss, &leaves[i]->shape))) return false;
  }
  return true;
}
