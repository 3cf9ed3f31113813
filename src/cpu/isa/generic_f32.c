#include "cpu/kernels.h"

#define REAL_BITS 32
#define KERNEL_SET kernels_generic_f32
#include "cpu/isa/generic.h"

#include "cpu/kernels/all.h"
