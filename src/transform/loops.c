// The gradient of a loop is a second loop, which takes the turns in the opposite order.
//
// First the gradient of one turn is added to the body itself, from stand-ins for the gradients that
// the turn is given. The new nodes are then moved to the body of the second loop. They read values
// of the first, which therefore keeps those for every turn.
//
// A weight's gradient is a sum over the turns of thin products. It is much quicker to keep their
// factors and make one deep product after the loop. So it is with the gradient of a vector from
// which each turn takes a few elements: those are scattered once.
#include "ir/build.h"
#include "transform/transform.h"

// What a node of the body depends on. A node has the latest of these among its operands.
typedef enum { ON_NOTHING, ON_WHOLE_OPERANDS, ON_THE_TURN, ON_GRADIENTS } Dependence;

// One term of the gradient of an operand that is passed whole.
typedef struct {
  int operand;
  Node *node;
  Node *left, *right; // its factors if it is worked out after the loop; a sum of columns has one
  int position;       // else the parameter of the second loop that adds it up
} Term;

typedef struct {
  Node *loop;
  Module *module;
  Function *body, *back; // of the first loop and the second
  int forward_count;     // how many nodes `body` had before its gradient

  // By parameter of `body`.
  bool *varies;
  Node **stand_ins, **gradients;

  // By node of `body`.
  Dependence *dependence;
  Node **operand;          // of the second loop for a stand-in; of the first for a parameter
  Passing *passing;        // how that is passed
  Node **outside, **image; // the same value before the loops, and in `back`
  bool *is_needed;

  ARRAY(Node *) operands; // of the second loop
  ARRAY(Term) terms;
  ARRAY(Seed) seeds;
} Reversal;

// ---- The gradient of one turn ----

// A carried value varies with the operands if its first does, or if a later one comes to.
static bool find_varying(Reversal *r) {
  const Function *body = r->body;
  bool *varies = SCRATCH(r->module, bool, body->nodes.count);
  for (bool is_settled = false; varies && !is_settled;) {
    for (int i = 0; i < body->parameters.count; i++) {
      varies[body->parameters.items[i].node->index] = r->varies[i];
    }
    for (int at = 0; at < body->nodes.count; at++) {
      const Node *node = body->nodes.items[at];
      for (int i = 0; i < node->operand_count; i++) {
        varies[at] |= varies[node->operands[i]->index] && op_is_differentiable(node->op, i);
      }
    }
    is_settled = true;
    for (int i = 0; i < body->parameters.count; i++) {
      if (r->varies[i] || !varies[body->parameters.items[i].next->index]) continue;
      r->varies[i] = true;
      is_settled = false;
    }
  }
  return varies != NULL;
}

static Node *add_seed(Reversal *r, Node *value) {
  Node *stand_in = function_add(r->body, OP_INPUT, NULL, 0, &(Attributes){.shape = value->shape});
  return stand_in && ARRAY_APPEND(r->seeds, ((Seed){value, stand_in})) ? stand_in : NULL;
}

static bool differentiate_turn(Reversal *r, Node *const *given, int count) {
  int parameter_count = r->body->parameters.count, leaf_count = 0;
  Node **leaves = SCRATCH(r->module, Node *, 2 * parameter_count);
  if (!leaves) return false;
  for (int i = 0; i < count; i++) {
    Parameter *parameter = i < parameter_count ? &r->body->parameters.items[i] : NULL;
    if (parameter && r->varies[i]) leaves[leaf_count++] = parameter->node;
    if (parameter ? !r->varies[i] || parameter->passing != PASS_CARRIED : !given[i]) continue;
    Node *value = parameter ? parameter->next : r->body->outputs.items[i - parameter_count].node;
    if (!(r->stand_ins[i] = add_seed(r, value))) return false;
  }
  Node **found = leaves + parameter_count;
  if (!pull_back(r->seeds.items, r->seeds.count, leaves, leaf_count, found)) return false;
  for (int i = 0; i < parameter_count; i++) r->gradients[i] = r->varies[i] ? *found++ : NULL;
  return true;
}

// ---- Where each node goes ----

