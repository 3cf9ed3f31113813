// Ops along an axis, random numbers and the sum of squares. A line is the run of elements along
// that axis.
#include "vulkan/dispatch.h"

typedef struct {
  uint64_t x, second, result;
  uint64_t notes; // on a long line's pieces, or what rounding took from a long scatter's totals
  uint32_t op, inner, length, result_length, outer, start, index_stride, variant;
  uint32_t lanes;        // invocations that share a line: a power of two
  uint32_t first, end;   // the part of the line that this dispatch covers, or each piece's length
  uint32_t has_integers; // its indices, or the positions that it gives, are i32
} Arguments;

// Elements per phase of a scatter or a scan, per invocation of a long line, and in a sort's first
// runs.
enum { PHASE_RUN = 16384, LANE_RUN = 16, SORT_RUN = 64, MERGED_RUNS = 8, MOST_PIECES = 4096 };

static uint32_t lanes_for(int64_t inner, int64_t length) {
  // With neighbouring lines next to each other in memory, a group reads at least 8 of them.
  uint32_t most = inner == 1 ? GROUP : GROUP / 8, lanes = 1;
  while (lanes < most && 2 * (int64_t)lanes < length) lanes *= 2;
  return lanes;
}

// A sum, an argmax or a softmax cuts a long line into pieces, each for its own workgroup. A first
// phase then reduces each piece, and a second joins them. shaders/lanes.glsl has the same list.
enum { WHOLE_LINES, EACH_PIECE, JOINED_PIECES };

static int64_t pieces_of_line(const Kernel *kernel) {
  Op op = kernel->op;
  if (op != OP_SUM && op != OP_ARGMAX && op != OP_LOG_SOFTMAX && op != OP_LOG_SOFTMAX_BACKWARD) {
    return 1;
  }
  int64_t per_lane = kernel->axis.length / lanes_for(kernel->axis.inner, kernel->axis.length);
  return per_lane <= 4 * (int64_t)LANE_RUN ? 1 : smaller(per_lane / LANE_RUN, MOST_PIECES);
}

// Of one number for each piece.
static size_t piece_bytes(const Kernel *kernel) {
  return (size_t)(pieces_of_line(kernel) * kernel->axis.inner * kernel->axis.outer) * sizeof(float);
}

static int passes_of_sort(const AxisWork *axis) {
  int passes = 1;
  for (int64_t run = SORT_RUN; run < axis->length; run *= MERGED_RUNS) passes++;
  return passes;
}

// Of a sort's elements between two passes.
static size_t list_bytes(const Kernel *kernel) {
  return 2 * sizeof(uint32_t) * (size_t)kernel->outputs->count;
}

Needs measure_axis(const Gpu *gpu, const Kernel *kernel) {
  (void)gpu;
  const AxisWork *axis = &kernel->axis;
  if (kernel->op == OP_ARGSORT) {
    int passes = passes_of_sort(axis);
    return (Needs){passes, (size_t)smaller(passes - 1, 2) * list_bytes(kernel), 0};
  }
  if (kernel->op == OP_SCATTER_ADD || kernel->op == OP_ADD_INTO || kernel->op == OP_RECURRENCE) {
    bool is_long = is_long_scatter(kernel->op, DTYPE_F32, axis);
    return (Needs){.phases = (int)larger(1, divide_up(axis->length, PHASE_RUN)),
                   .scratch_bytes = is_long ? (size_t)kernel->outputs->count * sizeof(float) : 0};
  }
  if (pieces_of_line(kernel) == 1) return (Needs){.phases = 1};
  return (Needs){.phases = 2,
                 .scratch_bytes = (kernel->op == OP_SUM ? 1 : 2) * piece_bytes(kernel)};
}

// Each line has `result_length` pieces.
static bool dispatch_lines(Encoder *encoder, Shader shader, Arguments arguments, int64_t pieces) {
  arguments.lanes = lanes_for(arguments.inner, arguments.length);
  arguments.result_length = (uint32_t)pieces;
  arguments.end = (uint32_t)divide_up(arguments.length, pieces);
  int64_t lines = (int64_t)arguments.inner * arguments.outer * pieces;
  return dispatch(encoder, &(Variant){.shader = shader}, &arguments, sizeof arguments,
                  divide_up(lines, GROUP / arguments.lanes), 1);
}

