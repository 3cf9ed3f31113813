// What instruction sets with 128-bit vectors leave to the compiler, lane by lane.
#pragma once

#include "cpu/isa/vector.h"

INLINED Vector load_first(const Real *from, int count) {
  Vector x = {0};
  UNROLLED for (int i = 0; i < LANES; i++) x[i] = i < count ? from[i] : 0;
  return x;
}

INLINED void store_first(Real *to, Vector x, int count) {
  UNROLLED for (int i = 0; i < LANES; i++) {
    if (i < count) to[i] = x[i];
  }
}

INLINED Vector evens(Vector a, Vector b) {
  return BY_DTYPE(((Vector){a[0], a[2], b[0], b[2]}), ((Vector){a[0], b[0]}));
}

INLINED Vector odds(Vector a, Vector b) {
  return BY_DTYPE(((Vector){a[1], a[3], b[1], b[3]}), ((Vector){a[1], b[1]}));
}

INLINED Counters wide_product(Counters x, uint32_t factor, Counters *high) {
  UNROLLED for (int i = 0; i < 4; i++) {
    uint64_t product = (uint64_t)factor * x[i];
    x[i] = (uint32_t)product;
    (*high)[i] = (uint32_t)(product >> 32);
  }
  return x;
}