static bool note_sources(Reversal *r, Node *const *given, int count) {
  int parameter_count = r->body->parameters.count;
  bool repeats = r->loop->attributes.loop.turns > 1;
  for (int i = 0; i < parameter_count; i++) {
    const Parameter *parameter = &r->body->parameters.items[i];
    int index = parameter->node->index;
    r->dependence[index] =
        parameter->passing == PASS_WHOLE && repeats ? ON_WHOLE_OPERANDS : ON_THE_TURN;
    r->passing[index] = parameter->passing;
    if (parameter->passing != PASS_CARRIED) r->operand[index] = r->loop->operands[i];
    r->outside[index] = r->loop->operands[i];
  }
  for (int i = 0; i < count; i++) {
    const Node *stand_in = r->stand_ins[i];
    if (!stand_in) continue;
    r->dependence[stand_in->index] = ON_GRADIENTS;
    r->passing[stand_in->index] = i < parameter_count ? PASS_CARRIED : PASS_BY_TURN;
    r->is_needed[stand_in->index] = i < parameter_count;
    r->operand[stand_in->index] = given[i] ? given[i] : zeros_like(r->loop, &stand_in->shape);
    if (!r->operand[stand_in->index]) return false;
  }
  return true;
}

// What is the same in every turn is also computed before the loops, in case the second needs it.
static bool classify(Reversal *r) {
  for (int at = 0; at < r->body->nodes.count; at++) {
    const Node *node = r->body->nodes.items[at];
    if (node->op == OP_INPUT) {
      if (!r->outside[at]) r->dependence[at] = ON_GRADIENTS; // also those of an earlier gradient
      continue;
    }
    for (int i = 0; i < node->operand_count; i++) {
      r->dependence[at] =
          (Dependence)larger(r->dependence[at], r->dependence[node->operands[i]->index]);
    }
    if (r->dependence[at] > ON_WHOLE_OPERANDS) continue;
    if (!(r->outside[at] = function_copy(r->loop->function, node, r->outside))) return false;
  }
  return true;
}

// Whether the second loop computes `node`, rather than being given it.
static bool is_inside(const Reversal *r, const Node *node) {
  bool is_free = node_kind(node) == KIND_VIEW || node_kind(node) == KIND_ALIAS;
  switch (node->op == OP_INPUT ? NONE : (int)r->dependence[node->index]) {
  case NONE: return false;
  case ON_WHOLE_OPERANDS: return is_free && node->op != OP_PERMUTE; // a transpose is copied once
  case ON_THE_TURN: return is_free || (node->index >= r->forward_count && node->op != OP_RESULT);
  default: return true;
  }
}

static bool can_keep(const Reversal *r, const Node *factor, const Node *term) {
  return shape_span(&factor->shape, 2, MAX_AXES) == 1 &&
         factor->shape.members == term->shape.members &&
         r->dependence[factor->index] >= ON_THE_TURN;
}

static Term term_of(const Reversal *r, int operand, Node *node) {
  Term term = {operand, node, NULL, NULL, NONE};
  if (r->loop->attributes.loop.turns <= 1 || node->operand_count == 0) return term;
  Node *left = node->operands[0], *right = node->operands[node->operand_count - 1];
  bool is_product = node->op == OP_MATMUL && right->op == OP_PERMUTE &&
                    attributes_equal(&right->attributes, &TRANSPOSED) &&
                    can_keep(r, right->operands[0], node);
  if (node->op == OP_SCATTER_ADD && node->attributes.axis == 0 &&
      shape_count_each(&node->shape) == node->shape.size[0] && can_keep(r, left, node) &&
      r->dependence[right->index] >= ON_THE_TURN) {
    return (Term){operand, node, left, right, NONE};
  }
  bool is_row_sum = node->op == OP_SUM && node->attributes.axis == 1;
  if ((is_product || is_row_sum) && can_keep(r, left, node)) {
    term.left = left;
    term.right = is_product ? right->operands[0] : NULL;
  }
  return term;
}

