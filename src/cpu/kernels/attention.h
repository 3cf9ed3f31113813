// Attention, for one block of a head's queries and one block of its keys at a time. Vectors run
// along the queries, so the softmax never looks across lanes. Each query keeps its largest score so
// far, and scales down what it has summed when a larger one comes: see Milakov and Gimelshein,
// "Online normalizer calculation for softmax". The gradient computes the scores again.
#pragma once

#include "cpu/kernels/product.h"

enum { QUERY_BLOCK = 64, KEY_BLOCK = 256 };

#define LARGEST_REAL BY_DTYPE(FLT_MAX, DBL_MAX)

// One number for each query of a block.
typedef Real ByQuery[QUERY_BLOCK];

typedef struct {
  Real packing[PACKING_ELEMENTS];
  ByQuery queries[DEEPEST_HEAD], gradients[DEEPEST_HEAD], sums[DEEPEST_HEAD];
  ByQuery weights[KEY_BLOCK], slopes[KEY_BLOCK];
  ByQuery largest, total, fading, inverse, mean_slope;
} AttentionSpace;

_Static_assert(sizeof(AttentionSpace) <= WORKSPACE_BYTES, "a block must fit a thread's workspace");

typedef struct {
  const Work *work;
  const Attention *sizes;
  AttentionSpace *space;
  int64_t head, sample, first, count; // the last two are of queries
  int64_t lanes;                      // that count, filled out to whole vectors
  int64_t keys;                       // that any of those may see
  bool is_first_of_head;              // and so sets the keys' gradients, to which the others add
} QueryBlock;

// The block's head of an operand, with a column for each token from `first`.
INLINED Matrix tokens_of(const QueryBlock *block, int operand, int64_t first) {
  const Access *x = &block->work->kernel->inputs[operand];
  int64_t head = block->head * x->shape.size[1] / block->sizes->heads;
  const Real *data = input_of(block->work, operand);
  return (Matrix){data + head * x->strides[1] + first * x->strides[2] +
                      block->sample * x->strides[3],
                  1, x->strides[2]};
}

// Where a token of the block's head starts in a dense result.
INLINED int64_t token_offset(const QueryBlock *block, int64_t depth, int64_t tokens,
                             int64_t token) {
  return depth * (block->head + block->sizes->heads * (token + tokens * block->sample));
}

KERNEL void read_by_query(ByQuery *to, const QueryBlock *block, Matrix x, int64_t rows) {
  for (int64_t i = 0; block->count < block->lanes && i < rows; i++) {
    store(to[i] + block->lanes - LANES, splat(0));
  }
  copy_transposed(to[0], QUERY_BLOCK, x.data, x.column_step, block->count, rows);
}

KERNEL void write_sums(Real *result, const QueryBlock *block, int64_t depth) {
  copy_transposed(result + token_offset(block, depth, block->sizes->queries, block->first),
                  depth * block->sizes->heads, block->space->sums[0], QUERY_BLOCK, depth,
                  block->count);
}

KERNEL void scale_rows(ByQuery *x, int64_t rows, const QueryBlock *block, const Real *factors) {
  for (int64_t i = 0; i < block->lanes; i += LANES) {
    Vector factor = load(factors + i);
    for (int64_t row = 0; row < rows; row++) store(x[row] + i, load(x[row] + i) * factor);
  }
}

KERNEL void multiply_by_query(ByQuery *c, const QueryBlock *block, ByQuery *a, Matrix b,
                              int64_t depth, int64_t columns, bool accumulates) {
  multiply_part(&(Block){{a[0], 1, QUERY_BLOCK},
                         b,
                         c[0],
                         .rows = block->lanes,
                         .columns = columns,
                         .depth = depth,
                         .c_column_step = QUERY_BLOCK,
                         .epilogue = OP_COPY,
                         .accumulates = accumulates},
                block->space->packing);
}

