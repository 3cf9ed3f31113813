// Quantized tensors, against plain loops over the scales and codes that they were made from.
#include "support.h"

// A tensor of random blocks, and the values that it stands for.
static Tensor *random_quantized(DType dtype, int64_t rows, int64_t columns, Array *values) {
  *values = array_random(SHAPE(rows, columns), 0, 0);
  Tensor *tensor = keep(tensor_new(modes.place, &values->shape, dtype, MEMORY_RESIDENT));
  QuantizedMatrix matrix = {calloc(tensor_bytes(tensor), 1), dtype, rows, columns};
  MUST(matrix.words);
  int levels = 1 << quantized_bits(dtype), codes[QUANTIZED_BLOCK];
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t first = 0; first < columns; first += QUANTIZED_BLOCK) {
      float scale = (float)(random_below(2048) - 1024) / 512 / (float)levels;
      for (int i = 0; i < QUANTIZED_BLOCK; i++) {
        codes[i] = random_below(levels) - levels / 2;
        values->data[row + (first + i) * rows] = (double)scale * codes[i];
      }
      quantized_set_block(&matrix, row, first / QUANTIZED_BLOCK, scale, codes);
    }
  }
  MUST(tensor_write(tensor, 0, rows * columns, matrix.words, dtype));
  free(matrix.words);
  tensor->role = ROLE_PARAMETER;
  tensor->placed_at = modes.switches;
  return tensor;
}

static Array plain_product(const Array *a, const Array *b) {
  int64_t rows = a->shape.size[0], depth = a->shape.size[1];
  Array product = array_random(SHAPE(rows, b->shape.size[1], b->shape.size[2]), 0, 0);
  for (int64_t at = 0; at < shape_count(&product.shape); at++) {
    for (int64_t k = 0; k < depth; k++) {
      product.data[at] += a->data[at % rows + k * rows] * b->data[k + at / rows * depth];
    }
  }
  return product;
}

static void check_equal(const char *what, const Tensor *tensor, const Array *expected,
                        double tolerance) {
  Array got = array_of(tensor);
  double error = difference(&got, expected, 1);
  CHECK(error <= tolerance, "%s is off by %g at %s", what, error, shape_text(&got.shape).text);
  free(got.data);
}

static void test_product(DType dtype, int64_t rows, Shape x_shape) {
  Array weights, x = array_random(x_shape, -1, 1);
  Tensor *weight = random_quantized(dtype, rows, x_shape.size[0], &weights), *input = tensor_of(&x);
  Array expected = plain_product(&weights, &x);
  double tolerance = 4 * (double)x_shape.size[0] * precision();
  check_equal("what is read", weight, &weights, 0);
  check_equal("a widened copy", make(OP_COPY, NO_ATTRIBUTES, weight, NULL, NULL), &weights, 0);
  check_equal("the product", make(OP_MATMUL, NO_ATTRIBUTES, weight, input, NULL), &expected,
              tolerance);
  free(weights.data), free(x.data), free(expected.data);
  release_made();
}

static void test_is_not_widened(DType dtype) {
  Array weights;
  Tensor *weight = random_quantized(dtype, 64, 256, &weights);
  Tensor *x = tensor_random(SHAPE(256, 5), true);
  size_t before = storage_bytes_in_use();
  Recording *recording = start_recording();
  MUST(recording_add_output(recording, make(OP_MATMUL, NO_ATTRIBUTES, weight, x, NULL)) &&
       recording_finish(recording));
  CHECK(storage_bytes_in_use() - before < tensor_bytes(weight), "a product holds %zu bytes",
        storage_bytes_in_use() - before);
  recording_free(recording);
  free(weights.data);
  release_made();
}

void test_quantized(void) {
  // Rows, then x: past a panel, a tile, a layer of the depth, a strip, and enough for two threads.
  static const int64_t cases[][4] = {{1, 32, 1, 1},    {17, 96, 2, 1},   {67, 288, 3, 1},
                                     {16, 64, 0, 1},   {33, 544, 13, 1}, {5, 32, 4, 3},
                                     {131, 320, 20, 1}};
  seed_random(11);
  for (DType dtype = DTYPE_Q8_0; dtype <= DTYPE_Q4_0; dtype++) {
    for (int i = 0; i < LENGTH_OF(cases); i++) {
      test_product(dtype, cases[i][0], SHAPE(cases[i][1], cases[i][2], cases[i][3]));
    }
    test_is_not_widened(dtype);
  }
}
