// Runs an elementwise program, one element for each invocation. As it stands it interprets the
// program. Given the program as constants, the driver unrolls it into straight code.
#include "elementwise.glsl"

layout(local_size_x = GROUP) in;

const uint MAX_AXES = 6, MAX_INPUTS = 16, MAX_OUTPUTS = 8, MAX_INSTRUCTIONS = 32;

#define WORD(id, name) layout(constant_id = id) const uint name = 0;
WORD(0, LENGTH) WORD(1, INPUT_COUNT) WORD(2, OUTPUT_COUNT) WORD(3, AXIS_COUNT)
WORD(4, W0) WORD(5, W1) WORD(6, W2) WORD(7, W3)
WORD(8, W4) WORD(9, W5) WORD(10, W6) WORD(11, W7)
WORD(12, W8) WORD(13, W9) WORD(14, W10) WORD(15, W11)
WORD(16, W12) WORD(17, W13) WORD(18, W14) WORD(19, W15)
WORD(20, W16) WORD(21, W17) WORD(22, W18) WORD(23, W19)
WORD(24, W20) WORD(25, W21) WORD(26, W22) WORD(27, W23)
WORD(28, W24) WORD(29, W25) WORD(30, W26) WORD(31, W27)
WORD(32, W28) WORD(33, W29) WORD(34, W30) WORD(35, W31)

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
};

#define LAYER layers.at[gl_WorkGroupID.z]

int registers[MAX_INPUTS + MAX_INSTRUCTIONS];
uint position[MAX_AXES];

void locate(uint element, uint axis_count) {
  [[unroll]] for (uint axis = 0; axis < MAX_AXES; axis++) {
    position[axis] = element;
    if (axis + 1 < axis_count) {
      element /= LAYER.sizes[axis];
      position[axis] -= element * LAYER.sizes[axis];
    }
  }
}

void load_input(uint i, uint axis_count) {
  uint offset = 0;
  [[unroll]] for (uint axis = 0; axis < MAX_AXES; axis++) {
    if (axis < axis_count) offset += position[axis] * LAYER.strides[i * MAX_AXES + axis];
  }
  registers[i] = int(LAYER.inputs[i].at[offset]);
}

// From the lowest bit: 8 of the op, then 6 each of the result's and the operands' registers.
void execute(uint word) {
  registers[(word >> 8) & 63] = apply_to_bits(word & 255, registers[(word >> 14) & 63],
                                              registers[(word >> 20) & 63], registers[word >> 26]);
}

void main() {
  uint element = invocation_index();
  if (element >= LAYER.count) return;
  if (LENGTH > 0) {
    uint words[MAX_INSTRUCTIONS] = uint[](
        W0, W1, W2, W3, W4, W5, W6, W7, W8, W9, W10, W11, W12, W13, W14, W15,
        W16, W17, W18, W19, W20, W21, W22, W23, W24, W25, W26, W27, W28, W29, W30, W31);
    locate(element, AXIS_COUNT);
    [[unroll]] for (uint i = 0; i < INPUT_COUNT; i++) load_input(i, AXIS_COUNT);
    [[unroll]] for (uint i = 0; i < LENGTH; i++) execute(words[i]);
    [[unroll]] for (uint i = 0; i < OUTPUT_COUNT; i++) {
      LAYER.outputs[i].at[element] = uint(registers[INPUT_COUNT + i]);
    }
  } else {
    locate(element, code.axis_count);
    for (uint i = 0; i < code.input_count; i++) load_input(i, code.axis_count);
    for (uint i = 0; i < code.word_count; i++) execute(code.words[i]);
    for (uint i = 0; i < code.output_count; i++) {
      LAYER.outputs[i].at[element] = uint(registers[code.input_count + i]);
    }
  }
}
