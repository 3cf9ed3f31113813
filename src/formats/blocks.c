#include "formats/blocks.h"

#include <math.h>
#include <string.h>

#include "base/failure.h"

static const int8_t uneven_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t float_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// clang-format off
static const BlockType types[BLOCK_TYPE_COUNT] = {
    [0]  = {"f32",     1,   4,   SCALING_NONE, .element = ELEMENT_F32},
    [1]  = {"f16",     1,   2,   SCALING_NONE, .element = ELEMENT_F16},
    [24] = {"i8",      1,   1,   SCALING_NONE, .element = ELEMENT_I8},
    [25] = {"i16",     1,   2,   SCALING_NONE, .element = ELEMENT_I16},
    [26] = {"i32",     1,   4,   SCALING_NONE, .element = ELEMENT_I32},
    [27] = {"i64",     1,   8,   SCALING_NONE, .element = ELEMENT_I64},
    [28] = {"f64",     1,   8,   SCALING_NONE, .element = ELEMENT_F64},
    [30] = {"bf16",    1,   2,   SCALING_NONE, .element = ELEMENT_BF16},

    [2]  = {"q4_0",    32,  18,  SCALING_HALF, .groups = 1, .codes = {{2, 4, 16}, {0}, 8}},
    [3]  = {"q4_1",    32,  20,  SCALING_HALF, .groups = 1, .m_at = 2,
            .codes = {{4, 4, 16}, {0}, 0}},
    [6]  = {"q5_0",    32,  22,  SCALING_HALF, .groups = 1, .codes = {{6, 4, 16}, {2, 1, 1}, 16}},
    [7]  = {"q5_1",    32,  24,  SCALING_HALF, .groups = 1, .m_at = 2,
            .codes = {{8, 4, 16}, {4, 1, 1}, 0}},
    [8]  = {"q8_0",    32,  34,  SCALING_HALF, .groups = 1, .codes = {{2, 8, 32}, {0}, 128}},
    [20] = {"iq4_nl",  32,  18,  SCALING_HALF, .groups = 1, .levels = uneven_levels,
            .codes = {{2, 4, 16}, {0}, 0}},
    [39] = {"mxfp4",   32,  17,  SCALING_EXPONENT, .groups = 1, .levels = float_levels,
            .codes = {{1, 4, 16}, {0}, 0}},

    [10] = {"q2_K",    256, 84,  SCALING_NESTED, .groups = 16, .d_at = 80, .m_at = 82,
            .codes = {{16, 2, 32}, {0}, 0}, .factors = {{0, 4, 16}, {0}, 0}},
    [11] = {"q3_K",    256, 110, SCALING_NESTED, .groups = 16, .d_at = 108,
            .codes = {{32, 2, 32}, {0, 1, 32}, 4}, .factors = {{96, 4, 8}, {104, 2, 4}, 32}},
    [12] = {"q4_K",    256, 144, SCALING_SIX_BITS, .groups = 8, .m_at = 2,
            .codes = {{16, 4, 32}, {0}, 0}, .factors = {{4, 6, 0}, {0}, 0}},
    [13] = {"q5_K",    256, 176, SCALING_SIX_BITS, .groups = 8, .m_at = 2,
            .codes = {{48, 4, 32}, {16, 1, 32}, 0}, .factors = {{4, 6, 0}, {0}, 0}},
    [14] = {"q6_K",    256, 210, SCALING_NESTED, .groups = 16, .d_at = 208,
            .codes = {{0, 4, 64}, {128, 2, 32}, 32}, .factors = {{192, 8, 16}, {0}, 128}},
    [23] = {"iq4_xs",  256, 136, SCALING_NESTED, .groups = 8, .levels = uneven_levels,
            .codes = {{8, 4, 16}, {0}, 0}, .factors = {{4, 4, 1}, {2, 2, 1}, 32}},

    // Known by size only, so that a file that has them can be opened.
    [9]  = {"q8_1",    32,  .bytes = 36},
    [15] = {"q8_K",    256, .bytes = 292},
    [16] = {"iq2_xxs", 256, .bytes = 66, .needs_importance = true},
    [17] = {"iq2_xs",  256, .bytes = 74, .needs_importance = true},
    [18] = {"iq3_xxs", 256, .bytes = 98},
    [19] = {"iq1_s",   256, .bytes = 50, .needs_importance = true},
    [21] = {"iq3_s",   256, .bytes = 110},
    [22] = {"iq2_s",   256, .bytes = 82},
    [29] = {"iq1_m",   256, .bytes = 56},
    [34] = {"tq1_0",   256, .bytes = 54},
    [35] = {"tq2_0",   256, .bytes = 66},
    [40] = {"nvfp4",   64,  .bytes = 36},
    [41] = {"q1_0",    128, .bytes = 18},
};
// clang-format on

const BlockType *block_type(int64_t id) {
  return id >= 0 && id < BLOCK_TYPE_COUNT && types[id].name ? &types[id] : NULL;
}

// ---- Bits ----

// Adds each number of the field to `numbers`, `place` bits up.
static void read_field(BitField field, const uint8_t *block, int *numbers, int count, int place) {
  int mask = (1 << field.bits) - 1;
  for (const uint8_t *run = block + field.at; field.bits && count > 0; run += field.run) {
    for (int shift = 0; shift < 8; shift += field.bits, count -= field.run) {
      for (int i = 0; i < field.run; i++) *numbers++ += ((run[i] >> shift) & mask) << place;
    }
  }
}

