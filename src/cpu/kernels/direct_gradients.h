// The gradients of a convolution with vectors along its filters or channels, as in direct.h.
#pragma once

#include "cpu/kernels/direct.h"

// ---- For the weights: the forward kernel, in which positions and taps change places ----

KERNEL void read_gradient_panels(DirectSpace *space, const Work *work, const Piece *piece) {
  const Window *window = &work->kernel->window;
  const int64_t area = area_of(window->result);
  for (int64_t done = 0, run; done < piece->positions; done += run) {
    int64_t position = piece->first_position + done;
    run = smaller(piece->positions - done, area - position % area);
    const Real *planes = (const Real *)input_of(work, 0) + position % area +
                         (position / area * window->filters + piece->first_filter) * area;
    for (int64_t i = 0; i < piece->filters; i += PANEL_FILTERS) {
      read_planes(space->panels[i / PANEL_FILTERS][done], PANEL_FILTERS, planes + i * area, area,
                  run, smaller(PANEL_FILTERS, piece->filters - i));
    }
  }
}

KERNEL void add_to_weights(Real *weights, int64_t step, const DirectSpace *space, int64_t filters,
                           int64_t taps) {
  for (int64_t tap = 0; tap < taps; tap++, weights += step) {
    for (int64_t i = 0; i < filters; i += LANES) {
      int count = (int)smaller(LANES, filters - i);
      Vector sum = load(&space->sums[i / PANEL_FILTERS][tap][i % PANEL_FILTERS]);
      store_some(weights + i, load_some(weights + i, count < LANES, count) + sum, count < LANES,
                 count);
    }
  }
}

// The positions of `share` are channels.
KERNEL void sum_over_positions(const Work *work, Piece share, void *workspace) {
  DirectSpace *space = workspace;
  const Window *window = &work->kernel->window;
  const int64_t positions = work->kernel->inputs->count / window->filters,
                taps = area_of(window->kernel), runs = divide_up(positions, SLAB_TAPS),
                end = share.first_position + share.positions;
  for (int64_t run = 0; run < runs; run++) {
    Piece piece = {positions * run / runs, .first_filter = share.first_filter,
                   .filters = share.filters};
    piece.positions = positions * (run + 1) / runs - piece.first_position;
    int64_t at_once = lay_out_slab(window, &piece, space->reaches, space->corners);
    read_gradient_panels(space, work, &piece);
    for (int64_t c = share.first_position; c < end; c += at_once) {
      int64_t channels = smaller(at_once, end - c);
      fill_slab(space->slab, (const Real *)input_of(work, 1) + c * area_of(window->size), window,
                &piece, channels);
      clear_sums(space, piece.filters, channels * taps);
      add_slab(space, piece.filters, channels * taps, piece.positions, space->slab, 0);
      add_to_weights((Real *)output_of(work, 0) + c * taps * window->filters + piece.first_filter,
                     window->filters, space, piece.filters, channels * taps);
    }
  }
}

KERNEL void run_direct_to_weight(const Work *work, int tasks) {
  const Window *window = &work->kernel->window;
  run_pieces((PieceJob){work, sum_over_positions, window->channels, window->filters, PANEL_FILTERS,
                        .tasks = tasks},
             divide_up(window->channels, tasks), PIECE_FILTERS);
}

// ---- For the input: a product for each tap, whose columns are added to the pixels it read ----

enum { BAND_PIXELS = 1024, BAND_CHANNELS = 256 / sizeof(Real) };

// For a band of an image's rows.
typedef struct {
  Real packing[PACKING_ELEMENTS];
  Real terms[BAND_PIXELS * BAND_CHANNELS], sums[BAND_PIXELS * BAND_CHANNELS];
} BandSpace;

_Static_assert(sizeof(BandSpace) <= WORKSPACE_BYTES, "a band must fit a thread's workspace");

INLINED int64_t rows_of_band(const Window *window) {
  return BAND_PIXELS / larger(window->size[0], window->result[0]);
}

INLINED bool suits_bands(const Window *window) {
  return rows_of_band(window) > 0 && area_of(window->kernel) * area_of(window->stride) > 1 &&
         round_up(window->channels, LANES) <= 2 * (int64_t)window->channels;
}

// The first position of the window along an axis at which a tap reads `pixel` or a later one.
INLINED int64_t first_reader(const Window *window, int axis, int64_t reach, int64_t pixel) {
  return smaller(divide_up(larger(pixel - reach, 0), window->stride[axis]), window->result[axis]);
}

KERNEL void add_tap(const Work *work, BandSpace *space, Part band, int64_t tap) {
  const Window *window = &work->kernel->window;
  const int64_t width = window->size[0], across = window->result[0], filters = window->filters;
  const int64_t area = area_of(window->result), step = area_of(window->kernel) * filters;
  const int64_t left = tap % window->kernel[0] * window->dilation[0] - window->padding[0],
                top = tap / window->kernel[0] * window->dilation[1] - window->padding[1] -
                      band.first_pixel / width;
  const int64_t low[] = {first_reader(window, 0, left, 0), first_reader(window, 1, top, 0)},
                high[] = {first_reader(window, 0, left, width),
                          first_reader(window, 1, top, band.pixels / width)};
  const int64_t pitch = round_up(band.planes, LANES);
  const Real *g = input_of(work, 0), *weights = input_of(work, 1);
  multiply_part(&(Block){{weights + band.first_plane * step + tap * filters, step, 1},
                         {g + band.image * filters * area + low[1] * across, area, 1},
                         space->terms,
                         .rows = band.planes,
                         .columns = (high[1] - low[1]) * across,
                         .depth = filters,
                         .c_column_step = pitch,
                         .epilogue = OP_COPY},
                space->packing);
  for (int64_t y = low[1]; y < high[1]; y++) {
    for (int64_t x = low[0]; x < high[0]; x++) {
      const Real *terms = space->terms + ((y - low[1]) * across + x) * pitch;
      Real *sums = space->sums +
                   ((y * window->stride[1] + top) * width + x * window->stride[0] + left) * pitch;
      for (int64_t i = 0; i < pitch; i += LANES) store(sums + i, load(sums + i) + load(terms + i));
    }
  }
}

// Here a piece's positions are rows of the stacked images, and its filters are channels.
KERNEL void spread_to_rows(const Work *work, Piece piece, void *workspace) {
  BandSpace *space = workspace;
  const Window *window = &work->kernel->window;
  const int64_t width = window->size[0], height = window->size[1];
  const int64_t end = piece.first_position + piece.positions,
                pitch = round_up(piece.filters, LANES);
  for (int64_t row = piece.first_position, rows; row < end; row += rows) {
    rows = smaller(smaller(end - row, height - row % height), rows_of_band(window));
    Part band = {row / height, row % height * width, rows * width, piece.first_filter,
                 piece.filters};
    memset(space->sums, 0, (size_t)(band.pixels * pitch) * sizeof(Real));
    for (int64_t tap = 0; tap < area_of(window->kernel); tap++) add_tap(work, space, band, tap);
    write_planes(work, band, space->sums, pitch);
  }
}

KERNEL void run_direct_to_input(const Work *work, int tasks) {
  const Window *window = &work->kernel->window;
  int64_t rows = work->kernel->outputs->count / window->channels / window->size[0];
  run_pieces((PieceJob){work, spread_to_rows, rows, window->channels, LANES, .tasks = tasks},
             divide_up(rows, tasks), BAND_CHANNELS);
}
