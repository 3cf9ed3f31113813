#include "cpu/kernels.h"

#ifdef __x86_64__
#define REAL_BITS 32
#define KERNEL_SET kernels_avx512_f32
#include "cpu/isa/avx512.h"

#include "cpu/kernels/all.h"
#endif
