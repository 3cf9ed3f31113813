// A tensor keeps each channel of an image as a plane of pixels, but most convolutions want vectors
// that run along the channels. These turn runs of pixels from one form to the other, and add the
// bias and the epilogue on the way out.
#pragma once

#include "cpu/kernels/product.h"

// Many planes are read side by side, which is more streams than a processor follows by itself.
enum { PLANE_AHEAD = 256 / sizeof(Real) };

// to[pixel * pitch + plane] = from[plane * area + pixel]. The last vector repeats the last plane.
KERNEL void read_planes(Real *to, int64_t pitch, const Real *from, int64_t area, int64_t pixels,
                        int64_t planes) {
  for (int64_t plane = 0; plane < planes; plane += LANES) {
    const int64_t last = smaller(LANES, planes - plane) - 1;
    for (int64_t pixel = 0; pixel < pixels; pixel += LANES) {
      const int count = (int)smaller(LANES, pixels - pixel);
      const Real *source = from + plane * area + pixel;
      Vector x[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) {
        x[i] = load_some(source, count < LANES, count);
        __builtin_prefetch(source + PLANE_AHEAD, 0, 2);
        source += i < last ? area : 0;
      }
      deal(x, LANES, LANES);
      UNROLLED for (int i = 0; i < LANES; i++) {
        if (i < count) store(to + (pixel + i) * pitch + plane, x[i]);
      }
    }
  }
}

// The planes of a convolution's result, and what it does to each sum before it writes it.
typedef struct {
  Real *data;
  const Real *bias, *other; // or NULL
  Op epilogue;
  int64_t area, planes;
} Planes;

INLINED Planes planes_of(const Work *work) {
  const Kernel *kernel = work->kernel;
  const Window *window = &kernel->window;
  bool is_forward = kernel->op == OP_CONVOLVE;
  bool has_other = kernel->input_count > 2 + kernel->has_bias;
  return (Planes){output_of(work, 0),
                  kernel->has_bias ? input_of(work, 2) : NULL,
                  has_other ? input_of(work, kernel->input_count - 1) : NULL,
                  kernel->epilogue,
                  area_of(is_forward ? window->result : window->size),
                  is_forward ? window->filters : window->channels};
}

INLINED void write_finished(const Planes *to, int64_t at, int64_t plane, Vector x, int count) {
  if (to->bias) x += to->bias[plane];
  if (to->other) {
    Vector other = load_some(to->other + at, count < LANES, count);
    __builtin_prefetch(to->other + at + PLANE_AHEAD, 0, 2);
    x = to->epilogue == OP_ADD ? x + other : WHERE(other <= 0, splat(0), x);
  } else if (to->epilogue == OP_RELU) {
    x = at_least(x, 0);
  }
  store_some(to->data + at, x, count < LANES, count);
}

// Some pixels of some planes of one image.
typedef struct {
  int64_t image, first_pixel, pixels, first_plane, planes;
} Part;

INLINED int64_t start_of_part(const Planes *to, Part part) {
  return (part.image * to->planes + part.first_plane) * to->area + part.first_pixel;
}

// The reverse of read_planes().
KERNEL void write_planes(const Work *work, Part part, const Real *from, int64_t pitch) {
  const Planes to = planes_of(work);
  for (int64_t plane = 0; plane < part.planes; plane += LANES) {
    for (int64_t pixel = 0; pixel < part.pixels; pixel += LANES) {
      const int count = (int)smaller(LANES, part.pixels - pixel);
      const Real *source = from + pixel * pitch + plane;
      Vector x[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) {
        x[i] = load(source);
        source += i + 1 < count ? pitch : 0;
      }
      deal(x, LANES, LANES);
      int64_t at = start_of_part(&to, part) + plane * to.area + pixel;
      for (int64_t i = 0; i < smaller(LANES, part.planes - plane); i++, at += to.area) {
        __builtin_prefetch(to.data + at + PLANE_AHEAD, 1, 2);
        write_finished(&to, at, part.first_plane + plane + i, x[i], count);
      }
    }
  }
}

// For sums that lie in the result already.
KERNEL void finish_planes(const Work *work, Part part) {
  const Planes to = planes_of(work);
  for (int64_t plane = 0; plane < part.planes && (to.bias || to.epilogue != OP_COPY); plane++) {
    int64_t at = start_of_part(&to, part) + plane * to.area;
    for (int64_t left = part.pixels; left > 0; left -= LANES, at += LANES) {
      const int count = (int)smaller(LANES, left);
      write_finished(&to, at, part.first_plane + plane,
                     load_some(to.data + at, count < LANES, count), count);
    }
  }
}
