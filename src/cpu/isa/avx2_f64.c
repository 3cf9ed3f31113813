#include "cpu/kernels.h"

#ifdef __x86_64__
#define REAL_BITS 64
#define KERNEL_SET kernels_avx2_f64
#include "cpu/isa/avx2.h"

#include "cpu/kernels/all.h"
#endif
