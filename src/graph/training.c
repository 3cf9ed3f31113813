#include "graph/training.h"

#include "base/failure.h"
#include "graph/backward.h"
#include "graph/recording.h"
#include "graph/tape.h"
#include "graph/update.h"
#include "graph/values.h"

struct Training {
  Recording *recording;
  StepSettings step;
  ARRAY(Tensor *) tensors; // all that it must release
  ARRAY(Trainee) trainees;
  ARRAY(const float *) inputs;
  bool is_open; // still recording, and nothing has failed
};

static void stop_recording(Training *training) {
  if (!training->is_open) return;
  training->is_open = false;
  tape_set_recording(false);
  tape_clear();
}

static Tensor *fail(Training *training) {
  stop_recording(training);
  return NULL;
}

static Tensor *keep(Training *training, Tensor *tensor) {
  if (tensor && ARRAY_APPEND(training->tensors, tensor)) return tensor;
  if (tensor) tensor_release(tensor);
  return fail(training);
}

static bool is_open(const Training *training) { return training && training->is_open; }

Training *training_begin(Op optimizer, const double settings[SETTING_COUNT]) {
  Training *training = memory_zeroed(1, sizeof *training);
  if (!training) return NULL;
  training->step = (StepSettings){optimizer, .members = 1, .step = 1, .window = 1};
  memcpy(training->step.settings, settings, sizeof training->step.settings);
  training->recording = recording_new();
  training->is_open = training->recording && recording_begin(training->recording);
  if (training->is_open) tape_set_recording(true);
  return training;
}

Tensor *training_input(Training *training, Shape shape, const float *data) {
  if (!is_open(training)) return NULL;
  Tensor *input = recording_add_input(training->recording, &shape, DTYPE_F32);
  return input && ARRAY_APPEND(training->inputs, data) ? input : fail(training);
}

static Tensor *new_parameter(Training *training, const Shape *shape) {
  Tensor *tensor = keep(training, tensor_new(modes.place, shape, DTYPE_F32, MEMORY_RESIDENT));
  if (!tensor) return NULL;
  tensor->role = ROLE_PARAMETER;
  tensor->placed_at = modes.switches;
  return tensor;
}

Tensor *training_parameter(Training *training, Shape shape, const float *start) {
  if (!is_open(training)) return NULL;
  Trainee trainee = {.weight = new_parameter(training, &shape)};
  bool done =
      trainee.weight && tensor_upload(trainee.weight, 0, shape_count(&shape), start, DTYPE_F32);
  UpdateRule rule = update_rule(training->step.op, training->step.settings, 1);
  for (int i = 0; done && i < MAX_STATES; i++) {
    if (!rule.uses_state[i]) continue;
    trainee.states[i] = new_parameter(training, &shape);
    done = trainee.states[i] && tensor_fill_zeros(trainee.states[i]);
  }
  if (!done || !ARRAY_APPEND(training->trainees, trainee)) return fail(training);
  trainee.weight->requires_grad = true;
  return trainee.weight;
}

Tensor *training_op(Training *training, Op op, Attributes attributes, Tensor *a, Tensor *b,
                    Tensor *c) {
  if (!is_open(training)) return NULL;
  Operand operands[] = {{a, 0}, {b, 0}, {c, 0}};
  int count = c ? 3 : b ? 2 : 1;
  return keep(training, call_op(&(Call){op, operands, count, attributes, .label = "training"}));
}

static bool add_gradients(Training *training, const Tensor *loss) {
  Leaves leaves;
  tape_set_recording(false);
  if (!backward_begin(loss) || !backward_advance(&leaves)) return false;
  for (int i = 0; i < training->trainees.count; i++) {
    Trainee *trainee = &training->trainees.items[i];
    Leaf *leaf = leaves.items, *end = leaves.items + leaves.count;
    while (leaf < end && leaf->serial != trainee->weight->serial) leaf++;
    if (leaf == end) return FAIL(FAILURE_ARGUMENT, "the loss does not depend on parameter %d", i);
    leaf->gradient = keep(training, result_new(leaves.place, &leaf->shape, DTYPE_F32));
    if (!leaf->gradient) return false;
    trainee->gradient = leaf->gradient;
  }
  return backward_finish(&leaves, true);
}

bool training_finish(Training *training, Tensor *loss) {
  if (!is_open(training)) return false;
  bool done = add_gradients(training, loss);
  stop_recording(training);
  return done &&
         update_parameters(&training->step, training->trainees.items, training->trainees.count,
                           modes.place, NULL) &&
         recording_add_output(training->recording, loss) && recording_finish(training->recording);
}

static void scalars_of_step(void *step, int64_t run, double *scalars) {
  (void)run;
  step_scalars(step, scalars);
}

bool training_step(Training *training, double *loss) {
  Recording *recording = training->recording;
  if (!recording || !recording_is_current(recording)) {
    return FAIL(FAILURE_CAPTURE, "the step is unfinished, or the device has been switched");
  }
  for (int i = 0; i < training->inputs.count; i++) {
    Tensor *input = recording_input(recording, i);
    dtype_convert(input->storage.host, input->dtype, training->inputs.items[i], DTYPE_F32,
                  shape_count(&input->shape));
  }
  if (!recording_replay(recording, 1, scalars_of_step, &training->step)) return false;
  training->step.step++;
  const Tensor *output = recording_output(recording, 0);
  dtype_convert(loss, DTYPE_F64, output->storage.host, output->dtype, 1);
  return true;
}

void training_free(Training *training) {
  if (!training) return;
  stop_recording(training);
  recording_free(training->recording);
  for (int i = 0; i < training->tensors.count; i++) tensor_release(training->tensors.items[i]);
  memory_free((void *)training->tensors.items);
  memory_free(training->trainees.items);
  memory_free((void *)training->inputs.items);
  memory_free(training);
}