// Adds to the sums the tokens of an operand from `first`, each times its row of `factors`.
KERNEL void add_tokens(const QueryBlock *block, ByQuery *factors, int operand, int64_t first,
                       int64_t count) {
  Matrix x = tokens_of(block, operand, first);
  multiply_by_query(block->space->sums, block, factors, (Matrix){x.data, x.column_step, 1}, count,
                    block->work->kernel->inputs[operand].shape.size[0], first > 0);
}

KERNEL QueryBlock open_block(const Work *work, int64_t head_of_all, int64_t first) {
  const Attention *sizes = &work->kernel->attention;
  AttentionSpace *space = work->workspace;
  int64_t count = smaller(QUERY_BLOCK, sizes->queries - first);
  QueryBlock block = {work,
                      sizes,
                      space,
                      head_of_all % sizes->heads,
                      head_of_all / sizes->heads,
                      first,
                      count,
                      round_up(count, LANES),
                      sizes->is_causal ? smaller(sizes->keys, first + count) : sizes->keys,
                      first == 0 && !sizes->is_causal};
  for (int64_t i = 0; i < block.lanes; i += LANES) {
    store(space->largest + i, splat(-LARGEST_REAL));
    store(space->total + i, splat(0));
    store(space->fading + i, splat(*(const Real *)input_of(work, ATTEND_SCALE)));
  }
  read_by_query(space->queries, &block, tokens_of(&block, ATTEND_Q, first), sizes->depth);
  scale_rows(space->queries, sizes->depth, &block, space->fading);
  return block;
}

// Sets the weights to the mask's numbers for the keys from `first`.
KERNEL void read_mask(const QueryBlock *block, int64_t first, int64_t count) {
  const int64_t *strides = block->work->kernel->inputs[ATTEND_MASK].strides;
  const Real *mask = (const Real *)input_of(block->work, ATTEND_MASK) + first * strides[0] +
                     block->first * strides[1] + block->head * strides[2] +
                     block->sample * strides[3];
  ByQuery *weights = block->space->weights;
  if (strides[0] != 0 && strides[1] != 0) {
    read_by_query(weights, block, (Matrix){mask, 1, strides[1]}, count);
    return;
  }
  for (int64_t key = 0; key < count; key++) {
    for (int64_t i = 0; i < block->lanes; i += LANES) {
      store(weights[key] + i, strides[1] == 0
                                  ? splat(mask[key * strides[0]])
                                  : load_first(mask + i, (int)smaller(LANES, block->count - i)));
    }
  }
}

KERNEL void score_keys(const QueryBlock *block, int64_t first, int64_t count) {
  ByQuery *scores = block->space->weights;
  if (block->sizes->has_mask) read_mask(block, first, count);
  multiply_by_query(scores, block, block->space->queries, tokens_of(block, ATTEND_K, first),
                    block->sizes->depth, count, block->sizes->has_mask);
  for (int64_t key = larger(block->first - first, 0); block->sizes->is_causal && key < count;
       key++) {
    int64_t earlier = first + key - block->first;
    for (int64_t i = 0; i < earlier; i += LANES) {
      store_first(scores[key] + i, splat(-(Real)INFINITY), (int)smaller(LANES, earlier - i));
    }
  }
}

// For x <= 0. A result that would be subnormal is 0.
INLINED Vector exp_of_negative(Vector x) {
  Vector n, small = reduced_expm1(at_least(x, BY_DTYPE(-88, -709)), &n);
  return fused(small, power_of_two(n), power_of_two(n));
}

