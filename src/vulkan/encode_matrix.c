// Factors and solves: a workgroup for each matrix.
#include "vulkan/dispatch.h"

// How often an invocation waits for memory in one of the shader's steps, at most.
static int64_t waits_in_step(const Kernel *kernel) {
  enum { AT_BARRIERS = 8 };
  int64_t size = kernel->matrices.size,
          width = (kernel->op == OP_BACKSOLVE ? 0 : size) + kernel->matrices.sides;
  return size * width / GROUP + (eliminates(kernel->op) ? size : 0) + AT_BARRIERS;
}

static Range steps_of(const Kernel *kernel) {
  int64_t size = kernel->matrices.size, first = kernel->op == OP_BACKSOLVE ? size : 0;
  return (Range){first, (kernel->matrices.sides > 0 ? 2 * size : size) - first};
}

static int64_t steps_in_phase(const Gpu *gpu, const Kernel *kernel) {
  return larger(1, (int64_t)(SUBMIT_SECONDS / slow_card_like(gpu).wait) / waits_in_step(kernel));
}

double matrix_slow_seconds(const Gpu *gpu, const Kernel *kernel) {
  enum { RESIDENT = 16 }; // workgroups of a processor
  SlowCard card = slow_card_like(gpu);
  return card.wait * (double)(waits_in_step(kernel) * steps_of(kernel).length) *
         (double)divide_up(kernel->matrices.count, RESIDENT * card.processors);
}

Needs measure_matrix(const Gpu *gpu, const Kernel *kernel) {
  int64_t phases = larger(1, divide_up(steps_of(kernel).length, steps_in_phase(gpu, kernel)));
  return (Needs){(int)phases,
                 eliminates(kernel->op) ? (size_t)kernel->inputs->count * sizeof(float) : 0, 0};
}

int encode_matrix(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count;
  enum { MOST_WAITS = 20000000 }; // some seconds; the CPU is far quicker
  const Matrices *matrices = &kernels->matrices;
  if (matrices->size * waits_in_step(kernels) >
      (gpu_is_software(encoder->gpu) ? SOFTWARE_LOOP_LIMIT : MOST_WAITS)) {
    return FAIL(FAILURE_DEVICE, "a system of %.0f equations is too large for this GPU; use the CPU",
                (double)matrices->size);
  }
  Range steps = steps_of(kernels);
  int64_t at_once = steps_in_phase(encoder->gpu, kernels), done = phase * at_once;
  encoder->seconds /= measure_matrix(encoder->gpu, kernels).phases;
  uint64_t result = address_of(encoder, kernels->outputs);
  struct {
    uint64_t a, b, result, work;
    uint32_t op, size, sides, is_transposed, is_first, first_step, end_step;
  } arguments = {address_of(encoder, kernels->inputs),
                 address_of(encoder, &kernels->inputs[kernels->input_count - 1]),
                 result,
                 eliminates(kernels->op) ? scratch_of(encoder, kernels) : result,
                 kernels->op,
                 (uint32_t)matrices->size,
                 (uint32_t)matrices->sides,
                 matrices->is_transposed,
                 phase == 0,
                 (uint32_t)(steps.start + done),
                 (uint32_t)(steps.start + smaller(done + at_once, steps.length))};
  return dispatch(encoder, &(Variant){.shader = SHADER_MATRIX}, &arguments, sizeof arguments,
                  matrices->count, 1);
}
