// A loop against the same ops written out turn by turn: its results, their gradients, and writes.
#include "support.h"

enum { UNITS = 5, BATCH = 3, LEAVES = 3 };

static Tensor *binary(Op op, Tensor *a, Tensor *b) { return make(op, NO_ATTRIBUTES, a, b, NULL); }

static Tensor *cell(Tensor *weight, Tensor *state, Tensor *x) {
  Tensor *sum = binary(OP_ADD, binary(OP_MATMUL, weight, state), x);
  return make(OP_TANH, NO_ATTRIBUTES, sum, NULL, NULL);
}

// Closes and runs a loop that has so many values, and gives their results in place of them.
static void finish(OpenLoop *loop, Tensor **values, int count) {
  MUST(loop_close(loop, values, count));
  for (int i = 0; i < count; i++) {
    Shape shape = loop_result_shape(loop, i);
    values[i] = keep(result_new(modes.place, &shape, DTYPE_F32));
  }
  MUST(loop_run(loop, values));
  loop_free(loop);
}

// The next two take a weight, a first state and the inputs, and give the last state and all states.
static void looped(Tensor *const *x, int turns, bool is_reversed, Tensor **results) {
  OpenLoop *loop = loop_open(modes.place, turns, is_reversed, NULL);
  MUST(loop);
  Tensor *state = loop_carry(loop, x[1], x[0]->shape.members), *input = loop_sequence(loop, x[2]);
  MUST(state && input);
  results[0] = results[1] = cell(x[0], state, input);
  finish(loop, results, 2);
}

static void written_out(Tensor *const *x, int turns, bool is_reversed, Tensor **results) {
  Tensor *state = x[1], *all = NULL;
  for (int64_t done = 0; done < turns; done++) {
    int64_t turn = is_reversed ? turns - 1 - done : done;
    state = cell(x[0], state,
                 make(OP_SLICE, (Attributes){.axis = 1, .start = turn * BATCH, .length = BATCH},
                      x[2], NULL, NULL));
    Tensor *earlier = is_reversed ? state : all, *later = is_reversed ? all : state;
    all = all ? make(OP_CONCAT, (Attributes){.axis = 1}, earlier, later, NULL) : state;
  }
  results[0] = state;
  results[1] = all;
}

static void test_recurrence(int turns, bool is_reversed, int members) {
  Tensor *x[LEAVES] = {tensor_random(shape_with_members(SHAPE(UNITS, UNITS), members), true),
                       tensor_random(SHAPE(UNITS, BATCH), true),
                       tensor_random(SHAPE(UNITS, (int64_t)BATCH * turns), true)};
  Tensor *found[2][2 + LEAVES];
  for (int way = 0; way < 2; way++) {
    tape_set_recording(true);
    (way ? looped : written_out)(x, turns, is_reversed, found[way]);
    Tensor *weighted = binary(OP_MULTIPLY, found[way][1], x[2]);
    Tensor *loss = binary(OP_SQUARE_SUM, found[way][0], weighted);
    tape_set_recording(false);
    gradients_of(loss, x, LEAVES, found[way] + 2, true);
    tape_clear();
  }
  for (int i = 0; i < 2 + LEAVES; i++) {
    Array expected = array_of(found[0][i]), got = array_of(found[1][i]);
    CHECK(difference(&got, &expected, 4) < 500 * precision(),
          "value %d of a loop of %d turns and %d members is wrong", i, turns, members);
    free(expected.data);
    free(got.data);
  }
  release_made();
}

// for (turn in 0:9) if (turn > limit) total <- total + turn, where each member has its own limit
static void test_branch_in_loop(void) {
  Shape each = shape_with_members(shape_scalar(), 3);
  Tensor *limits = tensor_of(&(Array){each, (double[]){-1, 6, 9}});
  Tensor *total = keep(variable_new(modes.place, 1, 3, DTYPE_F32));
  OpenLoop *loop = loop_open(modes.place, 10, false, NULL);
  Tensor *turn = loop ? loop_turn(loop) : NULL;
  MUST(turn);
  OpenLoop *branch = loop_open(modes.place, 1, false, binary(OP_GREATER, turn, limits));
  MUST(branch);
  Operand operands[] = {{total, 0}, {binary(OP_ADD, total, turn), 0}};
  MUST(call_write(&(Call){OP_ASSIGN, operands, 2, .name = "assign"}, 0));
  finish(branch, NULL, 0);
  finish(loop, NULL, 0);
  Array got = array_of(total);
  CHECK(difference(&got, &(Array){each, (double[]){45, 24, 0}}, 1) == 0,
        "a branch wrote where it was not taken");
  free(got.data);
  release_made();
}

void test_loops(void) {
  seed_random(6);
  const int turns[] = {1, 2, 3, 9, 40};
  for (int i = 0; i < 4 * LENGTH_OF(turns); i++) {
    test_recurrence(turns[i / 4], i % 2, i % 4 < 2 ? 1 : 3);
  }
  test_branch_in_loop();
}
