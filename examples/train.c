// Trains a small network to tell three spirals apart, on the engine alone: there is no R here.
// An epoch is one recording, which holds a loop over minibatches. R's ag_capture(), ag_scan() and
// optimizer_adam() make the same calls.
//
//   make -C tests/core example SANITIZE=                on the CPU
//   make -C tests/core example SANITIZE= DEVICE=gpu     on the first Vulkan device
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine.h"

enum { SPIRALS = 3, HIDDEN = 32, LAYERS = 3, PARAMETERS = 2 * LAYERS };
enum { BATCH = 64, STEPS = 200, SAMPLES = BATCH * STEPS, EPOCHS = 5 };

static void must(bool succeeded) {
  if (succeeded) return;
  fprintf(stderr, "%s\n", last_failure()->message);
  exit(EXIT_FAILURE);
}

// Every tensor that this program makes, to be released at its end.
static ARRAY(Tensor *) made;

static Tensor *keep(Tensor *tensor) {
  must(tensor && ARRAY_APPEND(made, tensor));
  return tensor;
}

static float uniform(void) { return (float)rand() / (float)RAND_MAX; }

// A tensor that lasts from run to run, with random values of about that size.
static Tensor *state(Shape shape, float size) {
  float values[HIDDEN * HIDDEN];
  for (int i = 0; i < shape_count(&shape); i++) values[i] = size * (2 * uniform() - 1);
  Tensor *tensor = keep(tensor_new(modes.place, &shape, DTYPE_F32, MEMORY_RESIDENT));
  must(tensor_write(tensor, 0, shape_count(&shape), values, DTYPE_F32));
  tensor->role = ROLE_PARAMETER;
  return tensor;
}

// A weight and a bias for each layer, each with Adam's two moments.
static void make_parameters(Trainee *trainees) {
  const int widths[LAYERS + 1] = {2, HIDDEN, HIDDEN, SPIRALS};
  for (int i = 0; i < PARAMETERS; i++) {
    bool is_bias = i % 2;
    int inputs = widths[i / 2];
    Shape shape = shape_matrix(widths[i / 2 + 1], is_bias ? 1 : inputs);
    trainees[i] = (Trainee){state(shape, is_bias ? 0 : 1 / sqrtf((float)inputs)),
                            .states = {state(shape, 0), state(shape, 0)}};
    trainees[i].weight->requires_grad = true;
  }
}

static Tensor *call(Op op, Attributes attributes, Tensor *a, Tensor *b, Tensor *c) {
  Operand operands[] = {{a, 0}, {b, 0}, {c, 0}};
  return keep(call_op(
      &(Call){op, operands, op_table[op].operand_count, attributes, .name = op_table[op].name}));
}

// One step on a minibatch. It gives the loss from before the update.
static Tensor *step(Trainee *trainees, const OptimizerStep *adam, Tensor *x, Tensor *classes) {
  Tensor *weights[PARAMETERS], *gradients[PARAMETERS];
  for (int i = 0; i < PARAMETERS; i++) weights[i] = trainees[i].weight;
  tape_set_recording(true);
  for (int i = 0; i < PARAMETERS; i += 2) {
    Op activation = i + 2 < PARAMETERS ? OP_RELU : OP_COPY;
    x = call(OP_DENSE, (Attributes){.activation = activation}, weights[i], x, weights[i + 1]);
  }
  Tensor *loss = call(OP_CLASS_CROSS_ENTROPY, NO_ATTRIBUTES, x, classes, NULL);
  tape_set_recording(false);
  must(backward_all(loss, weights, PARAMETERS, gradients, true));
  tape_clear();
  for (int i = 0; i < PARAMETERS; i++) trainees[i].gradient = keep(gradients[i]);
  must(update_parameters(adam, trainees, PARAMETERS, modes.place));
  return loss;
}

// Nothing is computed here. The calls are recorded, and compiled into one plan at the end. Its
// inputs are the points and their classes, and its output is each step's loss.
static Recording *record_epoch(void) {
  Trainee trainees[PARAMETERS];
  make_parameters(trainees);
  OptimizerStep adam = {OP_ADAM,
                        .settings = {[SETTING_RATE] = {.number = 0.01},
                                     [SETTING_FIRST_TAKE] = {.number = 1 - 0.9},
                                     [SETTING_SECOND_TAKE] = {.number = 1 - 0.999},
                                     [SETTING_EPSILON] = {.number = 1e-8}},
                        .steps = state(shape_scalar(), 0), .window = 1};

  Recording *epoch = recording_new();
  must(epoch && recording_begin(epoch, BUILDS_RECORDING));
  Shape two_rows = shape_matrix(2, SAMPLES), one_row = shape_matrix(1, SAMPLES);
  Tensor *points = recording_add_input(epoch, &two_rows, DTYPE_F32, false);
  Tensor *classes = recording_add_input(epoch, &one_row, DTYPE_F32, false);
  OpenLoop *loop = points && classes ? loop_open(modes.place, STEPS, false, NULL) : NULL;
  must(loop && (points = loop_sequence(loop, points)) && (classes = loop_sequence(loop, classes)));
  Tensor *loss = step(trainees, &adam, points, classes);
  must(loop_close(loop, &loss, 1));

  Shape one_for_each_step = loop_result_shape(loop, 0);
  Tensor *losses = keep(result_new(modes.place, &one_for_each_step, DTYPE_F32));
  must(loop_run(loop, &losses));
  loop_free(loop);
  must(recording_add_output(epoch, losses) && recording_finish(epoch));
  return epoch;
}

// A tensor's first axis varies fastest, so a sample is a column.
static void draw_samples(float (*points)[2], float *classes) {
  for (int i = 0; i < SAMPLES; i++) {
    classes[i] = (float)(i % SPIRALS);
    float radius = 0.2F + uniform(), angle = 5 * radius + 6.28F * classes[i] / SPIRALS;
    points[i][0] = radius * cosf(angle);
    points[i][1] = radius * sinf(angle);
  }
}

int main(int count, char **arguments) {
  engine_start();
  Device *device = count > 1 && strcmp(arguments[1], "gpu") == 0 ? vulkan_device(0) : cpu_device();
  must(device && engine_switch((Place){device, DTYPE_F32}));
  Recording *epoch = record_epoch();
  float last_loss = INFINITY;
  for (int i = 1; i <= EPOCHS; i++) {
    draw_samples(recording_input(epoch, 0)->storage.host, recording_input(epoch, 1)->storage.host);
    must(recording_replay(epoch, 1, NULL, NULL));
    const float *losses = recording_output(epoch, 0)->storage.host;
    last_loss = losses[STEPS - 1];
    printf("epoch %d: the loss goes from %.4f to %.4f\n", i, losses[0], last_loss);
  }
  recording_free(epoch);
  while (made.count > 0) tensor_release(made.items[--made.count]);
  engine_stop();
  return last_loss < 0.05 ? EXIT_SUCCESS : EXIT_FAILURE; // guessing gives log 3, or 1.1
}
