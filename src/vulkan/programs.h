// An elementwise program in the form that its shader reads, which also names its pipeline.
#pragma once

#include "vulkan/state.h"

typedef struct {
  uint32_t length, input_count, output_count, axis_count;
  // From the lowest bit: 8 of the op, then 6 each of the result's and the operands' registers.
  uint32_t code[MAX_INSTRUCTIONS];
} Code;

enum { OP_BITS = 8, REGISTER_BITS = 6 };

_Static_assert(sizeof(Code) == sizeof(((Variant *)0)->constants), "a program is also a variant");
_Static_assert(OP_CHOOSE < 1 << OP_BITS && MAX_REGISTERS <= 1 << REGISTER_BITS,
               "an instruction must fit 32 bits");

// Whether the variant holds a Code. Without one, those shaders interpret any program.
static inline bool is_program(const Variant *variant) {
  return (variant->shader == SHADER_ELEMENTWISE || variant->shader == SHADER_SPECIAL_FUNCTIONS) &&
         variant->constants[0] > 0;
}

// Gives that program as a module of straight code, for the caller to free, or NULL. `library` is
// the variant's shader; `bytes` has its size, and then the module's.
uint32_t *program_write(const Variant *variant, const uint32_t *library, size_t *bytes);
