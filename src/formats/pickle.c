#include "formats/pickle.h"

#include "base/failure.h"

typedef enum {
  UNSUPPORTED,
  SKIP,
  STOP,
  MARK,
  DROP,     // values from the stack
  MAKE,     // a value that holds some from the stack
  ADD,      // values from the stack to the one below them
  LITERAL,  // a value from the argument
  NAME,     // a global from two lines
  REMEMBER, // the top of the stack, at the argument or else at the memo's end
  RECALL,
} Action;

// What follows an opcode: `width` bytes; as many bytes as a number of that width says; or a line.
typedef enum { FIXED, COUNTED, LINE } Argument;

enum { TO_MARK = -1 };

typedef struct {
  Action action;
  PickleKind kind;
  int taken; // from the stack
  Argument argument;
  size_t width;
  bool is_unsigned;
} Opcode;

// Under the names that Python's pickletools gives them. An object's state, which BUILD would set,
// is dropped.
// clang-format off
static const Opcode opcodes[256] = {
    [0x80] = {SKIP, .width = 1},                                            // PROTO
    [0x95] = {SKIP, .width = 8},                                            // FRAME
    ['.']  = {.action = STOP},                                              // STOP
    ['(']  = {.action = MARK},                                              // MARK
    ['0']  = {DROP, .taken = 1},                                            // POP
    ['1']  = {DROP, .taken = TO_MARK},                                      // POP_MARK
    ['b']  = {DROP, .taken = 1},                                            // BUILD
    ['N']  = {LITERAL, .kind = PICKLE_OTHER},                               // NONE
    [0x88] = {LITERAL, .kind = PICKLE_OTHER},                               // NEWTRUE
    [0x89] = {LITERAL, .kind = PICKLE_OTHER},                               // NEWFALSE
    ['G']  = {LITERAL, PICKLE_OTHER, .width = 8},                           // BINFLOAT
    ['I']  = {LITERAL, PICKLE_OTHER, .argument = LINE},                     // INT, a bool in protocol 1
    ['C']  = {LITERAL, PICKLE_OTHER, .argument = COUNTED, .width = 1},      // SHORT_BINBYTES
    ['B']  = {LITERAL, PICKLE_OTHER, .argument = COUNTED, .width = 4},      // BINBYTES
    [0x8e] = {LITERAL, PICKLE_OTHER, .argument = COUNTED, .width = 8},      // BINBYTES8
    [0x96] = {LITERAL, PICKLE_OTHER, .argument = COUNTED, .width = 8},      // BYTEARRAY8
    ['K']  = {LITERAL, PICKLE_INTEGER, .width = 1, .is_unsigned = true},    // BININT1
    ['M']  = {LITERAL, PICKLE_INTEGER, .width = 2, .is_unsigned = true},    // BININT2
    ['J']  = {LITERAL, PICKLE_INTEGER, .width = 4},                         // BININT
    [0x8a] = {LITERAL, PICKLE_INTEGER, .argument = COUNTED, .width = 1},    // LONG1
    [0x8b] = {LITERAL, PICKLE_INTEGER, .argument = COUNTED, .width = 4},    // LONG4
    ['U']  = {LITERAL, PICKLE_TEXT, .argument = COUNTED, .width = 1},       // SHORT_BINSTRING
    ['T']  = {LITERAL, PICKLE_TEXT, .argument = COUNTED, .width = 4},       // BINSTRING
    [0x8c] = {LITERAL, PICKLE_TEXT, .argument = COUNTED, .width = 1},       // SHORT_BINUNICODE
    ['X']  = {LITERAL, PICKLE_TEXT, .argument = COUNTED, .width = 4},       // BINUNICODE
    [0x8d] = {LITERAL, PICKLE_TEXT, .argument = COUNTED, .width = 8},       // BINUNICODE8
    [')']  = {MAKE, .kind = PICKLE_SEQUENCE},                               // EMPTY_TUPLE
    [']']  = {MAKE, .kind = PICKLE_SEQUENCE},                               // EMPTY_LIST
    [0x8f] = {MAKE, .kind = PICKLE_SEQUENCE},                               // EMPTY_SET
    [0x85] = {MAKE, PICKLE_SEQUENCE, .taken = 1},                           // TUPLE1
    [0x86] = {MAKE, PICKLE_SEQUENCE, .taken = 2},                           // TUPLE2
    [0x87] = {MAKE, PICKLE_SEQUENCE, .taken = 3},                           // TUPLE3
    ['t']  = {MAKE, PICKLE_SEQUENCE, .taken = TO_MARK},                     // TUPLE
    [0x91] = {MAKE, PICKLE_SEQUENCE, .taken = TO_MARK},                     // FROZENSET
    ['}']  = {MAKE, .kind = PICKLE_DICT},                                   // EMPTY_DICT
    [0x93] = {MAKE, PICKLE_GLOBAL, .taken = 2},                             // STACK_GLOBAL
    ['R']  = {MAKE, PICKLE_CALL, .taken = 2},                               // REDUCE
    [0x81] = {MAKE, PICKLE_CALL, .taken = 2},                               // NEWOBJ
    [0x92] = {MAKE, PICKLE_OTHER, .taken = 3},                              // NEWOBJ_EX
    ['Q']  = {MAKE, PICKLE_PERSISTENT, .taken = 1},                         // BINPERSID
    ['c']  = {NAME, .argument = LINE},                                      // GLOBAL
    ['a']  = {ADD, .taken = 1},                                             // APPEND
    ['e']  = {ADD, .taken = TO_MARK},                                       // APPENDS
    ['s']  = {ADD, .taken = 2},                                             // SETITEM
    ['u']  = {ADD, .taken = TO_MARK},                                       // SETITEMS
    [0x90] = {ADD, .taken = TO_MARK},                                       // ADDITEMS
    [0x94] = {.action = REMEMBER},                                          // MEMOIZE
    ['q']  = {REMEMBER, .width = 1},                                        // BINPUT
    ['r']  = {REMEMBER, .width = 4},                                        // LONG_BINPUT
    ['h']  = {RECALL, .width = 1},                                          // BINGET
    ['j']  = {RECALL, .width = 4},                                          // LONG_BINGET
};
// clang-format on

