// Trains a small network to tell three spirals apart, on the engine alone: there is no R here.
//
//   make -C tests/core example SANITIZE=                on the CPU
//   make -C tests/core example SANITIZE= DEVICE=gpu     on the first Vulkan device
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine.h"

enum { SPIRALS = 3, HIDDEN = 32, BATCH = 64, STEPS = 1000, STEPS_PER_LINE = 200 };

// A tensor's first axis varies fastest, so these are 2 x BATCH and 1 x BATCH: a sample is a column.
static float points[BATCH][2], classes[BATCH];

static float uniform(void) { return (float)rand() / (float)RAND_MAX; }

static void draw_batch(void) {
  for (int i = 0; i < BATCH; i++) {
    classes[i] = (float)(i % SPIRALS);
    float radius = 0.2F + uniform(), angle = 5 * radius + 6.28F * classes[i] / SPIRALS;
    points[i][0] = radius * cosf(angle);
    points[i][1] = radius * sinf(angle);
  }
}

// activation(weight x + bias), with new parameters.
static Tensor *dense(Training *training, Tensor *x, int inputs, int units, Op activation) {
  float random[HIDDEN * HIDDEN], zeros[HIDDEN] = {0};
  for (int i = 0; i < units * inputs; i++) random[i] = (2 * uniform() - 1) / sqrtf((float)inputs);
  Tensor *weight = training_parameter(training, shape_matrix(units, inputs), random);
  Tensor *bias = training_parameter(training, shape_matrix(units, 1), zeros);
  return training_op(training, OP_DENSE, (Attributes){{activation}}, weight, x, bias);
}

// Nothing is computed here. The calls are recorded, and compiled into one plan at the end.
static bool record_step(Training *training) {
  Tensor *x = training_input(training, shape_matrix(2, BATCH), points[0]);
  Tensor *y = training_input(training, shape_matrix(1, BATCH), classes);
  x = dense(training, x, 2, HIDDEN, OP_RELU);
  x = dense(training, x, HIDDEN, HIDDEN, OP_RELU);
  x = dense(training, x, HIDDEN, SPIRALS, OP_COPY);
  Tensor *loss = training_op(training, OP_CLASS_CROSS_ENTROPY, NO_ATTRIBUTES, x, y, NULL);
  return training_finish(training, loss);
}

static bool train(double *loss) {
  const double adam[SETTING_COUNT] = {[SETTING_RATE] = 0.01,
                                      [SETTING_BETA1] = 0.9,
                                      [SETTING_BETA2] = 0.999,
                                      [SETTING_EPSILON] = 1e-8};
  Training *training = training_begin(OP_ADAM, adam);
  bool is_well = record_step(training);
  for (int step = 0; is_well && step <= STEPS; step++) {
    draw_batch();
    is_well = training_step(training, loss);
    if (is_well && step % STEPS_PER_LINE == 0) printf("step %4d: loss %.4f\n", step, *loss);
  }
  training_free(training);
  return is_well;
}

int main(int count, char **arguments) {
  engine_start();
  Device *device = count > 1 && strcmp(arguments[1], "gpu") == 0 ? vulkan_device(0) : cpu_device();
  double loss = INFINITY;
  if (!device || !engine_switch((Place){device, DTYPE_F32}) || !train(&loss)) {
    fprintf(stderr, "%s\n", last_failure()->message);
  }
  engine_stop();
  return loss < 0.05 ? EXIT_SUCCESS : EXIT_FAILURE; // guessing gives log 3, or 1.1
}
