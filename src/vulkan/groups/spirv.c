#include "vulkan/groups/spirv.h"

#include <string.h>

#include "base/failure.h"

// As the SPIR-V specification numbers them.
typedef enum {
  NAME = 5,
  MEMBER_NAME = 6,
  IMPORT = 11,
  EXTENDED = 12,
  ENTRY_POINT = 15,
  TYPE_BOOL = 20,
  TYPE_INTEGER = 21,
  TYPE_FLOAT = 22,
  TYPE_VECTOR = 23,
  CONSTANT = 43,
  FUNCTION = 54,
  FUNCTION_END = 56,
  CALL = 57,
  LOAD = 61,
  STORE = 62,
  CONSTRUCT = 80,
  EXTRACT = 81,
  COPY = 83,
  BITCAST = 124,
  ADD = 128,
  ADD_REALS = 129,
  SUBTRACT = 130,
  MULTIPLY = 132,
  DIVIDE = 134,
  REMAINDER = 137,
  LOGICAL_AND = 167,
  SELECT = 169,
  IS_BELOW = 176,
  BITWISE_OR = 197,
  PHI = 245,
  LOOP_MERGE = 246,
  SELECTION_MERGE = 247,
  LABEL = 248,
  BRANCH = 249,
  BRANCH_IF = 250,
  RETURN = 253,
} Opcode;

enum { HEADER_WORDS = 5, BOUND = 3, STANDARD_FMA = 50, DO_NOT_UNROLL = 2, MOST_OPERANDS = 16 };

static Opcode opcode_at(const Spirv *spirv, size_t at) {
  return (Opcode)(spirv->library[at] & 0xffff);
}

static size_t length_at(const Spirv *spirv, size_t at) { return spirv->library[at] >> 16; }

// ---- Instructions ----

static void append(Spirv *spirv, Words *words, const uint32_t *more, int count) {
  if (spirv->has_failed || (spirv->has_failed = !ARRAY_RESERVE(*words, count))) return;
  for (int i = 0; i < count; i++) words->items[words->count++] = more[i];
}

static void emit(Spirv *spirv, Opcode opcode, const Id *operands, int count) {
  append(spirv, &spirv->code, IDS((uint32_t)(count + 1) << 16 | opcode));
  append(spirv, &spirv->code, operands, count);
}

static Id compute(Spirv *spirv, Opcode opcode, Id type, const Id *operands, int count) {
  Id result = spirv->next++;
  append(spirv, &spirv->code, IDS((uint32_t)(count + 3) << 16 | opcode, type, result));
  append(spirv, &spirv->code, operands, count);
  return result;
}

Id spirv_constant(Spirv *spirv, int64_t value) {
  uint32_t bits = (uint32_t)value;

  int found = index_map_get(&spirv->constant_of, bits);
  if (found != NONE) return (Id)found;
  Id result = spirv->next++;
  append(spirv, &spirv->constants, IDS(4U << 16 | CONSTANT, spirv->word_type, result, bits));
  spirv->has_failed = spirv->has_failed || !index_map_set(&spirv->constant_of, bits, (int)result);
  return result;
}

static Id with_constant(Spirv *spirv, Opcode opcode, Id a, int64_t b) {
  Id constant = spirv_constant(spirv, b);
  return compute(spirv, opcode, spirv->word_type, IDS(a, constant));
}

Id spirv_add(Spirv *spirv, Id a, Id b) {
  Id zero = spirv_constant(spirv, 0);
  return a == zero ? b : b == zero ? a : compute(spirv, ADD, spirv->word_type, IDS(a, b));
}

Id spirv_subtract(Spirv *spirv, Id a, Id b) {
  return compute(spirv, SUBTRACT, spirv->word_type, IDS(a, b));
}

Id spirv_multiply(Spirv *spirv, Id a, int64_t b) {
  Id zero = spirv_constant(spirv, 0);
  return b == 0 || a == zero ? zero : b == 1 ? a : with_constant(spirv, MULTIPLY, a, b);
}

Id spirv_product(Spirv *spirv, Id a, Id b) {
  Id zero = spirv_constant(spirv, 0);
  return a == zero || b == zero ? zero : compute(spirv, MULTIPLY, spirv->word_type, IDS(a, b));
}

Id spirv_select(Spirv *spirv, Id condition, Id a, Id b) {
  return compute(spirv, SELECT, spirv->word_type, IDS(condition, a, b));
}

Id spirv_divide(Spirv *spirv, Id a, int64_t b) {
  return b == 1 ? a : with_constant(spirv, DIVIDE, a, b);
}

Id spirv_remainder(Spirv *spirv, Id a, int64_t b) {
  return b == 1 ? spirv_constant(spirv, 0) : with_constant(spirv, REMAINDER, a, b);
}

Id spirv_is_below(Spirv *spirv, Id a, Id b) {
  return compute(spirv, IS_BELOW, spirv->bool_type, IDS(a, b));
}

