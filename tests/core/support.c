#include "support.h"

static uint64_t random_state;

void seed_random(uint64_t seed) { random_state = seed; }

static uint32_t random_bits(void) {
  random_state = random_state * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(random_state >> 33);
}

int random_below(int limit) { return (int)(random_bits() % (uint32_t)limit); }

double random_between(double low, double high) {
  return (float)(low + (high - low) * random_bits() * 0x1p-31);
}

Shape shape_of_list(const int64_t *sizes) {
  Shape shape = shape_scalar();
  for (int axis = 0; sizes[axis] >= 0; axis++) shape.size[axis] = sizes[axis];
  return shape;
}

static Array array_new(Shape shape) {
  Array array = {shape, calloc((size_t)shape_count(&shape) + 1, sizeof(double))};
  MUST(array.data);
  return array;
}

Array array_random(Shape shape, double low, double high) {
  Array array = array_new(shape);
  for (int64_t i = 0; i < shape_count(&shape); i++) array.data[i] = random_between(low, high);
  return array;
}

Array array_of(const Tensor *tensor) {
  Array array = array_new(tensor->shape);
  MUST(tensor_read(tensor, 0, shape_count(&array.shape), array.data, DTYPE_F64));
  return array;
}

Tensor *tensor_of(const Array *array) {
  Tensor *tensor = keep(tensor_new(modes.place, &array->shape, DTYPE_F32, MEMORY_RESIDENT));
  MUST(tensor_write(tensor, 0, shape_count(&array->shape), array->data, DTYPE_F64));
  return tensor;
}

Tensor *tensor_random(Shape shape, bool is_parameter) {
  Array values = array_random(shape, -1, 1);
  Tensor *tensor = tensor_of(&values);
  free(values.data);
  tensor->role = is_parameter ? ROLE_PARAMETER : ROLE_VALUE;
  tensor->placed_at = modes.switches;
  tensor->requires_grad = is_parameter;
  return tensor;
}

double difference(const Array *got, const Array *expected, double floor) {
  if (!shape_equal(&got->shape, &expected->shape)) return INFINITY;
  double worst = 0;
  for (int64_t i = 0; i < shape_count(&got->shape); i++) {
    double a = got->data[i], b = expected->data[i];
    if (a == b || (isnan(a) && isnan(b))) continue;
    if (!isfinite(a) || !isfinite(b)) return INFINITY;
    worst = fmax(worst, fabs(a - b) / fmax(floor, fabs(b)));
  }
  return worst;
}

double precision(void) { return modes.place.dtype == DTYPE_F64 ? 0x1p-53 : 0x1p-24; }

static ARRAY(Tensor *) made;

Tensor *keep(Tensor *tensor) {
  MUST(tensor && ARRAY_APPEND(made, tensor));
  return tensor;
}

void release_made(void) {
  tape_clear();
  while (made.count > 0) tensor_release(made.items[--made.count]);
}

Tensor *make(Op op, Attributes attributes, Tensor *a, Tensor *b, Tensor *c) {
  Operand operands[] = {{a, 0}, {b, 0}, {c, 0}};
  Call call = {op, operands, c ? 3 : b ? 2 : 1, attributes, .name = op_table[op].name};
  return keep(call_op(&call));
}

void gradients_of(const Tensor *loss, Tensor *const *tensors, int count, Tensor **gradients,
                  bool fuses) {
  MUST(backward_all(loss, tensors, count, gradients, fuses));
  for (int i = 0; i < count; i++) {
    if (gradients[i]) keep(gradients[i]);
  }
}

Recording *start_recording(void) {
  Recording *recording = recording_new();
  MUST(recording && recording_begin(recording, BUILDS_RECORDING));
  return recording;
}
