// Products of R's own matrices on a GPU, apart from the current device and its modes.
#include <float.h>

#include "r/glue.h"

// NaN if there is one: without their sign, the bits of doubles order as integers, NaN last.
static double largest_magnitude(const Tensor *matrix) {
  const char *values = matrix->storage.host;
  int64_t largest = 0, bits;
  for (int64_t i = 0, count = shape_count(&matrix->shape); i < count; i++) {
    memcpy(&bits, values + i * (int64_t)sizeof bits, sizeof bits);
    largest = larger(largest, bits & INT64_MAX);
  }
  double magnitude;
  memcpy(&magnitude, &largest, sizeof magnitude);
  return magnitude;
}

// Shaders need not keep NA, NaN, infinities or the smallest numbers, so the operands, the largest
// term and the sums must stay well inside the dtype's range.
static bool is_in_range(const Tensor *a, const Tensor *b, double depth, DType dtype) {
  double low = dtype == DTYPE_F64 ? DBL_MIN / DBL_EPSILON : FLT_MIN / FLT_EPSILON;
  double high = dtype == DTYPE_F64 ? DBL_MAX : FLT_MAX;
  double x = largest_magnitude(a), y = b == a ? x : largest_magnitude(b);
  return x > low && x < high && y > low && y < high && x * y > low && 2 * x * y * depth < high;
}

static int add_factor(Batch *batch, Tensor *matrix, bool is_transposed) {
  int entry = batch_operand(batch, matrix);
  return is_transposed ? trace_call(batch->trace, OP_PERMUTE, &entry, 1, TRANSPOSED) : entry;
}

static bool queue_product(Place place, Tensor *a, Tensor *b, const int *transposes, Tensor *into) {
  Batch batch;
  if (!batch_open(&batch, place, false)) return false;
  int factors[2];
  factors[0] = add_factor(&batch, a, transposes[0]);
  factors[1] = add_factor(&batch, b, transposes[1]);
  trace_result(batch.trace, trace_call(batch.trace, OP_MATMUL, factors, 2, NO_ATTRIBUTES), into);
  return batch_close(&batch, "product") && queue_flush();
}

// Shaders index with 32 bits.
static Tensor *matrix_at(Place place, const Shape *shape) {
  return shape_count(shape) <= INT32_MAX ? tensor_new(place, shape, place.dtype, MEMORY_RESIDENT)
                                         : NULL;
}

static bool multiply(Place place, const Tensor *a, const Tensor *b, const int *transposes,
                     Tensor *result) {
  Tensor *left = matrix_at(place, &a->shape), *product = matrix_at(place, &result->shape);
  Tensor *right = b == a ? tensor_retain(left) : matrix_at(place, &b->shape);
  bool done = left && right && product && tensor_transfer(left, a) &&
              (b == a || tensor_transfer(right, b)) &&
              queue_product(place, left, right, transposes, product) &&
              tensor_transfer(result, product);
  tensor_release(left);
  tensor_release(right);
  tensor_release(product);
  return done;
}

static Tensor *borrow(Tensor *tensor, SEXP matrix) {
  Shape shape = shape_of_numeric(matrix);
  tensor_borrow(tensor, (Place){cpu_device(), DTYPE_F64}, &shape, DTYPE_F32,
                (void *)REAL_RO(matrix));
  return tensor;
}

// `a` and `b` are double matrices that conform once those marked in `transposed` are transposed.
// Gives NULL where the first GPU cannot do the work, or not as R would.
SEXP ffi_gpu_product(SEXP a, SEXP b, SEXP transposed, SEXP in_double) {
  if (is_building()) return R_NilValue;
  must(queue_flush()); // a trace has one dtype
  const int *transposes = LOGICAL(transposed);
  Tensor views[3], *left = borrow(&views[0], a), *right = b == a ? left : borrow(&views[1], b);
  DType dtype = Rf_asLogical(in_double) ? DTYPE_F64 : DTYPE_F32;
  if (!is_in_range(left, right, (double)left->shape.size[!transposes[0]], dtype)) return R_NilValue;
  Shape shape = shape_matrix(left->shape.size[transposes[0]], right->shape.size[!transposes[1]]);
  SEXP result = PROTECT(new_matrix(&shape));
  Place place = {vulkan_device(0), dtype};
  bool done = place.device && multiply(place, left, right, transposes, borrow(&views[2], result));
  UNPROTECT(1);
  return done ? result : R_NilValue;
}
