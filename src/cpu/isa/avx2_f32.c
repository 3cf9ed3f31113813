#include "cpu/kernels.h"

#ifdef __x86_64__
#define REAL_BITS 32
#define KERNEL_SET kernels_avx2_f32
#include "cpu/isa/avx2.h"

#include "cpu/kernels/all.h"
#endif
