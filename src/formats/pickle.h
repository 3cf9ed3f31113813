// Python's pickles, as inert data. A pickle is a program for a stack machine that builds objects
// and may call any function. Here a call only becomes a value that says what would have been
// called.
#pragma once

#include "base/memory.h"
#include "formats/text.h"

enum { LONGEST_PICKLE = 100000000, MOST_PICKLE_STEPS = 1 << 23 };

typedef enum {
  PICKLE_OTHER, // None, a float, bytes, or an integer of over 8 bytes
  PICKLE_INTEGER,
  PICKLE_TEXT,       // which may not be sound
  PICKLE_SEQUENCE,   // a tuple, list or set of its items
  PICKLE_DICT,       // its items are keys and values in turn
  PICKLE_GLOBAL,     // its items are a module and a name in that
  PICKLE_CALL,       // its items are a function, the arguments, and what was then put in the result
  PICKLE_PERSISTENT, // its item stands for data outside the pickle
  PICKLE_KIND_COUNT,
} PickleKind;

typedef struct {
  PickleKind kind;
  int64_t integer;
  Text text; // in the file
} PickleValue;

typedef struct {
  int holder, item;
} PickleLink;

// Values are known by their positions. One may be held many times, and even by itself.
typedef struct {
  ARRAY(PickleValue) values;
  ARRAY(PickleLink) links; // those of one holder are in its items' order
  int root;
} Pickle;

// It takes time and memory in proportion to the file, and does not recurse. `pickle` starts zeroed,
// and must be freed after a failure too.
bool pickle_read(Pickle *pickle, Text file);
void pickle_free(Pickle *pickle);
