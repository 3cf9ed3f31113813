// The recorded body of a loop: a trace's entries without its tensors. Equal bodies are one object,
// so a trace with a loop has the same bytes each time it is made, and the plan cache knows it.
#pragma once

#include "ir/trace.h"

// It has no padding, like Entry.
typedef struct {
  int entry; // an OP_INPUT
  int next;  // the entry that a carried one takes after a turn; its own, if it is written instead
  int passing;
  int has_gradient;
} BodyParameter;

typedef struct Body {
  ARRAY(Entry) entries;
  ARRAY(int) arguments;
  ARRAY(BodyParameter) parameters;
  ARRAY(int) outputs; // entries

  int references;
  struct Body *later, **link; // the list of all bodies, and the pointer to this one in it
} Body;

static inline bool body_writes(const BodyParameter *parameter) {
  return parameter->passing == PASS_CARRIED && parameter->next == parameter->entry;
}

// A reference to the body with the arrays of `draft`, which it takes and leaves empty.
Body *body_intern(Body *draft);
void body_release(Body *body);

// Frees a draft's arrays.
void body_clear(Body *draft);