// Sets the weights of the keys from `first` to exp(score - largest), and adds them to the totals.
// The largest stays finite, so scores of Inf share all the weight, and those of -Inf get none.
KERNEL void weigh_keys(const QueryBlock *block, int64_t first, int64_t count) {
  enum { CHAINS = 4 }; // independent ones hide the latency of a comparison
  AttentionSpace *space = block->space;
  score_keys(block, first, count);
  for (int64_t i = 0; i < block->lanes; i += LANES) {
    Vector before = load(space->largest + i), best[CHAINS] = {before, before, before, before};
    for (int64_t key = 0; key < count; key += CHAINS) {
      UNROLLED for (int chain = 0; chain < CHAINS; chain++) {
        Vector score = load(space->weights[smaller(key + chain, count - 1)] + i);
        best[chain] = WHERE(score > best[chain], score, best[chain]);
      }
    }
    UNROLLED for (int chain = 1; chain < CHAINS; chain++) {
      best[0] = WHERE(best[chain] > best[0], best[chain], best[0]);
    }
    Vector largest = at_most(best[0], LARGEST_REAL), total = splat(0);
    _Pragma("GCC unroll 2") for (int64_t key = 0; key < count; key++) {
      Vector weight =
          exp_of_negative(at_most(load(space->weights[key] + i), LARGEST_REAL) - largest);
      store(space->weights[key] + i, weight);
      total += weight;
    }
    Vector fading = exp_of_negative(before - largest);
    total = fused(load(space->total + i), fading, total);
    store(space->largest + i, largest);
    store(space->fading + i, fading);
    store(space->total + i, total);
  }
}

// A query that sees no key has no weights.
KERNEL void invert_totals(const QueryBlock *block) {
  for (int64_t i = 0; i < block->lanes; i += LANES) {
    Vector total = load(block->space->total + i);
    store(block->space->inverse + i, WHERE(total == 0, total, 1 / total));
  }
}

// Blocks of all heads are numbered head by head. Later queries may see more keys, so within a head
// early and late blocks take turns.
KERNEL void attend_blocks(const Work *work, int64_t first, int64_t end) {
  const Attention *sizes = &work->kernel->attention;
  const int64_t blocks = divide_up(sizes->queries, QUERY_BLOCK);
  for (int64_t index = first; index < end; index++) {
    int64_t turn = index % blocks, own = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
    QueryBlock block = open_block(work, index / blocks, own * QUERY_BLOCK);
    AttentionSpace *space = block.space;
    for (int64_t key = 0; key < block.keys; key += KEY_BLOCK) {
      int64_t count = smaller(KEY_BLOCK, block.keys - key);
      weigh_keys(&block, key, count);
      if (key > 0) scale_rows(space->sums, sizes->value_depth, &block, space->fading);
      add_tokens(&block, space->weights, ATTEND_V, key, count);
    }
    invert_totals(&block);
    scale_rows(space->sums, sizes->value_depth, &block, space->inverse);
    write_sums(output_of(work, 0), &block, sizes->value_depth);
  }
}

// ---- The gradient. A slope is the gradient for a weight, and then that for its score ----

// The mean of a query's slopes, by its weights, is its result times that result's gradient.
KERNEL void read_result_gradients(const QueryBlock *block) {
  AttentionSpace *space = block->space;
  const int64_t depth = block->sizes->value_depth;
  read_by_query(space->gradients, block, tokens_of(block, ATTEND_G, block->first), depth);
  read_by_query(space->sums, block, tokens_of(block, ATTEND_Y, block->first), depth);
  for (int64_t i = 0; i < block->lanes; i += LANES) {
    Vector mean = splat(0);
    for (int64_t row = 0; row < depth; row++) {
      mean = fused(load(space->gradients[row] + i), load(space->sums[row] + i), mean);
    }
    store(space->mean_slope + i, mean);
  }
}

// Makes the weights add up to 1, and passes the slopes back through the softmax and the scale.
KERNEL void find_slopes(const QueryBlock *block, int64_t first, int64_t count) {
  AttentionSpace *space = block->space;
  const Real scale = *(const Real *)input_of(block->work, ATTEND_SCALE);
  multiply_by_query(space->slopes, block, space->gradients, tokens_of(block, ATTEND_V, first),
                    block->sizes->value_depth, count, false);
  for (int64_t key = 0; key < count; key++) {
    for (int64_t i = 0; i < block->lanes; i += LANES) {
      Vector weight = load(space->weights[key] + i) * load(space->inverse + i);
      Vector slope = load(space->slopes[key] + i) - load(space->mean_slope + i);
      store(space->weights[key] + i, weight);
      store(space->slopes[key] + i, weight * slope * scale);
    }
  }
}