static void write_field(BitField field, uint8_t *block, const int *numbers, int count, int place) {
  int mask = (1 << field.bits) - 1;
  for (uint8_t *run = block + field.at; field.bits && count > 0; run += field.run) {
    for (int shift = 0; shift < 8; shift += field.bits, count -= field.run) {
      for (int i = 0; i < field.run; i++) {
        run[i] |= (uint8_t)(((*numbers++ >> place) & mask) << shift);
      }
    }
  }
}

static int sign_bit(const Integers *layout) { return layout->low.bits == 8 ? 0x80 : 0; }

static void read_integers(const Integers *layout, const uint8_t *block, int *numbers, int count) {
  memset(numbers, 0, (size_t)count * sizeof *numbers);
  read_field(layout->low, block, numbers, count, 0);
  read_field(layout->high, block, numbers, count, layout->low.bits);
  int flip = sign_bit(layout), zero = layout->zero;
  for (int i = 0; i < count; i++) numbers[i] = (numbers[i] ^ flip) - zero;
}

static void write_integers(const Integers *layout, uint8_t *block, const int *numbers, int count) {
  int stored[MOST_BLOCK_VALUES] = {0};
  for (int i = 0; i < count; i++) stored[i] = (numbers[i] + layout->zero) ^ sign_bit(layout);
  write_field(layout->low, block, stored, count, 0);
  write_field(layout->high, block, stored, count, layout->low.bits);
}

// The first four s and the first four t have a byte each. The other four of each have a nibble of
// the last four bytes, and the two spare bits of those first bytes.
static void read_six_bits(const uint8_t *bytes, int *factors) {
  for (int i = 0; i < 8; i++) {
    int is_t = i / 4, first = 8 * is_t + i % 4;
    factors[first] = bytes[i] & 63;
    factors[first + 4] = ((bytes[8 + i % 4] >> 4 * is_t) & 15) | (bytes[i] >> 6) << 4;
  }
}

static void write_six_bits(uint8_t *bytes, const int *factors) {
  for (int i = 0; i < 8; i++) {
    int is_t = i / 4, first = 8 * is_t + i % 4;
    bytes[i] = (uint8_t)(factors[first] | (factors[first + 4] >> 4) << 6);
    bytes[8 + i % 4] |= (uint8_t)((factors[first + 4] & 15) << 4 * is_t);
  }
}

static float read_half(const uint8_t *bytes) {
  double value;
  elements_decode(&value, bytes, ELEMENT_F16, 1);
  return (float)value;
}

static void write_half(uint8_t *bytes, float value) {
  uint16_t half;
  dtype_convert(&half, DTYPE_F16, &value, DTYPE_F32, 1);
  memcpy(bytes, &half, sizeof half);
}

// ---- Blocks ----

static int factor_count(const BlockType *type) { return type->groups * (type->m_at ? 2 : 1); }

void block_unpack(const BlockType *type, const uint8_t *bytes, BlockFields *fields) {
  fields->d = type->scaling == SCALING_EXPONENT ? ldexpf(1, bytes[type->d_at] - 128)
                                                : read_half(bytes + type->d_at);
  fields->m = type->m_at ? read_half(bytes + type->m_at) : 0;
  read_integers(&type->codes, bytes, fields->codes, type->values);
  if (type->scaling == SCALING_SIX_BITS) {
    read_six_bits(bytes + type->factors.low.at, fields->factors);
  } else {
    read_integers(&type->factors, bytes, fields->factors, factor_count(type));
  }
}

void block_pack(const BlockType *type, uint8_t *bytes, const BlockFields *fields) {
  memset(bytes, 0, (size_t)type->bytes);
  write_half(bytes + type->d_at, fields->d);
  if (type->m_at) write_half(bytes + type->m_at, fields->m);
  write_integers(&type->codes, bytes, fields->codes, type->values);
  if (type->scaling == SCALING_SIX_BITS) {
    write_six_bits(bytes + type->factors.low.at, fields->factors);
  } else {
    write_integers(&type->factors, bytes, fields->factors, factor_count(type));
  }
}

GroupScale block_group_scale(const BlockType *type, const BlockFields *fields, int group) {
  if (type->groups == 1) return (GroupScale){fields->d, fields->m};
  float offset = type->m_at ? -fields->m * (float)fields->factors[type->groups + group] : 0;
  return (GroupScale){fields->d * (float)fields->factors[group], offset};
}

bool blocks_check_readable(const BlockType *type) {
  return type->scaling != SCALING_UNKNOWN ||
         FAIL(FAILURE_ARGUMENT, "Unsupported tensor type %s", type->name);
}

// In f32, as the format means it. Every product is exact, so only the offset's addition rounds.
void blocks_decode(const BlockType *type, double *values, const uint8_t *bytes, int64_t count) {
  if (type->scaling == SCALING_NONE) {
    elements_decode(values, bytes, type->element, count);
    return;
  }
  BlockFields fields = {0};
  int size = type->values / type->groups;
  for (; count > 0; count -= type->values, bytes += type->bytes) {
    block_unpack(type, bytes, &fields);
    for (int group = 0; group < type->groups; group++) {
      GroupScale fit = block_group_scale(type, &fields, group);
      for (int i = group * size; i < (group + 1) * size; i++) {
        *values++ = fit.scale * (float)block_level(type, fields.codes[i]) + fit.offset;
      }
    }
  }
}
