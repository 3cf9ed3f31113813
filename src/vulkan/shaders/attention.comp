#version 460
// Attention without its scores in memory: see cpu/kernels/attention.h for the method. A workgroup
// owns a block of one head's tokens, and goes through the blocks of the other side. For the results,
// and for the queries' gradient, it owns queries. The second leaves each query's statistics, from
// which a later dispatch, which owns keys, finds the gradients of those and of their values.
#include "common.glsl"
#include "math.glsl"

layout(local_size_x_id = 11) in;

const uint FOR_RESULTS = 0, FOR_QUERIES = 1, FOR_KEYS = 2;
#define SETTING(id, name) layout(constant_id = id) const uint name = 1;
SETTING(0, PURPOSE)  SETTING(1, DEPTH)      SETTING(2, VALUE_DEPTH)
SETTING(3, HEADS)    SETTING(4, KEY_HEADS)  SETTING(5, VALUE_HEADS)
SETTING(6, IS_CAUSAL) SETTING(7, HAS_MASK)
SETTING(8, MASK_AXES)  // a bit for each along which it varies
SETTING(9, IS_ALIGNED) // every operand can be read as vectors
SETTING(10, SIDE)      // of the square of invocations

const uint BLOCK = 4 * SIDE; // an invocation has 4 x 4 of the BLOCK x BLOCK scores

BY_ADDRESS(16) buffer Vectors { vec4 at[]; };

layout(push_constant) uniform Arguments {
  Floats q, k, v, mask, scale, y, g, result;
  Vectors statistics; // the largest score, the inverse of the total, and the mean slope
  uint strides[9];    // of q, k and v: between heads, tokens and samples
  uint queries, keys, samples;
  FIRST_GROUP;
};

// A tile has a row for each token of a block. That holds one chunk of the token's depth; an own
// token's then holds its factors for the others. The spare vector spreads a column over the banks.
const uint PITCH = SIDE + 1, OWN = 0, OTHER = BLOCK * PITCH, FACTORS = OWN;
shared vec4 tiles[2 * BLOCK * PITCH];
shared vec4 exchanged[SIDE * SIDE];

const uint CHUNKS = (DEPTH + BLOCK - 1) / BLOCK, VALUE_CHUNKS = (VALUE_DEPTH + BLOCK - 1) / BLOCK;
const float LARGEST_FLOAT = 3.402823466e38;

// An invocation has the own tokens `down + SIDE * i`, and the others `across + SIDE * j`. In a
// mat4 they are [i][j]. In sums, j counts the elements of its vector of a chunk instead.
uint down, across, head, sample_index;
mat4 sums[CHUNKS], value_sums[VALUE_CHUNKS];

// Those of one head, from the first of a block.
struct Tokens {
  uint start, step, count;
};

Tokens tokens_of(const uint operand, const uint heads, uint first) {
  uint start = head / (HEADS / heads) * strides[3 * operand] + first * strides[3 * operand + 1] +
               sample_index * strides[3 * operand + 2];
  return Tokens(start, strides[3 * operand + 1], (operand == 0 ? queries : keys) - first);
}

Tokens dense_tokens(const uint depth, uint count, uint first) {
  return Tokens(depth * (head + HEADS * (first + count * sample_index)), depth * HEADS,
                count - first);
}

mat4 fetch(Floats x, Tokens tokens, const uint depth, const uint chunk) {
  mat4 fetched = mat4(0);
  uint element = chunk * BLOCK + 4 * across;
  [[unroll]] for (uint i = 0; i < 4; i++) {
    uint token = down + SIDE * i, at = tokens.start + token * tokens.step + element;
    if (token < tokens.count && element < depth && IS_ALIGNED != 0) {
      fetched[i] = Vectors(x).at[at / 4];
    }
    [[unroll]] for (uint j = 0; j < (IS_ALIGNED != 0 ? 0 : 4); j++) {
      if (token < tokens.count && element + j < depth) fetched[i][j] = x.at[at + j];
    }
  }
  return fetched;
}

