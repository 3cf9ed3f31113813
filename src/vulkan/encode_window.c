// Convolutions, as the products that shaders/convolution.comp describes, and pooling.
#include "vulkan/dispatch.h"

enum { FIRST_OF_WINDOW = 16 }; // among the shaders' constants

// How a workgroup divides its tile, in the words of the shader. Pairs are (down, across). All keep
// within Vulkan's least limits. The first that gives enough workgroups is used.
typedef struct {
  uint32_t sides[2], fours[2], slices, step;
  int64_t fewest_groups;
} Division;

static const Division divisions[] = {
    {{16, 8}, {1, 2}, 1, 16, 360},
    {{16, 8}, {1, 1}, 1, 16, 360},
    {{8, 8}, {1, 1}, 2, 32, 150},
    {{4, 4}, {1, 1}, 8, 64, 0},
};

typedef struct {
  int64_t rows, columns, depth;
  int64_t layers; // the phases of the input's gradient, or the splits of the weights'
  int64_t split_depth, groups;
  uint32_t periods[2];
  const Division *division;
} Schedule;

static Schedule product_of(const Kernel *kernel) {
  const Window *window = &kernel->window;
  int64_t filters = window->filters, patch = area_of(window->kernel) * window->channels;
  if (kernel->op == OP_CONVOLVE) {
    return (Schedule){kernel->outputs->count / filters, filters, patch, .layers = 1};
  }
  if (kernel->op == OP_CONVOLVE_TO_WEIGHT) {
    return (Schedule){filters, patch, kernel->inputs->count / filters, .layers = 1};
  }
  Schedule schedule = {kernel->outputs->count / (area_of(window->size) * window->channels),
                       window->channels, filters, .layers = area_of(window->stride)};
  for (int axis = 0; axis < 2; axis++) {
    int64_t period = 1;
    while (period < window->kernel[axis] &&
           period * window->dilation[axis] % window->stride[axis] != 0) {
      period++;
    }
    schedule.periods[axis] = (uint32_t)period;
    schedule.rows *= divide_up(window->size[axis], window->stride[axis]);
    schedule.depth *= divide_up(window->kernel[axis], period);
  }
  return schedule;
}

// Gives whether the division suits the product.
static bool try_division(const Gpu *gpu, const Kernel *kernel, Schedule *schedule) {
  enum { ENOUGH_GROUPS = 512, SHORTEST_SPLIT = 128, LONGEST_SOFTWARE_SPLIT = 2048 };
  const Division *division = schedule->division;
  int64_t height = 4 * (int64_t)division->sides[0] * division->fours[0],
          width = 4 * (int64_t)division->sides[1] * division->fours[1];
  int64_t tiles = divide_up(schedule->rows, height) * divide_up(schedule->columns, width);
  schedule->split_depth = schedule->depth;
  if (kernel->op == OP_CONVOLVE_TO_WEIGHT) {
    int64_t depth = larger(schedule->depth / larger(ENOUGH_GROUPS / tiles, 1), SHORTEST_SPLIT);
    if (gpu_is_software(gpu)) depth = smaller(depth, LONGEST_SOFTWARE_SPLIT);
    schedule->split_depth = round_up(depth + 1, division->step);
    schedule->layers = larger(divide_up(schedule->depth, schedule->split_depth), 1);
  }
  schedule->groups = tiles * schedule->layers;
  return schedule->groups >= division->fewest_groups && 2 * schedule->rows > height &&
         2 * schedule->columns > width;
}

static Schedule schedule_of(const Gpu *gpu, const Kernel *kernel) {
  Schedule schedule = product_of(kernel);
  schedule.division = divisions;
  while (!try_division(gpu, kernel, &schedule) && schedule.division->fewest_groups > 0) {
    schedule.division++;
  }
  return schedule;
}

// The splits of the weights' gradient lie in the working memory, and a sum adds them up.
static Kernel sum_of_splits(const Kernel *kernel, const Schedule *schedule, Access *splits) {
  *splits = (Access){SLOT_ARENA, DTYPE_F32, .offset = kernel->scratch,
                     .count = schedule->layers * kernel->outputs->count};
  return (Kernel){KIND_AXIS,
                  OP_SUM,
                  .inputs = splits,
                  .outputs = kernel->outputs,
                  .input_count = 1,
                  .output_count = 1,
                  .scratch = kernel->scratch + (size_t)splits->count * sizeof(float),
                  .axis = {kernel->outputs->count, schedule->layers, 1, .outer = 1}};
}

