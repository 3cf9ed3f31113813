// Matrix products. A large one wants large tiles; a small one wants many workgroups, and its depth
// shared among the invocations of each, since it is bound by latency.
#include "vulkan/dispatch.h"

typedef struct {
  uint32_t side;    // invocations along each side of a tile
  uint32_t vectors; // of four, that each computes along each side
  uint32_t slices;  // copies of that square, which share the depth
  uint32_t step;    // of the depth held in shared memory
  int64_t fewest_groups;
} Tiling;

static const Tiling tilings[] = {
    {16, 2, 1, 16, 240},
    {8, 2, 4, 32, 120},
    {8, 1, 4, 64, 120},
    {4, 1, 8, 64, 0}, // within Vulkan's guaranteed limits
};

typedef struct {
  const Tiling *tiling;
  int64_t tiles;  // in all batches
  int64_t splits; // of the depth among workgroups; above 1, a second phase adds up their results
  int64_t split_depth;
} Schedule;

static Schedule schedule_of(const Gpu *gpu, const Product *product) {
  enum { ENOUGH_GROUPS = 256, SHORTEST_SPLIT = 512, LONGEST_SOFTWARE_SPLIT = 2048 };
  const VkPhysicalDeviceLimits *limits = &gpu->properties.limits;
  bool is_roomy = limits->maxComputeWorkGroupInvocations >= 256 &&
                  limits->maxComputeWorkGroupSize[0] >= 256 &&
                  limits->maxComputeSharedMemorySize >= 32768;
  Schedule schedule = {.tiling = &tilings[is_roomy ? 0 : LENGTH_OF(tilings) - 1]};
  for (;; schedule.tiling++) {
    int64_t width = 4 * (int64_t)schedule.tiling->side * schedule.tiling->vectors;
    schedule.tiles = divide_up(product->rows, width) * divide_up(product->columns, width) *
                     product->batches[0] * product->batches[1];
    bool is_half_empty = 2 * smaller(product->rows, product->columns) <= width;
    if (schedule.tiling->fewest_groups == 0) break;
    if (schedule.tiles >= schedule.tiling->fewest_groups && !is_half_empty) break;
  }
  int64_t splits = smaller(ENOUGH_GROUPS / schedule.tiles, product->depth / SHORTEST_SPLIT);
  if (gpu_is_software(gpu))
    splits = larger(splits, divide_up(product->depth, LONGEST_SOFTWARE_SPLIT));
  schedule.splits = larger(splits, 1);
  schedule.split_depth =
      round_up(divide_up(product->depth, schedule.splits), schedule.tiling->step);
  return schedule;
}

Needs measure_product(const Gpu *gpu, const Kernel *kernel) {
  int64_t splits = schedule_of(gpu, &kernel->product).splits;
  if (splits == 1) return (Needs){.phases = 1};
  return (Needs){.phases = 2,
                 .scratch_bytes = (size_t)(splits * kernel->outputs[0].count) * sizeof(float)};
}

typedef struct {
  uint64_t a, b, result, bias, other, partial;
  uint32_t a_strides[4], b_strides[4];
  uint32_t rows, columns, depth, inner_batches, count;
  uint32_t tiles, splits, split_depth, has_bias, has_other;
} Arguments;

_Static_assert(sizeof(Arguments) <= PUSH_BYTES, "the arguments must fit the push constants");

// See A_READING in the shader. The operand's axis `side` is `width` long; the other is the depth.
static uint32_t reading_of(uint64_t address, const Access *operand, int side, int64_t width,
                           int64_t depth) {
  enum { RUNS_DEEP = 1, ALIGNED = 2 };
  const int64_t *strides = operand->strides;
  bool runs_deep = strides[side] != 1;
  int run = runs_deep ? 1 - side : side;
  int64_t steps = (runs_deep ? depth : width) | strides[1 - run] | strides[2] | strides[3];
  bool is_aligned = strides[run] == 1 && steps % 4 == 0 && address % (4 * sizeof(float)) == 0;
  return (runs_deep ? RUNS_DEEP : 0U) | (is_aligned ? ALIGNED : 0U);
}

int encode_product(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count;
  const Product *product = &kernels->product;
  const Access *inputs = kernels->inputs;
  Schedule schedule = schedule_of(encoder->gpu, product);
  Arguments arguments = {.a = address_of(encoder, &inputs[0]),
                         .b = address_of(encoder, &inputs[1]),
                         .result = address_of(encoder, kernels->outputs),
                         .bias = product->has_bias ? address_of(encoder, &inputs[2]) : 0,
                         .other = address_of(encoder, &inputs[kernels->input_count - 1]),
                         .partial = scratch_of(encoder, kernels),
                         .rows = (uint32_t)product->rows,
                         .columns = (uint32_t)product->columns,
                         .depth = (uint32_t)product->depth,
                         .inner_batches = (uint32_t)product->batches[0],
                         .count = (uint32_t)kernels->outputs->count,
                         .tiles = (uint32_t)schedule.tiles,
                         .splits = (uint32_t)schedule.splits,
                         .split_depth = (uint32_t)schedule.split_depth,
                         .has_bias = product->has_bias,
                         .has_other = product->has_other};
  for (int axis = 0; axis < 4; axis++) {
    arguments.a_strides[axis] = (uint32_t)inputs[0].strides[axis];
    arguments.b_strides[axis] = (uint32_t)inputs[1].strides[axis];
  }
  if (phase == 1) {
    Variant finish = {SHADER_PRODUCT_FINISH, {product->epilogue}};
    return dispatch(encoder, &finish, &arguments, sizeof arguments,
                    divide_up(arguments.count, GROUP), 1);
  }
  const Tiling *tiling = schedule.tiling;
  Variant variant = {SHADER_PRODUCT,
                     {product->epilogue, tiling->side * tiling->side * tiling->slices, tiling->side,
                      tiling->vectors, tiling->slices, tiling->step,
                      reading_of(arguments.a, &inputs[0], 0, product->rows, product->depth),
                      reading_of(arguments.b, &inputs[1], 1, product->columns, product->depth)}};
  return dispatch(encoder, &variant, &arguments, sizeof arguments, schedule.tiles * schedule.splits,
                  1);
}