void put(const uint tile, mat4 x) {
  [[unroll]] for (uint i = 0; i < 4; i++) tiles[tile + (down + SIDE * i) * PITCH + across] = x[i];
}

// Every purpose must find the same scores to the last bit, so the order of the terms is fixed. The
// last chunk of the others stays in its tile.
mat4 dot_products(Floats own, Tokens owned, Floats other, Tokens others, const uint depth) {
  precise mat4 dots = mat4(0);
  [[unroll]] for (uint chunk = 0; chunk * BLOCK < depth; chunk++) {
    mat4 a = fetch(own, owned, depth, chunk), b = fetch(other, others, depth, chunk);
    barrier();
    put(OWN, a), put(OTHER, b);
    barrier();
    [[dont_unroll]] for (uint at = 0; at < min(SIDE, (depth - chunk * BLOCK + 3) / 4); at++) {
      [[unroll]] for (uint i = 0; i < 4; i++) {
        a[i] = tiles[OWN + (down + SIDE * i) * PITCH + at];
        b[i] = tiles[OTHER + (across + SIDE * i) * PITCH + at];
      }
      b = transpose(b);
      [[unroll]] for (uint i = 0; i < 16; i++) {
        dots[i % 4] = fma(vec4(a[i % 4][i / 4]), b[i / 4], dots[i % 4]);
      }
    }
  }
  return dots;
}

// Adds the chunk in the others' tile, by the factors.
void add_tile(inout mat4 total) {
  [[dont_unroll]] for (uint at = 0; at < SIDE; at++) {
    mat4 factors, others;
    [[unroll]] for (uint i = 0; i < 4; i++) {
      factors[i] = tiles[FACTORS + (down + SIDE * i) * PITCH + at];
      others[i] = tiles[OTHER + (at + SIDE * i) * PITCH + across];
    }
    [[unroll]] for (uint i = 0; i < 16; i++) total[i % 4] += factors[i % 4][i / 4] * others[i / 4];
  }
}

void add_chunk(inout mat4 total, mat4 chunk) {
  barrier();
  put(OTHER, chunk);
  barrier();
  add_tile(total);
}

// For each own token, the sum or the largest of what its invocations have.
vec4 combined(vec4 x, const bool adds) {
  barrier();
  exchanged[gl_LocalInvocationID.x] = x;
  barrier();
  x = exchanged[down * SIDE];
  [[unroll]] for (uint j = 1; j < SIDE; j++) {
    x = adds ? x + exchanged[down * SIDE + j] : max(x, exchanged[down * SIDE + j]);
  }
  return x;
}

float mask_at(uint key, uint query) {
  uvec4 at = uvec4(key, query, head, sample_index), sizes = uvec4(keys, queries, HEADS, samples);
  uint offset = 0;
  [[unroll]] for (int axis = 3; axis >= 0; axis--) {
    if ((MASK_AXES >> axis & 1) != 0) offset = offset * sizes[axis] + at[axis];
  }
  return mask.at[offset];
}

float score_of(float dot_product, uint own, uint other) {
  uint key = PURPOSE == FOR_KEYS ? own : other, query = PURPOSE == FOR_KEYS ? other : own;
  bool is_seen = key < keys && query < queries && (IS_CAUSAL == 0 || key <= query);
  precise float score = dot_product * scale.at[0];
  if (HAS_MASK != 0 && is_seen) score += mask_at(key, query);
  return !is_seen ? MINUS_INFINITY : floatBitsToUint(score) == 0x7f800000u ? LARGEST_FLOAT : score;
}

