// Convolutions, as products whose operands are gathered as they are read, and pooling.
#include "vulkan/products.h"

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
  as->kernel.kind = KIND_PRODUCT;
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
