// Every kernel that shares its work gives the same result on any number of threads. TSan runs this.
#include "runtime/checks.h"
#include "support.h"

static Tensor *random_codes(int64_t rows, int64_t columns) {
  Shape shape = SHAPE(rows, columns);
  Tensor *tensor = keep(tensor_new(modes.place, &shape, DTYPE_Q8_0, MEMORY_RESIDENT));
  QuantizedMatrix matrix = {tensor->storage.host, DTYPE_Q8_0, rows, columns};
  int codes[QUANTIZED_BLOCK];
  memset(matrix.words, 0, tensor_bytes(tensor));
  for (int64_t at = 0; at < rows * columns / QUANTIZED_BLOCK; at++) {
    for (int i = 0; i < QUANTIZED_BLOCK; i++) codes[i] = random_below(200) - 100;
    quantized_set_block(&matrix, at % rows, at / rows, 1, codes);
  }
  tensor->role = ROLE_PARAMETER;
  return tensor;
}

static Tensor *random_indices(Shape shape, int limit) {
  Array array = array_random(shape, 0, limit - 1);
  for (int64_t i = 0; i < shape_count(&shape); i++) array.data[i] = floor(array.data[i]);
  Tensor *indices = tensor_of(&array);
  free(array.data);
  return indices;
}

enum { MEMBERS = 6, UNITS = 48, TURNS = 20 };

typedef struct {
  Tensor *weight, *first, *key, *limits;
} Population;

static Tensor *binary(Op op, Tensor *a, Tensor *b) { return make(op, NO_ATTRIBUTES, a, b, NULL); }

static void assign(Tensor *target, Tensor *value) {
  MUST(
      call_write(&(Call){OP_ASSIGN, (Operand[]){{target, 0}, {value, 0}}, 2, .name = "assign"}, 0));
}

static Tensor *variable_like(Tensor *value) {
  Array array = array_of(value);
  Tensor *variable = tensor_of(&array);
  variable->role = ROLE_PARAMETER;
  free(array.data);
  return variable;
}

// state <- tanh(weight state + noise), while no member's limit is below the turn. A loop that
// `mixes` its members cannot take them in groups. Gives the state and the sum of the turns.
static void run_population(const Population *given, CheckKind kind, bool mixes, Array found[2]) {
  Tensor *state = variable_like(given->first);
  Tensor *total = variable_like(tensor_of(&(Array){SHAPE(1), (double[]){0}}));
  Recording *recording = start_recording();
  OpenLoop *loop = loop_open(modes.place, TURNS, false, NULL);
  Tensor *turn = loop ? loop_turn(loop) : NULL;
  MUST(turn && check_add(kind, 1, binary(OP_GREATER, turn, given->limits), (Operand){turn, 0}));
  Tensor *noise = make(OP_UNIFORM, (Attributes){.rows = UNITS, .columns = (int64_t)UNITS * MEMBERS},
                       binary(OP_ADD, given->key, turn), NULL, NULL);
  noise = make(OP_RESHAPE, (Attributes){.shape = SHAPE(UNITS, UNITS, 1, 1, 1, MEMBERS)}, noise,
               NULL, NULL);
  Tensor *sum =
      binary(OP_ADD, binary(OP_MATMUL, given->weight, state), binary(OP_TO_MEMBERS, noise, NULL));
  assign(state, binary(OP_TANH, sum, NULL));
  assign(total, binary(OP_ADD, total, turn));
  Tensor *kept = mixes ? binary(OP_FROM_MEMBERS, sum, NULL) : turn;
  MUST(loop_close(loop, &kept, 1));
  Shape shape = loop_result_shape(loop, 0);
  kept = keep(result_new(modes.place, &shape, DTYPE_F32));
  MUST(loop_run(loop, &kept) && recording_add_output(recording, kept));
  loop_free(loop);
  MUST(recording_finish(recording) && recording_replay(recording, 1, NULL, NULL));

  const Plan *plan = recording_plan(recording);
  bool has_groups = false;
  for (int i = 0; i < plan->kernel_count; i++) {
    has_groups |= plan->kernels[i].kind == KIND_LOOP && plan->kernels[i].loop.groups;
  }
  CHECK(has_groups != mixes, "groups are used where members do not mix, and only there");
  const Report *report = recording_reports(recording)->items;
  CHECK(report_part(report, REPORT_SITE, 0) == 0 || (report_part(report, REPORT_MEMBER, 0) == 4 &&
                                                     report_part(report, REPORT_TURN, 0) == 8),
        "the first failure is the one that is reported");
  found[0] = array_of(state);
  found[1] = array_of(total);
  recording_free(recording);
}

