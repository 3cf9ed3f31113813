// The forward convolution for layers with many filters and taps, which builds no patches. Vectors
// run along the filters, and each pixel is broadcast from where it lies in a padded copy of the
// images' rows. So strides cost nothing, and a small image wastes no lanes.
//
// Every sum is taken in the order of the taps, however the work is divided.
#pragma once

#include "cpu/kernels/planes.h"

enum {
  PANEL_VECTORS = 2,
  PANEL_FILTERS = PANEL_VECTORS * LANES,
  STRIP_POSITIONS = 6,
  PIECE_POSITIONS = 42 * STRIP_POSITIONS, // at most, in a piece of the result
  PIECE_FILTERS = 512,
  SLAB_TAPS = 160, // few enough that a panel stays in L1, and all of them in L2
  SLAB_PIXELS = 1 << 17,
};

// A thread's workspace. A slab is a few channels of the padded rows that a piece reads.
typedef struct {
  Real sums[PIECE_FILTERS / PANEL_FILTERS][PIECE_POSITIONS + STRIP_POSITIONS][PANEL_FILTERS];
  Real panels[PIECE_FILTERS / PANEL_FILTERS][SLAB_TAPS + 1][PANEL_FILTERS];
  Real slab[SLAB_PIXELS];
  int64_t corners[PIECE_POSITIONS + STRIP_POSITIONS],
      reaches[SLAB_TAPS + STRIP_POSITIONS]; // in the slab
} DirectSpace;

_Static_assert(sizeof(DirectSpace) <= WORKSPACE_BYTES, "a piece must fit a thread's workspace");

// Positions and padded rows are counted through all the images, as if those were stacked.
typedef struct {
  int64_t first_position, positions, first_filter, filters, first_row, rows;
  bool repeats_filters; // of the thread's last piece
} Piece;

INLINED int64_t span_of(const Window *window, int axis) {
  return (window->kernel[axis] - 1) * (int64_t)window->dilation[axis] + 1;
}

INLINED int64_t padded_size(const Window *window, int axis) {
  return (window->result[axis] - 1) * (int64_t)window->stride[axis] + span_of(window, axis);
}

INLINED int64_t top_row_of(const Window *window, int64_t position) {
  int64_t row = position / window->result[0];
  return row / window->result[1] * padded_size(window, 1) +
         row % window->result[1] * window->stride[1];
}

// Short sums do not repay transposing the result, least of all where a patch is just a pixel.
INLINED bool suits_direct_convolution(const Window *window, Op op) {
  int64_t taps = area_of(window->kernel), filters = window->filters;
  double most_rows = (double)(divide_up(PIECE_POSITIONS, window->result[0]) + 1) *
                     (double)larger(window->stride[1], span_of(window, 1));
  return taps <= SLAB_TAPS && op != OP_CONVOLVE_TO_INPUT &&
         (op != OP_CONVOLVE || taps * window->channels >= (taps > 1 ? 64 : 256)) &&
         4 * round_up(filters, PANEL_FILTERS) <= 5 * filters &&
         most_rows * (double)padded_size(window, 0) <= SLAB_PIXELS;
}

KERNEL void fill_slab(Real *slab, const Real *planes, const Window *window, const Piece *piece,
                      int64_t channels) {
  const int64_t width = padded_size(window, 0), height = padded_size(window, 1);
  const int64_t left = window->padding[0], area = area_of(window->size);
  const int64_t start = larger(left, 0), end = smaller(width, left + window->size[0]);
  const bool has_whole_rows = left == 0 && width == window->size[0];
  if (start > 0 || end < width || window->padding[1] > 0 ||
      height - window->padding[1] > window->size[1]) {
    memset(slab, 0, (size_t)(channels * piece->rows * width) * sizeof(Real));
  }
  for (int64_t row = 0, rows; row < piece->rows && start < end; row += rows) {
    int64_t image = (piece->first_row + row) / height, own = (piece->first_row + row) % height;
    int64_t y = own - window->padding[1];
    bool is_inside = y >= 0 && y < window->size[1];
    rows = is_inside && has_whole_rows
               ? smaller(piece->rows - row, smaller(height - own, window->size[1] - y))
               : 1;
    for (int64_t c = 0; c < channels && is_inside; c++) {
      memcpy(slab + (c * piece->rows + row) * width + start,
             planes + (image * window->channels + c) * area + y * window->size[0] + start - left,
             (size_t)(rows * (end - start)) * sizeof(Real));
    }
  }
}

