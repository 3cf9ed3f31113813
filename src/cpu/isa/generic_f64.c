#include "cpu/kernels.h"

#define REAL_BITS 64
#define KERNEL_SET kernels_generic_f64
#include "cpu/isa/generic.h"

#include "cpu/kernels/all.h"
