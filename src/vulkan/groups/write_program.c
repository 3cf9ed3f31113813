// One elementwise program as straight code. A driver could work that out from the interpreter and
// some constants, but takes several times as long.
#include "vulkan/groups/spirv.h"
#include "vulkan/programs.h"

// 0 is the result, and the operands follow.
static Id *register_of(Id *registers, uint32_t word, int field) {
  return &registers[word >> (OP_BITS + REGISTER_BITS * field) & ((1 << REGISTER_BITS) - 1)];
}

uint32_t *program_write(const Variant *variant, const uint32_t *library, size_t *bytes) {
  Code code;
  memcpy(&code, variant->constants, sizeof code);
  Spirv spirv;
  spirv_open(&spirv, library, *bytes);
  Id registers[MAX_REGISTERS], axis_count = spirv_constant(&spirv, code.axis_count);
  for (int i = 0; i < MAX_REGISTERS; i++) registers[i] = axis_count; // for unused operands
  Id end = spirv_if(&spirv, spirv_call(&spirv, "has_element", NULL, 0));
  spirv_call(&spirv, "locate", IDS(axis_count));
  for (uint32_t i = 0; i < code.input_count; i++) {
    Id input = spirv_constant(&spirv, i);
    registers[i] = spirv_call(&spirv, "load_input", IDS(input, axis_count));
  }
  for (const uint32_t *word = code.code; word < code.code + code.length; word++) {
    Id operands[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++) operands[i] = *register_of(registers, *word, 1 + i);
    const char *op = op_table[*word & ((1 << OP_BITS) - 1)].name;
    *register_of(registers, *word, 0) =
        spirv_call_for(&spirv, "bits_of_", op, operands, MAX_OPERANDS);
  }
  for (uint32_t i = 0; i < code.output_count; i++) {
    Id output = spirv_constant(&spirv, i);
    spirv_call(&spirv, "store_output", IDS(output, registers[code.input_count + i]));
  }
  spirv_end_if(&spirv, end);
  return spirv_close(&spirv, bytes);
}
