// A 3 x 3 convolution with 16 multiplications, not 36, for each cell of 2 x 2 results: the method
// F(2, 3) of Winograd, as in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
// The cell's 4 x 4 pixels and the filter are each turned into 16 points. Each point is then one
// matrix product over the channels, and the 16 sums are turned back into the cell.
//
// Vectors run along channels or filters. The gradient for the input is such a convolution too.
#pragma once

#include "cpu/kernels/direct.h"

enum {
  POINTS = 16,
  PIECE_CELLS = 11 * TILE_COLUMNS, // no fewer than SLAB_CHANNELS
  RUN_CELLS = 31,                  // neighbours in a row, which are turned together
  SLAB_CHANNELS = 64,
  CELL_FILTERS = 1024 / sizeof(Real),
  GAP = CACHE_LINE / sizeof(Real), // keeps the points out of each other's cache sets
};

typedef struct {
  Real sums[CELL_FILTERS / TILE_ROWS * POINTS * (PIECE_CELLS * TILE_ROWS + GAP)];
  Real pixels[POINTS][PIECE_CELLS * SLAB_CHANNELS + GAP];
  Real weights[POINTS][PIECE_CELLS * TILE_ROWS + GAP]; // or the gradients of a panel's results
  Real taps[CELL_FILTERS / TILE_ROWS][9 * SLAB_CHANNELS + 1][TILE_ROWS];
  Real rows[4][2 * RUN_CELLS + 2][SLAB_CHANNELS]; // of an image, or of its result's gradient
  Real results[4 * RUN_CELLS][SLAB_CHANNELS];
} CellSpace;

_Static_assert(sizeof(CellSpace) <= WORKSPACE_BYTES, "a piece must fit a thread's workspace");
_Static_assert(PIECE_CELLS *(int)TILE_ROWS <= (int)L1_ELEMENTS, "multiply_block() must not pack");
_Static_assert((int)TILE_ROWS <= SLAB_CHANNELS, "a panel's results must fit the rows");

// The gradient for the input as a forward convolution, but for the order of its weights.
INLINED Window as_forward(const Kernel *kernel) {
  Window given = kernel->window, window = given;
  if (kernel->op != OP_CONVOLVE_TO_INPUT) return given;
  window.channels = given.filters;
  window.filters = given.channels;
  for (int axis = 0; axis < 2; axis++) {
    window.size[axis] = given.result[axis];
    window.result[axis] = given.size[axis];
    window.padding[axis] = 2 - given.padding[axis];
  }
  return window;
}

INLINED int64_t count_cells(const Window *window, const Access *results) {
  int64_t images = results->count / (area_of(window->result) * window->filters);
  return images * divide_up(window->result[0], 2) * divide_up(window->result[1], 2);
}

// Turning the points takes time that only many channels, filters and cells repay.
INLINED bool suits_cells(const Kernel *kernel) {
  Window window = as_forward(kernel);
  const Access *results = kernel->op == OP_CONVOLVE_TO_WEIGHT ? kernel->inputs : kernel->outputs;
  bool suits = smaller(window.channels, window.filters) >= 16;
  for (int axis = 0; axis < 2; axis++) {
    suits &= window.kernel[axis] == 3 && window.stride[axis] == 1 && window.dilation[axis] == 1 &&
             window.result[axis] >= 6;
  }
  return suits && count_cells(&window, results) >= 32;
}

// Up to RUN_CELLS cells, from the one whose first result is at `x` and `y`.
typedef struct {
  int64_t image, x, y, cells;
} CellRun;

INLINED CellRun run_at(const Window *window, const Piece *piece, int64_t done) {
  int64_t across = divide_up(window->result[0], 2), down = divide_up(window->result[1], 2);
  int64_t cell = piece->first_position + done;
  return (CellRun){cell / across / down, cell % across * 2, cell / across % down * 2,
                   smaller(smaller(RUN_CELLS, across - cell % across), piece->positions - done)};
}

// The three transforms in one dimension, in place, on vectors that lie `step` apart.
INLINED void turn_pixels(Vector *x, int64_t step) {
  Vector a = x[0], b = x[step], c = x[2 * step], d = x[3 * step];
  x[0] = a - c, x[step] = b + c, x[2 * step] = c - b, x[3 * step] = b - d;
}

INLINED void turn_weights(Vector *x, int64_t step) {
  Vector ends = (x[0] + x[2 * step]) * (Real)0.5, middle = x[step] * (Real)0.5;
  x[3 * step] = x[2 * step], x[step] = ends + middle, x[2 * step] = ends - middle;
}

