// Times tilings of the GPU's products by the device's clock, and checks each against the first.
//
// usage: make -C tests/core SANITIZE= BUILD=build/fast products
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine.h"
#include "vulkan/products.h"

typedef struct {
  int64_t rows, depth, columns, batches;
  bool turns_a, turns_b;
} Case;

static const Case cases[] = {
    {4096, 4096, 4096, 1, false, false}, {1024, 784, 1024, 1, false, false},
    {1024, 328, 8192, 1, false, false},  {64, 64, 128, 256, false, false},
    {256, 256, 256, 1, false, false},    {1024, 1024, 1024, 1, true, false},
    {1024, 1024, 1024, 1, false, true},  {64, 64, 64, 1, false, false},
};

static const Tiling single[] = {
    {{8, 16}, {4, 2}, 1, 8, 2, 0, false},   {{16, 16}, {2, 2}, 1, 16, 1, 0, false},
    {{16, 16}, {2, 2}, 1, 16, 2, 0, false}, {{16, 8}, {2, 2}, 2, 16, 2, 0, false},
    {{8, 8}, {2, 2}, 4, 32, 1, 0, false},   {{16, 16}, {1, 1}, 1, 32, 1, 0, false},
    {{16, 16}, {1, 1}, 1, 16, 2, 0, false}, {{8, 8}, {1, 1}, 4, 64, 1, 0, false},
    {{4, 4}, {1, 1}, 8, 64, 1, 0, false},
};

static const Tiling half[] = {
    {{2, 2}, {4, 4}, 1, 32, 1, 0, false}, {{2, 4}, {4, 4}, 1, 32, 1, 0, false},
    {{4, 2}, {4, 4}, 1, 32, 1, 0, false}, {{2, 4}, {4, 2}, 1, 64, 1, 0, false},
    {{4, 2}, {2, 4}, 1, 32, 1, 0, false}, {{2, 1}, {2, 4}, 1, 32, 1, 0, false},
};

enum { HALF_CASES = 5 }; // the first ones

static void must(bool succeeded) {
  if (succeeded) return;
  fprintf(stderr, "%s\n", last_failure()->message);
  exit(EXIT_FAILURE);
}

static Tensor *call(Op op, Attributes attributes, Tensor *a, Tensor *b) {
  Tensor *result = call_op(&(Call){op, (Operand[]){{a, 0}, {b, 0}}, b ? 2 : 1,
                                   .attributes = attributes, .is_exact = op == OP_NORM});
  must(result);
  return result;
}

static Tensor *random_tensor(int64_t rows, int64_t columns, int64_t batches, bool turned,
                             DType dtype) {
  Shape shape =
      shape_resized(turned ? shape_matrix(columns, rows) : shape_matrix(rows, columns), 2, batches);
  Tensor *tensor = tensor_new(modes.place, &shape, dtype, MEMORY_RESIDENT);
  float *values = memory_zeroed((size_t)shape_count(&shape), sizeof(float));
  must(tensor && values);
  for (int64_t i = 0; i < shape_count(&shape); i++) {
    values[i] = (float)(hash_bytes(0, &i, sizeof i) % 2001) / 1000 - 1;
  }
  must(tensor_write(tensor, 0, shape_count(&shape), values, DTYPE_F32));
  memory_free(values);
  tensor->role = ROLE_PARAMETER;
  return tensor;
}

// Gives the least seconds, after enough runs to raise the card's clock, and a sum of the result.
static double time_product(const Case *test, Tensor *const x[3], double *checksum) {
  const int runs = test->rows > 1024 ? 100 : 400;
  Recording *recording = recording_new();
  must(recording && recording_begin(recording, BUILDS_RECORDING));
  Tensor *a = test->turns_a ? call(OP_PERMUTE, TRANSPOSED, x[0], NULL) : tensor_retain(x[0]);
  Tensor *b = test->turns_b ? call(OP_PERMUTE, TRANSPOSED, x[1], NULL) : tensor_retain(x[1]);
  Tensor *product = call(OP_MATMUL, NO_ATTRIBUTES, a, b);
  must(call_write(&(Call){OP_ASSIGN, (Operand[]){{x[2], 0}, {product, 0}}, .count = 2}, 0) &&
       recording_finish(recording));
  int kernels = recording_plan(recording)->kernel_count;
  double *seconds = memory_zeroed((size_t)runs, (size_t)kernels * sizeof(double)), least = INFINITY;
  must(seconds && recording_time_kernels(recording, runs, seconds));
  for (int run = 0; run < runs; run++) {
    double total = 0;
    for (int i = 0; i < kernels; i++) total += seconds[run * kernels + i];
    least = fmin(least, total);
  }
  Tensor *norm =
      recording_replay(recording, 1, NULL, NULL) ? call(OP_NORM, NO_ATTRIBUTES, x[2], NULL) : NULL;
  must(norm && tensor_read(norm, 0, 1, checksum, DTYPE_F64) && tensor_fill_zeros(x[2]));
  Tensor *made[] = {a, b, product, norm};
  for (int i = 0; i < LENGTH_OF(made); i++) tensor_release(made[i]);
  memory_free(seconds);
  recording_free(recording);
  return least;
}

static void compare(Gpu *gpu, const Tiling *tilings, int count, DType dtype) {
  printf("%s, microseconds; a column for each case, and the usual choice first\n",
         dtype_name(dtype));
  const int case_count = dtype == DTYPE_F16 ? HALF_CASES : LENGTH_OF(cases);
  Tensor *x[LENGTH_OF(cases)][3];
  double expected[LENGTH_OF(cases)], checksum;
  for (int i = 0; i < case_count; i++) {
    const Case *test = &cases[i];
    x[i][0] = random_tensor(test->rows, test->depth, test->batches, test->turns_a, dtype);
    x[i][1] = random_tensor(test->depth, test->columns, test->batches, test->turns_b, dtype);
    x[i][2] = random_tensor(test->rows, test->columns, test->batches, false, dtype);
  }
  for (int at = NONE; at < count; at++) {
    const Tiling *tiling = gpu->tiling_on_trial = at == NONE ? NULL : &tilings[at];
    if (!tiling) printf("%24s", "");
    if (tiling) {
      printf("%2u %2u | %u %u | %2u %2u %u   ", tiling->sides[0], tiling->sides[1],
             tiling->fours[0], tiling->fours[1], tiling->slices, tiling->step, tiling->buffers);
    }
    for (int i = 0; i < case_count; i++) {
      printf("%9.1f", 1e6 * time_product(&cases[i], x[i], &checksum));
      if (!tiling) expected[i] = checksum;
      printf("%s", fabs(checksum / expected[i] - 1) < 1e-4 ? "" : " WRONG");
    }
    printf("\n");
    fflush(stdout);
  }
  for (int i = 0; i < 3 * case_count; i++) tensor_release(x[i / 3][i % 3]);
}

int main(void) {
  engine_start();
  Device *device = vulkan_device(0);
  must(device && engine_switch((Place){device, DTYPE_F32}));
  if (device->multiplies_halves) compare((Gpu *)device, half, LENGTH_OF(half), DTYPE_F16);
  compare((Gpu *)device, single, LENGTH_OF(single), DTYPE_F32);
  engine_stop();
  return EXIT_SUCCESS;
}
