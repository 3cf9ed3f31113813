// Convolution and pooling. A convolution is a product with the matrix of an image's patches, which
// has a row for each position of the window and a column for each tap. Only one tile of that
// matrix exists at a time, and it stays in L2. Large ones go to winograd.h or direct.h.
#pragma once

#include "cpu/kernels/direct_gradients.h"
#include "cpu/kernels/winograd_weights.h"

enum { TILE_POSITIONS = 768 / sizeof(Real), TILE_TAPS = 42 * TILE_COLUMNS };

_Static_assert((PACKING_ELEMENTS + (TILE_POSITIONS * TILE_TAPS)) * sizeof(Real) <= WORKSPACE_BYTES,
               "the packed blocks and a tile of patches must fit a thread's workspace");

// A tile of one image's patches, with TILE_POSITIONS from one column to the next.
typedef struct {
  Real *data;
  int64_t first_position, positions, first_tap, taps;
} Patches;

INLINED void move_run(Real *patch, Real *pixels, int64_t stride, int64_t count, bool adds_back) {
  int64_t i = 0;
  for (; stride == 1 && i + LANES <= count; i += LANES) {
    store(adds_back ? pixels + i : patch + i,
          adds_back ? load(pixels + i) + load(patch + i) : load(pixels + i));
  }
  for (; i < count; i++) {
    if (adds_back) {
      pixels[i * stride] += patch[i];
    } else {
      patch[i] = pixels[i * stride];
    }
  }
}

// Copies pixels into a tile; or, backwards, adds the tile to the pixels that it came from.
INLINED void move_patches(const Window *window, const Patches *tile, Real *image, bool adds_back) {
  const int64_t width = window->result[0], stride = window->stride[0];
  for (int64_t column = 0; column < tile->taps; column++) {
    int64_t tap = tile->first_tap + column;
    int64_t left = tap % window->kernel[0] * window->dilation[0] - window->padding[0];
    int64_t top =
        tap / window->kernel[0] % window->kernel[1] * window->dilation[1] - window->padding[1];
    Real *plane = image + tap / area_of(window->kernel) * area_of(window->size);
    // The window's positions across the image at which this tap is not in the padding.
    int64_t low = divide_up(larger(-left, 0), stride),
            high = divide_up(larger(window->size[0] - left, 0), stride);
    int64_t x = tile->first_position % width,
            y = tile->first_position / width * window->stride[1] + top;
    Real *patch = tile->data + column * TILE_POSITIONS;
    for (int64_t rest = tile->positions, run; rest > 0;
         rest -= run, patch += run, x = 0, y += window->stride[1]) {
      run = smaller(rest, width - x);
      int64_t start = larger(x, low),
              count = y < 0 || y >= window->size[1] ? 0 : smaller(x + run, high) - start;
      if (!adds_back && count < run) memset(patch, 0, (size_t)run * sizeof(Real));
      if (count > 0) {
        move_run(patch + (start - x), plane + y * window->size[0] + start * stride + left, stride,
                 count, adds_back);
      }
    }
  }
}

KERNEL void convolve_tile(const Work *work, int64_t image, const Patches *tile, Real *workspace) {
  const Window *window = &work->kernel->window;
  int64_t filters = window->filters, positions = area_of(window->result);
  int64_t pixels_at = image * area_of(window->size) * window->channels;
  int64_t results_at = image * positions * filters + tile->first_position,
          weights_at = tile->first_tap * filters;
  Real *first = (Real *)input_of(work, 0), *second = (Real *)input_of(work, 1),
       *output = output_of(work, 0);
  Matrix patches = {tile->data, 1, TILE_POSITIONS};
  Block block;
  if (work->kernel->op == OP_CONVOLVE) { // results += patches weights'
    move_patches(window, tile, first + pixels_at, false);
    block = (Block){patches,
                    {second + weights_at, filters, 1},
                    output + results_at,
                    .rows = tile->positions,
                    .columns = filters,
                    .depth = tile->taps,
                    .c_column_step = positions,
                    .accumulates = tile->first_tap > 0};
  } else if (work->kernel->op == OP_CONVOLVE_TO_WEIGHT) { // weights += results' patches
    move_patches(window, tile, second + pixels_at, false);
    block = (Block){{first + results_at, positions, 1},
                    patches,
                    output + weights_at,
                    .rows = filters,
                    .columns = tile->taps,
                    .depth = tile->positions,
                    .c_column_step = filters,
                    .accumulates = true};
  } else { // patches = results weights
    block = (Block){{first + results_at, 1, positions},
                    {second + weights_at, 1, filters},
                    tile->data,
                    .rows = tile->positions,
                    .columns = tile->taps,
                    .depth = filters,
                    .c_column_step = TILE_POSITIONS};
  }
  block.epilogue = OP_COPY;
  multiply_part(&block, workspace);
  if (work->kernel->op == OP_CONVOLVE_TO_INPUT) {
    move_patches(window, tile, output + pixels_at, true);
  }
}

typedef struct {
  const Work *work;
  int64_t images, tasks;
} ConvolutionJob;

