// Elementwise programs and casts. Neighbouring kernels with the same program become the layers of
// one dispatch, which is how an optimizer updates all parameters at once.
#include "vulkan/dispatch.h"
#include "vulkan/programs.h"

typedef struct {
  uint32_t count, unused, sizes[MAX_AXES];
  uint64_t inputs[MAX_INPUTS], outputs[MAX_OUTPUTS];
  uint32_t strides[MAX_INPUTS][MAX_AXES];
} Layer;

Needs measure_elementwise(const Gpu *gpu, const Kernel *kernel) {
  (void)gpu, (void)kernel;
  return (Needs){.phases = 1, .table_bytes = sizeof(Layer) + sizeof(Code)};
}

static Code code_of(const Kernel *kernel) {
  const Program *program = &kernel->program;
  Code code = {(uint32_t)program->length,
               (uint32_t)kernel->input_count,
               (uint32_t)kernel->output_count,
               (uint32_t)program->axis_count,
               {0}};
  for (int at = 0; at < program->length; at++) {
    const Instruction *step = &program->code[at];
    code.code[at] = step->op | (uint32_t)step->result << OP_BITS;
    for (int i = 0; i < MAX_OPERANDS; i++) {
      code.code[at] |= (uint32_t)step->operands[i] << (OP_BITS + REGISTER_BITS * (1 + i));
    }
  }
  return code;
}

static uint64_t add_layer(Encoder *encoder, const Kernel *kernel) {
  Layer layer = {.count = (uint32_t)kernel->outputs[0].count};
  for (int axis = 0; axis < MAX_AXES; axis++) {
    layer.sizes[axis] = (uint32_t)kernel->program.sizes[axis];
  }
  for (int i = 0; i < kernel->input_count; i++) {
    layer.inputs[i] = address_of(encoder, &kernel->inputs[i]);
    for (int axis = 0; axis < MAX_AXES; axis++) {
      layer.strides[i][axis] = (uint32_t)kernel->inputs[i].strides[axis];
    }
  }
  for (int i = 0; i < kernel->output_count; i++) {
    layer.outputs[i] = address_of(encoder, &kernel->outputs[i]);
  }
  return add_table(encoder, &layer, sizeof layer);
}

// Every layer gets the workgroups of the largest, so one far smaller than that is left out.
static bool can_share(const Code *code, const Kernel *kernel, int64_t largest, int layers) {
  enum { MOST_LAYERS = 1024, MOST_IDLE_ELEMENTS = 1 << 18 };
  if (kernel->kind != KIND_ELEMENTWISE || layers == MOST_LAYERS) return false;
  int64_t count = kernel->outputs[0].count;
  int64_t idle = count < largest ? largest - count : (count - largest) * layers;
  Code other = code_of(kernel);
  return idle <= MOST_IDLE_ELEMENTS && memcmp(code, &other, sizeof other) == 0;
}

static Shader shader_for(const Program *program) {
  for (int at = 0; at < program->length; at++) {
    if (is_special_function(program->code[at].op)) return SHADER_SPECIAL_FUNCTIONS;
  }
  return SHADER_ELEMENTWISE;
}

int encode_elementwise(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)phase;
  Code code = code_of(kernels);
  Variant variant = {.shader = shader_for(&kernels->program)};
  if (encoder->specializes) memcpy(variant.constants, &code, sizeof code);
  struct {
    uint64_t code, layers;
  } arguments;
  arguments.code = add_table(encoder, &code, sizeof code);
  arguments.layers = add_layer(encoder, kernels);
  int64_t largest = kernels->outputs[0].count;
  int layers = 1;
  for (; layers < count && can_share(&code, &kernels[layers], largest, layers); layers++) {
    add_layer(encoder, &kernels[layers]);
    encoder->seconds += slow_seconds(encoder->gpu, &kernels[layers], 1);
    largest = larger(largest, kernels[layers].outputs[0].count);
  }
  return dispatch(encoder, &variant, &arguments, sizeof arguments, divide_up(largest, GROUP),
                  layers)
             ? layers
             : 0;
}

// An invocation converts two elements, which make one word in half precision.
int encode_cast(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count, (void)phase;
  const Access *source = kernels->inputs, *target = kernels->outputs;
  struct {
    uint64_t source, target;
    uint32_t count, narrows, is_bf16, unused;
  } arguments = {address_of(encoder, source),
                 address_of(encoder, target),
                 (uint32_t)target->count,
                 source->dtype == DTYPE_F32,
                 source->dtype == DTYPE_BF16 || target->dtype == DTYPE_BF16,
                 0};
  return dispatch(encoder, &(Variant){.shader = SHADER_CAST}, &arguments, sizeof arguments,
                  divide_up(target->count, 2 * (int64_t)GROUP), 1);
}
