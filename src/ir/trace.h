// A trace: calls on tensors, in the order they were made, some of which write. Lowering turns it
// into a Function. An eager op is a trace of one call; graph mode and builders let it grow.
//
// The entries and their arguments are the structure, and the key to the plan cache. The tensors
// and scalars are data. Functions that add an entry give its number, or NONE after a failure; they
// accept NONE, so a caller checks `failed` once.
#pragma once

#include "base/index_map.h"
#include "base/tensor.h"
#include "ir/function.h"
#include "ir/plan.h"

// An entry that is no op: (loss, leaf). Consecutive ones share one backward pass.
enum { ENTRY_GRADIENT = OP_COUNT };

// Has no padding, so that entries can be hashed and compared as bytes.
typedef struct {
  int op;
  int first_argument, argument_count;
  int known; // an earlier entry that holds this one's value, which is then not computed again
  int slot;  // where an input or a kept result is; for OP_SCALAR, its place among the scalars
  int dtype; // of its tensor, as stored; NONE if it has none
  Attributes attributes; // a source's shape; the bits of OP_CONSTANT's value
} Entry;

typedef struct {
  Tensor *tensor; // retained
  int entry;
  bool is_written;
} Binding;

typedef struct {
  Place place;
  bool is_unfused; // one kernel for each op: the reference that fusion is tested against
  bool failed;
  ARRAY(Entry) entries;
  ARRAY(int) arguments;
  ARRAY(double) scalars;
  ARRAY(Binding) bindings;
  IndexMap binding_of; // by the tensor's serial
  int tensor_slots;
  ARRAY(struct Body *) bodies; // of its loops, retained
  bool can_fail;
  int failure; // if so, the input that suspends all writes once it is not 0
} Trace;

// A point that a trace can be taken back to. The zero mark is the empty trace.
typedef struct {
  int entries, arguments, scalars, bindings, tensor_slots, bodies;
} TraceMark;

TraceMark trace_mark(const Trace *trace);
void trace_rewind(Trace *trace, TraceMark mark);
void trace_free(Trace *trace);

// The binding of `tensor`, or NULL.
Binding *trace_find(const Trace *trace, const Tensor *tensor);

// `tensor` must be at the trace's place.
int trace_input(Trace *trace, Tensor *tensor);
int trace_scalar(Trace *trace, double value);
int trace_scalars(Trace *trace, const double *values, Shape shape); // NULL for zeros
int trace_constant(Trace *trace, double value);
int trace_call(Trace *trace, int op, const int *arguments, int count, Attributes attributes);

// The scalar `entry` in every element of `shape`, for each of its members.
int trace_filled(Trace *trace, int entry, const Shape *shape);

// Says that `entry` has the value of the earlier entry `known`.
int trace_known(Trace *trace, int entry, int known);

// Makes `tensor` stand for the result of `entry`, and hold it unless it is symbolic.
int trace_result(Trace *trace, int entry, Tensor *tensor);

// Marks the trace as failed; the cause has been recorded.
int trace_fail(Trace *trace);

// Fills the tensor slots of a plan compiled from this trace.
void trace_fill_slots(const Trace *trace, Storage *slots);
