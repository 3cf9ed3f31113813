// Every op against its reference, and its gradient against finite differences of that.
#include "ir/types.h"
#include "reference.h"

// How an operand is filled.
typedef enum { SIGNED, POSITIVE, WHOLE, INDEX, ONE_HOT, SPECIAL } Fill;

typedef struct {
  Op op;
  Attributes attributes;
  Shape shapes[MAX_OPERANDS];
  Fill fills[MAX_OPERANDS];
} Case;

static const double special_values[] = {0,    1,     -1,       2,         -2,  0.5,  2.5,
                                        -3.5, 1e-6F, -1e-20F,  20,        -20, 80.5, -80,
                                        200,  -200,  INFINITY, -INFINITY, NAN};
enum { SPECIALS = LENGTH_OF(special_values) };

static bool is_tested[OP_COUNT];

static Array filled(Shape shape, Fill fill) {
  Array x = fill == POSITIVE ? array_random(shape, 0.05, 0.95) : array_random(shape, -2, 2);
  for (int64_t i = 0; i < shape_count(&shape); i++) {
    if (fill == WHOLE) x.data[i] = random_below(3);
    if (fill == INDEX) x.data[i] = random_below(9) - 1; // some are out of range
    if (fill == ONE_HOT) x.data[i] = i % shape.size[0] == i / shape.size[0] % shape.size[0];
    if (fill == SPECIAL) x.data[i] = special_values[i];
  }
  return x;
}

static Array member_of(const Array *x, int member) {
  int64_t first = x->shape.members > 1 ? member * shape_count_each(&x->shape) : 0;
  return (Array){shape_with_members(x->shape, 1), x->data + first};
}

static Array reference(const Case *test, const Array *x, Shape shape) {
  Array y = array_random(shape, 0, 0);
  Shape at = {{0}, 1, 0};
  for (int64_t i = 0; i < shape_count(&shape); i++) {
    double value = reference_element(test->op, &test->attributes, x, at);
    bool overflows = modes.place.dtype == DTYPE_F32 && fabs(value) > 3.4e38;
    y.data[i] = overflows ? value * INFINITY : value;
    for (int axis = 0; axis < MAX_AXES && ++at.size[axis] == shape.size[axis]; axis++) {
      at.size[axis] = 0;
    }
  }
  return y;
}

// The reference's weighted sum, with operand `moved` displaced along `direction`.
static double displaced_loss(const Case *test, const Array *x, int moved, const Array *direction,
                             double step, const Array *weights) {
  Array displaced[MAX_OPERANDS] = {x[0], x[1], x[2]};
  displaced[moved] = array_random(x[moved].shape, 0, 0);
  for (int64_t i = 0; i < shape_count(&direction->shape); i++) {
    displaced[moved].data[i] = x[moved].data[i] + step * direction->data[i];
  }
  Array y = reference(test, displaced, weights->shape);
  double total = 0;
  for (int64_t i = 0; i < shape_count(&y.shape); i++) total += y.data[i] * weights->data[i];
  free(y.data);
  free(displaced[moved].data);
  return total;
}

static void check_gradient(const Case *test, const Array *x, int operand, const Tensor *gradient,
                           const Array *weights) {
  const double step = 1e-7;
  if (!CHECK(gradient != NULL, "%s: operand %d has no gradient", op_table[test->op].name,
             operand)) {
    return;
  }
  Array direction = array_random(x[operand].shape, -1, 1), got = array_of(gradient);
  double slope = 0, size = 1;
  for (int64_t i = 0; i < shape_count(&got.shape); i++) {
    slope += got.data[i] * direction.data[i];
    size = hypot(size, got.data[i]);
  }
  double expected = (displaced_loss(test, x, operand, &direction, step, weights) -
                     displaced_loss(test, x, operand, &direction, -step, weights)) /
                    (2 * step);
  CHECK(fabs(slope - expected) < 2e-5 * size, "%s on %s: the slope for operand %d is %g, not %g",
        op_table[test->op].name, shape_text(&x[0].shape).text, operand, slope, expected);
  free(direction.data);
  free(got.data);
}