// Adds to the gradients of `count` keys or values the block's tokens of an operand, by `factors`.
KERNEL void add_to_keys(Real *gradients, const QueryBlock *block, int operand, ByQuery *factors,
                        int64_t first, int64_t count) {
  const int64_t depth = block->work->kernel->inputs[operand].shape.size[0];
  multiply_part(&(Block){tokens_of(block, operand, block->first),
                         {factors[0], 1, QUERY_BLOCK},
                         gradients + token_offset(block, depth, block->sizes->keys, first),
                         .rows = depth,
                         .columns = count,
                         .depth = block->count,
                         .c_column_step = depth * block->sizes->heads,
                         .epilogue = OP_COPY,
                         .accumulates = !block->is_first_of_head},
                block->space->packing);
}

KERNEL void pull_back_block(const QueryBlock *block, Real *result) {
  const Attention *sizes = block->sizes;
  AttentionSpace *space = block->space;
  for (int64_t key = 0; key < block->keys; key += KEY_BLOCK) {
    weigh_keys(block, key, smaller(KEY_BLOCK, block->keys - key));
  }
  invert_totals(block);
  read_result_gradients(block);
  Real *of_keys = result + start_of_gradient(sizes, ATTEND_K),
       *of_values = result + start_of_gradient(sizes, ATTEND_V);
  for (int64_t key = 0; key < block->keys; key += KEY_BLOCK) {
    int64_t count = smaller(KEY_BLOCK, block->keys - key);
    if (count < block->keys) weigh_keys(block, key, count);
    find_slopes(block, key, count);
    add_to_keys(of_values, block, ATTEND_G, space->weights, key, count);
    add_to_keys(of_keys, block, ATTEND_Q, space->slopes, key, count);
    add_tokens(block, space->slopes, ATTEND_K, key, count);
  }
  write_sums(result, block, sizes->depth);
}

// All queries of a head add to the same gradients, so one thread takes them in order. If heads are
// few, each has parts that take turns with the blocks, and have results of their own.
KERNEL void pull_back_heads(const Work *work, int64_t first, int64_t end) {
  const Kernel *kernel = work->kernel;
  const int64_t parts = parts_of_sum(kernel);
  for (int64_t index = first; index < end; index++) {
    const int64_t part = index % parts;
    Real *result =
        parts > 1 ? (Real *)scratch_of(work) + part * kernel->outputs->count : output_of(work, 0);
    for (int64_t query = part * QUERY_BLOCK; query < kernel->attention.queries;
         query += parts * QUERY_BLOCK) {
      QueryBlock block = open_block(work, index / parts, query);
      pull_back_block(&block, result);
    }
  }
}

KERNEL void run_attention(const Work *work) {
  const Kernel *kernel = work->kernel;
  const Attention *sizes = &kernel->attention;
  const int64_t heads = sizes->heads * sizes->samples, parts = parts_of_sum(kernel);
  const int64_t scores = heads * sizes->queries * sizes->keys;
  if (kernel->op == OP_ATTEND) {
    run_ranges(work, attend_blocks, heads * divide_up(sizes->queries, QUERY_BLOCK), 2 * scores);
    return;
  }
  if (parts > 1 || sizes->is_causal) {
    memset(parts > 1 ? scratch_of(work) : output_of(work, 0), 0,
           (size_t)(parts * kernel->outputs->count) * sizeof(Real));
  }
  run_ranges(work, pull_back_heads, heads * parts, 4 * scores);
  if (parts > 1) add_up_parts(work);
}
