#include "reference.h"

// `at` is a position, kept in a Shape. An axis of size 1 broadcasts.
static double get(const Array *x, Shape at) {
  int64_t strides[MAX_AXES], offset = 0;
  shape_strides(&x->shape, strides);
  for (int axis = 0; axis < MAX_AXES; axis++) offset += at.size[axis] * strides[axis];
  return x->data[offset];
}

static Shape with(Shape at, int64_t axis, int64_t position) {
  at.size[axis] = position;
  return at;
}

// Position number `index` within `count` axes of `shape` from `first`.
static Shape unravel(Shape at, const Shape *shape, int64_t first, int64_t count, int64_t index) {
  for (int64_t axis = first; axis < first + count; axis++) {
    at.size[axis] = index % shape->size[axis];
    index /= shape->size[axis];
  }
  return at;
}

static double sigmoid(double a) { return 1 / (1 + exp(-a)); }
static double least(double a, double b) { return isnan(a) || isnan(b) ? NAN : fmin(a, b); }
static double most(double a, double b) { return -least(-a, -b); }

static double integer(double a) { return fabs(a) < 0x1p31 ? trunc(a) : NAN; }
static double quotient(double a, double b) { return integer(floor(integer(a) / integer(b))); }

static double elementwise(Op op, double a, double b, double c) {
  switch (op) {
  case OP_COPY:
  case OP_DETACH:
  case OP_EXPAND: return a;
  case OP_NEGATE: return -a;
  case OP_ABS: return fabs(a);
  case OP_FLOOR: return floor(a);
  case OP_ROUND: return nearbyint(a);
  case OP_SQRT: return sqrt(a);
  case OP_EXP: return exp(a);
  case OP_EXPM1: return expm1(a);
  case OP_LOG: return log(a);
  case OP_LOG1P: return log1p(a);
  case OP_SIN: return sin(a);
  case OP_COS: return cos(a);
  case OP_ATAN: return atan(a);
  case OP_ERF: return erf(a);
  case OP_RELU: return most(a, 0);
  case OP_TANH: return tanh(a);
  case OP_SIGMOID: return sigmoid(a);
  case OP_SOFTPLUS: return most(a, 0) + log1p(exp(-fabs(a)));
  case OP_ADD: return a + b;
  case OP_SUBTRACT: return a - b;
  case OP_MULTIPLY: return a * b;
  case OP_DIVIDE: return a / b;
  case OP_REMAINDER: return fmod(a, b);
  case OP_POWER: return pow(a, b);
  case OP_MINIMUM: return least(a, b);
  case OP_MAXIMUM: return most(a, b);
  case OP_GREATER: return a > b;
  case OP_GREATER_EQUAL: return a >= b;
  case OP_EQUAL: return a == b;
  case OP_RELU_BACKWARD: return b <= 0 ? 0 : a;
  case OP_TANH_BACKWARD: return a * (1 - b * b);
  case OP_SIGMOID_BACKWARD: return a * (b * (1 - b));
  case OP_TO_REAL:
  case OP_TO_INTEGER: return integer(a);
  case OP_INTEGER_ADD: return integer(integer(a) + integer(b));
  case OP_INTEGER_SUBTRACT: return integer(integer(a) - integer(b));
  case OP_INTEGER_MULTIPLY: return integer(integer(a) * integer(b));
  case OP_INTEGER_DIVIDE: return quotient(a, b);
  case OP_INTEGER_REMAINDER: return integer(a) - quotient(a, b) * integer(b);
  case OP_INTEGER_GREATER: return integer(a) > integer(b);
  case OP_INTEGER_EQUAL: return integer(a) == integer(b);
  case OP_UNLESS_NAN: return isnan(b) || isnan(c) ? NAN : a;
  case OP_AND: return a == 0 || b == 0 ? 0 : isnan(a) || isnan(b) ? NAN : 1;
  case OP_ABSORB: return isnan(a) && b == 0 ? 0 : a;
  case OP_MULTIPLY_ADD: return a * b + c;
  case OP_CHOOSE: return a != 0 ? b : c;
  case OP_SILU: return a * sigmoid(a);
  case OP_GELU: return a / 2 * (1 + tanh(0.7978845608028654 * (a + 0.044715 * a * a * a)));
  case OP_SIGN: return a > 0 ? 1 : a < 0 ? -1 : a;
  case OP_CLAMP: return least(most(a, b), c);
  case OP_CLIP_FACTOR: return least(1, b / (a + 1e-6));
  case OP_IS_FINITE: return isfinite(a);
  case OP_SMOOTH_L1: return fabs(a - b) < c ? (a - b) * (a - b) / (2 * c) : fabs(a - b) - c / 2;
  case OP_HUBER: return fabs(a - b) <= c ? (a - b) * (a - b) / 2 : c * (fabs(a - b) - c / 2);
  default: return -12345; // no reference: the comparison fails
  }
}

