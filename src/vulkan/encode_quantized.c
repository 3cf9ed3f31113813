// A product with a quantized matrix, and that matrix widened.
#include "base/quantized.h"
#include "vulkan/dispatch.h"

typedef struct {
  uint64_t weights, x, result;
  uint32_t rows, depth, columns;
} Arguments;

enum { MOST_COLUMNS = 8, LANES = GROUP / PANEL_ROWS }; // of a workgroup

int encode_quantized(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count, (void)phase;
  const AxisWork *axis = &kernels->axis;
  const Access *weights = &kernels->inputs[kernels->input_count - 1];
  Arguments arguments = {.weights = address_of(encoder, weights),
                         .x = address_of(encoder, kernels->inputs),
                         .result = address_of(encoder, kernels->outputs),
                         .rows = (uint32_t)axis->result_length,
                         .depth = (uint32_t)(weights->count / axis->result_length),
                         .columns = (uint32_t)axis->outer};
  Variant variant = {SHADER_QUANTIZED, {(uint32_t)quantized_bits(weights->dtype)}};
  int64_t groups = divide_up(weights->count, GROUP);
  if (kernels->op == OP_QUANTIZED_PRODUCT) {
    if (gpu_is_software(encoder->gpu) && arguments.depth / LANES > SOFTWARE_LOOP_LIMIT) {
      return FAIL(FAILURE_DEVICE, "a row of %u weights is too long for a software GPU",
                  arguments.depth);
    }
    uint32_t strip = variant.constants[1] = axis->outer <= 2 ? 1 : MOST_COLUMNS;
    groups = divide_up(arguments.rows, PANEL_ROWS) * divide_up(axis->outer, strip);
  }
  return dispatch(encoder, &variant, &arguments, sizeof arguments, groups, 1);
}