mat4 scores_of(uint own, uint other) {
  mat4 scores =
      PURPOSE == FOR_KEYS
          ? dot_products(k, tokens_of(1, KEY_HEADS, own), q, tokens_of(0, HEADS, other), DEPTH)
          : dot_products(q, tokens_of(0, HEADS, own), k, tokens_of(1, KEY_HEADS, other), DEPTH);
  [[unroll]] for (uint i = 0; i < 16; i++) {
    scores[i / 4][i % 4] = score_of(scores[i / 4][i % 4], own + down + SIDE * (i / 4),
                                    other + across + SIDE * (i % 4));
  }
  return scores;
}

vec4 exp_of(vec4 x) { return vec4(exact_exp(x.x), exact_exp(x.y), exact_exp(x.z), exact_exp(x.w)); }

mat4 scaled(mat4 x, vec4 by) { return mat4(x[0] * by.x, x[1] * by.y, x[2] * by.z, x[3] * by.w); }

void write(uint start, Tokens tokens, const uint depth, const uint chunk, mat4 x) {
  [[unroll]] for (uint i = 0; i < 16; i++) {
    uint token = down + SIDE * (i / 4), element = chunk * BLOCK + 4 * across + i % 4;
    if (token < tokens.count && element < depth) {
      result.at[start + tokens.start + token * tokens.step + element] = x[i / 4][i % 4];
    }
  }
}

// Adds the slopes of the scores times the queries or keys that those were just computed from.
void add_by_slopes(mat4 slopes, Floats other, Tokens others) {
  put(FACTORS, slopes);
  barrier();
  add_tile(sums[CHUNKS - 1]);
  [[unroll]] for (uint c = 0; c + 1 < CHUNKS; c++) {
    add_chunk(sums[c], fetch(other, others, DEPTH, c));
  }
}

// Summed as the slopes are, so that the two cancel exactly where one key has all the weight.
vec4 mean_slopes(Tokens results) {
  mat4 dots = dot_products(g, results, y, results, VALUE_DEPTH);
  vec4 diagonal = vec4(dots[0][0], dots[1][1], dots[2][2], dots[3][3]);
  return combined(down == across ? diagonal : vec4(0), true);
}

// Turns scores into weights. Gives the factor by which those of earlier blocks fade.
vec4 weigh(inout mat4 scores, inout vec4 largest, inout vec4 total) {
  vec4 before = largest;
  [[unroll]] for (uint i = 0; i < 16; i++) {
    float score = scores[i / 4][i % 4];
    if (!is_nan(score) && score > largest[i / 4]) largest[i / 4] = score;
  }
  largest = combined(largest, false);
  vec4 fading = exp_of(before - largest);
  [[unroll]] for (uint i = 0; i < 4; i++) scores[i] = exp_of(scores[i] - largest[i]);
  total = total * fading + vec4(1) * scores;
  return fading;
}

uint place_of(uint query) { return (sample_index * HEADS + head) * queries + query; }

