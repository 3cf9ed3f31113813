// Partial loads and stores for instruction sets without masks.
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