// Finds a piece's rows, and where in a slab of them its positions and the taps lie. Both lists are
// filled out for a last strip. Gives the number of channels in a slab.
KERNEL int64_t lay_out_slab(const Window *window, Piece *piece, int64_t *corners,
                            int64_t *reaches) {
  const int64_t width = padded_size(window, 0), taps = area_of(window->kernel);
  const int64_t first = piece->first_position, across = window->result[0];
  piece->first_row = top_row_of(window, first);
  piece->rows =
      top_row_of(window, first + piece->positions - 1) + span_of(window, 1) - piece->first_row;
  const int64_t at_once =
      smaller(window->channels, smaller(SLAB_TAPS / taps, SLAB_PIXELS / (piece->rows * width)));
  for (int64_t j = 0; j < piece->positions;) {
    int64_t top = (top_row_of(window, first + j) - piece->first_row) * width;
    for (int64_t x = (first + j) % across; x < across && j < piece->positions; x++) {
      corners[j++] = top + x * window->stride[0];
    }
  }
  for (int64_t row = 0; row < at_once * window->kernel[1]; row++) {
    int64_t y =
        row / window->kernel[1] * piece->rows + row % window->kernel[1] * window->dilation[1];
    for (int64_t x = 0; x < window->kernel[0]; x++) {
      reaches[row * window->kernel[0] + x] = y * width + x * window->dilation[0];
    }
  }
  memset(corners + piece->positions, 0, STRIP_POSITIONS * sizeof *corners);
  memset(reaches + at_once * taps, 0, STRIP_POSITIONS * sizeof *reaches);
  return at_once;
}

KERNEL void clear_sums(DirectSpace *space, int64_t filters, int64_t positions) {
  for (int64_t i = 0; i < divide_up(filters, PANEL_FILTERS); i++) {
    memset(space->sums[i], 0, (size_t)(positions + STRIP_POSITIONS) * sizeof **space->sums);
  }
}

KERNEL void pack_filters(DirectSpace *space, const Real *weights, int64_t step, int64_t filters,
                         int64_t taps) {
  for (int64_t tap = 0; tap < taps; tap++, weights += step) {
    for (int64_t i = 0; i < round_up(filters, PANEL_FILTERS); i += LANES) {
      Vector x = filters - i >= LANES ? load(weights + i)
                 : filters > i        ? load_first(weights + i, (int)(filters - i))
                                      : splat(0);
      store(&space->panels[i / PANEL_FILTERS][tap][i % PANEL_FILTERS], x);
    }
  }
}

// `positions` is a constant wherever this is inlined, so the sums become registers. Meanwhile it
// asks for the memory from `ahead`, which is where the next slab's weights are.
INLINED void add_strip(DirectSpace *space, int64_t panel, int64_t first, int positions,
                       int64_t taps, const char *ahead, int64_t ahead_step) {
  Vector sums[STRIP_POSITIONS][PANEL_VECTORS];
  const Real *pixels[STRIP_POSITIONS];
  UNROLLED for (int j = 0; j < positions; j++) {
    pixels[j] = space->slab + space->corners[first + j];
    UNROLLED for (int64_t v = 0; v < PANEL_VECTORS; v++) {
      sums[j][v] = load(&space->sums[panel][first + j][v * LANES]);
    }
  }
  _Pragma("GCC unroll 2") for (int64_t tap = 0; tap < taps; tap++) {
    Vector weights[PANEL_VECTORS];
    UNROLLED for (int64_t v = 0; v < PANEL_VECTORS; v++) {
      weights[v] = load(&space->panels[panel][tap][v * LANES]);
    }
    __builtin_prefetch(ahead, 0, 2);
    ahead += ahead_step;
    UNROLLED for (int j = 0; j < positions; j++) {
      Vector pixel = splat(pixels[j][space->reaches[tap]]);
      UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
        sums[j][v] = fused(weights[v], pixel, sums[j][v]);
      }
    }
  }
  UNROLLED for (int j = 0; j < positions; j++) {
    UNROLLED for (int64_t v = 0; v < PANEL_VECTORS; v++) {
      store(&space->sums[panel][first + j][v * LANES], sums[j][v]);
    }
  }
}