// The pieces' sums or maxima make a short line for the second phase. Their positions are the notes.
static bool encode_reduction(Encoder *encoder, const Kernel *kernel, Arguments arguments,
                             int phase) {
  int64_t pieces = pieces_of_line(kernel);
  arguments.variant = pieces == 1 ? WHOLE_LINES : EACH_PIECE + (uint32_t)phase;
  arguments.notes = scratch_of(encoder, kernel) + piece_bytes(kernel);
  if (phase == 1) {
    arguments.x = scratch_of(encoder, kernel);
    arguments.length = (uint32_t)pieces;
  } else if (pieces > 1) {
    arguments.result = scratch_of(encoder, kernel);
  }
  return dispatch_lines(encoder, SHADER_REDUCE, arguments, phase == 1 ? 1 : pieces);
}

static bool encode_softmax(Encoder *encoder, const Kernel *kernel, Arguments arguments, int phase) {
  int64_t pieces = pieces_of_line(kernel);
  arguments.variant = pieces == 1 ? WHOLE_LINES : EACH_PIECE + (uint32_t)phase;
  arguments.notes = scratch_of(encoder, kernel);
  return dispatch_lines(encoder, SHADER_LOG_SOFTMAX, arguments, pieces);
}

// Without atomics, so that the order of the additions is fixed: every lane reads all the indices,
// and takes those of the result's slices that it owns.
static int64_t lanes_of_scatter(const AxisWork *axis) {
  enum { ENOUGH_INVOCATIONS = 1 << 16, MOST_OWNED = 4096 };
  int64_t lanes = 1;
  while (lanes < axis->result_length && (axis->inner * axis->outer * lanes < ENOUGH_INVOCATIONS ||
                                         axis->result_length / lanes > MOST_OWNED)) {
    lanes *= 2;
  }
  return lanes;
}

int64_t invocations_of_scatter(const AxisWork *axis) {
  return axis->inner * axis->outer * lanes_of_scatter(axis);
}

static bool encode_scatter_add(Encoder *encoder, const Kernel *kernel, Arguments arguments) {
  arguments.variant = is_long_scatter(kernel->op, DTYPE_F32, &kernel->axis);
  if (arguments.variant) arguments.notes = scratch_of(encoder, kernel);
  arguments.lanes = (uint32_t)lanes_of_scatter(&kernel->axis);
  return dispatch(encoder, &(Variant){.shader = SHADER_SCATTER_ADD}, &arguments, sizeof arguments,
                  divide_up(invocations_of_scatter(&kernel->axis), GROUP), 1);
}

// The passes take turns with the result and the working memory, and the last writes the result.
static bool encode_argsort(Encoder *encoder, const Kernel *kernel, Arguments arguments, int phase) {
  uint64_t lists[] = {scratch_of(encoder, kernel),
                      scratch_of(encoder, kernel) + list_bytes(kernel)};
  arguments.variant = phase == passes_of_sort(&kernel->axis) - 1;
  if (!arguments.variant) arguments.result = lists[phase % 2];
  arguments.second = lists[1 - phase % 2];
  int64_t run = 0, merged = SORT_RUN;
  for (int pass = 0; pass < phase; pass++) run = merged, merged *= MERGED_RUNS;
  arguments.first = (uint32_t)run;
  arguments.end = (uint32_t)smaller(merged, kernel->axis.length);
  return dispatch(encoder, &(Variant){.shader = SHADER_ARGSORT}, &arguments, sizeof arguments,
                  divide_up(kernel->outputs->count, GROUP), 1);
}

// A dispatch for each part. They write different elements, so no barrier parts them.
static bool encode_concat(Encoder *encoder, const Kernel *kernel, Arguments arguments) {
  double per_element = encoder->seconds / (double)kernel->outputs->count;
  for (int i = 0; i < kernel->input_count; i++, arguments.start += arguments.length) {
    const Access *part = &kernel->inputs[i];
    encoder->seconds = per_element * (double)part->count;
    arguments.x = address_of(encoder, part);
    arguments.length = (uint32_t)(part->count / (kernel->axis.inner * kernel->axis.outer));
    if (!dispatch(encoder, &(Variant){.shader = SHADER_SLICES}, &arguments, sizeof arguments,
                  divide_up(part->count, GROUP), 1)) {
      return false;
    }
  }
  return true;
}