typedef struct {
  Pickle *pickle;
  Text rest;              // of the file
  ARRAY(int) stack, memo; // of values
  ARRAY(int) marks;       // heights of the stack
} Machine;

static bool damaged(const char *problem) { return FAIL(FAILURE_FILE, "its pickle %s", problem); }

// ---- Arguments ----

static bool take_bytes(Text *rest, uint64_t count, Text *taken) {
  if (count > rest->length) return damaged("has been cut short");
  *taken = (Text){rest->bytes, (size_t)count};
  *rest = (Text){rest->bytes + count, rest->length - (size_t)count};
  return true;
}

static bool take_line(Text *rest, Text *line) {
  const uint8_t *end = memchr(rest->bytes, '\n', rest->length);
  return take_bytes(rest, end ? (uint64_t)(end - rest->bytes) : UINT64_MAX, line) &&
         take_bytes(rest, 1, &(Text){0});
}

// Of up to 8 bytes.
static uint64_t number_in(Text bytes, bool is_unsigned) {
  bool is_negative = !is_unsigned && bytes.length > 0 && bytes.bytes[bytes.length - 1] >= 0x80;
  uint64_t bits = is_negative ? UINT64_MAX : 0;
  memcpy(&bits, bytes.bytes, bytes.length);
  return bits;
}

static bool take_argument(Text *rest, const Opcode *opcode, Text *argument) {
  if (opcode->argument == LINE) return take_line(rest, argument);
  return take_bytes(rest, opcode->width, argument) &&
         (opcode->argument == FIXED || take_bytes(rest, number_in(*argument, true), argument));
}

// ---- The stack ----

static bool push(Machine *machine, PickleValue value) {
  return ARRAY_APPEND(machine->stack, machine->pickle->values.count) &&
         ARRAY_APPEND(machine->pickle->values, value);
}

// What lies below the last mark is out of reach.
static bool check_height(const Machine *machine, int height) {
  int least = machine->marks.count > 0 ? machine->marks.items[machine->marks.count - 1] : 0;
  return height >= least || damaged("takes a value that is not there");
}

// Makes the `taken` values items of `holder`, unless that is NONE.
static bool pop_into(Machine *machine, int taken, int holder) {
  int height = machine->stack.count - taken;
  if (!check_height(machine, height)) return false;
  for (int i = height; holder != NONE && i < machine->stack.count; i++) {
    PickleLink link = {holder, machine->stack.items[i]};
    if (!ARRAY_APPEND(machine->pickle->links, link)) return false;
  }
  machine->stack.count = height;
  return true;
}