static double sum_over(const Array *x, Shape at, int64_t first, int64_t axes,
                       double (*term)(double)) {
  double total = 0;
  for (int64_t i = 0; i < shape_span(&x->shape, (int)first, (int)(first + axes)); i++) {
    double value = get(x, unravel(at, &x->shape, first, axes, i));
    total += term ? term(value) : value;
  }
  return total;
}

static double square(double a) { return a * a; }
static double log_sum_exp(const Array *x, Shape at) { return log(sum_over(x, at, 0, 1, exp)); }

static int64_t first_maximum(const Array *x, Shape at, int64_t axis) {
  int64_t best = 0;
  for (int64_t i = 0; i < x->shape.size[axis]; i++) {
    if (get(x, with(at, axis, i)) > get(x, with(at, axis, best))) best = i;
  }
  return best;
}

static double product(const Array *x, Shape at) {
  long double total = 0; // wider than the sums that it judges
  for (int64_t k = 0; k < x[0].shape.size[1]; k++) {
    total += get(&x[0], with(at, 1, k)) * get(&x[1], with(at, 0, k));
  }
  return (double)total;
}

static int64_t index_at(const Array *index, Shape at, int64_t length) {
  return smaller(larger((int64_t)get(index, at), 0), length - 1);
}

static double scattered(const Array *x, Shape at, int64_t axis, int64_t length) {
  double total = 0;
  for (int64_t j = 0; j < x[0].shape.size[axis]; j++) {
    if (index_at(&x[1], with(at, axis, j), length) == at.size[axis]) {
      total += get(&x[0], with(at, axis, j));
    }
  }
  return total;
}

static double scanned(const Array *x, Shape at, int64_t axis, bool backwards) {
  double y = 0;
  for (int64_t t = backwards ? x->shape.size[axis] - 1 : 0;; t += backwards ? -1 : 1) {
    y = get(&x[0], with(at, axis, t)) * y + get(&x[1], with(at, axis, t));
    if (t == at.size[axis]) return y;
  }
}

// The position whose element has as many before it as `at` has.
static double sorted_position(const Array *x, Shape at) {
  int64_t length = x->shape.size[0];
  const double *line = x->data + (at.size[1] + at.size[2] * x->shape.size[1]) * length;
  for (int64_t own = 0;; own++) {
    int64_t before = 0;
    for (int64_t i = 0; i < length; i++) {
      bool ties = line[i] == line[own] || (isnan(line[i]) && isnan(line[own]));
      before += ties ? i < own : line[i] < line[own] || isnan(line[own]);
    }
    if (before == at.size[0]) return (double)own;
  }
}

static double column_total(Op op, const Array *x, Shape at) {
  double total = 0;
  for (int64_t i = 0; i < x->shape.size[0]; i++) {
    Shape row = with(at, 0, i);
    if (op == OP_ENTROPY) {
      double log_p = get(x, row) - log_sum_exp(x, at);
      total -= exp(log_p) * log_p;
    } else {
      double spread = exp(get(&x[2], row)), z = (get(x, row) - get(&x[1], row)) / spread;
      total += -z * z / 2 - log(spread * sqrt(2 * acos(-1)));
    }
  }
  return total;
}

static double loss(Op op, const Array *x) {
  double total = 0, count = (double)shape_count(&x->shape), batch = (double)x->shape.size[1];
  for (int64_t i = 0; i < shape_count(&x->shape); i++) {
    Shape at = unravel(x->shape, &x->shape, 0, MAX_AXES, i);
    double prediction = get(&x[0], at), target = get(&x[1], at);
    if (op == OP_CLASS_CROSS_ENTROPY) target = target == (double)at.size[0];
    total += op == OP_MSE_LOSS        ? square(prediction - target) / count
             : op == OP_CROSS_ENTROPY ? -target * log(prediction) / batch
                                      : -target * (prediction - log_sum_exp(x, at)) / batch;
  }
  return total;
}

