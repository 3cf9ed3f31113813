#include "cpu/kernels.h"

#ifdef __aarch64__
#define REAL_BITS 64
#define KERNEL_SET kernels_neon_f64
#include "cpu/isa/neon.h"

#include "cpu/kernels/all.h"
#endif
