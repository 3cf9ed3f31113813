// Every kernel that shares its work gives the same result on any number of threads. TSan runs this.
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

void test_threads(void) {
  seed_random(2);
  Attributes window = {.window = {8, 16, {20, 20}, {20, 20}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}};
  Tensor *images = tensor_random(SHAPE(3200, 12), false),
         *filters = tensor_random(SHAPE(16, 72), false);
  Tensor *features = tensor_random(SHAPE(6400, 12), false);
  const struct {
    Op op;
    Attributes attributes;
    Tensor *a, *b;
  } cases[] = {
      {OP_MATMUL, NO_ATTRIBUTES, tensor_random(SHAPE(301, 270), false),
       tensor_random(SHAPE(270, 77), false)},
      {OP_MATMUL, NO_ATTRIBUTES, random_codes(600, 512), tensor_random(SHAPE(512, 5), false)},
      {OP_ADD, NO_ATTRIBUTES, tensor_random(SHAPE(700, 601), false),
       tensor_random(SHAPE(700), false)},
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
  cpu_set_thread_count(before);
  release_made();
}
