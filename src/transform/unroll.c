// A loop as straight code, for those who cannot run one: exporters, and a GPU in a branch.
#include "ir/build.h"
#include "transform/transform.h"

static Node *part_for_turn(Node *sequence, const Shape *each, int64_t turns, int64_t turn) {
  Shape all = shape_of_turns(each, turns);
  int64_t width = shape_span(each, 1, MAX_AXES);
  return reshape(slice(reshape(sequence, &all), 1, turn * width, width), each);
}

// `results` holds the carried values, and `parts` has room for each output's turns.
static bool add_turn(Function *function, const LoopAttributes *loop, int64_t turn, Node **results,
                     Node **parts) {
  const Function *body = loop->body.function;
  Node **image = SCRATCH(function->module, Node *, body->nodes.count);
  if (!image) return false;
  for (int i = 0; i < body->parameters.count; i++) {
    const Parameter *parameter = &body->parameters.items[i];
    image[parameter->node->index] =
        parameter->passing == PASS_BY_TURN
            ? part_for_turn(results[i], &parameter->node->shape, loop->turns, turn)
            : results[i];
    if (!image[parameter->node->index]) return false;
  }
  for (int at = 0; at < body->nodes.count; at++) {
    if (!image[at] && !(image[at] = function_copy(function, body->nodes.items[at], image))) {
      return false;
    }
  }
  for (int i = 0; i < body->parameters.count; i++) {
    const Parameter *parameter = &body->parameters.items[i];
    if (parameter->passing == PASS_CARRIED) results[i] = image[parameter->next->index];
  }
  for (int i = 0; i < body->outputs.count; i++) {
    Node *output = image[body->outputs.items[i].node->index];
    Shape columns = shape_of_turns(&output->shape, 1);
    parts[i * loop->turns + turn] = reshape(output, &columns);
  }
  return true;
}

bool unroll_loop(Function *function, const LoopAttributes *loop, Node *const *operands,
                 Node **results) {
  const Function *body = loop->body.function;
  int count = body->parameters.count, turns = (int)loop->turns;
  Node **parts = SCRATCH(function->module, Node *, body->outputs.count * loop->turns);
  if (!parts) return false;
  for (int i = 0; i < count; i++) results[i] = operands[i];
  for (int done = 0; done < turns; done++) {
    if (!add_turn(function, loop, loop->is_reversed ? turns - 1 - done : done, results, parts)) {
      return false;
    }
  }
  for (int i = 0; i < body->outputs.count; i++, parts += turns) {
    results[count + i] =
        turns == 1 ? *parts : build(OP_CONCAT, parts, turns, (Attributes){.axis = 1});
    if (!results[count + i]) return false;
  }
  return true;
}
