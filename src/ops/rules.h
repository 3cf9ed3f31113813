// Declares every rule that the op table names.
#pragma once

#include "ops/op.h"

#define ELEMENTWISE(op, count, mask, gradient) GradientRule gradient;
#define PRIMITIVE(op, kind, count, mask, shape, gradient)                                          \
  ShapeRule shape;                                                                                 \
  GradientRule gradient;
#define COMPOSITE(op, count, mask, shape, expansion)                                               \
  ShapeRule shape;                                                                                 \
  Expansion expansion;
#include "ops/table.def"
#undef ELEMENTWISE
#undef PRIMITIVE
#undef COMPOSITE