static double reshaped(const Array *x, const Attributes *sizes, Shape at) {
  int64_t offset = 0;
  for (int axis = MAX_AXES - 1; axis >= 0; axis--) {
    offset = offset * sizes->shape.size[axis] + at.size[axis];
  }
  return x->data[offset];
}

static double permuted(const Array *x, const Attributes *axes, Shape at) {
  Shape from = at;
  for (int axis = 0; axis < MAX_AXES; axis++) from.size[axes->order[axis]] = at.size[axis];
  return get(x, from);
}

static double joined(const Array *a, const Array *b, int64_t axis, int64_t start, Shape at) {
  int64_t j = at.size[axis] - start, length = a->shape.size[axis];
  if (j >= 0 && j < length) return get(a, with(at, axis, j));
  return b ? get(b, with(at, axis, j - length)) : 0;
}

static double normalized(const Array *x, bool is_centered, Shape at) {
  double count = (double)x->shape.size[0],
         mean = is_centered ? sum_over(x, at, 0, 1, NULL) / count : 0;
  return (get(x, at) - mean) /
         sqrt(sum_over(x, at, 0, 1, square) / count - mean * mean + x[1].data[0]);
}

// Where in an image the window's tap number `tap` reads at position number `position`, or NONE.
static int64_t pixel_of(const Window *window, int64_t position, int64_t tap) {
  int64_t grid[] = {position % window->result[0], position / window->result[0]};
  int64_t in_kernel[] = {tap % window->kernel[0], tap / window->kernel[0] % window->kernel[1]},
          at[2];
  for (int i = 0; i < 2; i++) {
    at[i] = grid[i] * window->stride[i] + in_kernel[i] * window->dilation[i] - window->padding[i];
    if (at[i] < 0 || at[i] >= window->size[i]) return NONE;
  }
  return (tap / area_of(window->kernel) * window->size[1] + at[1]) * window->size[0] + at[0];
}

static double cell(const Array *x, int64_t row, int64_t column) {
  return x->data[column * x->shape.size[0] + row];
}

// The position at which the window's tap reads a pixel, or NONE.
static int64_t reader_of(const Window *window, int64_t pixel, int64_t tap) {
  int64_t at[] = {pixel % window->size[0], pixel / window->size[0] % window->size[1]};
  int64_t in_kernel[] = {tap % window->kernel[0], tap / window->kernel[0] % window->kernel[1]};
  for (int i = 0; i < 2; i++) {
    at[i] += window->padding[i] - in_kernel[i] * window->dilation[i];
    if (at[i] < 0 || at[i] % window->stride[i] != 0) return NONE;
    if ((at[i] /= window->stride[i]) >= window->result[i]) return NONE;
  }
  return at[1] * window->result[0] + at[0];
}

// All three are sums of terms that join one result, one pixel and one weight; each fixes one of
// them.
static double convolved(Op op, const Window *window, const Array *x, Shape at) {
  int64_t positions = area_of(window->result), area = area_of(window->kernel);
  int64_t row = at.size[0], column = at.size[1];
  double total = 0;
  for (int64_t tap = 0; op == OP_CONVOLVE && tap < area; tap++) {
    int64_t pixel = pixel_of(window, row % positions, tap);
    for (int64_t channel = 0; pixel != NONE && channel < window->channels; channel++) {
      total += cell(x, channel * area_of(window->size) + pixel, column) *
               cell(&x[1], row / positions, channel * area + tap);
    }
  }
  for (int64_t position = 0; op == OP_CONVOLVE_TO_WEIGHT && position < positions; position++) {
    int64_t pixel = pixel_of(window, position, column);
    for (int64_t image = 0; pixel != NONE && image < x->shape.size[1]; image++) {
      total += cell(x, row * positions + position, image) * cell(&x[1], pixel, image);
    }
  }
  for (int64_t tap = 0; op == OP_CONVOLVE_TO_INPUT && tap < area; tap++) {
    int64_t position = reader_of(window, row, tap), channel = row / area_of(window->size);
    for (int64_t filter = 0; position != NONE && filter < window->filters; filter++) {
      total += cell(x, filter * positions + position, column) *
               cell(&x[1], filter, channel * area + tap);
    }
  }
  return total;
}

