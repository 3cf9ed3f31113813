// Writes a SPIR-V module: the functions of a compiled shader, its library, and a new `main` that
// calls them. A failure is kept until the end, so that the callers need not check each instruction.
#pragma once

#include "base/index_map.h"

typedef uint32_t Id;
typedef ARRAY(uint32_t) Words;

enum { MOST_LIBRARY_FUNCTIONS = 256 };

typedef struct {
  const char *name;
  Id id, result_type;
} LibraryFunction;

typedef struct {
  const uint32_t *library;
  size_t library_length;
  Words constants, code;
  IndexMap constant_of;
  LibraryFunction functions[MOST_LIBRARY_FUNCTIONS];
  int function_count;
  Id next, block, main, standard_functions;
  Id word_type, real_type, bool_type, pair_type, four_type;
  size_t functions_start, main_start, main_body, main_end; // in the library
  bool has_failed;
} Spirv;

// The ids in the list, and their number.
#define IDS(...) (const Id[]){__VA_ARGS__}, (int)(sizeof((Id[]){__VA_ARGS__}) / sizeof(Id))

void spirv_open(Spirv *spirv, const uint32_t *library, size_t bytes);

// Gives the module for the caller to free, or NULL and a failure.
uint32_t *spirv_close(Spirv *spirv, size_t *bytes);

// Every number is an unsigned word, unless it is said to be real.
Id spirv_constant(Spirv *spirv, int64_t value);
Id spirv_add(Spirv *spirv, Id a, Id b);
Id spirv_subtract(Spirv *spirv, Id a, Id b);
Id spirv_multiply(Spirv *spirv, Id a, int64_t b);
Id spirv_product(Spirv *spirv, Id a, Id b);
Id spirv_select(Spirv *spirv, Id condition, Id a, Id b);
Id spirv_divide(Spirv *spirv, Id a, int64_t b);
Id spirv_remainder(Spirv *spirv, Id a, int64_t b);
Id spirv_is_below(Spirv *spirv, Id a, Id b);
Id spirv_either_bit(Spirv *spirv, Id a, Id b);
Id spirv_both(Spirv *spirv, Id a, Id b);

Id spirv_real_of_bits(Spirv *spirv, Id bits);
Id spirv_bits_of_real(Spirv *spirv, Id real);
Id spirv_add_reals(Spirv *spirv, Id a, Id b);
Id spirv_multiply_add_reals(Spirv *spirv, Id a, Id b, Id c);

// Of two or four words.
Id spirv_vector(Spirv *spirv, const Id *parts, int count);
Id spirv_part(Spirv *spirv, Id vector, int index);

// Calls the library's function whose name is `prefix` and then `name`.
Id spirv_call_for(Spirv *spirv, const char *prefix, const char *name, const Id *arguments,
                  int count);

static inline Id spirv_call(Spirv *spirv, const char *name, const Id *arguments, int count) {
  return spirv_call_for(spirv, "", name, arguments, count);
}

// Gives what spirv_end_if() needs.
Id spirv_if(Spirv *spirv, Id condition);
void spirv_end_if(Spirv *spirv, Id end);

enum { MOST_CARRIED = 32 };

// A loop with a counter, which carries reals from pass to pass. The driver is told to keep it
// rolled.
typedef struct {
  Id header, next_pass, end;
  Id counter, next_counter;
  Id carried[MOST_CARRIED], next_carried[MOST_CARRIED];
  int count;
} SpirvLoop;

// Then compute whether to go on, call spirv_loop_while(), write the body, and end the loop.
SpirvLoop spirv_loop(Spirv *spirv, Id first, const Id *carried, int count);
void spirv_loop_while(Spirv *spirv, const SpirvLoop *loop, Id condition);
void spirv_end_loop(Spirv *spirv, const SpirvLoop *loop, int64_t step, const Id *carried);