Id spirv_either_bit(Spirv *spirv, Id a, Id b) {
  return compute(spirv, BITWISE_OR, spirv->word_type, IDS(a, b));
}

Id spirv_both(Spirv *spirv, Id a, Id b) {
  return compute(spirv, LOGICAL_AND, spirv->bool_type, IDS(a, b));
}

Id spirv_real_of_bits(Spirv *spirv, Id bits) {
  return compute(spirv, BITCAST, spirv->real_type, IDS(bits));
}

Id spirv_bits_of_real(Spirv *spirv, Id real) {
  return compute(spirv, BITCAST, spirv->word_type, IDS(real));
}

Id spirv_add_reals(Spirv *spirv, Id a, Id b) {
  return compute(spirv, ADD_REALS, spirv->real_type, IDS(a, b));
}

Id spirv_multiply_add_reals(Spirv *spirv, Id a, Id b, Id c) {
  return compute(spirv, EXTENDED, spirv->real_type,
                 IDS(spirv->standard_functions, STANDARD_FMA, a, b, c));
}

Id spirv_vector(Spirv *spirv, const Id *parts, int count) {
  return compute(spirv, CONSTRUCT, count == 2 ? spirv->pair_type : spirv->four_type, parts, count);
}

Id spirv_part(Spirv *spirv, Id vector, int index) {
  return compute(spirv, EXTRACT, spirv->word_type, IDS(vector, (uint32_t)index));
}

// The compiler ends a function's name with a parenthesis and the types of its parameters.
static bool is_named(const LibraryFunction *function, const char *prefix, const char *name) {
  size_t first = strlen(prefix), second = strlen(name);
  return strncmp(function->name, prefix, first) == 0 &&
         strncmp(function->name + first, name, second) == 0 &&
         function->name[first + second] == '(';
}

Id spirv_call_for(Spirv *spirv, const char *prefix, const char *name, const Id *arguments,
                  int count) {
  for (int i = 0; i < spirv->function_count; i++) {
    const LibraryFunction *function = &spirv->functions[i];
    if (!is_named(function, prefix, name)) continue;
    Id operands[MOST_OPERANDS] = {function->id};
    for (int at = 0; at < count; at++) operands[at + 1] = arguments[at];
    return compute(spirv, CALL, function->result_type, operands, count + 1);
  }
  failure_record(FAILURE_DEVICE, "the shaders lack the function %s%s", prefix, name);
  spirv->has_failed = true;
  return 0;
}

// ---- Control ----

static void start_block(Spirv *spirv, Id label) {
  emit(spirv, LABEL, IDS(label));
  spirv->block = label;
}

static void go_to(Spirv *spirv, Id label) {
  emit(spirv, BRANCH, IDS(label));
  start_block(spirv, label);
}

static void go_on_if(Spirv *spirv, Id condition, Id otherwise) {
  Id body = spirv->next++;
  emit(spirv, BRANCH_IF, IDS(condition, body, otherwise));
  start_block(spirv, body);
}

Id spirv_if(Spirv *spirv, Id condition) {
  Id end = spirv->next++;
  emit(spirv, SELECTION_MERGE, IDS(end, 0));
  go_on_if(spirv, condition, end);
  return end;
}

void spirv_end_if(Spirv *spirv, Id end) { go_to(spirv, end); }

SpirvLoop spirv_loop(Spirv *spirv, Id first, const Id *carried, int count) {
  SpirvLoop loop = {.count = count};
  Id before = spirv->block;
  loop.header = spirv->next++;
  loop.next_pass = spirv->next++;
  loop.end = spirv->next++;
  loop.next_counter = spirv->next++;
  go_to(spirv, loop.header);
  loop.counter =
      compute(spirv, PHI, spirv->word_type, IDS(first, before, loop.next_counter, loop.next_pass));
  for (int i = 0; i < count; i++) {
    loop.next_carried[i] = spirv->next++;
    loop.carried[i] = compute(spirv, PHI, spirv->real_type,
                              IDS(carried[i], before, loop.next_carried[i], loop.next_pass));
  }
  emit(spirv, LOOP_MERGE, IDS(loop.end, loop.next_pass, DO_NOT_UNROLL));
  go_to(spirv, spirv->next++);
  return loop;
}

void spirv_loop_while(Spirv *spirv, const SpirvLoop *loop, Id condition) {
  go_on_if(spirv, condition, loop->end);
}

void spirv_end_loop(Spirv *spirv, const SpirvLoop *loop, int64_t step, const Id *carried) {
  Id increment = spirv_constant(spirv, step);
  go_to(spirv, loop->next_pass);
  emit(spirv, ADD, IDS(spirv->word_type, loop->next_counter, loop->counter, increment));
  for (int i = 0; i < loop->count; i++) {
    emit(spirv, COPY, IDS(spirv->real_type, loop->next_carried[i], carried[i]));
  }
  emit(spirv, BRANCH, IDS(loop->header));
  start_block(spirv, loop->end);
}

