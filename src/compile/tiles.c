// Chooses the width of each stretch's tiles, and lays their memory out. A value that only its own
// stretch reads is never whole: one tile of it lies in the *lane* of the thread at work.
#include "base/ranges.h"
#include "compile/tiling.h"

enum { NARROWEST = 128, WIDEST = 8192, WHOLE_VECTORS = 16 }; // in columns

enum {
  CACHED_BYTES = 384 << 10, // of a lane, which a small L2 cache holds beside the weights
  WORTH_A_KERNEL = 1024,    // elements
  FEWEST_TILES = 4,
  EVEN_TILES = 8, // a multiple of this suits most numbers of threads
  PARTS = 32,
  MOST_TILES_IN_A_PART = 64, // which bounds the rounding error of its sums
};

static int64_t column_bytes(const Node *node, const Stretch *stretch) {
  return shape_count(&node->shape) / stretch->columns * (int64_t)dtype_bytes(node->dtype);
}

// 0 if tiles would not pay. `elements` is what an average kernel touches of one column.
static int64_t choose_width(int64_t columns, int64_t lane_bytes, int64_t elements) {
  int64_t least = larger(NARROWEST, WORTH_A_KERNEL / larger(elements, 1));
  int64_t most = smaller(WIDEST, larger(CACHED_BYTES / larger(lane_bytes, 1), NARROWEST));
  int64_t tiles = round_up(larger(divide_up(columns, most), 2 * (int64_t)EVEN_TILES), EVEN_TILES);
  if (columns / tiles < least && tiles > EVEN_TILES) tiles -= EVEN_TILES;
  int64_t width =
      smaller(WIDEST, round_up(larger(divide_up(columns, tiles), least), WHOLE_VECTORS));
  return columns / width >= FEWEST_TILES && width * lane_bytes <= LANE_BYTES / 2 ? width : 0;
}

// Offsets are for one column at first. `unread` counts, by node, the reads that are still to come;
// it is NONE if the whole value is needed.
static bool lay_lane_out(Compilation *compilation, Step **steps, int *unread, int64_t *bytes) {
  const Stretch *stretch = steps[0]->stretch;
  Ranges lane;
  bool done = ranges_open(&lane, INT64_MAX);
  for (int at = 0; done && at < stretch->count; at++) {
    for (int i = 0; done && i < steps[at]->output_count; i++) {
      const Node *output = steps[at]->outputs[i];
      int64_t start = 0;
      if (unread[output->index] == NONE) continue;
      done = ranges_take(&lane, column_bytes(output, stretch), &start);
      compilation->homes[output->index].offset = (size_t)start;
      *bytes = larger(*bytes, start + column_bytes(output, stretch));
    }
    for (int i = 0; done && i < steps[at]->input_count; i++) {
      const Node *base = steps[at]->inputs[i]->layout.base;
      if (unread[base->index] == NONE || --unread[base->index] > 0) continue;
      int64_t start = (int64_t)compilation->homes[base->index].offset;
      ranges_give_back(&lane, (Range){start, column_bytes(base, stretch)});
    }
  }
  ranges_close(&lane);
  return done;
}

static int64_t mean_elements(Step **steps) {
  const Stretch *stretch = steps[0]->stretch;
  int64_t elements = 0;
  for (int at = 0; at < stretch->count; at++) {
    Cut cut = cut_of(steps[at]);
    const Node *cut_node = cut.sums ? steps[at]->inputs[0] : steps[at]->outputs[0];
    int64_t passes = node_kind(steps[at]->members[0]) == KIND_PRODUCT
                         ? 1 + steps[at]->inputs[1]->shape.size[cut.sums] / 8
                         : steps[at]->member_count;
    elements += shape_count(&cut_node->shape) / cut.columns * passes;
  }
  return elements / stretch->count;
}

static bool size_stretch(Compilation *compilation, Step **steps, int *unread) {
  Stretch *stretch = steps[0]->stretch;
  int64_t lane_bytes = 0;
  if (!lay_lane_out(compilation, steps, unread, &lane_bytes)) return false;
  if (stretch->count > 1) {
    stretch->width = choose_width(stretch->columns, lane_bytes, mean_elements(steps));
  }
  for (int at = 0; at < stretch->count; at++) {
    for (int i = 0; i < steps[at]->output_count; i++) {
      Home *home = &compilation->homes[steps[at]->outputs[i]->index];
      home->is_in_lane = stretch->width > 0 && unread[steps[at]->outputs[i]->index] != NONE;
      home->offset *= (size_t)stretch->width;
    }
    // One level keeps them out of each other's memory.
    if (stretch->width > 0) steps[at]->level = steps[0]->level;
    if (stretch->width == 0) steps[at]->stretch = NULL;
  }
  return true;
}