INLINED void turn_sums(Vector *x, int64_t step) {
  Vector b = x[step], c = x[2 * step];
  x[0] = x[0] + b + c, x[step] = b - c - x[3 * step];
}

// Copies `width` pixels of a row from `left` on, with zeros outside the image. Channels come first.
KERNEL void read_row(Real (*to)[SLAB_CHANNELS], const Real *planes, const int32_t size[2],
                     int64_t left, int64_t y, int64_t width, int64_t channels) {
  const int64_t start = y < 0 || y >= size[1] ? width : smaller(larger(-left, 0), width);
  const int64_t end = larger(smaller(width, size[0] - left), start);
  memset(to, 0, (size_t)start * sizeof *to);
  memset(to + end, 0, (size_t)(width - end) * sizeof *to);
  if (start == end) return;
  read_planes(to[start], SLAB_CHANNELS, planes + y * size[0] + left + start, area_of(size),
              end - start, channels);
}

KERNEL void read_run(CellSpace *space, const Real *planes, const Window *window, CellRun run,
                     int64_t channels, int64_t first) {
  planes += run.image * window->channels * area_of(window->size);
  for (int row = 0; row < 4; row++) {
    read_row(space->rows[row], planes, window->size, run.x - window->padding[0],
             run.y + row - window->padding[1], 2 * run.cells + 2, channels);
  }
  for (int64_t cell = 0; cell < run.cells; cell++) {
    for (int64_t c = 0; c < channels; c += LANES) {
      Vector x[POINTS];
      UNROLLED for (int i = 0; i < POINTS; i++) {
        x[i] = load(&space->rows[i / 4][2 * cell + i % 4][c]);
      }
      UNROLLED for (int64_t i = 0; i < 4; i++) turn_pixels(x + i, 4);
      UNROLLED for (int64_t i = 0; i < 4; i++) turn_pixels(x + 4 * i, 1);
      UNROLLED for (int i = 0; i < POINTS; i++) {
        store(&space->pixels[i][(first + cell) * SLAB_CHANNELS + c], x[i]);
      }
    }
  }
}

// Makes the points of a piece's pixels, in a slab of channels.
KERNEL void read_cells(CellSpace *space, const Real *images, const Window *window,
                       const Piece *piece, int64_t first_channel, int64_t channels) {
  const Real *planes = images + first_channel * area_of(window->size);
  for (int64_t done = 0; done < piece->positions; done += run_at(window, piece, done).cells) {
    read_run(space, planes, window, run_at(window, piece, done), channels, done);
  }
}

// Sorts a slab's weights into panels of filters, so that memory is read in order. Backwards,
// filters and channels change places, and the taps come in the opposite order.
KERNEL void pack_taps(CellSpace *space, const Work *work, const Piece *piece, int64_t first_channel,
                      int64_t channels) {
  const int64_t step = work->kernel->window.filters;
  const Real *weights = input_of(work, 1);
  if (work->kernel->op == OP_CONVOLVE) {
    weights += piece->first_filter + 9 * step * first_channel;
    for (int64_t tap = 0; tap < 9 * channels; tap++, weights += step) {
      for (int64_t f = 0, left = piece->filters; left > 0; f += LANES, left -= LANES) {
        store(&space->taps[f / TILE_ROWS][tap][f % TILE_ROWS],
              load_some(weights + f, left < LANES, (int)left));
      }
    }
    return;
  }
  weights += first_channel + 9 * step * piece->first_filter;
  for (int64_t f = 0; f < piece->filters; f += TILE_ROWS) {
    for (int tap = 0; tap < 9; tap++) {
      copy_transposed(space->taps[f / TILE_ROWS][8 - tap], 9 * (int64_t)TILE_ROWS,
                      weights + step * (9 * f + tap), 9 * step,
                      smaller(TILE_ROWS, piece->filters - f), channels);
    }
  }
}

KERNEL void read_panel(CellSpace *space, int64_t panel, int64_t filters, int64_t channels) {
  for (int64_t c = 0; c < channels; c++) {
    for (int64_t f = 0; f < filters; f += LANES) {
      Vector x[POINTS];
      UNROLLED for (int i = 0; i < 9; i++) {
        x[i / 3 * 4 + i % 3] = load(&space->taps[panel][9 * c + i][f]);
      }
      UNROLLED for (int64_t i = 0; i < 3; i++) turn_weights(x + i, 4);
      UNROLLED for (int64_t i = 0; i < 4; i++) turn_weights(x + 4 * i, 1);
      UNROLLED for (int i = 0; i < POINTS; i++) store(&space->weights[i][c * TILE_ROWS + f], x[i]);
    }
  }
}

