// The gradient of a 3 x 3 convolution for its weights: the steps of winograd.h, taken backwards.
// Each point is a matrix product over the cells of all images, in their order.
#pragma once

#include "cpu/kernels/winograd.h"

// The transposes of turn_sums() and turn_weights().
INLINED void spread_results(Vector *x, int64_t step) {
  Vector a = x[0], b = x[step];
  x[step] = a + b, x[2 * step] = a - b, x[3 * step] = -b;
}

INLINED void gather_weights(Vector *x, int64_t step) {
  Vector b = x[step] * (Real)0.5, c = x[2 * step] * (Real)0.5;
  x[0] += b + c, x[step] = b - c, x[2 * step] = b + c + x[3 * step];
}

KERNEL void read_gradients(CellSpace *space, const Real *planes, const Window *window, CellRun run,
                           int64_t filters, int64_t first) {
  planes += run.image * window->filters * area_of(window->result);
  for (int row = 0; row < 2; row++) {
    read_row(space->rows[row], planes, window->result, run.x, run.y + row, 2 * run.cells, filters);
  }
  for (int64_t cell = 0; cell < run.cells; cell++) {
    for (int64_t f = 0; f < filters; f += LANES) {
      Vector x[POINTS];
      UNROLLED for (int i = 0; i < 4; i++) {
        x[i / 2 * 4 + i % 2] = load_some(&space->rows[i / 2][2 * cell + i % 2][f],
                                         filters - f < LANES, (int)(filters - f));
      }
      UNROLLED for (int64_t i = 0; i < 2; i++) spread_results(x + i, 4);
      UNROLLED for (int64_t i = 0; i < 4; i++) spread_results(x + 4 * i, 1);
      UNROLLED for (int i = 0; i < POINTS; i++) {
        store(&space->weights[i][(first + cell) * TILE_ROWS + f], x[i]);
      }
    }
  }
}

KERNEL void write_weights(Real *weights, int64_t step, const Real *sums, int64_t point_step,
                          int64_t filters, int64_t channels) {
  for (int64_t c = 0; c < channels; c++) {
    for (int64_t f = 0; f < filters; f += LANES) {
      Vector x[POINTS];
      UNROLLED for (int i = 0; i < POINTS; i++) {
        x[i] = load(sums + i * point_step + c * TILE_ROWS + f);
      }
      UNROLLED for (int64_t i = 0; i < 4; i++) gather_weights(x + i, 4);
      UNROLLED for (int64_t i = 0; i < 3; i++) gather_weights(x + 4 * i, 1);
      UNROLLED for (int i = 0; i < 9; i++) {
        store_some(weights + (9 * c + i) * step + f, x[i / 3 * 4 + i % 3], filters - f < LANES,
                   (int)(filters - f));
      }
    }
  }
}

// Here a piece's positions are channels.
KERNEL void sum_over_cells(const Work *work, Piece piece, void *workspace) {
  CellSpace *space = workspace;
  const Window *window = &work->kernel->window;
  const int64_t channels = piece.positions, point_step = channels * TILE_ROWS + GAP;
  const int64_t count = count_cells(window, work->kernel->inputs);
  for (int64_t first = 0; first < count; first += PIECE_CELLS) {
    const Piece cells = {.first_position = first, .positions = smaller(PIECE_CELLS, count - first)};
    read_cells(space, input_of(work, 1), window, &cells, piece.first_position, channels);
    for (int64_t f = 0; f < piece.filters; f += TILE_ROWS) {
      const int64_t filter = piece.first_filter + f,
                    filters = smaller(TILE_ROWS, piece.filters - f);
      const Real *planes = (const Real *)input_of(work, 0) + filter * area_of(window->result);
      Real *sums = space->sums + f / TILE_ROWS * POINTS * point_step;
      for (int64_t done = 0; done < cells.positions; done += run_at(window, &cells, done).cells) {
        read_gradients(space, planes, window, run_at(window, &cells, done), filters, done);
      }
      multiply_points(space, sums, point_step,
                      (Block){.b = {NULL, SLAB_CHANNELS, 1},
                              .rows = filters,
                              .columns = channels,
                              .depth = cells.positions,
                              .accumulates = first > 0});
      if (first + cells.positions < count) continue;
      write_weights((Real *)output_of(work, 0) + 9 * piece.first_position * window->filters +
                        filter,
                    window->filters, sums, point_step, filters, channels);
    }
  }
}

KERNEL void run_weights_by_cells(const Work *work, int tasks) {
  const Window *window = &work->kernel->window;
  int64_t shares = divide_up(tasks, divide_up(window->filters, TILE_ROWS));
  int64_t channels = larger(LANES, divide_up(window->channels, shares));
  run_pieces((PieceJob){work, sum_over_cells, window->channels, window->filters, TILE_ROWS,
                        .tasks = tasks},
             smaller(channels, SLAB_CHANNELS), CELL_FILTERS);
}
