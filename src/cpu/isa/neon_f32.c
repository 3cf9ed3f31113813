#include "cpu/kernels.h"

#ifdef __aarch64__
#define REAL_BITS 32
#define KERNEL_SET kernels_neon_f32
#include "cpu/isa/neon.h"

#include "cpu/kernels/all.h"
#endif