static bool is_split(const Kernel *kernel, const Schedule *schedule) {
  return kernel->op == OP_CONVOLVE_TO_WEIGHT && schedule->layers > 1;
}

Needs measure_window(const Gpu *gpu, const Kernel *kernel) {
  if (kernel->op == OP_WINDOW_ARGMAX) return (Needs){.phases = 1};
  Schedule schedule = schedule_of(gpu, kernel);
  if (!is_split(kernel, &schedule)) return (Needs){.phases = 1};
  Access splits;
  Kernel sum = sum_of_splits(kernel, &schedule, &splits);
  Needs needs = measure_axis(gpu, &sum);
  return (Needs){1 + needs.phases, (size_t)splits.count * sizeof(float) + needs.scratch_bytes, 0};
}

static bool is_padded(const Kernel *kernel) {
  const Window *window = &kernel->window;
  bool leaves_image = kernel->op == OP_CONVOLVE_TO_INPUT;
  for (int axis = 0; axis < 2; axis++) {
    int64_t last = (window->result[axis] - 1) * (int64_t)window->stride[axis] +
                   (window->kernel[axis] - 1) * (int64_t)window->dilation[axis];
    leaves_image |= window->padding[axis] != 0 || last >= window->size[axis];
  }
  return leaves_image;
}

static int encode_convolution(Encoder *encoder, const Kernel *kernel, int phase) {
  Schedule schedule = schedule_of(encoder->gpu, kernel);
  const Division *division = schedule.division;
  if (phase > 0) {
    Access splits;
    Kernel sum = sum_of_splits(kernel, &schedule, &splits);
    return encode_axis(encoder, &sum, 1, phase - 1);
  }
  if (gpu_is_software(encoder->gpu) && schedule.split_depth > SOFTWARE_LOOP_LIMIT) {
    return FAIL(FAILURE_DEVICE, "a sum of %u products is too long for a software GPU",
                (uint32_t)schedule.depth);
  }
  struct {
    uint64_t a, b, result, bias, other;
    uint32_t rows, columns, depth, split_depth;
  } arguments = {address_of(encoder, &kernel->inputs[0]),
                 address_of(encoder, &kernel->inputs[1]),
                 is_split(kernel, &schedule) ? scratch_of(encoder, kernel)
                                             : address_of(encoder, kernel->outputs),
                 kernel->has_bias ? address_of(encoder, &kernel->inputs[2]) : 0,
                 address_of(encoder, &kernel->inputs[kernel->input_count - 1]),
                 (uint32_t)schedule.rows,
                 (uint32_t)schedule.columns,
                 (uint32_t)schedule.depth,
                 (uint32_t)schedule.split_depth};
  Variant variant = {SHADER_CONVOLUTION,
                     {division->sides[0] * division->sides[1] * division->slices, kernel->op,
                      kernel->has_bias, kernel->epilogue, division->sides[0], division->sides[1],
                      division->fours[0], division->fours[1], division->slices, division->step,
                      (uint32_t)larger(schedule.periods[0], 1),
                      (uint32_t)larger(schedule.periods[1], 1), is_padded(kernel)}};
  memcpy(&variant.constants[FIRST_OF_WINDOW], &kernel->window, sizeof(Window));
  return dispatch(encoder, &variant, &arguments, sizeof arguments, schedule.groups, 1);
}

int encode_window(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count;
  if (kernels->op != OP_WINDOW_ARGMAX) return encode_convolution(encoder, kernels, phase);
  int64_t taps = area_of(kernels->window.kernel);
  if (gpu_is_software(encoder->gpu) && taps > SOFTWARE_LOOP_LIMIT) {
    return FAIL(FAILURE_DEVICE, "a window of %u elements is too large for a software GPU",
                (uint32_t)taps);
  }
  Variant variant = {.shader = SHADER_WINDOW_ARGMAX};
  memcpy(&variant.constants[FIRST_OF_WINDOW], &kernels->window, sizeof(Window));
  uint64_t arguments[] = {address_of(encoder, kernels->inputs),
                          address_of(encoder, kernels->outputs), (uint64_t)kernels->outputs->count};
  return dispatch(encoder, &variant, arguments, sizeof arguments,
                  divide_up(kernels->outputs->count, GROUP), 1);
}