// Operand i has members where bit i of `which` is set, and the others are shared. Each member must
// get what it would alone.
static void check_map(const Case *test, int count, unsigned which) {
  enum { MEMBERS = 3 };
  Array x[MAX_OPERANDS] = {0};
  Tensor *operands[MAX_OPERANDS] = {0};
  for (int i = 0; i < count; i++) {
    x[i] =
        filled(shape_with_members(test->shapes[i], (which >> i) & 1 ? MEMBERS : 1), test->fills[i]);
    operands[i] = tensor_of(&x[i]);
  }
  Array all = array_of(make(test->op, test->attributes, operands[0], operands[1], operands[2]));
  for (int member = 0; member < MEMBERS; member++) {
    for (int i = 0; i < count; i++) {
      Array own = member_of(&x[i], member);
      operands[i] = tensor_of(&own);
    }
    Array alone = array_of(make(test->op, test->attributes, operands[0], operands[1], operands[2]));
    Array own = member_of(&all, member);
    CHECK(all.shape.members == MEMBERS && difference(&own, &alone, 4) < 64 * precision(),
          "%s on %s is wrong for member %d", op_table[test->op].name, shape_text(&x[0].shape).text,
          member);
    free(alone.data);
  }
  for (int i = 0; i < count; i++) free(x[i].data);
  free(all.data);
}

static void run(Case test) {
  Array x[MAX_OPERANDS] = {0};
  Tensor *operands[MAX_OPERANDS] = {0}, *gradients[MAX_OPERANDS];
  int count = op_table[test.op].operand_count == ANY_NUMBER ? 2 : op_table[test.op].operand_count;
  bool is_special = test.fills[0] == SPECIAL;
  int64_t largest = 0;
  for (int i = 0; i < count; i++) {
    x[i] = filled(test.shapes[i], test.fills[i]);
    operands[i] = tensor_of(&x[i]);
    operands[i]->requires_grad = test.fills[i] <= POSITIVE && op_is_differentiable(test.op, i);
    largest = larger(largest, shape_count(&x[i].shape));
  }
  tape_set_recording(true);
  Tensor *y = make(test.op, test.attributes, operands[0], operands[1], operands[2]);
  Array got = array_of(y), expected = reference(&test, x, y->shape),
        weights = array_random(y->shape, -1, 1);
  // Special values are held to relative accuracy. A sum may lose what its terms cancel.
  bool is_elementwise = op_table[test.op].kind == KIND_ELEMENTWISE;
  double floor = is_special ? 1e-30 : is_elementwise ? 1 : 1 + sqrt((double)largest) / 4;
  double error = difference(&got, &expected, floor) / precision();
  CHECK(error < (is_special ? 400 : 64), "%s on %s is off by %g roundings", op_table[test.op].name,
        shape_text(&x[0].shape).text, error);

  Tensor *loss = make(OP_SUM, ALL_AXES,
                      make(OP_MULTIPLY, NO_ATTRIBUTES, y, tensor_of(&weights), NULL), NULL, NULL);
  tape_set_recording(false);
  gradients_of(loss, operands, count, gradients, true);
  for (int i = 0; i < count; i++) {
    if (operands[i]->requires_grad) check_gradient(&test, x, i, gradients[i], &weights);
  }
  bool has_free_axis = y->shape.size[LAST_AXIS] == 1;
  if (!is_special && has_free_axis && largest < 2000) {
    check_map(&test, count, 1U + (unsigned)random_below((1 << count) - 1));
  }
  for (int i = 0; i < count; i++) free(x[i].data);
  free(got.data);
  free(expected.data);
  free(weights.data);
  release_made();
  is_tested[test.op] = true;
}

static void test_elementwise(Op op, Fill first) {
  const Shape shapes[][MAX_OPERANDS] = {{SHAPE(1), SHAPE(1), SHAPE(1)},
                                        {SHAPE(0, 3), SHAPE(1, 3), SHAPE(0)},
                                        {SHAPE(37, 29), SHAPE(37, 29), SHAPE(1)},
                                        {SHAPE(1, 131), SHAPE(5), SHAPE(5, 131)},
                                        {SHAPE(4, 27), SHAPE(4), SHAPE(1, 27)},
                                        {SHAPE(3, 1, 17, 2), SHAPE(3, 19, 1, 2), SHAPE(1, 19, 17)}};
  Fill second = op == OP_REMAINDER ? POSITIVE : SIGNED; // its jumps crowd near a divisor of 0
  for (int i = 0; i < LENGTH_OF(shapes); i++) {
    run((Case){op, NO_ATTRIBUTES, {shapes[i][0], shapes[i][1], shapes[i][2]}, {first, second}});
  }
  if (op_table[op].kind != KIND_ELEMENTWISE) return;
  // Every special value against every other.
  run((Case){op,
             NO_ATTRIBUTES,
             {SHAPE(SPECIALS), SHAPE(1, SPECIALS), SHAPE(1)},
             {SPECIAL, SPECIAL, SPECIAL}});
}

