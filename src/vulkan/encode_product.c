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
  if (gpu_is_software(gpu)) {
    splits = larger(splits, divide_up(product->depth, LONGEST_SOFTWARE_SPLIT));
  }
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

enum { FIRST_READING = 6, FIRST_OF_WINDOW = 8 }; // among the shader's constants

// See A_READING in the shader.
enum { RUNS_DEEP = 1, ALIGNED = 2, AS_PATCHES = 4, AS_SPREAD = 8, AS_POSITIONS = 12 };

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

// `windowed` says how to read an operand that is seen through `window`; it is 0 for a matrix.
static bool dispatch_product(Encoder *encoder, const Kernel *kernels, int phase,
                             const uint32_t windowed[2], const Window *window) {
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
  Variant variant = {SHADER_PRODUCT,
                     {product->epilogue, tiling->side * tiling->side * tiling->slices, tiling->side,
                      tiling->vectors, tiling->slices, tiling->step,
                      reading_of(arguments.a, &inputs[0], 0, product->rows, product->depth),
                      reading_of(arguments.b, &inputs[1], 1, product->columns, product->depth)}};
  for (int i = 0; i < 2; i++) {
    if (windowed[i]) variant.constants[FIRST_READING + i] = windowed[i];
  }
  memcpy(&variant.constants[FIRST_OF_WINDOW], window, sizeof *window);
  return dispatch(encoder, &variant, &arguments, sizeof arguments, schedule.tiles * schedule.splits,
                  1);
}

int encode_product(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count;
  static const Window unused = {1,      1,      {1, 1}, {1, 1},
                                {1, 1}, {1, 1}, {1, 1}, {0, 0}}; // never divide by 0
  return dispatch_product(encoder, kernels, phase, (uint32_t[]){0, 0}, &unused);
}

// ---- Convolutions: products whose operands are gathered as they are read ----

typedef struct {
  Kernel kernel;
  Access inputs[2];
  uint32_t windowed[2];
} Convolution;

static void describe_convolution(const Kernel *kernel, Convolution *as) {
  const Window *window = &kernel->window;
  int64_t filters = window->filters, taps = area_of(window->kernel),
          patch = taps * window->channels;
  int64_t positions = area_of(window->result), pixels = area_of(window->size);
  int64_t batch = kernel->inputs[0].count /
                  (kernel->op == OP_CONVOLVE ? pixels * window->channels : positions * filters);
  *as = (Convolution){*kernel, {kernel->inputs[0], kernel->inputs[1]}, {0}};
  as->kernel.inputs = as->inputs;
  int64_t *weight = as->inputs[1].strides;
  if (kernel->op == OP_CONVOLVE) {
    as->kernel.product = (Product){positions, filters, patch, {batch, 1}, .epilogue = OP_COPY};
    as->windowed[0] = AS_PATCHES;
    weight[0] = filters, weight[1] = 1;
  } else if (kernel->op == OP_CONVOLVE_TO_INPUT) {
    as->kernel.product =
        (Product){pixels, window->channels, filters * taps, {batch, 1}, .epilogue = OP_COPY};
    as->windowed[0] = AS_SPREAD;
    weight[0] = 1, weight[1] = filters * taps;
  } else {
    as->kernel.product = (Product){filters, patch, positions * batch, {1, 1}, .epilogue = OP_COPY};
    as->windowed[0] = AS_POSITIONS | RUNS_DEEP;
    as->windowed[1] = AS_PATCHES | RUNS_DEEP;
  }
}

Needs measure_window(const Gpu *gpu, const Kernel *kernel) {
  if (kernel->op == OP_WINDOW_ARGMAX) return (Needs){.phases = 1};
  Convolution as;
  describe_convolution(kernel, &as);
  return measure_product(gpu, &as.kernel);
}

int encode_window(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count;
  if (kernels->op != OP_WINDOW_ARGMAX) {
    Convolution as;
    describe_convolution(kernels, &as);
    return dispatch_product(encoder, &as.kernel, phase, as.windowed, &kernels->window);
  }
  Variant variant = {.shader = SHADER_WINDOW_ARGMAX};
  memcpy(&variant.constants[FIRST_OF_WINDOW], &kernels->window, sizeof(Window));
  uint64_t arguments[] = {address_of(encoder, kernels->inputs),
                          address_of(encoder, kernels->outputs), (uint64_t)kernels->outputs->count};
  return dispatch(encoder, &variant, arguments, sizeof arguments,
                  divide_up(kernels->outputs->count, GROUP), 1);
}