// Takes a gradient's additions apart.
static bool list_terms(Reversal *r, int operand) {
  int first = r->terms.count;
  if (!ARRAY_APPEND(r->terms, term_of(r, operand, r->gradients[operand]))) return false;
  for (int at = first; at < r->terms.count && r->terms.count - first < 16;) {
    Node *node = r->terms.items[at].node;
    if (node->op != OP_ADD || !shape_equal(&node->operands[0]->shape, &node->operands[1]->shape)) {
      at++;
      continue;
    }
    r->terms.items[at] = term_of(r, operand, node->operands[0]);
    if (!ARRAY_APPEND(r->terms, term_of(r, operand, node->operands[1]))) return false;
  }
  return true;
}

// Whether the first loop keeps a factor for every turn. Otherwise the second does.
static bool is_from_first(const Reversal *r, const Node *factor) {
  return r->dependence[factor->index] == ON_THE_TURN && !is_inside(r, factor);
}

static bool find_needed(Reversal *r) {
  for (int i = 0; i < r->body->parameters.count; i++) {
    if (!r->gradients[i]) continue;
    if (r->body->parameters.items[i].passing != PASS_WHOLE) {
      r->is_needed[r->gradients[i]->index] = true;
    } else if (!list_terms(r, i)) {
      return false;
    }
  }
  for (const Term *term = r->terms.items; term < r->terms.items + r->terms.count; term++) {
    if (!term->left) r->is_needed[term->node->index] = true;
    if (term->left && !is_from_first(r, term->left)) r->is_needed[term->left->index] = true;
    if (term->right && !is_from_first(r, term->right)) r->is_needed[term->right->index] = true;
  }
  int64_t condition = r->loop->attributes.loop.condition;
  if (condition != NONE) r->is_needed[r->body->parameters.items[condition].node->index] = true;
  for (int at = r->body->nodes.count - 1; at >= 0; at--) {
    const Node *node = r->body->nodes.items[at];
    if (!r->is_needed[at] || !is_inside(r, node)) continue;
    for (int i = 0; i < node->operand_count; i++) r->is_needed[node->operands[i]->index] = true;
  }
  return true;
}

// ---- The second loop ----

static Node *all_turns(Node *loop, Node *node) {
  Function *body = loop_body(loop);
  int output = function_output(body, node);
  return output == NONE ? NULL : loop_result(loop, body->parameters.count + output);
}

static Node *kept_by_first(const Reversal *r, Node *node) {
  Shape shape = shape_of_turns(&node->shape, r->loop->attributes.loop.turns);
  return r->operand[node->index] ? reshape(r->operand[node->index], &shape)
                                 : all_turns(r->loop, node);
}

static Node *pass_in(Reversal *r, const Node *like, Node *operand, Passing passing) {
  if (!operand || !ARRAY_APPEND(r->operands, operand)) return NULL;
  return function_parameter(r->back, &like->shape, like->dtype, passing);
}

static Node *image_of(Reversal *r, Node *node) {
  int at = node->index;
  if (is_inside(r, node)) return function_copy(r->back, node, r->image);
  if (r->operand[at]) return pass_in(r, node, r->operand[at], r->passing[at]);
  if (r->dependence[at] == ON_WHOLE_OPERANDS) return pass_in(r, node, r->outside[at], PASS_WHOLE);
  return pass_in(r, node, kept_by_first(r, node), PASS_BY_TURN);
}

static int position_of(const Node *parameter) { return parameter->position - FIRST_TENSOR_SLOT; }

static bool build_body(Reversal *r, int node_count) {
  for (int at = 0; at < node_count; at++) {
    if (r->is_needed[at] && !(r->image[at] = image_of(r, r->body->nodes.items[at]))) return false;
  }
  for (int i = 0; i < r->body->parameters.count; i++) {
    if (!r->stand_ins[i]) continue;
    Node *carried = r->image[r->stand_ins[i]->index];
    Node *next =
        r->gradients[i] ? r->image[r->gradients[i]->index] : zeros_like(carried, &carried->shape);
    if (!(r->back->parameters.items[position_of(carried)].next = next)) return false;
  }
  for (Term *term = r->terms.items; term < r->terms.items + r->terms.count; term++) {
    if (term->left) continue;
    Node *total = pass_in(r, term->node, zeros_like(r->loop, &term->node->shape), PASS_CARRIED);
    Node *next = add(total, r->image[term->node->index]);
    if (!next) return false;
    term->position = position_of(total);
    r->back->parameters.items[term->position].next = next;
  }
  return true;
}

