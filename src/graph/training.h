// A training step in a few calls, for programs in C: examples/train.c shows it. It records a
// forward pass, adds the backward pass and the update, and replays all three as one plan.
#pragma once

#include "graph/call.h"
#include "ops/optimizers.h"

typedef struct Training Training;

// Starts to record, at the current place. `optimizer` is OP_SGD, OP_ADAM or OP_RMSPROP.
Training *training_begin(Op optimizer, const double settings[SETTING_COUNT]);

// The tensors of these three belong to `training`. After a failure they give NULL and keep its
// cause, so it is enough to check training_finish().
Tensor *training_input(Training *training, Shape shape, const float *data); // read at every step
Tensor *training_parameter(Training *training, Shape shape, const float *start);
Tensor *training_op(Training *training, Op op, Attributes attributes, Tensor *a, Tensor *b,
                    Tensor *c); // NULL for the operands that `op` does not have

bool training_finish(Training *training, Tensor *loss);

// Updates the parameters once, and gives the loss from before the update.
bool training_step(Training *training, double *loss);

void training_free(Training *training);