static void test_products(void) {
  // rows, depth, columns: empty, thin, one past each tile and block, and deep enough to be split
  static const int64_t sizes[][3] = {
      {1, 1, 1},    {3, 0, 2},     {0, 4, 2},     {64, 64, 1},  {1, 67, 13},   {17, 5, 7},
      {65, 33, 25}, {70, 515, 11}, {257, 40, 14}, {2, 3, 1153}, {47, 130, 70}, {4, 70001, 1},
      {131, 9, 2},  {3, 41, 263},  {150, 19, 1},  {2, 50, 35},  {4, 33, 18},   {96, 70, 8}};
  for (int i = 0; i < LENGTH_OF(sizes); i++) {
    run((Case){OP_MATMUL,
               NO_ATTRIBUTES,
               {SHAPE(sizes[i][0], sizes[i][1]), SHAPE(sizes[i][1], sizes[i][2])},
               {SIGNED}});
  }
  run((Case){OP_MATMUL, NO_ATTRIBUTES, {SHAPE(5, 7, 3, 1), SHAPE(7, 4, 3, 2)}, {SIGNED}});
  run((Case){OP_MATMUL, NO_ATTRIBUTES, {SHAPE(5, 7, 1, 1, 1, 3), SHAPE(7, 4, 1, 2)}, {SIGNED}});
  const Op activations[] = {OP_COPY, OP_RELU, OP_TANH, OP_SIGMOID};
  for (int i = 0; i < LENGTH_OF(activations); i++) {
    run((Case){OP_DENSE,
               {.activation = activations[i]},
               {SHAPE(19, 8), SHAPE(8, 13), SHAPE(19)},
               {SIGNED}});
    run((Case){OP_DENSE,
               {.activation = activations[i]},
               {SHAPE(260, 259), SHAPE(259, 2), SHAPE(260)},
               {SIGNED}});
    run((Case){OP_DENSE, // shallow
               {.activation = activations[i]},
               {SHAPE(133, i + 1), SHAPE(i + 1, 9), SHAPE(133)},
               {SIGNED}});
    run((Case){OP_DENSE, // thin
               {.activation = activations[i]},
               {SHAPE(i + 1, 37), SHAPE(37, 19), SHAPE(i + 1)},
               {SIGNED}});
  }
}

static Tensor *transposed(Tensor *x) { return make(OP_PERMUTE, TRANSPOSED, x, NULL, NULL); }

// Enough batches for each of a GPU's larger tilings, read as vectors and not. In graph mode a
// product reads transposed operands in place; with whole numbers it must give the same exactly.
static void test_tilings(void) {
  static const int64_t sizes[][3] = {
      {17, 67, 120}, {36, 36, 120}, {68, 4, 240}}; // side, depth, batches
  for (int i = 0; i < LENGTH_OF(sizes); i++) {
    Shape shapes[] = {SHAPE(sizes[i][0], sizes[i][1], sizes[i][2]),
                      SHAPE(sizes[i][1], sizes[i][0])};
    Array x[MAX_OPERANDS] = {filled(shapes[0], WHOLE), filled(shapes[1], WHOLE)};
    Tensor *a = tensor_of(&x[0]), *b = tensor_of(&x[1]), *a_across = transposed(a),
           *b_across = transposed(b);
    Array direct = array_of(make(OP_MATMUL, NO_ATTRIBUTES, a, b, NULL));
    modes.graph_mode = true;
    Array across =
        array_of(make(OP_MATMUL, NO_ATTRIBUTES, transposed(a_across), transposed(b_across), NULL));
    modes.graph_mode = false;
    Array expected = reference(&(Case){.op = OP_MATMUL}, x, direct.shape);
    CHECK(difference(&direct, &expected, 1) == 0 && difference(&across, &expected, 1) == 0,
          "a product of %s is wrong", shape_text(&shapes[0]).text);
    double *all[] = {x[0].data, x[1].data, direct.data, across.data, expected.data};
    for (int j = 0; j < LENGTH_OF(all); j++) free(all[j]);
    release_made();
  }
}

static Tensor *in_f16(const Array *array) {
  Tensor *tensor = keep(tensor_new(modes.place, &array->shape, DTYPE_F16, MEMORY_RESIDENT));
  MUST(tensor && tensor_write(tensor, 0, shape_count(&array->shape), array->data, DTYPE_F64));
  return tensor;
}

