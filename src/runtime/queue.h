// Where and when work runs. All work is a batch of entries added to a trace. The CPU runs a batch
// at once, and so does a GPU unless graph mode defers it; an open builder keeps it.
#pragma once

#include "runtime/builder.h"

typedef struct {
  Place place;       // of new tensors
  uint32_t switches; // how often that has changed
  bool graph_mode;
  bool check_mode;        // graph mode runs each op as soon as it is queued
  bool precise_products;  // rules out f16 inside an f32 product; no kernel uses it there
  bool ignores_gradients; // results need none, so tapes record nothing
  bool absorbs;           // elementwise ops get that attribute: see ir/op.h
  double writes;          // to tensors, done or recorded
  double launches;        // plans handed to a GPU
} Modes;

extern Modes modes;

// Finds the place of an op: begin with the zero Place, let each tensor operand vote, then settle.
// A GPU operand wins, unless it is a buffer or parameter that a switch to the CPU has left behind.
void place_vote(Place *place, const Tensor *tensor);
Place place_settle(Place voted);

// A tensor, or a plain number where that is NULL.
typedef struct {
  Tensor *tensor;
  double number;
} Operand;

typedef struct {
  Trace *trace;
  TraceMark start;
  bool writes;
} Batch;

// A batch that `writes` first runs the ops queued before it.
bool batch_open(Batch *batch, Place place, bool writes);

// Runs or keeps the batch; `name` stands for it while it is queued. After a failure it leaves the
// trace as it was before the batch.
bool batch_close(Batch *batch, const char *name);

// The entry for `tensor`, brought to the batch's place; for one that will be written; for a number.
int batch_operand(Batch *batch, Tensor *tensor);
int batch_target(Batch *batch, Tensor *tensor);
int batch_number(Batch *batch, double value);
int batch_value(Batch *batch, Operand operand); // either of the first and the last

// As batch_target(), for a write that itself takes care of members who decide apart.
int batch_state(Batch *batch, Tensor *tensor);

// A tensor to hold a result at `place`; a symbolic one while a builder is open.
Tensor *result_new(Place place, const Shape *shape, DType label);

// Makes the new tensor `copy` hold the value of `source`.
bool queue_copy(Tensor *copy, Tensor *source, Place place, const char *name);

// Runs the queued ops.
bool queue_flush(void);
bool queue_holds(const Tensor *tensor);

// The names of the queued batches, and the tensors they hold, in order; NULL past the last.
const char *queue_name(int index);
const Tensor *queue_tensor(int index);

// Moves a tensor to `place` for good.
bool tensor_move(Tensor *tensor, Place place);

void queue_shut_down(void);
