// Keeping each submit short. Windows, and Linux on some cards, reset a GPU that has spent two
// seconds on one submit, and all its tensors are lost. So the time of the work is estimated for a
// slow card of its kind, and a submit ends before it would hold over SUBMIT_SECONDS.
#include "vulkan/grouping.h"

// Vulkan does not tell a device's speed, but none with matrix units is very slow.
SlowCard slow_card_like(const Gpu *gpu) {
  if (gpu_is_software(gpu)) return (SlowCard){0.0625, 1e-5, 8};
  if (!gpu_is_discrete(gpu)) return (SlowCard){0.5, 5e-7, 8};
  return gpu->fragment_edge > 0 ? (SlowCard){50, 5e-7, 24} : (SlowCard){10, 5e-7, 8};
}

// What kernel_nanoseconds() leaves out. A thin product, for one, mostly waits for its operands.
static double further_nanoseconds(const Kernel *kernel) {
  const double READ_ELEMENT = 0.1, SPECIAL_FUNCTION = 20, SORTED_ELEMENT = 20, READ_INDEX = 0.01;
  double time = 0, written = (double)kernel->outputs->count;
  switch (kernel->op) {
  case OP_MATMUL: return READ_ELEMENT * (double)(kernel->inputs[0].count + kernel->inputs[1].count);
  case OP_ARGSORT: return SORTED_ELEMENT * written;
  case OP_ADD_INTO:
  case OP_SCATTER_ADD:
    return READ_INDEX * (double)kernel->axis.length * (double)invocations_of_scatter(&kernel->axis);
  default: break;
  }
  for (int i = 0; kernel->kind == KIND_ELEMENTWISE && i < kernel->program.length; i++) {
    if (is_special_function(kernel->program.code[i].op)) time += SPECIAL_FUNCTION * written;
  }
  return time;
}

// Most cards have few units for f64.
static double nanoseconds_on_a_core(const Kernel *kernel) {
  const double DOUBLE_SLOWDOWN = 16;
  double time = kernel_nanoseconds(kernel) + further_nanoseconds(kernel);
  return kernel->outputs->dtype == DTYPE_F64 ? DOUBLE_SLOWDOWN * time : time;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
double slow_seconds(const Gpu *gpu, const Kernel *kernels, int count) {
  double seconds = 0;
  for (const Kernel *kernel = kernels; kernel < kernels + count; kernel++) {
    const Loop *loop = kernel->kind == KIND_LOOP ? &kernel->loop : NULL;
    const Kernel *group = loop ? loop->shader : kernel->kind == KIND_GROUP ? kernel : NULL;
    if (group) {
      seconds += group_slow_seconds(gpu, group, group->grouped.workgroups, loop ? loop->turns : 1);
    } else if (loop) {
      const Plan *body = loop->body;
      seconds += (double)loop->turns * slow_seconds(gpu, body->kernels, body->kernel_count);
    } else if (kernel->kind == KIND_MATRIX) {
      seconds += matrix_slow_seconds(gpu, kernel);
    } else {
      seconds += 1e-9 * nanoseconds_on_a_core(kernel) / slow_card_like(gpu).speed;
    }
  }
  return seconds;
}

bool count_work(Encoder *encoder, double seconds) {
  Gpu *gpu = encoder->gpu;
  // A rehearsal has no commands, and a recording keeps its own only if they are short.
  if (encoder->commands != gpu->frames[gpu->frame].commands) return true;
  VkCommandBuffer before = encoder->commands;
  encoder->commands = stream_count_work(gpu, seconds);
  if (encoder->commands != before) encoder->bound = VK_NULL_HANDLE;
  return encoder->commands;
}