static Node *kept(const Reversal *r, Node *second, Node *factor) {
  return is_from_first(r, factor) ? kept_by_first(r, factor)
                                  : all_turns(second, r->image[factor->index]);
}

static Node *as_column(Node *x) {
  Shape column = shape_matrix(x ? shape_count_each(&x->shape) : 0, 1);
  return reshape(x, &column);
}

static Node *total_of(const Reversal *r, Node *second, const Term *term) {
  if (!term->left) return loop_result(second, term->position);
  Node *left = kept(r, second, term->left);
  if (term->node->op == OP_SCATTER_ADD) {
    return scatter_add(as_column(left), as_column(kept(r, second, term->right)), 0,
                       term->node->attributes.length);
  }
  return term->right ? binary(OP_MATMUL, left, transpose(kept(r, second, term->right)))
                     : build(OP_SUM, &left, 1, term->node->attributes);
}

static bool collect(const Reversal *r, const bool *is_wanted, Node **gradients) {
  LoopAttributes first = r->loop->attributes.loop;
  Attributes attributes = {.loop = {{.function = r->back},
                                    first.turns,
                                    !first.is_reversed,
                                    NONE,
                                    NONE,
                                    NONE,
                                    .writes = false}};
  if (first.condition != NONE) {
    attributes.loop.condition =
        position_of(r->image[r->body->parameters.items[first.condition].node->index]);
  }
  Node *second =
      function_add(r->loop->function, OP_LOOP, r->operands.items, r->operands.count, &attributes);
  for (int i = 0; second && i < r->body->parameters.count; i++) {
    Passing passing = r->body->parameters.items[i].passing;
    if (!is_wanted[i] || passing == PASS_WHOLE || (passing == PASS_BY_TURN && !r->gradients[i])) {
      continue;
    }
    gradients[i] = passing == PASS_CARRIED
                       ? loop_result(second, position_of(r->image[r->stand_ins[i]->index]))
                       : reshape(all_turns(second, r->image[r->gradients[i]->index]),
                                 &r->loop->operands[i]->shape);
    if (!gradients[i]) return false;
  }
  for (const Term *term = r->terms.items; second && term < r->terms.items + r->terms.count;
       term++) {
    Node **sum = &gradients[term->operand], *total = total_of(r, second, term);
    if (!(*sum = *sum ? add(*sum, total) : total)) return false;
  }
  return second != NULL;
}

static bool reverse(Reversal *r, Node *const *given, int count, const bool *varies,
                    Node **gradients) {
  Module *module = r->module;
  int parameter_count = r->body->parameters.count;
  r->varies = SCRATCH(module, bool, parameter_count);
  r->stand_ins = SCRATCH(module, Node *, count);
  r->gradients = SCRATCH(module, Node *, parameter_count);
  if (!r->varies || !r->stand_ins || !r->gradients) return false;
  memcpy(r->varies, varies, (size_t)parameter_count * sizeof(bool));
  if (!find_varying(r) || !differentiate_turn(r, given, count)) return false;

  int nodes = r->body->nodes.count;
  return (r->dependence = SCRATCH(module, Dependence, nodes)) &&
         (r->operand = SCRATCH(module, Node *, nodes)) &&
         (r->passing = SCRATCH(module, Passing, nodes)) &&
         (r->outside = SCRATCH(module, Node *, nodes)) &&
         (r->image = SCRATCH(module, Node *, nodes)) &&
         (r->is_needed = SCRATCH(module, bool, nodes)) && (r->back = function_new(module)) &&
         note_sources(r, given, count) && classify(r) && find_needed(r) && build_body(r, nodes) &&
         collect(r, varies, gradients);
}

bool pull_back_loop(Node *loop, Node *const *given, int count, const bool *varies,
                    Node **gradients) {
  Reversal reversal = {loop, loop->function->module, loop_body(loop),
                       .forward_count = loop_body(loop)->nodes.count};
  bool done = reverse(&reversal, given, count, varies, gradients);
  memory_free((void *)reversal.operands.items);
  memory_free(reversal.terms.items);
  memory_free(reversal.seeds.items);
  return done;
}
