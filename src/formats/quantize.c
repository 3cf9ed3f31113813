// Choosing a block's scales and codes. The types of one group and even levels have a customary
// rule, which gives the same bytes as other writers. The rest, and any with an importance, search
// for the least squared error.
#include <math.h>

#include "base/failure.h"
#include "formats/blocks.h"

static const float LARGEST_HALF = 65504;

typedef struct {
  const BlockType *type;
  const float *values, *weights;
  int size;
} Group;

static int least(const Integers *layout) { return -layout->zero; }

static int greatest(const Integers *layout) {
  return (1 << (layout->low.bits + layout->high.bits)) - 1 - layout->zero;
}

static float reciprocal(float x) { return isfinite(1 / x) ? 1 / x : 0; }

static float as_half(float x) {
  uint16_t half;
  dtype_convert(&half, DTYPE_F16, &x, DTYPE_F32, 1);
  dtype_convert(&x, DTYPE_F32, &half, DTYPE_F16, 1);
  return x;
}

// The first value of the largest magnitude, with its sign.
static float extreme_of(const float *values, int count) {
  float extreme = 0;
  for (int i = 0; i < count; i++) extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
  return extreme;
}

static int nearest_integer(const Integers *layout, float x) {
  float low = (float)least(layout), high = (float)greatest(layout);
  x = x > high ? high : x > low ? x : low;
  // By custom, ties go away from zero in a whole byte, and otherwise up.
  return layout->low.bits == 8 ? (int)roundf(x) : (int)(x + (0.5F - low)) + least(layout);
}

static int nearest_code(const BlockType *type, float level) {
  if (!type->levels) return nearest_integer(&type->codes, level);
  int code = 0;
  for (int step = 8; step > 0; step /= 2) {
    const int8_t *above = type->levels + code + step;
    code += 2 * level > (float)(above[-1] + above[0]) ? step : 0;
  }
  return code;
}

static void choose_codes(const Group *group, GroupScale fit, int *codes) {
  float inverse = reciprocal(fit.scale);
  for (int i = 0; i < group->size; i++) {
    codes[i] = nearest_code(group->type, (group->values[i] - fit.offset) * inverse);
  }
}

// Spreads the group over the levels, as if there were `stretch` more steps at the far end.
static GroupScale spanning_fit(const Group *group, float stretch) {
  const BlockType *type = group->type;
  if (!type->m_at) {
    float extreme = extreme_of(group->values, group->size);
    if (type->codes.low.bits == 8) return (GroupScale){fabsf(extreme) / (127 + stretch), 0};
    float step = type->levels ? 20 : 1;
    return (GroupScale){extreme / ((float)block_level(type, least(&type->codes)) - stretch * step),
                        0};
  }
  // A nested offset cannot be positive.
  float low = type->groups > 1 ? 0 : group->values[0], high = group->values[0];
  for (int i = 0; i < group->size; i++) {
    low = group->values[i] < low ? group->values[i] : low;
    high = group->values[i] > high ? group->values[i] : high;
  }
  return (GroupScale){(high - low) / ((float)greatest(&type->codes) + stretch), low};
}

// Takes the codes that `fit` gives, moves it to their regression line, and gives the squared error
// less a constant.
static double refit(const Group *group, GroupScale *fit) {
  int codes[MOST_BLOCK_VALUES];
  choose_codes(group, *fit, codes);
  double w = 0, wq = 0, wqq = 0, wx = 0, wqx = 0;
  for (int i = 0; i < group->size; i++) {
    double weight = group->weights[i], q = block_level(group->type, codes[i]);
    w += weight, wq += weight * q, wqq += weight * q * q;
    wx += weight * group->values[i], wqx += weight * q * group->values[i];
  }
  double scale = fit->scale, offset = fit->offset, spread = w * wqq - wq * wq;
  if (group->type->m_at && spread > 1e-6 * w * wqq) offset = (wqq * wx - wq * wqx) / spread;
  if (group->type->groups > 1 && offset > 0) offset = 0;
  if (wqq > 0) scale = (wqx - offset * wq) / wqq;
  *fit = (GroupScale){(float)scale, (float)offset};
  return scale * (scale * wqq + 2 * offset * wq - 2 * wqx) + offset * (offset * w - 2 * wx);
}

