#include "cpu/kernels.h"

#ifdef __x86_64__
#define REAL_BITS 64
#define KERNEL_SET kernels_avx512_f64
#include "cpu/isa/avx512.h"

#include "cpu/kernels/all.h"
#endif