static int *count_reads_within(const Compilation *compilation) {
  int nodes = compilation->function->nodes.count;
  int *reads = SCRATCH(compilation->module, int, nodes);
  const Stretch **made_in = SCRATCH(compilation->module, const Stretch *, nodes);
  if (!reads || !made_in) return NULL;
  for (int i = 0; i < nodes; i++) reads[i] = NONE;
  for (int at = 0; at < compilation->steps.count; at++) {
    const Step *step = compilation->steps.items[at];
    for (int i = 0; i < step->input_count; i++) {
      int base = step->inputs[i]->layout.base->index;
      reads[base] = reads[base] != NONE && made_in[base] == step->stretch ? reads[base] + 1 : NONE;
    }
    for (int i = 0; step->stretch && i < step->output_count; i++) {
      int output = step->outputs[i]->index;
      made_in[output] = step->stretch;
      if (compilation->homes[output].slot == SLOT_ARENA && !cut_of(step).sums) reads[output] = 0;
    }
  }
  return reads;
}

bool pass_tile(Compilation *compilation) {
  int *unread = NULL;
  for (int at = 0, count; at < compilation->steps.count; at += count) {
    Step **steps = compilation->steps.items + at;
    count = steps[0]->stretch ? steps[0]->stretch->count : 1;
    if (!steps[0]->stretch) continue;
    if (!unread && !(unread = count_reads_within(compilation))) return false;
    if (!size_stretch(compilation, steps, unread)) return false;
  }
  return true;
}

// Each operand of a tile's kernel has a slot to itself.
static bool emit_for_width(Compilation *compilation, const Kernel *whole, const Cut *cut,
                           int64_t width, Kernel *kernel) {
  int count = whole->input_count + whole->output_count;
  *kernel = *whole;
  kernel->tiling = NULL;
  kernel->is_for_tile = true;
  kernel->inputs = region_zeroed(compilation->lasting, (size_t)count, sizeof(Access));
  if (!kernel->inputs) return false;
  kernel->outputs = kernel->inputs + whole->input_count;
  for (int i = 0; i < count; i++) {
    kernel->inputs[i] = whole->inputs[i];
    kernel->inputs[i].slot = i;
    kernel->inputs[i].offset = 0;
  }
  cut_kernel(kernel, cut, width);
  return true;
}

static TilePlan *new_tiling(Compilation *compilation, const Stretch *stretch) {
  TilePlan *tiling = region_zeroed(compilation->lasting, 1, sizeof *tiling);
  if (!tiling) return NULL;
  tiling->kernels = region_zeroed(compilation->lasting, (size_t)stretch->count, sizeof(TileKernel));
  tiling->tiles = divide_up(stretch->columns, stretch->width);
  tiling->parts =
      larger(smaller(tiling->tiles, PARTS), divide_up(tiling->tiles, MOST_TILES_IN_A_PART));
  return tiling->kernels ? tiling : NULL;
}

bool emit_tiles(Compilation *compilation, const Step *step, Kernel *whole) {
  Stretch *stretch = step->stretch;
  if (!stretch->tiling && !(stretch->tiling = new_tiling(compilation, stretch))) return false;
  TilePlan *tiling = stretch->tiling;
  TileKernel *own = &tiling->kernels[tiling->count++];
  Cut cut = cut_of(step);
  if (tiling->count == 1) tiling->first = whole;
  whole->tiling = tiling;
  tiling->nanoseconds += kernel_nanoseconds(whole);
  own->sums = cut.sums;
  for (int i = 0; i < step->input_count + step->output_count; i++) {
    bool is_input = i < step->input_count;
    const Node *node = is_input ? step->inputs[i] : step->outputs[i - step->input_count];
    int64_t bytes =
        is_input ? cut.steps[i] * (int64_t)dtype_bytes(node->dtype) : column_bytes(node, stretch);
    bool is_in_lane = compilation->homes[node->layout.base->index].is_in_lane;
    own->steps[i] = is_in_lane ? IN_LANE : bytes * stretch->width;
  }
  int64_t last_width = stretch->columns - (tiling->tiles - 1) * stretch->width;
  return emit_for_width(compilation, whole, &cut, stretch->width, &own->full) &&
         emit_for_width(compilation, whole, &cut, last_width, &own->last);
}
