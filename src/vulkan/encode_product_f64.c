// The plain product of two matrices: the only kernel that a GPU has in double precision.
#include "vulkan/dispatch.h"

enum { WIDTH = 64, STEP = 8 }; // as in the shader

typedef struct {
  uint64_t a, b, partial, result;
  uint32_t a_strides[2], b_strides[2];
  uint32_t rows, columns, depth, tiles, splits, split_depth;
} Arguments;

static int64_t tiles_of(const Product *product) {
  return divide_up(product->rows, WIDTH) * divide_up(product->columns, WIDTH);
}

// Few tiles share their depth among workgroups, and a second phase adds up the results.
static int64_t splits_of(const Gpu *gpu, const Product *product) {
  enum { ENOUGH_GROUPS = 512, SHORTEST_SPLIT = 256, LONGEST_SOFTWARE_SPLIT = 8192 };
  int64_t splits = smaller(ENOUGH_GROUPS / tiles_of(product), product->depth / SHORTEST_SPLIT);
  if (gpu_is_software(gpu)) {
    splits = larger(splits, divide_up(product->depth, LONGEST_SOFTWARE_SPLIT));
  }
  return larger(splits, 1);
}

static bool is_plain_product(const Kernel *kernel) {
  const Product *product = &kernel->product;
  return kernel->kind == KIND_PRODUCT && kernel->input_count == 2 && product->epilogue == OP_COPY &&
         product->batches[0] * product->batches[1] == 1;
}

Needs measure_product_f64(const Gpu *gpu, const Kernel *kernel) {
  int64_t splits = is_plain_product(kernel) ? splits_of(gpu, &kernel->product) : 1;
  if (splits == 1) return (Needs){.phases = 1};
  return (Needs){.phases = 2,
                 .scratch_bytes = (size_t)(splits * kernel->outputs->count) * sizeof(double)};
}

int encode_product_f64(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count;
  if (!encoder->gpu->has_f64 || !is_plain_product(kernels)) {
    return FAIL(FAILURE_DEVICE, "the GPU cannot do this in double precision");
  }
  const Product *product = &kernels->product;
  const Access *a = &kernels->inputs[0], *b = &kernels->inputs[1];
  int64_t tiles = tiles_of(product), splits = splits_of(encoder->gpu, product);
  if (splits > SOFTWARE_LOOP_LIMIT) return FAIL(FAILURE_SHAPE, "the product is too deep");
  uint64_t result = address_of(encoder, kernels->outputs);
  Arguments arguments = {.a = address_of(encoder, a),
                         .b = address_of(encoder, b),
                         .partial = splits == 1 ? result : scratch_of(encoder, kernels),
                         .result = result,
                         .a_strides = {(uint32_t)a->strides[0], (uint32_t)a->strides[1]},
                         .b_strides = {(uint32_t)b->strides[1], (uint32_t)b->strides[0]},
                         .rows = (uint32_t)product->rows,
                         .columns = (uint32_t)product->columns,
                         .depth = (uint32_t)product->depth,
                         .tiles = (uint32_t)tiles,
                         .splits = (uint32_t)splits,
                         .split_depth =
                             (uint32_t)round_up(divide_up(product->depth, splits), STEP)};
  Variant variant = {SHADER_PRODUCT_F64, {(uint32_t)phase}};
  if (phase == 1) {
    return dispatch(encoder, &variant, &arguments, sizeof arguments,
                    divide_up(kernels->outputs->count, GROUP), 1);
  }
  return dispatch(encoder, &variant, &arguments, sizeof arguments, tiles * splits, 1);
}