// Large enough for matrix units, and with partial tiles.
static void test_halves(void) {
  Case dense = {
      OP_DENSE, {.activation = OP_RELU}, {SHAPE(136, 72, 2), SHAPE(72, 120), SHAPE(136)}, {WHOLE}};
  Array x[MAX_OPERANDS];
  for (int i = 0; i < MAX_OPERANDS; i++) x[i] = filled(dense.shapes[i], WHOLE);
  for (int i = 0; i < 136; i++) x[2].data[i] -= 72; // so that the activation has work to do
  Array expected = reference(&dense, x, SHAPE(136, 120, 2));
  for (int mixed = 0; mixed < 2; mixed++) { // an f32 bias makes the result f32
    Tensor *bias = mixed ? tensor_of(&x[2]) : in_f16(&x[2]);
    Array got = array_of(make(OP_DENSE, dense.attributes, in_f16(&x[0]), in_f16(&x[1]), bias));
    CHECK(difference(&got, &expected, 1) == 0, "a product of halves is wrong");
    free(got.data);
  }
  for (int i = 0; i < MAX_OPERANDS; i++) free(x[i].data);
  free(expected.data);
  release_made();
}

static void test_axes(void) {
  const Shape shapes[] = {SHAPE(1),     SHAPE(4, 0),    SHAPE(4, 301),
                          SHAPE(67, 5), SHAPE(1031, 2), SHAPE(7, 6, 5)};
  const Op of_columns[] = {OP_MAX,     OP_LOG_SOFTMAX, OP_LOG_SOFTMAX_BACKWARD,
                           OP_SOFTMAX, OP_LOG_SUM_EXP, OP_SQUARE_SUM};
  for (int i = 0; i < LENGTH_OF(shapes); i++) {
    Shape x = shapes[i];
    for (int j = 0; j < LENGTH_OF(of_columns); j++) {
      run((Case){of_columns[j], NO_ATTRIBUTES, {x, x}, {SIGNED}});
    }
    run((Case){OP_SUM, ALL_AXES, {x}, {SIGNED}});
    run((Case){OP_PERMUTE, {.order = {2, 0, 1, 3, 4, 5}}, {x}, {SIGNED}});
    run((Case){OP_RESHAPE, {.shape = SHAPE(1, shape_count(&x))}, {x}, {SIGNED}});
    for (int axis = 0; axis < 3; axis++) {
      int64_t length = x.size[axis];
      Shape other = x, index = shape_scalar();
      other.size[axis] = index.size[axis] = 3;
      run((Case){OP_SUM, {.axis = axis, .axis_count = 1}, {x}, {SIGNED}});
      run((Case){
          OP_SLICE, {.axis = axis, .start = length / 3, .length = length / 2}, {x}, {SIGNED}});
      run((Case){OP_PAD, {.axis = axis, .start = 2, .length = length + 3}, {x}, {SIGNED}});
      run((Case){OP_CONCAT, {.axis = axis}, {x, other}, {SIGNED}});
      run((Case){OP_SCATTER_ADD, {.axis = axis, .length = 6}, {other, index}, {SIGNED, INDEX}});
      run((Case){OP_RECURRENCE, {.axis = axis, .is_reversed = i % 2}, {x, x}, {POSITIVE, SIGNED}});
      if (length == 0) continue;
      run((Case){OP_MEAN, {.axis = axis, .axis_count = 1}, {x}, {SIGNED}});
      run((Case){OP_ARGMAX, {.axis = axis}, {x}, {WHOLE}});
      run((Case){OP_GATHER, {.axis = axis}, {x, index}, {SIGNED, INDEX}});
    }
  }
  run((Case){OP_GATHER, NO_ATTRIBUTES, {SHAPE(5, 40), SHAPE(1, 40)}, {SIGNED, INDEX}});
  run((Case){OP_SCATTER_ADD,
             {.axis = 1, .length = 5},
             {SHAPE(2, 20000), SHAPE(1, 20000)},
             {WHOLE, INDEX}});
  run((Case){OP_ARGSORT, NO_ATTRIBUTES, {SHAPE(SPECIALS)}, {SPECIAL}});
  run((Case){OP_ARGSORT, NO_ATTRIBUTES, {SHAPE(67, 2, 2)}, {WHOLE}});
  run((Case){OP_ARGSORT, NO_ATTRIBUTES, {SHAPE(131, 2)}, {SIGNED}});
  run((Case){OP_SUM, ALL_AXES, {SHAPE(100003)}, {WHOLE}});
  run((Case){OP_SUM, {.axis = 1, .axis_count = 1}, {SHAPE(3, 70001)}, {WHOLE}});
  for (int centered = 0; centered < 2; centered++) {
    run((Case){
        OP_NORMALIZE, {.is_centered = centered}, {SHAPE(19, 5), SHAPE(1)}, {SIGNED, POSITIVE}});
  }
  run((Case){OP_NORM, NO_ATTRIBUTES, {SHAPE(5000), SHAPE(3, 7)}, {SIGNED}});
  run((Case){OP_EXPAND, {.shape = SHAPE(3, 4, 5)}, {SHAPE(3, 1, 5)}, {SIGNED}});
}

