// Integers must be exact, so these tests allow no error at all.
#include "ir/types.h"
#include "reference.h"

// Among them are the bits of subnormal floats, of infinities, of a signalling NaN and of -0.
static const double edges[] = {0,         1,         -1,         2,         -7,         46340,
                               46341,     -65536,    16777217,   -16777217, 0x7f800000, 0x7f800001,
                               -0x7fffff, INT32_MAX, -INT32_MAX, NAN,       3};
enum { EDGES = LENGTH_OF(edges) };

static Tensor *integers(Shape shape, const double *values) {
  Tensor *tensor = keep(tensor_new(modes.place, &shape, DTYPE_I32, MEMORY_RESIDENT));
  MUST(tensor && tensor_write(tensor, 0, shape_count(&shape), values, DTYPE_F64));
  return tensor;
}

static void check_values(const char *what, const Tensor *tensor, const double *expected) {
  Array got = array_of(tensor);
  CHECK(difference(&got, &(Array){got.shape, (double *)expected}, 1) == 0,
        "%s is wrong for integers", what);
  free(got.data);
}

static void test_arithmetic(Op op) {
  Array x[] = {{SHAPE(EDGES), (double *)edges},
               {SHAPE(1, EDGES), (double *)edges},
               {SHAPE(1), (double *)edges}};
  double expected[EDGES * EDGES];
  for (int i = 0; i < EDGES * EDGES; i++) {
    expected[i] = reference_element(op, &NO_ATTRIBUTES, x, (Shape){{i % EDGES, i / EDGES}, 1, 2});
    if (op == OP_TO_REAL && modes.place.dtype == DTYPE_F32) expected[i] = (float)expected[i];
  }
  Tensor *second = op == OP_TO_REAL ? NULL : integers(x[1].shape, edges);
  check_values(op_table[op].name,
               make(op, NO_ATTRIBUTES, integers(x[0].shape, edges), second, NULL), expected);
}

static void test_moves(void) {
  double backwards[EDGES], repeated[EDGES];
  for (int i = 0; i < EDGES; i++) backwards[i] = EDGES - 1 - i, repeated[i] = edges[11];
  Tensor *x = integers(SHAPE(EDGES), edges), *order = integers(SHAPE(EDGES), backwards);
  Tensor *y =
      make(OP_GATHER, NO_ATTRIBUTES, make(OP_GATHER, NO_ATTRIBUTES, x, order, NULL), order, NULL);
  y = make(OP_SLICE, (Attributes){.axis = 0, .start = EDGES, .length = EDGES},
           make(OP_CONCAT, NO_ATTRIBUTES, order, y, NULL), NULL, NULL);
  y = make(OP_CHOOSE, NO_ATTRIBUTES, integers(SHAPE(1), edges), order, y);
  CHECK(y->label == DTYPE_I32, "moved integers are %s", dtype_name(y->label));
  check_values("moving", y, edges);
  check_values("repeating",
               make(OP_EXPAND, (Attributes){.shape = SHAPE(EDGES)}, integers(SHAPE(1), repeated),
                    NULL, NULL),
               repeated);
}

// Three turns that each add the turn's number to a count, and a constant that f32 would round.
static void test_counting(void) {
  Tensor *first = integers(SHAPE(1), &edges[8]);
  OpenLoop *loop = loop_open(modes.place, 3, true, NULL);
  Tensor *count = loop ? loop_carry(loop, first, 1) : NULL;
  Tensor *turn = count ? loop_turn(loop) : NULL;
  MUST(turn);
  Operand terms[] = {{make(OP_INTEGER_ADD, NO_ATTRIBUTES, count, turn, NULL), 0}, {NULL, edges[8]}};
  Tensor *next = keep(call_op(&(Call){OP_INTEGER_ADD, terms, .count = 2}));
  MUST(next && loop_close(loop, &next, 1));
  Tensor *last = keep(result_new(modes.place, &next->shape, loop_result_label(loop, 0)));
  MUST(last && loop_run(loop, &last));
  loop_free(loop);
  check_values("counting", last, &(double){4 * edges[8] + 3});
}

void test_integers(void) {
  for (Op op = 0; op_table[op].kind == KIND_ELEMENTWISE; op++) {
    if (operand_type(op, 0) == TYPE_INTEGER) test_arithmetic(op);
  }
  test_moves();
  test_counting();
  release_made();
}