int encode_axis(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count;
  const AxisWork *axis = &kernels->axis;
  Arguments arguments = {.x = address_of(encoder, &kernels->inputs[0]),
                         .second = address_of(encoder, &kernels->inputs[kernels->input_count > 1]),
                         .result = address_of(encoder, kernels->outputs),
                         .op = kernels->op,
                         .inner = (uint32_t)axis->inner,
                         .length = (uint32_t)axis->length,
                         .result_length = (uint32_t)axis->result_length,
                         .outer = (uint32_t)axis->outer,
                         .start = (uint32_t)axis->start,
                         .index_stride = (uint32_t)axis->index_stride,
                         .variant = axis->is_reversed,
                         .first = (uint32_t)phase * PHASE_RUN,
                         .end = (uint32_t)smaller(axis->length, (phase + 1) * (int64_t)PHASE_RUN)};
  const Access *positions = kernels->input_count > 1 ? &kernels->inputs[1] : kernels->outputs;
  arguments.has_integers = positions->dtype == DTYPE_I32;
  // The first phase of a reduction does nearly all of its work.
  if (kernels->op == OP_SUM || kernels->op == OP_ARGMAX) {
    return encode_reduction(encoder, kernels, arguments, phase);
  }
  encoder->seconds /= measure_axis(encoder->gpu, kernels).phases;
  switch (kernels->op) {
  case OP_LOG_SOFTMAX:
  case OP_LOG_SOFTMAX_BACKWARD: return encode_softmax(encoder, kernels, arguments, phase);
  case OP_CONCAT: return encode_concat(encoder, kernels, arguments);
  case OP_ADD_INTO:
  case OP_SCATTER_ADD: return encode_scatter_add(encoder, kernels, arguments);
  case OP_ARGSORT: return encode_argsort(encoder, kernels, arguments, phase);
  case OP_RECURRENCE:
    return dispatch(encoder, &(Variant){.shader = SHADER_SCAN}, &arguments, sizeof arguments,
                    divide_up(axis->inner * axis->outer, GROUP), 1);
  default: { // an invocation for each element that is written
    int64_t moved =
        kernels->op == OP_SCATTER_INTO ? kernels->inputs->count : kernels->outputs->count;
    Variant variant = {.shader = SHADER_SLICES};
    return dispatch(encoder, &variant, &arguments, sizeof arguments, divide_up(moved, GROUP), 1);
  }
  }
}

int encode_random(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count, (void)phase;
  const Draws *draws = &kernels->draws;
  struct {
    uint64_t keys, result;
    uint32_t key_count, per_key, stream, word;
  } arguments = {address_of(encoder, kernels->inputs),
                 address_of(encoder, kernels->outputs),
                 (uint32_t)draws->keys,
                 (uint32_t)draws->per_key,
                 (uint32_t)draws->stream,
                 (uint32_t)draws->word};
  return dispatch(encoder, &(Variant){.shader = SHADER_UNIFORM}, &arguments, sizeof arguments,
                  divide_up(kernels->outputs->count, GROUP), 1);
}

// ---- The sum of squares: a workgroup for each piece of each operand ----

typedef struct {
  uint64_t address, count;
} Piece;

static int64_t piece_length(const Kernel *kernel) {
  enum { SHORTEST = 4 * GROUP, ENOUGH_PIECES = 1024 };
  int64_t total = 0;
  for (int i = 0; i < kernel->input_count; i++) total += kernel->inputs[i].count;
  return larger(SHORTEST, divide_up(total, ENOUGH_PIECES));
}

// Of one member. An empty operand has one too, so that there is a workgroup to write the sum.
static int64_t piece_count(const Kernel *kernel) {
  int64_t length = piece_length(kernel), count = 0;
  for (int i = 0; i < kernel->input_count; i++) {
    count += larger(1, divide_up(kernel->inputs[i].count / kernel->outputs->count, length));
  }
  return count;
}

Needs measure_square_sum(const Gpu *gpu, const Kernel *kernel) {
  (void)gpu;
  size_t pieces = (size_t)piece_count(kernel), all = pieces * (size_t)kernel->outputs->count;
  return (Needs){1, all * sizeof(float), all * sizeof(Piece)};
}

int encode_square_sum(Encoder *encoder, const Kernel *kernels, int count, int phase) {
  (void)count, (void)phase;
  int64_t length = piece_length(kernels), pieces = piece_count(kernels);
  int64_t members = kernels->outputs->count;
  struct {
    uint64_t pieces, partial, result;
    uint32_t per_member;
  } arguments = {encoder->tables.address, scratch_of(encoder, kernels),
                 address_of(encoder, kernels->outputs), (uint32_t)pieces};
  for (int64_t member = 0; member < members; member++) {
    for (int i = 0; i < kernels->input_count; i++) {
      int64_t own = kernels->inputs[i].count / members;
      uint64_t start = address_of(encoder, &kernels->inputs[i]);
      for (int64_t first = 0; first < larger(own, 1); first += length) {
        Piece piece = {start + (uint64_t)(member * own + first) * sizeof(float),
                       (uint64_t)smaller(length, own - first)};
        add_table(encoder, &piece, sizeof piece);
      }
    }
  }
  return dispatch(encoder, &(Variant){.shader = SHADER_SQUARE_SUM}, &arguments, sizeof arguments,
                  pieces * members, 1);
}
