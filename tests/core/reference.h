// Each op in plain f64, one element of its result at a time.
#pragma once

#include "support.h"

double reference_element(Op op, const Attributes *attributes, const Array *x, Shape at);