static GroupScale searched_fit(const Group *group) {
  enum { TRIES = 8 }; // to either side, over one step
  GroupScale best = spanning_fit(group, 0);
  double least_error = refit(group, &best);
  for (int i = -TRIES; i <= TRIES; i++) {
    GroupScale fit = spanning_fit(group, (float)i / TRIES);
    double error = refit(group, &fit);
    if (error < least_error) least_error = error, best = fit;
  }
  return best;
}

// Gives the f16 unit of which `numbers` are nearly the multiples `factors`.
static float nest(const BlockType *type, const float *numbers, int *factors) {
  const Integers *layout = &type->factors;
  int end = layout->zero ? least(layout) : greatest(layout);
  float unit = as_half(extreme_of(numbers, type->groups) / (float)end);
  for (int i = 0; i < type->groups; i++) {
    factors[i] = nearest_integer(layout, numbers[i] * reciprocal(unit));
  }
  return unit;
}

static void choose_fields(const BlockType *type, const float *values, const float *weights,
                          bool searches, BlockFields *fields) {
  int size = type->values / type->groups;
  Group groups[MOST_GROUPS];
  float scales[MOST_GROUPS] = {0}, drops[MOST_GROUPS] = {0};
  for (int i = 0; i < type->groups; i++, values += size, weights += size) {
    groups[i] = (Group){type, values, weights, size};
    GroupScale fit = searches ? searched_fit(&groups[i]) : spanning_fit(&groups[i], 0);
    scales[i] = fit.scale, drops[i] = -fit.offset;
  }
  if (type->groups > 1) {
    fields->d = nest(type, scales, fields->factors);
    if (type->m_at) fields->m = nest(type, drops, fields->factors + type->groups);
  } else { // the customary rule takes its codes from the scale before that is rounded
    fields->d = searches ? as_half(scales[0]) : scales[0];
    fields->m = searches ? as_half(-drops[0]) : -drops[0];
  }
  int *codes = fields->codes;
  for (int i = 0; i < type->groups; i++, codes += size) {
    choose_codes(&groups[i], block_group_scale(type, fields, i), codes);
  }
}

static bool encode_block(const BlockType *type, uint8_t *bytes, const double *given,
                         const double *importance) {
  float values[MOST_BLOCK_VALUES] = {0}, weights[MOST_BLOCK_VALUES] = {0};
  for (int i = 0; i < type->values; i++) {
    if (!isfinite(given[i])) return FAIL(FAILURE_ARGUMENT, "NA, NaN and Inf cannot be quantized");
    values[i] = (float)fmax(-1e15, fmin(given[i], 1e15)); // too large already, and safe to square
    weights[i] = importance ? (float)importance[i] : 1;
  }
  BlockFields fields = {0};
  choose_fields(type, values, weights, importance || type->groups > 1 || type->levels, &fields);
  if (!(fabsf(fields.d) <= LARGEST_HALF && fabsf(fields.m) <= LARGEST_HALF)) {
    return FAIL(FAILURE_ARGUMENT, "the values are too large for %s, whose scales are f16",
                type->name);
  }
  block_pack(type, bytes, &fields);
  return true;
}

bool blocks_encode(const BlockType *type, uint8_t *bytes, const double *values, int64_t rows,
                   int64_t row_length, const double *importance) {
  if (type->scaling == SCALING_NONE) {
    return elements_encode(bytes, values, type->element, rows * row_length);
  }
  if (type->scaling == SCALING_UNKNOWN || type->scaling == SCALING_EXPONENT) {
    return FAIL(FAILURE_ARGUMENT, "there is no quantizer for the type %s", type->name);
  }
  for (int64_t at = 0; at < rows * row_length; at += type->values, bytes += type->bytes) {
    const double *weights = importance ? importance + at % row_length : NULL;
    if (!encode_block(type, bytes, values + at, weights)) return false;
  }
  return true;
}