static void test_groups(CheckKind kind, double *limits) {
  Shape square = shape_with_members(SHAPE(UNITS, UNITS), MEMBERS);
  Population given = {
      tensor_random(square, true), tensor_random(square, true), tensor_random(SHAPE(2, 1), true),
      variable_like(tensor_of(&(Array){shape_with_members(SHAPE(1), MEMBERS), limits}))};
  Array together[2], apart[2];
  run_population(&given, kind, true, together);
  for (int threads = 1; threads <= 4; threads += 3) {
    cpu_set_thread_count(threads);
    run_population(&given, kind, false, apart);
    for (int i = 0; i < 2; i++) {
      CHECK(difference(&apart[i], &together[i], 1) == 0, "groups on %d threads change value %d",
            threads, i);
      free(apart[i].data);
    }
  }
  for (int i = 0; i < 2; i++) free(together[i].data);
}

// The products of tanh(weight x)'s rows with x's, and the sums of its log-softmax's rows.
static void run_in_tiles(Tensor *weight, Tensor *x, bool records, Array found[2]) {
  Recording *recording = records ? start_recording() : NULL;
  Tensor *hidden = binary(OP_TANH, binary(OP_MATMUL, weight, x), NULL);
  Tensor *turned = make(OP_PERMUTE, (Attributes){.order = {1, 0, 2, 3, 4, 5}}, x, NULL, NULL);
  Tensor *results[] = {binary(OP_MATMUL, hidden, turned),
                       make(OP_SUM, (Attributes){.axis = 1, .axis_count = 1},
                            binary(OP_LOG_SOFTMAX, hidden, NULL), NULL, NULL)};
  for (int i = 0; records && i < 2; i++) MUST(recording_add_output(recording, results[i]));
  if (records) {
    MUST(recording_finish(recording) && recording_replay(recording, 1, NULL, NULL));
    const TilePlan *tiling = recording_plan(recording)->kernels->tiling;
    CHECK(tiling && tiling->count == 4, "a wide batch goes through all kernels tile by tile");
  }
  for (int i = 0; i < 2; i++) {
    found[i] = array_of(records ? recording_output(recording, i) : results[i]);
  }
  if (records) recording_free(recording);
}

static void test_tiles(void) {
  Tensor *weight = tensor_random(SHAPE(200, 5), true), *x = tensor_random(SHAPE(5, 20011), true);
  Array by_ops[2], alone[2], shared[2];
  cpu_set_thread_count(1);
  run_in_tiles(weight, x, false, by_ops);
  run_in_tiles(weight, x, true, alone);
  cpu_set_thread_count(3);
  run_in_tiles(weight, x, true, shared);
  for (int i = 0; i < 2; i++) {
    CHECK(difference(&alone[i], &by_ops[i], 1e3) < 1e-4, "tiles change value %d", i);
    CHECK(difference(&shared[i], &alone[i], 1) == 0, "threads change value %d of tiles", i);
    free(by_ops[i].data), free(alone[i].data), free(shared[i].data);
  }
}

