// Factors and solves: a workgroup for each matrix.
#include "vulkan/dispatch.h"

Needs measure_matrix(const Gpu *gpu, const Kernel *kernel) {
  (void)gpu;
  return (Needs){1, eliminates(kernel->op) ? (size_t)kernel->inputs->count * sizeof(float) : 0, 0};
}

int encode_matrix(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count, (void)phase;
  const double MOST_STEPS = 2e7; // of one invocation: a dispatch must end before a watchdog does
  const Matrices *matrices = &kernels->matrices;
  double size = (double)matrices->size,
         width = (kernels->op == OP_BACKSOLVE ? 0 : size) + (double)matrices->sides;
  double steps = size * (size * width / GROUP + (eliminates(kernels->op) ? size : 0) + 8);
  if (steps > (gpu_is_software(encoder->gpu) ? SOFTWARE_LOOP_LIMIT : MOST_STEPS)) {
    return FAIL(FAILURE_DEVICE, "a system of %.0f equations is too large for this GPU; use the CPU",
                size);
  }
  uint64_t result = address_of(encoder, kernels->outputs);
  struct {
    uint64_t a, b, result, work;
    uint32_t op, size, sides, count, is_transposed, unused;
  } arguments = {address_of(encoder, kernels->inputs),
                 address_of(encoder, &kernels->inputs[kernels->input_count - 1]),
                 result,
                 eliminates(kernels->op) ? scratch_of(encoder, kernels) : result,
                 kernels->op,
                 (uint32_t)matrices->size,
                 (uint32_t)matrices->sides,
                 (uint32_t)matrices->count,
                 matrices->is_transposed,
                 0};
  return dispatch(encoder, &(Variant){.shader = SHADER_MATRIX}, &arguments, sizeof arguments,
                  matrices->count, 1);
}