static void test_windows(void) {
  // channels, filters, size, result, kernel, stride, dilation, padding
  static const Window windows[] = {
      {2, 3, {7, 6}, {3, 4}, {3, 2}, {2, 1}, {1, 2}, {0, 0}},
      {3, 5, {5, 4}, {5, 3}, {2, 3}, {1, 2}, {3, 1}, {1, 2}},
      {1, 2, {19, 13}, {19, 13}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, // two tiles of positions
      {29, 2, {4, 3}, {2, 1}, {3, 3}, {1, 1}, {1, 1}, {0, 0}},    // and of taps
      {19, 29, {5, 4}, {3, 2}, {3, 3}, {2, 2}, {1, 1}, {1, 1}},   // no patches
      {9, 31, {11, 8}, {4, 3}, {4, 2}, {2, 3}, {2, 1}, {1, 0}},   // pixels that no tap reads
      {17, 19, {37, 7}, {35, 7}, {3, 3}, {1, 1}, {1, 1}, {0, 1}}, // Winograd's cells, in long rows
      {67, 66, {7, 6}, {7, 6}, {3, 3}, {1, 1}, {1, 1}, {3, 0}}};  // and in two slabs
  for (int i = 0; i < LENGTH_OF(windows); i++) {
    const Window *window = &windows[i];
    Attributes attributes = {.window = *window};
    Shape x = SHAPE(area_of(window->size) * window->channels, 3),
          y = SHAPE(area_of(window->result) * window->filters, 3);
    Shape weight = SHAPE(window->filters, area_of(window->kernel) * window->channels);
    run((Case){OP_CONVOLVE, attributes, {x, weight}, {SIGNED}});
    run((Case){OP_CONVOLVE_TO_INPUT, attributes, {y, weight}, {SIGNED}});
    run((Case){OP_CONVOLVE_TO_WEIGHT, attributes, {y, x}, {SIGNED}});
    run((Case){OP_CONVOLUTION, attributes, {x, weight, SHAPE(window->filters)}, {SIGNED}});
  }
  Attributes many = {.window = {2, 31, {6, 5}, {4, 3}, {3, 3}, {1, 1}, {1, 1}, {0, 0}}};
  run((Case){OP_CONVOLVE_TO_WEIGHT, many, {SHAPE(372, 43), SHAPE(60, 43)}, {SIGNED}}); // in parts
  Attributes pool = {.window = {2, 2, {7, 6}, {3, 4}, {2, 3}, {2, 1}, {1, 1}, {0, 0}}};
  run((Case){OP_WINDOW_ARGMAX, pool, {SHAPE(84, 3)}, {WHOLE}});
  run((Case){OP_MAX_POOL, pool, {SHAPE(84, 3)}, {SIGNED}});
}

// The generator's published answer for a zero key and counter starts with 0x6627e8d5. The other
// figures pin the rest of the stream to be the same on every back end.
static void test_uniform(void) {
  Array zeros = array_random(SHAPE(2), 0, 0);
  Array first = array_of(
      make(OP_UNIFORM, (Attributes){.rows = 1001, .columns = 7}, tensor_of(&zeros), NULL, NULL));
  Array second = array_of(make(OP_UNIFORM, (Attributes){.stream = 1, .rows = 1001, .columns = 7},
                               tensor_of(&zeros), NULL, NULL));
  CHECK(first.data[0] == ((0x6627e8d5 >> 9) + 0.5) * 0x1p-23, "Philox starts with %g",
        first.data[0]);
  static double earlier_mean;
  double mean = 0, covariance = 0;
  for (int i = 0; i < 7007; i++) {
    mean += first.data[i] / 7007;
    covariance += (first.data[i] - 0.5) * (second.data[i] - 0.5) / 7007;
  }
  CHECK(fabs(mean - 0.5) < 0.015 && fabs(covariance) < 0.004,
        "the mean is %g, the streams' covariance %g", mean, covariance);
  CHECK(earlier_mean == 0 || mean == earlier_mean, "the numbers differ between back ends");
  earlier_mean = mean;
  free(zeros.data);
  free(first.data);
  free(second.data);
  release_made();
  is_tested[OP_UNIFORM] = true;
}

static void test_losses(void) {
  run((Case){
      OP_HUBER, NO_ATTRIBUTES, {SHAPE(5, 13), SHAPE(5, 13), SHAPE(1)}, {SIGNED, SIGNED, POSITIVE}});
  run((Case){
      OP_SMOOTH_L1, NO_ATTRIBUTES, {SHAPE(5, 13), SHAPE(5), SHAPE(1)}, {SIGNED, SIGNED, POSITIVE}});
  run((Case){OP_ENTROPY, NO_ATTRIBUTES, {SHAPE(5, 13)}, {SIGNED}});
  run((Case){OP_NORMAL_LOG_DENSITY,
             NO_ATTRIBUTES,
             {SHAPE(5, 13), SHAPE(5, 13), SHAPE(5)},
             {SIGNED, SIGNED, POSITIVE}});
  run((Case){OP_MSE_LOSS, NO_ATTRIBUTES, {SHAPE(5, 13), SHAPE(5, 13)}, {SIGNED}});
  run((Case){OP_MSE_LOSS, NO_ATTRIBUTES, {SHAPE(5, 13), SHAPE(1)}, {SIGNED}});
  run((Case){OP_CROSS_ENTROPY, NO_ATTRIBUTES, {SHAPE(5, 13), SHAPE(5, 13)}, {POSITIVE, POSITIVE}});
  run((Case){
      OP_SOFTMAX_CROSS_ENTROPY, NO_ATTRIBUTES, {SHAPE(5, 13), SHAPE(5, 13)}, {SIGNED, ONE_HOT}});
  run((Case){OP_CLASS_CROSS_ENTROPY, NO_ATTRIBUTES, {SHAPE(3, 13), SHAPE(1, 13)}, {SIGNED, WHOLE}});
}

// The rest are sources, or are tested elsewhere: in files of their own, in recordings and in the R
// suite.
static bool needs_a_case(Op op) {
  OpKind kind = op_table[op].kind;
  return kind != KIND_SOURCE && kind != KIND_ALIAS && kind != KIND_LOOP && kind != KIND_RESULT &&
         kind != KIND_MATRIX && op != OP_ADD_INTO && op != OP_CAST && op != OP_SCATTER_INTO &&
         op != OP_GUMBEL && op != OP_NORMAL && op != OP_DEQUANTIZE && op != OP_QUANTIZED_PRODUCT &&
         kind != KIND_ATTENTION && op != OP_ATTENTION && op != OP_COEFFICIENT &&
         op != OP_ADVANTAGES && op < OP_IS_NO_INDEX;
}

void test_ops(void) {
  seed_random(3);
  for (Op op = 0; op_table[op].kind == KIND_ELEMENTWISE; op++) {
    if (operand_type(op, 0) == TYPE_INTEGER || (op >= OP_LGAMMA && op <= OP_BINOMIAL)) {
      // test_integers() has the first, and the R suite holds the others to R's own
      is_tested[op] = true;
      continue;
    }
    bool is_positive = op == OP_SQRT || op == OP_LOG || op == OP_LOG1P || op == OP_POWER;
    test_elementwise(op, op == OP_CHOOSE || op == OP_EQUAL ? WHOLE
                         : is_positive                     ? POSITIVE
                                                           : SIGNED);
  }
  const Op composites[] = {OP_DETACH, OP_SILU,        OP_GELU,     OP_SIGN,
                           OP_CLAMP,  OP_CLIP_FACTOR, OP_IS_FINITE};
  for (int i = 0; i < LENGTH_OF(composites); i++) test_elementwise(composites[i], SIGNED);
  test_products();
  if (!modes.place.device->is_host) test_tilings();
  if (!modes.place.device->is_host) test_halves();
  test_axes();
  test_windows();
  test_uniform();
  test_losses();
  for (Op op = 0; op < OP_COUNT; op++) {
    CHECK(is_tested[op] || !needs_a_case(op), "%s has no test", op_table[op].name);
  }
}
