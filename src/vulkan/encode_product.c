// Matrix products. A large one wants large tiles; a small one wants many workgroups, and its depth
// shared among the invocations of each, since it is bound by latency.
#include "vulkan/products.h"

// The first that fits the device and gives enough workgroups is used; bench/products.c compares
// them.
static const Tiling tilings[] = {
    {{8, 16}, {4, 2}, 1, 8, 2, 480, true},
    {{16, 16}, {2, 2}, 1, 16, 1, 240, false},
    {{16, 8}, {2, 2}, 2, 16, 2, 120, false},
    {{16, 16}, {1, 1}, 1, 16, 2, 120, false},
    {{8, 8}, {1, 1}, 4, 64, 1, 120, false},
    {{4, 4}, {1, 1}, 8, 64, 1, 0, false}, // within Vulkan's guarantees, as the last of the next
};

static const Tiling half_tilings[] = {
    {{4, 2}, {4, 4}, 1, 32, 1, 480, true},
    {{2, 2}, {4, 4}, 1, 32, 1, 120, false},
    {{2, 1}, {2, 4}, 1, 32, 1, 0, false},
};

typedef struct {
  const Tiling *tiling;
  uint32_t invocations;
  int64_t tiles;  // in all batches
  int64_t splits; // of the depth among workgroups; above 1, a second phase adds up their results
  int64_t split_depth;
} Schedule;

static bool is_half(const Kernel *kernel) { return kernel->inputs->dtype == DTYPE_F16; }

// Gives whether the tiling suits the device and the product.
static bool try_tiling(const Gpu *gpu, const Kernel *kernel, Schedule *schedule) {
  const Tiling *tiling = schedule->tiling;
  const Product *product = &kernel->product;
  const VkPhysicalDeviceLimits *limits = &gpu->properties.limits;
  int64_t unit = is_half(kernel) ? gpu->fragment_edge : 4;
  int64_t height = unit * tiling->sides[0] * tiling->fours[0],
          width = unit * tiling->sides[1] * tiling->fours[1];
  int64_t shared_bytes =
      tiling->buffers * (is_half(kernel) ? 2 * (height + width) * (tiling->step + 8)
                                         : 4 * (height + width + 8) * tiling->step);
  schedule->invocations =
      tiling->sides[0] * tiling->sides[1] * (is_half(kernel) ? gpu->subgroup_size : tiling->slices);
  schedule->tiles = divide_up(product->rows, height) * divide_up(product->columns, width) *
                    product->batches[0] * product->batches[1];
  // Vulkan does not tell how many registers an invocation may have. NVIDIA's have 255.
  enum { NVIDIA = 0x10de };
  if (tiling->needs_many_registers && gpu->properties.vendorID != NVIDIA) return false;
  return schedule->invocations <=
             smaller(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) &&
         shared_bytes <= limits->maxComputeSharedMemorySize &&
         schedule->tiles >= tiling->fewest_groups && 2 * product->rows > height &&
         2 * product->columns > width;
}

static Schedule schedule_of(const Gpu *gpu, const Kernel *kernel) {
  enum { ENOUGH_GROUPS = 256, SHORTEST_SPLIT = 512, LONGEST_SOFTWARE_SPLIT = 2048 };
  Schedule schedule = {.tiling = gpu->tiling_on_trial ? gpu->tiling_on_trial
                                 : is_half(kernel)    ? half_tilings
                                                      : tilings};
  while (!try_tiling(gpu, kernel, &schedule) && schedule.tiling->fewest_groups > 0) {
    schedule.tiling++;
  }
  int64_t depth = kernel->product.depth;
  int64_t splits = smaller(ENOUGH_GROUPS / schedule.tiles, depth / SHORTEST_SPLIT);
  if (gpu_is_software(gpu)) splits = larger(splits, divide_up(depth, LONGEST_SOFTWARE_SPLIT));
  schedule.splits = is_half(kernel) ? 1 : larger(splits, 1);
  schedule.split_depth = round_up(divide_up(depth, schedule.splits), schedule.tiling->step);
  return schedule;
}

Needs measure_product(const Gpu *gpu, const Kernel *kernel) {
  int64_t splits = schedule_of(gpu, kernel).splits;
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

_Static_assert(sizeof(Arguments) <= ARGUMENT_BYTES, "the arguments must fit the push constants");

// See A_READING in shaders/product.glsl.
enum { RUNS_DEEP = 1, ALIGNED = 2 };

// The operand's axis `side` is `width` long; the other is the depth.
static uint32_t reading_of(uint64_t address, const Access *operand, int side, int64_t width,
                           int64_t depth) {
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
  Schedule schedule = schedule_of(encoder->gpu, kernels);
  int64_t loops = larger(schedule.splits, schedule.split_depth / schedule.tiling->step);
  if (gpu_is_software(encoder->gpu) && loops > SOFTWARE_LOOP_LIMIT) {
    return FAIL(FAILURE_DEVICE, "a sum of %u products is too long for a software GPU",
                (uint32_t)product->depth);
  }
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
                         .has_bias = (uint32_t)product->has_bias + product->has_biases,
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
  Variant variant = {is_half(kernels) ? SHADER_PRODUCT_F16 : SHADER_PRODUCT,
                     {product->epilogue, schedule.invocations, tiling->sides[0], tiling->sides[1],
                      tiling->fours[0], tiling->fours[1], schedule.invocations, tiling->step,
                      tiling->buffers,
                      reading_of(arguments.a, &inputs[0], 0, product->rows, product->depth),
                      reading_of(arguments.b, &inputs[1], 1, product->columns, product->depth),
                      encoder->gpu->fragment_edge, kernels->outputs->dtype == DTYPE_F16}};
  return dispatch(encoder, &variant, &arguments, sizeof arguments, schedule.tiles * schedule.splits,
                  1);
}