static int64_t largest_in_window(const Window *window, const double *plane, int64_t position) {
  int64_t best = pixel_of(window, position, 0);
  for (int64_t tap = 1; tap < area_of(window->kernel); tap++) {
    if (plane[pixel_of(window, position, tap)] > plane[best]) {
      best = pixel_of(window, position, tap);
    }
  }
  return best;
}

static double pooled(const Window *window, const Array *x, Shape at) {
  int64_t positions = area_of(window->result);
  const double *plane =
      x->data + (at.size[1] * window->channels + at.size[0] / positions) * area_of(window->size);
  return plane[largest_in_window(window, plane, at.size[0] % positions)];
}

double reference_element(Op op, const Attributes *attributes, const Array *x, Shape at) {
  const int64_t axis = attributes->axis, count = attributes->axis_count;
  const Window *window = &attributes->window;
  switch (op) {
  case OP_CONVOLVE:
  case OP_CONVOLVE_TO_INPUT:
  case OP_CONVOLVE_TO_WEIGHT: return convolved(op, window, x, at);
  case OP_CONVOLUTION:
    return convolved(OP_CONVOLVE, window, x, at) + x[2].data[at.size[0] / area_of(window->result)];
  case OP_WINDOW_ARGMAX:
    return (double)largest_in_window(window, x->data + at.size[1] * area_of(window->size),
                                     at.size[0]);
  case OP_MAX_POOL: return pooled(window, x, at);
  case OP_NORMALIZE: return normalized(x, attributes->is_centered, at);
  case OP_RESHAPE: return reshaped(x, attributes, at);
  case OP_PERMUTE: return permuted(x, attributes, at);
  case OP_SLICE: return get(x, with(at, axis, at.size[axis] + attributes->start));
  case OP_PAD: return joined(x, NULL, axis, attributes->start, at);
  case OP_CONCAT: return joined(x, &x[1], axis, 0, at);
  case OP_MATMUL: return product(x, at);
  case OP_DENSE:
    return elementwise((Op)attributes->activation, product(x, at) + get(&x[2], at), 0, 0);
  case OP_SUM: return sum_over(x, at, axis, count, NULL);
  case OP_MEAN:
    return sum_over(x, at, axis, count, NULL) /
           (double)shape_span(&x->shape, (int)axis, (int)(axis + count));
  case OP_ARGMAX: return (double)first_maximum(x, at, axis);
  case OP_MAX: return get(x, with(at, 0, first_maximum(x, at, 0)));
  case OP_LOG_SUM_EXP: return log_sum_exp(x, at);
  case OP_LOG_SOFTMAX: return get(x, at) - log_sum_exp(x, at);
  case OP_SOFTMAX: return exp(get(x, at) - log_sum_exp(x, at));
  case OP_LOG_SOFTMAX_BACKWARD:
    return get(x, at) - exp(get(&x[1], at)) * sum_over(x, at, 0, 1, NULL);
  case OP_GATHER: return get(x, with(at, axis, index_at(&x[1], at, x->shape.size[axis])));
  case OP_SCATTER_ADD: return scattered(x, at, axis, attributes->length);
  case OP_ENTROPY:
  case OP_NORMAL_LOG_DENSITY: return column_total(op, x, at);
  case OP_RECURRENCE: return scanned(x, at, axis, attributes->is_reversed);
  case OP_ARGSORT: return sorted_position(x, at);
  case OP_SQUARE_SUM:
  case OP_NORM: {
    double total = sum_over(x, at, 0, MAX_AXES, square) + sum_over(&x[1], at, 0, MAX_AXES, square);
    return op == OP_NORM ? sqrt(total) : total;
  }
  case OP_MSE_LOSS:
  case OP_CROSS_ENTROPY:
  case OP_SOFTMAX_CROSS_ENTROPY:
  case OP_CLASS_CROSS_ENTROPY: return loss(op, x);
  default:
    return elementwise(op, get(x, at), x[1].data ? get(&x[1], at) : 0,
                       x[2].data ? get(&x[2], at) : 0);
  }
}
