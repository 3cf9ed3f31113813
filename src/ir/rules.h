// Declares every rule that the op table names.
#pragma once

#include "ir/op.h"

#define ELEMENTWISE(op, count, mask, gradient) GradientRule gradient_of_##op;
#define PRIMITIVE(op, kind, count, mask, shape, gradient, map)                                     \
  ShapeRule shape;                                                                                 \
  GradientRule gradient;                                                                           \
  MapRule map;
#define COMPOSITE(op, count, mask, shape, expansion)                                               \
  ShapeRule shape;                                                                                 \
  Expansion expansion;
#include "ir/table.def"
#undef ELEMENTWISE
#undef PRIMITIVE
#undef COMPOSITE

// Defines a composite as a function of its operands `x[0]`, `x[1]`, ...
#define EXPANSION(name)                                                                            \
  Node *name(Node **x, __attribute__((unused)) int count,                                          \
             __attribute__((unused)) const Attributes *attributes)