// Tasks share out the images; or the taps, where every image adds to the same weights.
KERNEL void run_convolution_part(const void *context, int task, void *workspace) {
  const ConvolutionJob *job = context;
  const Window *window = &job->work->kernel->window;
  int64_t images[] = {0, job->images}, taps[] = {0, area_of(window->kernel) * window->channels};
  const Op op = job->work->kernel->op;
  int64_t *shared = op == OP_CONVOLVE_TO_WEIGHT ? taps : images;
  shared[0] = shared[1] * task / job->tasks;
  shared[1] = shared[1] * (task + 1) / job->tasks;
  if (taps[0] == taps[1]) return;
  int64_t most_taps = divide_up(taps[1] - taps[0], divide_up(taps[1] - taps[0], TILE_TAPS));
  Patches tile = {.data = (Real *)workspace + PACKING_ELEMENTS};
  for (int64_t image = images[0]; image < images[1]; image++) {
    for (tile.first_position = 0; tile.first_position < area_of(window->result);
         tile.first_position += TILE_POSITIONS) {
      tile.positions = smaller(TILE_POSITIONS, area_of(window->result) - tile.first_position);
      for (tile.first_tap = taps[0]; tile.first_tap < taps[1]; tile.first_tap += most_taps) {
        tile.taps = smaller(most_taps, taps[1] - tile.first_tap);
        convolve_tile(job->work, image, &tile, workspace);
      }
      if (op == OP_CONVOLVE) {
        finish_planes(job->work,
                      (Part){image, tile.first_position, tile.positions, 0, window->filters});
      }
    }
    if (op == OP_CONVOLVE_TO_INPUT) {
      finish_planes(job->work, (Part){image, 0, area_of(window->size), 0, window->channels});
    }
  }
}

KERNEL void convolve(const Work *work) {
  const Kernel *kernel = work->kernel;
  const Window *window = &kernel->window;
  int64_t results = kernel->op == OP_CONVOLVE ? kernel->outputs[0].count : kernel->inputs[0].count;
  double cost = (double)results * (double)(area_of(window->kernel) * window->channels);
  int tasks = share_work(work, cost, PRODUCT_WORTH_A_THREAD);
  if (results > 0 && suits_cells(kernel)) {
    (kernel->op == OP_CONVOLVE_TO_WEIGHT ? run_weights_by_cells : run_convolution_by_cells)(work,
                                                                                            tasks);
    return;
  }
  if (kernel->op == OP_CONVOLVE_TO_INPUT && suits_bands(window)) {
    run_direct_to_input(work, tasks);
    return;
  }
  if (kernel->op != OP_CONVOLVE) {
    memset(output_of(work, 0), 0, (size_t)kernel->outputs[0].count * sizeof(Real));
  }
  if (results > 0 && suits_direct_convolution(window, kernel->op)) {
    (kernel->op == OP_CONVOLVE ? run_direct_convolution : run_direct_to_weight)(work, tasks);
    return;
  }
  run_tasks(work, run_convolution_part,
            &(ConvolutionJob){work, results / (area_of(window->result) * window->filters), tasks},
            tasks);
}

// Each part is the weights' gradient for some of the images, as a kernel of its own.
KERNEL void sum_over_images(const Work *work, int64_t first, int64_t end) {
  const Kernel *whole = work->kernel;
  const int64_t parts = parts_of_sum(whole), images = images_of_gradient(whole);
  for (int64_t index = first; index < end; index++) {
    Access accesses[] = {whole->inputs[0], whole->inputs[1], whole->outputs[0]};
    for (int i = 0; i < 2; i++) {
      int64_t each = accesses[i].count / images, start = images * index / parts;
      accesses[i].offset += (size_t)(start * each) * sizeof(Real);
      accesses[i].count = (images * (index + 1) / parts - start) * each;
    }
    accesses[2].slot = SLOT_ARENA;
    accesses[2].offset = whole->scratch + (size_t)(index * accesses[2].count) * sizeof(Real);
    Kernel part = *whole;
    part.inputs = accesses;
    part.outputs = accesses + 2;
    convolve(&(Work){&part, work->slots, work->workspace, true, NULL});
  }
}

KERNEL void run_convolution(const Work *work) {
  const Kernel *kernel = work->kernel;
  if (parts_of_sum(kernel) == 1) {
    convolve(work);
    return;
  }
  run_ranges(work, sum_over_images, parts_of_sum(kernel),
             kernel->inputs->count / 32 * (8 + kernel->outputs->count / kernel->window.filters));
  add_up_parts(work);
}

// NaN wins, so that pooling passes it on. Windows lie inside the image.
KERNEL void run_window_argmax(const Work *work) {
  const Window *window = &work->kernel->window;
  const Real *plane = input_of(work, 0);
  Real *result = output_of(work, 0), *end = result + work->kernel->outputs[0].count;
  for (; result < end; plane += area_of(window->size)) {
    for (int64_t y = 0; y < window->result[1]; y++) {
      for (int64_t x = 0; x < window->result[0]; x++) {
        int64_t corner = y * window->stride[1] * window->size[0] + x * window->stride[0],
                best = corner;
        Real largest = plane[corner];
        for (int64_t row = corner; row < corner + (int64_t)window->kernel[1] * window->size[0];
             row += window->size[0]) {
          for (int64_t at = row; at < row + window->kernel[0]; at++) {
            int64_t wins = (plane[at] > largest) | (plane[at] != plane[at]);
            best += (at - best) & -wins; // no branch: it would be mispredicted half the time
            largest = plane[best];
          }
        }
        store_position(result++, best, true);
      }
    }
  }
}