KERNEL void write_cells(const Work *work, CellSpace *space, const Real *sums, int64_t point_step,
                        const Window *window, CellRun run, int64_t first_filter, int64_t filters) {
  // Whole rows follow each other in the result, so the two are written as one.
  const int64_t width = smaller(2 * run.cells, window->result[0] - run.x),
                rows = smaller(2, window->result[1] - run.y),
                at_once = 2 * run.cells == window->result[0] && run.x == 0 ? rows : 1;
  Real(*results)[SLAB_CHANNELS] = space->results;
  for (int64_t cell = 0; cell < run.cells; cell++) {
    for (int64_t f = 0; f < filters; f += LANES) {
      Vector x[POINTS];
      UNROLLED for (int i = 0; i < POINTS; i++) {
        x[i] = load(sums + i * point_step + cell * TILE_ROWS + f);
      }
      UNROLLED for (int64_t i = 0; i < 4; i++) turn_sums(x + i, 4);
      UNROLLED for (int64_t i = 0; i < 2; i++) turn_sums(x + 4 * i, 1);
      UNROLLED for (int i = 0; i < 4; i++) {
        store(&results[2 * (i / 2 * run.cells + cell) + i % 2][f], x[i / 2 * 4 + i % 2]);
      }
    }
  }
  for (int64_t row = 0; row < rows; row += at_once) {
    Part part = {run.image, (run.y + row) * window->result[0] + run.x, at_once * width,
                 first_filter, filters};
    write_planes(work, part, results[2 * row * run.cells], SLAB_CHANNELS);
  }
}

// For each point, `weights` times `pixels`. The block gives the sizes, and the steps of the latter.
KERNEL void multiply_points(CellSpace *space, Real *sums, int64_t point_step, Block block) {
  block.rows = round_up(block.rows, LANES);
  block.c_column_step = TILE_ROWS;
  block.epilogue = OP_COPY;
  for (int i = 0; i < POINTS; i++) {
    block.a = (Matrix){space->weights[i], 1, TILE_ROWS};
    block.b.data = space->pixels[i];
    block.c = sums + i * point_step;
    multiply_block(&block, NULL, NULL);
  }
}

KERNEL void convolve_cells(const Work *work, Piece piece, void *workspace) {
  CellSpace *space = workspace;
  const Window window = as_forward(work->kernel);
  const int64_t point_step = piece.positions * TILE_ROWS + GAP;
  for (int64_t c = 0; c < window.channels; c += SLAB_CHANNELS) {
    const int64_t channels = smaller(SLAB_CHANNELS, window.channels - c);
    read_cells(space, input_of(work, 0), &window, &piece, c, channels);
    const bool has_taps = piece.repeats_filters && channels == window.channels;
    if (!has_taps) pack_taps(space, work, &piece, c, channels);
    for (int64_t f = 0; f < piece.filters; f += TILE_ROWS) {
      const int64_t filters = smaller(TILE_ROWS, piece.filters - f);
      const int64_t panel = window.channels > SLAB_CHANNELS ? f / TILE_ROWS : 0;
      Real *sums = space->sums + panel * POINTS * point_step;
      if (!has_taps || filters < piece.filters) read_panel(space, f / TILE_ROWS, filters, channels);
      multiply_points(space, sums, point_step,
                      (Block){.b = {NULL, 1, SLAB_CHANNELS},
                              .rows = filters,
                              .columns = piece.positions,
                              .depth = channels,
                              .accumulates = c > 0});
      for (int64_t done = 0; c + channels == window.channels && done < piece.positions;) {
        CellRun run = run_at(&window, &piece, done);
        write_cells(work, space, sums + done * TILE_ROWS, point_step, &window, run,
                    piece.first_filter + f, filters);
        done += run.cells;
      }
    }
  }
}

KERNEL void run_convolution_by_cells(const Work *work, int tasks) {
  Window window = as_forward(work->kernel);
  int64_t cells = count_cells(&window, work->kernel->outputs);
  run_pieces((PieceJob){work, convolve_cells, cells, window.filters, TILE_ROWS, .tasks = tasks},
             PIECE_CELLS, CELL_FILTERS);
}