void test_threads(void) {
  seed_random(2);
  Attributes window = {.window = {8, 16, {20, 20}, {20, 20}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}};
  Tensor *images = tensor_random(SHAPE(3200, 12), false),
         *filters = tensor_random(SHAPE(16, 72), false);
  Tensor *features = tensor_random(SHAPE(6400, 12), false);
  Tensor *wide = tensor_random(SHAPE(37, 5001), false);
  Attributes deep = {.window = {16, 16, {20, 20}, {20, 20}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}};
  Tensor *deep_filters = tensor_random(SHAPE(16, 144), false);
  Attributes strided = {.window = {16, 32, {20, 20}, {10, 10}, {3, 3}, {2, 2}, {1, 1}, {1, 1}}};
  Tensor *strided_filters = tensor_random(SHAPE(32, 144), false),
         *few_features = tensor_random(SHAPE(6400, 7), false),
         *few_images = tensor_random(SHAPE(3200, 7), false);
  Tensor *short_lines = tensor_random(SHAPE(3, 9001), false);
  const struct {
    Op op;
    Attributes attributes;
    Tensor *a, *b;
  } cases[] = {
      {OP_MATMUL, NO_ATTRIBUTES, tensor_random(SHAPE(2, 37), false), wide},
      {OP_LOG_SOFTMAX, NO_ATTRIBUTES, short_lines, NULL},
      {OP_RECURRENCE, NO_ATTRIBUTES, short_lines, short_lines},
      {OP_SCATTER_ADD, {.length = 5}, wide, random_indices(SHAPE(37, 5001), 5)},
      {OP_CONVOLVE, deep, features, deep_filters},
      {OP_CONVOLVE_TO_INPUT, deep, features, deep_filters},
      {OP_CONVOLVE_TO_WEIGHT, deep, features, features},
      {OP_CONVOLVE_TO_WEIGHT, deep, few_features, few_features},
      {OP_CONVOLVE, strided, few_features, strided_filters},
      {OP_CONVOLVE_TO_INPUT, strided, few_images, strided_filters},
      {OP_CONVOLVE_TO_WEIGHT, strided, few_images, few_features},
      {OP_MATMUL, NO_ATTRIBUTES, tensor_random(SHAPE(301, 270), false),
       tensor_random(SHAPE(270, 77), false)},
      {OP_MATMUL, NO_ATTRIBUTES, random_codes(600, 512), tensor_random(SHAPE(512, 5), false)},
      {OP_ADD, NO_ATTRIBUTES, tensor_random(SHAPE(700, 601), false),
       tensor_random(SHAPE(700), false)},
      {OP_MATMUL, NO_ATTRIBUTES, tensor_random(SHAPE(33, 5001), false),
       tensor_random(SHAPE(5001, 20), false)},
      {OP_SUM, {.axis = 1, .axis_count = 1}, wide, NULL},
      {OP_SUM, {.axis_count = 1}, wide, NULL},
      {OP_CONCAT, NO_ATTRIBUTES, wide, wide},
      {OP_PAD, {.start = 2, .length = 41}, wide, NULL},
      {OP_ARGMAX, NO_ATTRIBUTES, wide, NULL},
      {OP_ARGSORT, NO_ATTRIBUTES, wide, NULL},
      {OP_SUM, {.axis = 1, .axis_count = 1}, features, NULL},
      {OP_LOG_SOFTMAX, NO_ATTRIBUTES, wide, NULL},
      {OP_LOG_SOFTMAX_BACKWARD, NO_ATTRIBUTES, wide, wide},
      {OP_GATHER, NO_ATTRIBUTES, wide, random_indices(SHAPE(7, 5001), 37)},
      {OP_GATHER, {.axis = 1}, wide, random_indices(SHAPE(1, 9001), 5001)},
      {OP_UNIFORM, {.rows = 7, .columns = 1001}, tensor_random(SHAPE(2, 1, 5), false), NULL},
      {OP_CONVOLVE, window, images, filters},
      {OP_CONVOLVE_TO_INPUT, window, features, filters},
      {OP_CONVOLVE_TO_WEIGHT, window, features, images}};
  int before = cpu_thread_count();
  for (int i = 0; i < LENGTH_OF(cases); i++) {
    cpu_set_thread_count(1);
    Array alone = array_of(make(cases[i].op, cases[i].attributes, cases[i].a, cases[i].b, NULL));
    for (int threads = 2; threads <= 6; threads += threads < 3 ? 1 : 3) {
      cpu_set_thread_count(threads);
      Array shared = array_of(make(cases[i].op, cases[i].attributes, cases[i].a, cases[i].b, NULL));
      CHECK(difference(&shared, &alone, 1) == 0, "%d threads change case %d", threads, i);
      free(shared.data);
    }
    free(alone.data);
  }
  test_tiles();
  test_groups(CHECK_STOPS, (double[]){99, 99, 99, 99, 99, 99});
  test_groups(CHECK_STOPS, (double[]){99, 12, 99, 99, 7, 99});
  test_groups(CHECK_NOTES, (double[]){12, 12, 12, 12, 7, 7});
  cpu_set_thread_count(before);
  release_made();
}
