// Recordings that write: training steps, and writes that would destroy what is still to be read.
#include "support.h"

enum { PARAMETERS = 4, BATCH = 16 };

static void record_training_step(Recording *recording, OptimizerStep *step) {
  const Shape shapes[PARAMETERS] = {SHAPE(8, 3), SHAPE(8), SHAPE(2, 8), SHAPE(2)};
  Tensor *weights[PARAMETERS], *gradients[PARAMETERS];
  Trainee trainees[PARAMETERS] = {0};
  for (int i = 0; i < PARAMETERS; i++) {
    Tensor **made[] = {&weights[i], &trainees[i].states[0], &trainees[i].states[1]};
    for (int j = 0; j < LENGTH_OF(made); j++) {
      *made[j] = keep(tensor_new(modes.place, &shapes[i], DTYPE_F32, MEMORY_RESIDENT));
      (*made[j])->role = ROLE_PARAMETER;
      MUST(tensor_fill_zeros(*made[j]));
    }
    Array start = array_random(shapes[i], -0.5, 0.5);
    MUST(tensor_upload(weights[i], 0, shape_count(&start.shape), start.data, DTYPE_F64));
    free(start.data);
    weights[i]->requires_grad = true;
  }
  Shape batch = SHAPE(3, BATCH), scalar = shape_scalar();
  Tensor *x = recording_add_input(recording, &batch, DTYPE_F32, false);
  tape_set_recording(true);
  Tensor *hidden = make(OP_DENSE, (Attributes){.activation = OP_TANH}, weights[0], x, weights[1]);
  Tensor *y = make(OP_DENSE, (Attributes){.activation = OP_COPY}, weights[2], hidden, weights[3]);
  Tensor *loss =
      make(OP_MSE_LOSS, NO_ATTRIBUTES, y,
           make(OP_SLICE, (Attributes){.axis = 0, .start = 1, .length = 2}, x, NULL, NULL), NULL);
  tape_set_recording(false);
  gradients_of(loss, weights, PARAMETERS, gradients, true);
  tape_clear();
  for (int i = 0; i < PARAMETERS; i++) {
    trainees[i].weight = weights[i];
    trainees[i].gradient = gradients[i];
  }
  step->norm = keep(result_new(modes.place, &scalar, DTYPE_F32));
  step->steps = keep(variable_new(modes.place, 1, 1, DTYPE_I32));
  MUST(update_parameters(step, trainees, PARAMETERS, modes.place) &&
       recording_add_output(recording, loss) && recording_finish(recording));
}

static double replay_step(Recording *recording) {
  Array x = array_random(SHAPE(3, BATCH), -1, 1);
  dtype_convert(recording_input(recording, 0)->storage.host, modes.place.dtype, x.data, DTYPE_F64,
                shape_count(&x.shape));
  free(x.data);
  double loss;
  MUST(recording_replay(recording, 1, NULL, NULL));
  dtype_convert(&loss, DTYPE_F64, recording_output(recording, 0)->storage.host, modes.place.dtype,
                1);
  return loss;
}

static void test_training(void) {
  enum { REPLAYS = 200 };
  OptimizerStep step = {OP_ADAM,
                        .settings = {[SETTING_RATE] = {NULL, 0.02},
                                     [SETTING_FIRST_TAKE] = {NULL, 0.1},
                                     [SETTING_SECOND_TAKE] = {NULL, 0.001},
                                     [SETTING_EPSILON] = {NULL, 1e-8}},
                        .window = 1, .max_norm = {NULL, 1}};
  Recording *recording = start_recording();
  record_training_step(recording, &step);
  // 5 products; the error, its sum and the loss; the error's scale; 2 bias gradients; the norm's
  // sum and its factor; the coefficients; 4 updates.
  int kernels = recording_plan(recording)->kernel_count;
  CHECK(kernels <= 18, "a two-layer step takes %d kernels", kernels);

  double first = replay_step(recording), last = first, submits = vulkan_submit_count();
  uint64_t allocations = memory_allocation_count();
  for (int i = 0; i < REPLAYS; i++) last = replay_step(recording);
  CHECK(last < first / 50, "training takes the loss only from %g to %g", first, last);
  CHECK(memory_allocation_count() == allocations, "a replay allocates");
  submits = vulkan_submit_count() - submits;
  CHECK(submits == (modes.place.device->is_host ? 0 : REPLAYS), "%d replays take %g submits",
        REPLAYS, submits);
  recording_free(recording);
}

static void assign(Tensor *target, Tensor *value) {
  MUST(
      call_write(&(Call){OP_ASSIGN, (Operand[]){{target, 0}, {value, 0}}, 2, .name = "assign"}, 0));
}

// a, b, c <- b, a + t(b), t(c), where each right side reads the old values.
static void test_overlapping_writes(void) {
  enum { SIDE = 40 };
  Tensor *x[3];
  Array old[3];
  for (int i = 0; i < 3; i++) {
    x[i] = tensor_random(SHAPE(SIDE, SIDE), true);
    old[i] = array_of(x[i]);
  }
  Recording *recording = start_recording();
  Tensor *sum =
      make(OP_ADD, NO_ATTRIBUTES, x[0], make(OP_PERMUTE, TRANSPOSED, x[1], NULL, NULL), NULL);
  assign(x[0], x[1]);
  assign(x[1], sum);
  assign(x[2], make(OP_PERMUTE, TRANSPOSED, x[2], NULL, NULL));
  MUST(recording_finish(recording) && recording_replay(recording, 1, NULL, NULL));
  for (int i = 0; i < 3; i++) {
    Array got = array_of(x[i]), expected = array_random(got.shape, 0, 0);
    for (int at = 0; at < SIDE * SIDE; at++) {
      int mirror = at % SIDE * SIDE + at / SIDE;
      expected.data[at] = i == 0   ? old[1].data[at]
                          : i == 1 ? old[0].data[at] + old[1].data[mirror]
                                   : old[2].data[mirror];
    }
    CHECK(difference(&got, &expected, 1) <= precision(), "write %d saw a new value", i);
    free(got.data);
    free(expected.data);
  }
  for (int i = 0; i < 3; i++) free(old[i].data);
  recording_free(recording);
}

void test_recordings(void) {
  seed_random(4);
  test_training();
  test_overlapping_writes();
  release_made();
}
