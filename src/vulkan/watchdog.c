// Keeping each submit short. Windows, and Linux on some cards, reset a GPU that has spent two
// seconds on one submit, and all its tensors are lost. So the time of the work is estimated for a
// slow card of its kind, and a submit ends before it would hold over SUBMIT_SECONDS.
#include <math.h>

#include "vulkan/grouping.h"

// Vulkan does not tell a device's speed, but none with matrix units is very slow.
SlowCard slow_card_like(const Gpu *gpu) {
  if (gpu_is_software(gpu)) return (SlowCard){0.0625, 8};
  if (!gpu_is_discrete(gpu)) return (SlowCard){0.5, 8};
  return gpu->fragment_edge > 0 ? (SlowCard){50, 24} : (SlowCard){10, 8};
}

// A thin product mostly waits for its operands, and most cards have few units for f64.
static double nanoseconds_on_a_core(const Kernel *kernel) {
  const double READ_ELEMENT = 0.1, DOUBLE_SLOWDOWN = 16;
  double time = kernel_nanoseconds(kernel);
  if (kernel->kind == KIND_PRODUCT) {
    time += READ_ELEMENT * (double)(kernel->inputs[0].count + kernel->inputs[1].count);
  }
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

bool dispatch_in_slices(Encoder *encoder, const Kernel *kernel, const Variant *variant,
                        const void *arguments, size_t bytes, uint32_t *first_group,
                        int64_t groups) {
  double seconds = slow_seconds(encoder->gpu, kernel, 1);
  int64_t slices = (int64_t)ceil(seconds / SUBMIT_SECONDS);
  // A dispatch of two dimensions may run a few more groups, which would belong to the next slice.
  int64_t step = slices > 1 ? smaller(larger(groups / slices, 1), MOST_GROUPS_PER_AXIS) : groups;
  for (int64_t first = 0; first < groups; first += step) {
    *first_group = (uint32_t)first;
    if (!count_work(encoder, seconds * (double)step / (double)groups) ||
        !dispatch(encoder, variant, arguments, bytes, smaller(step, groups - first), 1)) {
      return false;
    }
  }
  return true;
}
