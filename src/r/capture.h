// A recording as an R object, which capture.c makes and capture_run.c runs.
#pragma once

#include "r/glue.h"

// A recording's external pointer protects a list of these.
// - WATCHES is a pairlist of (environment . value), tagged by the name of a field that had that
//   value when it was recorded.
// - FEEDS is a pairlist of (optimizer or NULL . Feed), in the order they were recorded.
enum { INPUT_NAMES, OUTPUT_NAMES, WATCHES, FEEDS, FACTS, DETAIL_COUNT };

// Scalars that each run gets anew: those of an optimizer's step, or else a random key.
typedef struct {
  int position;
  int checks_before;   // how many norms the run checks before this step
  int earlier, in_run; // steps of the same optimizer: before this one, and in all
  int64_t structure;
  bool has_limit; // the capture's max_grad_norm; the norm is then the last output
} Feed;

// What a recording assumed, beyond its arguments, tensors, watches and feeds. It has no padding.
typedef struct {
  const Device *device;
  int16_t dtype, label;
  int precise_products;
} Assumptions;

typedef struct {
  Assumptions assumed;
  int output_count, step_count, key_count, check_count;
  int loss_output; // if it is a training step
  double seconds;  // that a run took in the last repeat; 0 before the first
} Facts;

static inline Assumptions assumptions(void) {
  return (Assumptions){modes.place.device, (int16_t)modes.place.dtype,
                       (int16_t)as_label(R_NilValue), modes.precise_products};
}

static inline SEXP detail_of(SEXP pointer, int which) {
  return VECTOR_ELT(R_ExternalPtrProtected(pointer), which);
}

static inline Facts *facts_of(SEXP pointer) {
  return (Facts *)(void *)RAW(detail_of(pointer, FACTS));
}

static inline Feed *feed_in(SEXP cell) { return (Feed *)(void *)RAW(CDAR(cell)); }
static inline SEXP optimizer_in(SEXP cell) { return CAAR(cell); }

// Call between GetRNGstate() and PutRNGstate().
void draw_key(double key[2]);

// A list of columns with an element for each kernel, and a matrix of their times in each run.
SEXP profile_recording(Recording *recording, int runs);