// Strips of five and six share out the positions: a narrower one would leave the processor idle.
static TARGET __attribute__((noinline)) void add_slab(DirectSpace *space, int64_t filters,
                                                      int64_t positions, int64_t taps,
                                                      const Real *next, int64_t next_count) {
  const int64_t panels = divide_up(filters, PANEL_FILTERS);
  const int64_t strips = divide_up(positions, STRIP_POSITIONS);
  const int64_t wide = positions - strips * (STRIP_POSITIONS - 1);
  const int64_t step = next_count * (int64_t)sizeof(Real) / (panels * strips * taps);
  const char *ahead = (const char *)next;
  for (int64_t panel = 0; panel < panels; panel++) {
    for (int64_t strip = 0, first = 0; strip < strips; strip++, ahead += step * taps) {
      if (strip < wide) {
        add_strip(space, panel, first, STRIP_POSITIONS, taps, ahead, step);
      } else {
        add_strip(space, panel, first, STRIP_POSITIONS - 1, taps, ahead, step);
      }
      first += STRIP_POSITIONS - (strip >= wide);
    }
  }
}

KERNEL void write_piece(const Work *work, const DirectSpace *space, const Piece *piece) {
  const int64_t area = area_of(work->kernel->window.result);
  for (int64_t done = 0, run; done < piece->positions; done += run) {
    int64_t position = piece->first_position + done;
    run = smaller(piece->positions - done, area - position % area);
    for (int64_t i = 0; i < piece->filters; i += PANEL_FILTERS) {
      Part part = {position / area, position % area, run, piece->first_filter + i,
                   smaller(PANEL_FILTERS, piece->filters - i)};
      write_planes(work, part, space->sums[i / PANEL_FILTERS][done], PANEL_FILTERS);
    }
  }
}

KERNEL void convolve_piece(const Work *work, Piece piece, void *workspace) {
  DirectSpace *space = workspace;
  const Window *window = &work->kernel->window;
  const int64_t taps = area_of(window->kernel);
  const int64_t at_once = lay_out_slab(window, &piece, space->corners, space->reaches);
  clear_sums(space, piece.filters, piece.positions);
  const Real *images = input_of(work, 0), *weights = input_of(work, 1);
  for (int64_t c = 0, channels; c < window->channels; c += channels) {
    channels = smaller(at_once, window->channels - c);
    fill_slab(space->slab, images + c * area_of(window->size), window, &piece, channels);
    pack_filters(space, weights + piece.first_filter, window->filters, piece.filters,
                 channels * taps);
    weights += channels * taps * window->filters;
    int64_t next_channels = smaller(at_once, window->channels - c - channels);
    add_slab(space, piece.filters, piece.positions, channels * taps, weights,
             next_channels * taps * window->filters);
  }
  write_piece(work, space, &piece);
}

// The pieces form a grid: `runs` of positions by `groups` of panels of filters.
typedef struct {
  const Work *work;
  void (*convolve)(const Work *work, Piece piece, void *workspace);
  int64_t positions, filters, panel_filters, tasks, runs, groups;
} PieceJob;

KERNEL void run_some_pieces(const void *context, int task, void *workspace) {
  const PieceJob *job = context;
  const int64_t pieces = job->runs * job->groups, width = job->panel_filters;
  const int64_t panels = divide_up(job->filters, width);
  for (int64_t first = pieces * task / job->tasks, i = first; i < pieces * (task + 1) / job->tasks;
       i++) {
    int64_t run = i / job->groups, group = i % job->groups;
    Piece piece = {.first_position = job->positions * run / job->runs,
                   .first_filter = panels * group / job->groups * width,
                   .repeats_filters = i > first && job->groups == 1};
    piece.positions = job->positions * (run + 1) / job->runs - piece.first_position;
    piece.filters =
        smaller(job->filters, panels * (group + 1) / job->groups * width) - piece.first_filter;
    job->convolve(job->work, piece, workspace);
  }
}

KERNEL void run_pieces(PieceJob job, int64_t most_positions, int64_t most_filters) {
  job.runs = divide_up(job.positions, most_positions);
  job.groups =
      larger(divide_up(job.filters, most_filters),
             smaller(divide_up(job.tasks, job.runs), divide_up(job.filters, job.panel_filters)));
  run_tasks(job.work, run_some_pieces, &job, (int)job.tasks);
}

KERNEL void run_direct_convolution(const Work *work, int tasks) {
  int64_t filters = work->kernel->window.filters;
  int64_t positions = work->kernel->outputs[0].count / filters;
  run_pieces((PieceJob){work, convolve_piece, positions, filters, PANEL_FILTERS, .tasks = tasks},
             PIECE_POSITIONS, PIECE_FILTERS);
}
