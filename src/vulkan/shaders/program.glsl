// Runs an elementwise program, one element for each invocation. As it stands it interprets the
// program. For straight code, groups/write_program.c replaces `main` by calls of these functions.
#include "op_functions.glsl"

layout(local_size_x = GROUP) in;

const uint MAX_AXES = 6, MAX_INPUTS = 16, MAX_OUTPUTS = 8, MAX_INSTRUCTIONS = 32;

BY_ADDRESS(16) readonly buffer Code {
  uint word_count, input_count, output_count, axis_count;
  uint words[MAX_INSTRUCTIONS];
};

struct Layer {
  uint count, unused, sizes[MAX_AXES];
  Words inputs[MAX_INPUTS], outputs[MAX_OUTPUTS];
  uint strides[MAX_INPUTS * MAX_AXES];
};

BY_ADDRESS(16) readonly buffer Layers { Layer at[]; };

layout(push_constant) uniform Arguments {
  Code code;
  Layers layers;
  FIRST_GROUP;
};

#define LAYER layers.at[gl_WorkGroupID.z]

uint position[MAX_AXES];

uint hidden_zero() { return gl_WorkGroupID.y; } // no dispatch has a second row

bool has_element() { return invocation_index() < LAYER.count; }

void locate(const uint axis_count) {
  uint element = invocation_index();
  [[unroll]] for (uint axis = 0; axis < MAX_AXES; axis++) {
    position[axis] = element;
    if (axis + 1 < axis_count) {
      element /= LAYER.sizes[axis];
      position[axis] -= element * LAYER.sizes[axis];
    }
  }
}

uint load_input(const uint i, const uint axis_count) {
  uint offset = 0;
  [[unroll]] for (uint axis = 0; axis < MAX_AXES; axis++) {
    if (axis < axis_count) offset += position[axis] * LAYER.strides[i * MAX_AXES + axis];
  }
  return LAYER.inputs[i].at[offset];
}

void store_output(const uint i, const uint bits) { LAYER.outputs[i].at[invocation_index()] = bits; }

uint execute(uint op, uint a, uint b, uint c) {
  switch (op) {
#define REAL_OP(name, expression) case name: return bits_of_##name(a, b, c);
#define BITS_OP(name, expression) case name: return bits_of_##name(a, b, c);
#include "generated/op_cases.glsl"
  default: return a;
  }
}

void main() {
  if (!has_element()) return;
  uint registers[MAX_INPUTS + MAX_INSTRUCTIONS];
  locate(code.axis_count);
  for (uint i = 0; i < code.input_count; i++) registers[i] = load_input(i, code.axis_count);
  for (uint i = 0; i < code.word_count; i++) {
    uint word = code.words[i]; // see Code in vulkan/programs.h
    registers[(word >> 8) & 63] = execute(word & 255, registers[(word >> 14) & 63],
                                          registers[(word >> 20) & 63], registers[word >> 26]);
  }
  for (uint i = 0; i < code.output_count; i++) store_output(i, registers[code.input_count + i]);
}
