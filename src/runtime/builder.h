// While a builder is open, ops do not run. They are added to its trace, and their results are
// symbolic: they have a shape and no value. Builders nest, as a loop's body does in a recording.
#pragma once

#include "ir/trace.h"

// Transforms, passes and back ends recurse into bodies.
enum { DEEPEST_BUILDER = 32 };

typedef enum {
  BUILDS_RECORDING, // see runtime/recording.h
  BUILDS_LISTING,   // see runtime/listing.h
  BUILDS_BODY,      // see runtime/loop.h
} BuilderKind;

// What a failed check has found, in tensors that the host can read. See runtime/checks.h.
typedef struct {
  int kind;
  Tensor *parts[REPORT_PARTS];
} Report;

typedef ARRAY(Report) Reports;

typedef struct Builder {
  BuilderKind kind;
  Trace trace;
  struct Builder *outer;
  int depth;

  // The outermost builder's.
  IndexMap admitted; // a recording takes a plain value only if its serial is a key of this
  Reports reports;

  // A body's. The first three take in the loops and branches around it.
  double runs;            // how often it runs at most, when the outermost runs once
  int64_t members;        // how many decide apart whether it runs
  bool is_differentiated; // by a tape outside
  double work;            // roughly, the nanoseconds that one turn takes
} Builder;

// The innermost open builder, or NULL.
extern Builder *builder;

static inline bool is_building(void) { return builder != NULL; }

Builder *outermost_builder(void);
bool is_listing(void);

// `opened` has its kind and its trace's place, and is otherwise zero.
bool builder_open(Builder *opened);

// Closes it and those inside it, if it is open.
void builder_close(const Builder *closed);

// Closes it, and frees what it holds.
void builder_free(Builder *freed);

void reports_free(Reports *reports);

// A tensor of zeros that the host fills before a program runs, and can read afterwards without a
// transfer.
Tensor *variable_new(Place place, int64_t rows, int64_t members, DType label);
