// Attention: one dispatch for the results, and two for the gradient. See shaders/attention.comp.
#include "vulkan/dispatch.h"

enum { VECTOR = 4 * sizeof(float) }; // in bytes
enum { FOR_RESULTS, FOR_QUERIES, FOR_KEYS };

typedef struct {
  uint64_t operands[ATTEND_G + 1], result, statistics;
  uint32_t strides[ATTEND_V + 1][3];
  uint32_t queries, keys, samples;
} Arguments;

_Static_assert(sizeof(Arguments) <= ARGUMENT_BYTES, "the arguments must fit the push constants");

Needs measure_attention(const Gpu *gpu, const Kernel *kernel) {
  (void)gpu;
  const Attention *sizes = &kernel->attention;
  if (kernel->op == OP_ATTEND) return (Needs){.phases = 1};
  return (Needs){2, (size_t)(sizes->queries * sizes->heads * sizes->samples) * VECTOR, 0};
}

static bool is_aligned(const Encoder *encoder, const Access *x) {
  int64_t steps = x->shape.size[0] | x->strides[1] | x->strides[2] | x->strides[3];
  return steps % 4 == 0 && address_of(encoder, x) % VECTOR == 0;
}

// The tokens of a workgroup, and the depth that it takes at once. The smaller block keeps within
// Vulkan's least limits.
static uint32_t block_of(const Gpu *gpu, const Attention *sizes) {
  enum { SMALL = 32, LARGE = 64, INVOCATIONS = 256, SHARED_BYTES = 38 << 10 };
  const VkPhysicalDeviceLimits *limits = &gpu->properties.limits;
  bool fits = limits->maxComputeWorkGroupInvocations >= INVOCATIONS &&
              limits->maxComputeWorkGroupSize[0] >= INVOCATIONS &&
              limits->maxComputeSharedMemorySize >= SHARED_BYTES;
  bool fills = smaller(sizes->depth, smaller(sizes->queries, sizes->keys)) > SMALL;
  return fits && fills ? LARGE : SMALL;
}

int encode_attention(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count;
  const Attention *sizes = &kernels->attention;
  const Access *inputs = kernels->inputs;
  const uint32_t block = block_of(encoder->gpu, sizes), side = block / 4;
  int64_t tokens = larger(sizes->queries, sizes->keys);
  if (gpu_is_software(encoder->gpu) &&
      divide_up(tokens, block) * (sizes->depth + sizes->value_depth + block) >
          SOFTWARE_LOOP_LIMIT) {
    return FAIL(FAILURE_DEVICE, "attention over %u tokens is too long for a software GPU",
                (uint32_t)tokens);
  }
  Arguments arguments = {.result = address_of(encoder, kernels->outputs),
                         .statistics = scratch_of(encoder, kernels),
                         .queries = (uint32_t)sizes->queries,
                         .keys = (uint32_t)sizes->keys,
                         .samples = (uint32_t)sizes->samples};
  uint32_t mask_axes = 0, are_aligned = true;
  for (int i = 0; i < kernels->input_count; i++) {
    arguments.operands[i] = address_of(encoder, &inputs[i]);
    if (i != ATTEND_MASK && i != ATTEND_SCALE) are_aligned &= is_aligned(encoder, &inputs[i]);
    for (int axis = 1; i <= ATTEND_V && axis <= 3; axis++) {
      arguments.strides[i][axis - 1] = (uint32_t)inputs[i].strides[axis];
    }
  }
  for (int axis = 0; axis < 4; axis++) {
    if (inputs[ATTEND_MASK].strides[axis] != 0) mask_axes |= 1U << axis;
  }
  uint32_t purpose = kernels->op == OP_ATTEND ? FOR_RESULTS : FOR_QUERIES + (uint32_t)phase;
  Variant variant = {SHADER_ATTENTION,
                     {purpose, (uint32_t)sizes->depth, (uint32_t)sizes->value_depth,
                      (uint32_t)sizes->heads, (uint32_t)inputs[ATTEND_K].shape.size[1],
                      (uint32_t)inputs[ATTEND_V].shape.size[1], sizes->is_causal, sizes->has_mask,
                      mask_axes, are_aligned, side, side * side}};
  int64_t blocks = divide_up(purpose == FOR_KEYS ? sizes->keys : sizes->queries, block);
  return dispatch(encoder, &variant, &arguments, sizeof arguments,
                  blocks * sizes->heads * sizes->samples, 1);
}