static bool make(Machine *machine, PickleKind kind, int taken) {
  return pop_into(machine, taken, machine->pickle->values.count) &&
         push(machine, (PickleValue){.kind = kind});
}

static bool peek(const Machine *machine, int depth, int *value) {
  int position = machine->stack.count - 1 - depth;
  if (!check_height(machine, position)) return false;
  *value = machine->stack.items[position];
  return true;
}

// ---- Steps ----

static bool push_literal(Machine *machine, const Opcode *opcode, Text argument) {
  PickleValue value = {.kind = opcode->kind, .text = argument};
  if (value.kind == PICKLE_INTEGER && argument.length > sizeof value.integer) {
    value.kind = PICKLE_OTHER;
  } else if (value.kind == PICKLE_INTEGER) {
    value.integer = (int64_t)number_in(argument, opcode->is_unsigned);
  }
  return push(machine, value);
}

static bool push_global(Machine *machine, Text module) {
  Text name;
  return take_line(&machine->rest, &name) &&
         push(machine, (PickleValue){PICKLE_TEXT, .text = module}) &&
         push(machine, (PickleValue){PICKLE_TEXT, .text = name}) && make(machine, PICKLE_GLOBAL, 2);
}

// Picklers number what they remember in turn, from 0 or from 1, so the memo grows by single steps.
static bool remember(Machine *machine, uint64_t position) {
  int value = NONE;
  if (!peek(machine, 0, &value)) return false;
  if (position > (uint64_t)machine->memo.count + 1) return damaged("has a gap in its memo");
  while ((uint64_t)machine->memo.count <= position) {
    if (!ARRAY_APPEND(machine->memo, NONE)) return false;
  }
  machine->memo.items[position] = value;
  return true;
}

static bool recall(Machine *machine, uint64_t position) {
  int value = position < (uint64_t)machine->memo.count ? machine->memo.items[position] : NONE;
  return value == NONE ? damaged("recalls a value that it has not remembered")
                       : ARRAY_APPEND(machine->stack, value);
}

static bool step(Machine *machine, const Opcode *opcode) {
  Text argument;
  int taken = opcode->taken, holder = NONE;
  if (!take_argument(&machine->rest, opcode, &argument)) return false;
  if (taken == TO_MARK) {
    if (machine->marks.count == 0) return damaged("lacks a mark");
    taken = machine->stack.count - machine->marks.items[--machine->marks.count];
  }
  switch (opcode->action) {
  case STOP: return peek(machine, 0, &machine->pickle->root);
  case MARK: return ARRAY_APPEND(machine->marks, machine->stack.count);
  case DROP: return pop_into(machine, taken, NONE);
  case MAKE: return make(machine, opcode->kind, taken);
  case ADD: return peek(machine, taken, &holder) && pop_into(machine, taken, holder);
  case LITERAL: return push_literal(machine, opcode, argument);
  case NAME: return push_global(machine, argument);
  case REMEMBER:
    return remember(machine,
                    opcode->width ? number_in(argument, true) : (uint64_t)machine->memo.count);
  case RECALL: return recall(machine, number_in(argument, true));
  default: return true;
  }
}

static bool run(Machine *machine) {
  if (!ARRAY_RESERVE(machine->stack, 1)) return false;
  for (int steps = 0; steps < MOST_PICKLE_STEPS; steps++) {
    Text code;
    if (!take_bytes(&machine->rest, 1, &code)) return false;
    const Opcode *opcode = &opcodes[*code.bytes];
    if (opcode->action == UNSUPPORTED) {
      return FAIL(FAILURE_FILE, "unsupported pickle opcode 0x%02x", *code.bytes);
    }
    if (!step(machine, opcode)) return false;
    if (opcode->action == STOP) return true;
  }
  return damaged("has more than 2^23 opcodes");
}

bool pickle_read(Pickle *pickle, Text file) {
  Machine machine = {.pickle = pickle, .rest = file};
  bool done = file.length <= LONGEST_PICKLE ? run(&machine) : damaged("is longer than 100 MB");
  memory_free(machine.stack.items);
  memory_free(machine.memo.items);
  memory_free(machine.marks.items);
  return done;
}

void pickle_free(Pickle *pickle) {
  memory_free(pickle->values.items);
  memory_free(pickle->links.items);
  *pickle = (Pickle){0};
}