// ---- The library ----

static void note_function(Spirv *spirv, size_t at) {
  Id result_type = spirv->library[at + 1], id = spirv->library[at + 2];
  if (!spirv->functions_start) spirv->functions_start = at;
  if (id == spirv->main) spirv->main_start = at, spirv->main_body = at + length_at(spirv, at);
  for (int i = 0; i < spirv->function_count; i++) {
    if (spirv->functions[i].id == id) spirv->functions[i].result_type = result_type;
  }
}

static void note_instruction(Spirv *spirv, size_t at) {
  const uint32_t *operands = &spirv->library[at + 1];
  switch (opcode_at(spirv, at)) {
  case IMPORT: spirv->standard_functions = operands[0]; break;
  case ENTRY_POINT: spirv->main = operands[1]; break;
  case NAME: {
    const char *name = (const char *)&operands[1];
    if (!strchr(name, '(') || spirv->function_count == MOST_LIBRARY_FUNCTIONS) break;
    spirv->functions[spirv->function_count++] = (LibraryFunction){name, operands[0], 0};
    break;
  }
  case TYPE_BOOL: spirv->bool_type = operands[0]; break;
  case TYPE_FLOAT: spirv->real_type = operands[0]; break;
  case TYPE_INTEGER:
    if (operands[1] == 32 && operands[2] == 0) spirv->word_type = operands[0]; // it has no sign
    break;
  case TYPE_VECTOR:
    if (operands[1] == spirv->word_type && operands[2] == 2) spirv->pair_type = operands[0];
    if (operands[1] == spirv->word_type && operands[2] == 4) spirv->four_type = operands[0];
    break;
  case FUNCTION: note_function(spirv, at); break;
  case FUNCTION_END:
    if (spirv->main_start && !spirv->main_end) spirv->main_end = at;
    break;
  default: break;
  }
}

void spirv_open(Spirv *spirv, const uint32_t *library, size_t bytes) {
  *spirv = (Spirv){library, bytes / sizeof *library, .next = library[BOUND]};
  for (size_t at = HEADER_WORDS; at < spirv->library_length; at += length_at(spirv, at)) {
    note_instruction(spirv, at);
  }
  start_block(spirv, spirv->next++);
}

// GLSL makes each access to shared memory a memory barrier of its own, by a flag and a last operand
// for its scope. The barriers between tasks do that once for all, and the lavapipe of Mesa 22 takes
// every memory barrier for a place where all invocations meet. So both are removed.
static void append_access(Spirv *spirv, Words *module, size_t at) {
  enum { MAKES_AVAILABLE = 8, MAKES_VISIBLE = 16, BARRIERS = MAKES_AVAILABLE | MAKES_VISIBLE };
  size_t flags = opcode_at(spirv, at) == LOAD ? 4 : 3, length = length_at(spirv, at);
  bool has_barrier = length > flags && (spirv->library[at + flags] & BARRIERS);
  uint32_t words[MOST_OPERANDS];
  memcpy(words, &spirv->library[at], length * sizeof(uint32_t));
  if (has_barrier) {
    words[0] = (uint32_t)--length << 16 | opcode_at(spirv, at);
    words[flags] &= ~(uint32_t)BARRIERS;
  }
  append(spirv, module, words, (int)length);
}

// Names are left out: some are of variables of the `main` that is replaced.
static void append_library(Spirv *spirv, Words *module, size_t start, size_t end) {
  for (size_t at = start; at < end; at += length_at(spirv, at)) {
    Opcode opcode = opcode_at(spirv, at);
    if (opcode == LOAD || opcode == STORE) {
      append_access(spirv, module, at);
    } else if (opcode != NAME && opcode != MEMBER_NAME) {
      append(spirv, module, &spirv->library[at], (int)length_at(spirv, at));
    }
  }
}

uint32_t *spirv_close(Spirv *spirv, size_t *bytes) {
  Words module = {0};
  emit(spirv, RETURN, NULL, 0);
  append(spirv, &module,
         IDS(spirv->library[0], spirv->library[1], spirv->library[2], spirv->next, 0));
  append_library(spirv, &module, HEADER_WORDS, spirv->functions_start);
  append(spirv, &module, spirv->constants.items, spirv->constants.count);
  append_library(spirv, &module, spirv->functions_start, spirv->main_body);
  append(spirv, &module, spirv->code.items, spirv->code.count);
  append_library(spirv, &module, spirv->main_end, spirv->library_length);
  memory_free(spirv->constants.items);
  memory_free(spirv->code.items);
  index_map_free(&spirv->constant_of);
  *bytes = (size_t)module.count * sizeof(uint32_t);
  if (!spirv->has_failed) return module.items;
  memory_free(module.items);
  return NULL;
}