void go_through_keys(uint own) {
  Tokens results = dense_tokens(VALUE_DEPTH, queries, own);
  vec4 largest = vec4(-LARGEST_FLOAT), total = vec4(0);
  vec4 mean = PURPOSE == FOR_QUERIES ? mean_slopes(results) : vec4(0);
  uint end = IS_CAUSAL != 0 ? min(keys, own + BLOCK) : keys;
  [[dont_unroll]] for (uint other = 0; other < end; other += BLOCK) {
    Tokens values = tokens_of(2, VALUE_HEADS, other);
    mat4 early = PURPOSE == FOR_QUERIES ? dot_products(g, results, v, values, VALUE_DEPTH)
                                        : fetch(v, values, VALUE_DEPTH, 0);
    mat4 weights = scores_of(own, other);
    vec4 fading = weigh(weights, largest, total);
    if (PURPOSE == FOR_QUERIES) {
      [[unroll]] for (uint c = 0; c < CHUNKS; c++) sums[c] = scaled(sums[c], fading);
      [[unroll]] for (uint i = 0; i < 4; i++) weights[i] *= early[i] - mean[i];
      add_by_slopes(weights, k, tokens_of(1, KEY_HEADS, other));
      continue;
    }
    put(FACTORS, weights);
    [[unroll]] for (uint c = 0; c < VALUE_CHUNKS; c++) {
      value_sums[c] = scaled(value_sums[c], fading);
      add_chunk(value_sums[c], c == 0 ? early : fetch(v, values, VALUE_DEPTH, c));
    }
  }
  total = combined(total, true);
  vec4 inverse = mix(1 / total, vec4(0), equal(floatBitsToUint(total), uvec4(0)));
  if (PURPOSE == FOR_RESULTS) {
    [[unroll]] for (uint c = 0; c < VALUE_CHUNKS; c++) {
      write(0, results, VALUE_DEPTH, c, scaled(value_sums[c], inverse));
    }
    return;
  }
  [[unroll]] for (uint c = 0; c < CHUNKS; c++) {
    write(0, dense_tokens(DEPTH, queries, own), DEPTH, c, scaled(sums[c], inverse * scale.at[0]));
  }
  [[unroll]] for (uint i = 0; i < 4; i++) {
    uint query = own + down + SIDE * i;
    if (across != 0 || query >= queries) continue;
    statistics.at[place_of(query)] = vec4(largest[i], inverse[i], mean[i], 0);
  }
}

void go_through_queries(uint own) {
  [[dont_unroll]] for (uint other = IS_CAUSAL != 0 ? own : 0; other < queries; other += BLOCK) {
    mat4 known = mat4(0);
    [[unroll]] for (uint j = 0; j < 4; j++) {
      uint query = other + across + SIDE * j;
      if (query < queries) known[j] = statistics.at[place_of(query)];
    }
    known = transpose(known);
    Tokens results = dense_tokens(VALUE_DEPTH, queries, other);
    mat4 slopes = dot_products(v, tokens_of(2, VALUE_HEADS, own), g, results, VALUE_DEPTH);
    mat4 weights = scores_of(own, other);
    [[unroll]] for (uint i = 0; i < 4; i++) {
      weights[i] = exp_of(weights[i] - known[0]) * known[1];
      slopes[i] = weights[i] * (slopes[i] - known[2]);
    }
    mat4 early = fetch(g, results, VALUE_DEPTH, 0);
    barrier();
    add_by_slopes(slopes, q, tokens_of(0, HEADS, other));
    barrier();
    put(FACTORS, weights);
    [[unroll]] for (uint c = 0; c < VALUE_CHUNKS; c++) {
      add_chunk(value_sums[c], c == 0 ? early : fetch(g, results, VALUE_DEPTH, c));
    }
  }
  uint each = DEPTH * HEADS * samples;
  [[unroll]] for (uint c = 0; c < CHUNKS; c++) {
    write(each * queries, dense_tokens(DEPTH, keys, own), DEPTH, c, sums[c] * scale.at[0]);
  }
  [[unroll]] for (uint c = 0; c < VALUE_CHUNKS; c++) {
    write(each * (queries + keys), dense_tokens(VALUE_DEPTH, keys, own), VALUE_DEPTH, c,
          value_sums[c]);
  }
}

void main() {
  uint blocks = ((PURPOSE == FOR_KEYS ? keys : queries) + BLOCK - 1) / BLOCK;
  uint group = group_index(), block = group / (HEADS * samples);
  head = group % HEADS, sample_index = group / HEADS % samples;
  down = gl_LocalInvocationID.x / SIDE, across = gl_LocalInvocationID.x % SIDE;
  [[unroll]] for (uint c = 0; c < CHUNKS; c++) sums[c] = mat4(0);
  [[unroll]] for (uint c = 0; c < VALUE_CHUNKS; c++) value_sums[c] = mat4(0);
  // The blocks that have most to do, if causal, start first.
  if (PURPOSE == FOR_KEYS) {
    go_through_queries(block * BLOCK);
  } else {
    go_through_keys((blocks - 1 - block) * BLOCK);
  }
}
